"""Link functions, which relate predictions to raw scores."""

from typing import Literal

import numpy as np

from dgbt.kernels.math import compute_exp
from dgbt.utils.arrays import Array

type Link = Literal["identity", "log", "logit", "softmax"]


def get_classification_link(n_classes: int) -> Link:
    """Return the link of a model with `n_classes` classes."""
    return "softmax" if n_classes > 2 else "logit"


def get_valid_links(n_classes: int) -> tuple[Link, ...]:
    """Return the links that a model with `n_classes` classes, or 0 in regression, can have."""
    return (get_classification_link(n_classes),) if n_classes else ("identity", "log")


def apply_inverse_link(link: Link, raw: Array) -> Array:
    """Convert raw scores (n_outputs, n_rows) to values (n_rows,), or to probabilities (n_classes, n_rows)."""
    if link == "identity":
        return np.asarray(raw[0])
    if link == "log":
        return compute_exp(raw[0])
    if link == "logit":
        return np.asarray(1 / (1 + compute_exp(np.concatenate([raw, -raw]))))
    exp_scores = compute_exp(raw - raw.max(axis=0))
    return np.asarray(exp_scores / sum(exp_scores))  # NumPy's sum would add a single row's terms in another order


def predict_class_index(raw: Array) -> Array:
    """Return the index of each row's most probable class, from raw scores (n_outputs, n_rows). The first wins a tie."""
    return np.asarray(raw[0] > 0 if len(raw) == 1 else raw.argmax(axis=0), np.int16)
