"""Histogram sums against NumPy's, with enough rows and feature sizes to use every packed format and bundle type."""

import numpy as np
import pandas as pd
import pytest

from tests.helpers.small_limits import shrink_limits
from tests.helpers.training import get_splits, predict_raw, train_model

# These produce bundles of several features, one-byte and two-byte bundles, and more bundles than one pass takes.
BIN_COUNTS = [2] * 11 + [3, 3, 4, 5, 7, 15, 16, 17, 100, 254, 255, 256, 257, 1000] + [200] * 30
N_ROWS = 100_000  # the minimum for the coarse format
L2 = 1  # these two are the values of the plain preset
MIN_SAMPLES_LEAF = 20


@pytest.fixture(scope="module")
def features():
    """Integer features of shape (features, rows), alternately uniform and skewed."""
    rng = np.random.default_rng(0)
    columns = [n_bins * rng.random(N_ROWS) ** (3 if index % 2 else 1) for index, n_bins in enumerate(BIN_COUNTS)]
    return np.array(columns).astype(np.int16)


def compute_best_gain(values, gradients, hessians):
    """Return the gain of the best split of `values`."""
    g_left = np.bincount(values, gradients).cumsum()
    h_left = np.bincount(values, hessians).cumsum()
    n_left = np.bincount(values).cumsum()
    g_total, h_total = g_left[-1], h_left[-1]
    scores = g_left**2 / (h_left + L2) + (g_total - g_left) ** 2 / (h_total - h_left + L2)
    is_valid = np.minimum(n_left, len(values) - n_left) >= MIN_SAMPLES_LEAF
    return scores[is_valid].max(initial=0) - g_total**2 / (h_total + L2)


def compute_derivatives(problem, y, raw):
    """Return the gradients and hessians of the loss of `problem`."""
    if problem == "squared_error":
        return raw - y, np.ones(len(y))
    if problem == "poisson":
        return np.exp(raw) - y, np.exp(raw)
    probability = 1 / (1 + np.exp(-raw))
    return probability - y, probability * (1 - probability)


@pytest.mark.parametrize(
    "sampling", [{}, {"max_features": 0.4}, {"max_features": 2, "feature_sampling": "node"}], ids=str
)
@pytest.mark.parametrize(("problem", "tolerance"), [("squared_error", 1e-8), ("poisson", 1e-8), ("binary", 3e-3)])
def test_node_gains_and_counts_match_numpy(features, problem, tolerance, sampling):
    """Squared error packs a row into one exact word, Poisson into two, and log loss into one coarse word."""
    rng = np.random.default_rng(1)
    is_high = features > np.median(features, axis=1, keepdims=True)
    signal = (is_high * is_high[rng.permutation(len(features))]).sum(axis=0) / 3 - 4
    y = (signal + rng.logistic(size=N_ROWS) > 0) * 1.0 if problem == "binary" else np.exp(signal / 3)
    frame = pd.DataFrame({str(index): values for index, values in enumerate(features)}).assign(y=y)

    model = train_model(frame, problem, n_estimators=2, max_depth=4, max_bins=1000, learning_rate=0.5, **sampling)

    gradients, hessians = compute_derivatives(problem, y, predict_raw(model, frame, 1))
    splits = get_splits(model).query("tree == 1")
    assert len(splits) > 10
    rows_by_node = {0: np.arange(N_ROWS)}
    for split in splits.itertuples():
        rows, split_values = rows_by_node[split.node], features[int(split.feature)]
        candidates = [split_values] if sampling else features
        node_gradients, node_hessians = gradients[rows], hessians[rows]
        expected_gain = max(compute_best_gain(values[rows], node_gradients, node_hessians) for values in candidates)
        assert split.n_rows == len(rows)
        assert split.gain == pytest.approx(expected_gain, rel=tolerance)
        is_left = split_values[rows] <= split.threshold
        rows_by_node[split.first_child] = rows[is_left]
        rows_by_node[split.first_child + 1] = rows[~is_left]


@pytest.mark.parametrize("options", [{}, {"max_leaves": 20, "subsample": 0.5, "row_sampling": "gradient"}], ids=str)
def test_coarse_sums_do_not_depend_on_blocks_or_memory(features, options, monkeypatch):
    y = features[::3].sum(axis=0) % 7 < features[11] + features[15]
    frame = pd.DataFrame(features[8:26].T).add_prefix("x").assign(y=y)
    expected = train_model(frame, n_estimators=2, threads=1, **options)

    shrink_limits(monkeypatch, max_block_rows=9973)

    assert train_model(frame, n_estimators=2, threads=3, **options).digest == expected.digest
