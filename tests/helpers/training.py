"""Small generated tables, and shortcuts for training on them and inspecting the result.

A *problem* is the name of a regression loss, "binary" or "multiclass". It selects a target and a loss that suit each
other.
"""

import numpy as np
import pandas as pd

import dgbt

REGRESSION_LOSSES = ["squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie"]
CLASSIFICATION_PROBLEMS = ["binary", "multiclass"]
PROBLEMS = [*REGRESSION_LOSSES, *CLASSIFICATION_PROBLEMS]
LEVELS = np.array(list("pqrstuvwxyz"), object)


def make_frame(problem="squared_error", n_rows=300, seed=0, missing_fraction=0.0, n_levels=0, n_values=12):
    """Return a frame with the numeric columns `a`, `b` and `c`, and a target `y` that suits `problem`.

    Each numeric column has `n_values` distinct values. With `n_levels`, there is also a nominal column `kind`. Every
    feature but `c` is missing in `missing_fraction` of the rows, and twice as often where the target tends to be high.
    """
    rng = np.random.default_rng(seed)
    a, b, c = rng.integers(0, n_values, (3, n_rows))
    b = np.where(rng.random(n_rows) < 0.5, n_values - 1 - a, b)  # makes `b` a surrogate for `a`
    level = (rng.integers(0, 3, n_rows) + a * max(n_levels, 1) // n_values) % max(n_levels, 1)
    level_effects = rng.normal(0, 0.6, len(LEVELS))
    signal = np.sin(5 * a / n_values) + (b > n_values / 2) * (c / n_values) + level_effects[level] - 0.5
    frame = pd.DataFrame({"a": a / 4, "b": b - 3.0, "c": c**2 / 8})
    if n_levels:
        frame["kind"] = LEVELS[level]
    missing_probability = missing_fraction * (1 + (signal > 0))[:, None] * (frame.columns != "c")
    frame = frame.mask(rng.random(frame.shape) < missing_probability)
    return frame.assign(y=_make_target(problem, signal, rng))


def _make_target(problem, signal, rng):
    n_rows = len(signal)
    if problem in CLASSIFICATION_PROBLEMS:
        latent = 2 * signal + rng.logistic(size=n_rows)
        return np.digitize(latent, np.quantile(latent, [0.4] if problem == "binary" else [0.3, 0.55]))
    if problem == "poisson":
        return rng.poisson(2 * np.exp(signal)).astype(float)
    if problem in ("gamma", "tweedie"):
        return rng.gamma(2, np.exp(signal)) * (rng.random(n_rows) > 0.3 * (problem == "tweedie"))
    return signal + 0.3 * rng.standard_t(3, n_rows)


def get_loss_name(problem):
    """Return the value of the `loss` option for `problem`."""
    return "log_loss" if problem in CLASSIFICATION_PROBLEMS else problem


def train_model(data, problem=None, **options):
    """Train on the target `y`, by default with five rounds of the `plain` preset."""
    defaults = {"preset": "plain", "n_estimators": 5, "progress": False}
    if problem:
        defaults["loss"] = get_loss_name(problem)
    return dgbt.train(data, "y", **defaults | options)


def predict_raw(model, frame, n_rounds=None):
    """Return `model.predict_raw` as a NumPy array."""
    return np.asarray(model.predict_raw(frame, n_rounds))


def evaluate(model, data, **options):
    """Call `dgbt.evaluate` without a progress display."""
    return dgbt.evaluate(model, data, progress=False, **options)


def get_leaves(model):
    """Return the rows of `model.trees()` that are leaves."""
    nodes = model.trees()
    return nodes[nodes.first_child < 0]


def get_splits(model):
    """Return the rows of `model.trees()` that are inner nodes."""
    nodes = model.trees()
    return nodes[nodes.first_child >= 0]


def get_sample_counts(n_rows, **options):
    """Return how often each round samples each row, with the shape (rounds, rows).

    The counts are read from trees that give every sampled row its own leaf, whose value identifies the row.
    """
    row_indices, learning_rate = np.arange(n_rows, dtype=float), 1e-9
    frame = pd.DataFrame({"x": row_indices, "y": row_indices})
    unregularized = {"min_samples_leaf": 1, "l2_regularization": 0, "max_depth": None, "max_bins": max(n_rows, 2)}
    model = train_model(frame, "squared_error", init="zero", learning_rate=learning_rate, **unregularized, **options)
    leaves = get_leaves(model)
    sample_counts = np.zeros((model.n_rounds, n_rows), int)
    sample_counts[leaves.tree, np.rint(leaves.value / learning_rate).astype(int)] = leaves.n_rows
    return sample_counts
