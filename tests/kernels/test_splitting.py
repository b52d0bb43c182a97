"""The splits that training chooses: sets of levels, surrogates, thresholds and limits on the size of trees."""

from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.helpers.training import LEVELS, get_leaves, get_splits, make_frame, predict_raw, train_model

# With these options the model is one regression tree whose leaves are the means of their rows.
SINGLE_TREE = {
    "loss": "squared_error",
    "n_estimators": 1,
    "learning_rate": 1,
    "l2_regularization": 0,
    "min_samples_leaf": 1,
}
RPART_DIRECTORY = Path(__file__).parents[1] / "reference" / "rpart"


def compute_within_group_error(y, groups):
    """Return the sum of squared differences between `y` and the mean of its group."""
    return ((y - y.groupby(np.asarray(groups)).transform("mean")) ** 2).sum()


def compute_training_error(model, frame):
    return ((frame.y - predict_raw(model, frame)) ** 2).sum()


def make_nominal_frame(n_levels, seed, n_missing):
    """Return a frame with one nominal feature, `kind`, which has every level and is missing in the last rows."""
    rng = np.random.default_rng(seed)
    level_indices = np.concatenate([np.arange(n_levels), rng.integers(0, n_levels, 60)])
    y = rng.normal(size=n_levels)[level_indices] + rng.normal(size=len(level_indices))
    frame = pd.DataFrame({"kind": LEVELS[level_indices], "y": y})
    frame.loc[len(frame) - n_missing :, "kind"] = None
    return frame


def test_surrogates_match_rpart():
    frame = pd.read_csv(RPART_DIRECTORY / "table.csv")
    expected_splits = pd.read_csv(RPART_DIRECTORY / "splits.csv")
    training_rows = frame[~frame.is_new].drop(columns=["is_new", "rpart"])
    options = SINGLE_TREE | {"max_depth": 3, "min_samples_split": 40, "min_samples_leaf": 12}

    model = train_model(training_rows, missing="surrogate", **options)

    records = [
        (node.n_rows, feature, threshold if isinstance(threshold, float) else np.nan)
        for node in get_splits(model).itertuples()
        for feature, _, threshold in [(node.feature, "<=", node.threshold), *(node.surrogates or ())]
    ]
    actual_splits = pd.DataFrame(records, columns=expected_splits.columns)
    by_node = {"by": "node_rows", "kind": "stable", "ignore_index": True}
    pd.testing.assert_frame_equal(actual_splits.sort_values(**by_node), expected_splits.sort_values(**by_node))
    np.testing.assert_allclose(predict_raw(model, frame), frame.rpart, atol=1e-9)


@pytest.mark.parametrize("n_levels", [2, 3, 6, 10])
@pytest.mark.parametrize("n_missing", [0, 9])
def test_binary_nominal_split_is_the_best_subset(n_levels, n_missing):
    frame = make_nominal_frame(n_levels, seed=n_levels, n_missing=n_missing)
    values, y = frame.kind.fillna("missing").to_numpy(str), frame.y.to_numpy()
    levels = set(values)
    left_masks = [np.isin(values, subset) for size in range(1, len(levels)) for subset in combinations(levels, size)]

    model = train_model(frame, max_depth=1, **SINGLE_TREE)

    min_error = min(y[left].var() * left.sum() + y[~left].var() * (~left).sum() for left in left_masks)
    assert compute_training_error(model, frame) == pytest.approx(min_error)


@pytest.mark.parametrize("n_levels", [2, 5, 10])
@pytest.mark.parametrize("seed", range(3))
def test_multiway_split_sends_missing_rows_to_the_best_child(n_levels, seed):
    frame = make_nominal_frame(n_levels, seed, n_missing=9)

    model = train_model(frame, max_depth=1, nominal_splits="multiway", **SINGLE_TREE)

    min_error = min(compute_within_group_error(frame.y, frame.kind.fillna(level)) for level in LEVELS[:n_levels])
    assert len(get_leaves(model)) == n_levels
    assert compute_training_error(model, frame) == pytest.approx(min_error)


def test_nominal_split_separates_thousands_of_levels():
    level_indices = np.arange(6000) % 3000
    level_targets = np.random.default_rng(0).integers(0, 2, 3000) / 2
    frame = pd.DataFrame({"kind": level_indices.astype(str), "y": level_targets[level_indices]})

    model = train_model(frame, max_depth=1, **SINGLE_TREE)

    np.testing.assert_allclose(predict_raw(model, frame), frame.y, atol=1e-9)


@pytest.mark.parametrize(("values", "unseen"), [([1.0, 2.0], np.nan), (["p", "q"], None), (["p", "q"], "new")])
@pytest.mark.parametrize("counts", [[3, 5], [5, 3]])
def test_unseen_missing_value_or_level_goes_to_the_largest_child(values, unseen, counts):
    frame = pd.DataFrame({"x": np.repeat(values, counts), "y": np.repeat(counts, counts).astype(float)})

    model = train_model(frame, **SINGLE_TREE)

    assert predict_raw(model, pd.DataFrame({"x": [unseen]})) == pytest.approx([5])


@pytest.mark.parametrize(
    ("low", "high", "dtype", "midpoint"),
    [
        (1, 2, "float64", 1.5),
        (2, 10, "int64", 6),
        (2**53, 2**53 + 1, "int64", 2**53),
        (2**64 - 4, 2**64 - 2, "uint64", 2**64 - 3),
        (-(2**63), 2**63 - 2, "int64", -1),
        (1, np.nextafter(np.float32(1), np.float32(2)), "float32", 1),
        (2.0**1023, 1.5 * 2.0**1023, "float64", 1.25 * 2.0**1023),
        (3, np.inf, "float64", 3),
        (-np.inf, np.inf, "float64", -np.inf),
    ],
)
def test_threshold_is_exact_in_the_column_type(low, high, dtype, midpoint):
    frame = pd.DataFrame({"x": np.array([low, high], dtype), "y": [0.5, 1.5]})
    for uses_midpoint, expected_threshold in [(True, midpoint), (False, low)]:
        model = train_model(frame, midpoint=uses_midpoint, **SINGLE_TREE)
        assert get_splits(model).threshold.tolist() == [expected_threshold]
        assert predict_raw(model, frame).tolist() == [0.5, 1.5]


@pytest.mark.parametrize("midpoint", [True, False])
def test_threshold_never_divides_a_bin(midpoint):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.lognormal(size=600), "z": rng.normal(size=600), "y": rng.normal(size=600)})

    model = train_model(
        frame, max_bins=9, max_depth=None, n_estimators=30, min_samples_leaf=1, subsample=0.1, midpoint=midpoint
    )

    thresholds = get_splits(model).query("feature == 'x'").threshold
    n_rows_below = np.searchsorted(np.sort(frame.x), thresholds, side="right")
    assert len(set(n_rows_below)) == 8


@pytest.mark.parametrize("n_values", [255, 256, 257, 700])
def test_bin_count_may_exceed_one_byte(n_values):
    x = np.append(np.arange(n_values), np.nan)
    frame = pd.DataFrame({"x": x, "flag": np.arange(len(x)) % 2, "y": np.nan_to_num(x, nan=-9) ** 2})
    options = SINGLE_TREE | {"max_depth": None, "features": ["x"]}

    exact_model = train_model(frame, max_bins=65_535, **options)
    coarse_model = train_model(frame, max_bins=n_values - 1, **options)

    np.testing.assert_allclose(predict_raw(exact_model, frame), frame.y, atol=1e-6)
    assert len(get_leaves(coarse_model)) <= n_values


@pytest.mark.parametrize(
    ("limits", "n_leaves"),
    [
        ({"max_depth": 1}, 2),
        ({"max_depth": 3}, 8),
        ({"max_nodes": 3}, 2),
        ({"max_nodes": 8}, 4),
        ({"max_leaves": 100}, 100),  # it replaces the preset's max_depth of 6
        ({"max_leaves": 100, "max_depth": 2}, 4),
        ({"max_leaves": 9, "max_nodes": 9}, 5),
        ({"max_depth": None}, 128),
        ({"max_depth": None, "min_samples_split": 32}, 8),
        ({"max_depth": None, "min_samples_split": 33}, 4),
        ({"max_depth": None, "min_samples_leaf": 16}, 8),
        ({"max_depth": None, "min_samples_leaf": 65}, 1),
        ({"max_depth": None, "min_gain": 2.1}, 64),  # splitting 4 consecutive rows gains 4, and splitting 2 gains 1/2
    ],
)
def test_size_limits_determine_the_leaf_count(limits, n_leaves):
    frame = pd.DataFrame({"x": np.arange(128), "y": np.arange(128.0)})
    assert len(get_leaves(train_model(frame, **SINGLE_TREE | limits))) == n_leaves


@pytest.mark.parametrize("weighting", [{}, {"weight": "w"}])
@pytest.mark.parametrize("problem", ["squared_error", "binary", "poisson"])
def test_rounding_error_causes_no_split(problem, weighting):
    frame = make_frame(n_rows=2000)
    frame = frame.assign(y=(frame.c > 4).astype(int), w=np.random.default_rng(0).uniform(0.1, 3, len(frame)))

    model = train_model(frame, problem, **weighting, l2_regularization=0, min_samples_leaf=1, n_estimators=3)

    assert get_splits(model).feature.tolist() == ["c"] * 3
