"""The public functions, and the client-side steps of training."""
