"""Saving the completed rounds of a fit, and resuming from them."""
