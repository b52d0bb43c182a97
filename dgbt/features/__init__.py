"""Fitted transforms from the input columns to the features that trees split on."""
