"""Explanations of a model: SHAP values, importance, partial dependence and summaries."""
