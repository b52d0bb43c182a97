"""Objectives: the loss functions that boosting minimizes, with their baselines and leaf values."""
