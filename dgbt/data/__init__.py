"""Column types, and the conversion of Arrow data to the NumPy arrays that training and prediction read."""
