"""Monotone constraints, interaction constraints and `max_step`."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

from tests.helpers.training import REGRESSION_LOSSES, make_frame, predict_raw, train_model

GRID = pd.DataFrame(
    product([*np.arange(12) / 4, np.nan], [*np.arange(-3.0, 9), np.nan], [0, 3, 9, 15, np.nan], ["p", "q", "s", None]),
    columns=["a", "b", "c", "kind"],
)
VARIANTS = [
    {},
    {"missing": "surrogate"},
    {"step": "tree"},
    {"split_gain": "friedman", "max_leaves": 20, "nominal_splits": "multiway"},
    {"subsample": 0.5, "row_sampling": "gradient"},
    {"bootstrap": True, "max_step": 0.3, "l1_regularization": 0.2},
]


def get_score_differences(model):
    """Return the score differences between adjacent values of `a`, and of `b`, with the other columns held constant."""
    scores = predict_raw(model, GRID).reshape(13, 13, -1)
    return np.diff(scores[:12], axis=0), np.diff(scores[:, :12], axis=1)


@pytest.mark.parametrize("variant", VARIANTS, ids=lambda variant: "+".join(variant))
@pytest.mark.parametrize("problem", [*REGRESSION_LOSSES, "binary"])
def test_monotone_constraints_hold_on_grid(problem, variant):
    frame = make_frame(problem, 500, missing_fraction=0.1, n_levels=4)

    model = train_model(frame, problem, monotone={"a": -1, "b": 1}, min_samples_leaf=3, learning_rate=0.4, **variant)
    a_differences, b_differences = get_score_differences(model)

    assert a_differences.max() == 0 > a_differences.min()
    assert b_differences.min() == 0 < b_differences.max()


def test_unconstrained_model_is_not_monotone():
    model = train_model(make_frame(n_rows=500, missing_fraction=0.1, n_levels=4), min_samples_leaf=3)
    a_differences, b_differences = get_score_differences(model)
    assert a_differences.max() > 0 > b_differences.min()


def test_satisfied_constraint_leaves_model_unchanged():
    frame = pd.DataFrame({"x": np.arange(200), "y": np.sqrt(np.arange(200))})
    np.testing.assert_allclose(
        predict_raw(train_model(frame, monotone={"x": 1}), frame), predict_raw(train_model(frame), frame)
    )


@pytest.mark.parametrize("variant", [*VARIANTS[:4], {"max_features": 1, "feature_sampling": "node"}], ids=str)
def test_columns_in_different_groups_are_additive(variant):
    frame = make_frame(n_rows=600, missing_fraction=0.1, n_levels=4)

    model = train_model(frame, interactions=[["a", "c"], ["b", "c"]], min_samples_leaf=3, n_estimators=12, **variant)

    scores = predict_raw(model, GRID).reshape(13, 13, 5, 4)
    interaction_strengths = {
        axes: np.abs(np.diff(np.diff(scores, axis=axes[0]), axis=axes[1])).max() for axes in product(range(4), repeat=2)
    }
    assert max(interaction_strengths[axes] for axes in [(0, 1), (0, 3), (1, 3), (2, 3)]) < 1e-12
    assert max(interaction_strengths[0, 2], interaction_strengths[1, 2]) > 1e-3


@pytest.mark.parametrize("variant", [{}, {"split_gain": "friedman"}, {"step": "tree"}, {"loss": "huber"}], ids=str)
def test_max_step_caps_leaves_before_shrinkage(variant):
    assert train_model(make_frame(), max_step=0.25, **variant).trees().value.abs().max() == pytest.approx(0.025)
