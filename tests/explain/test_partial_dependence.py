"""Partial dependence: its values, its grid and its argument errors."""

import pytest
from sklearn.inspection import partial_dependence

from dgbt.errors import OptionError
from tests.explain.reference import SMALL_INPUTS, compute_expected_score, fit_scikit_learn_model
from tests.helpers.random_models import make_random_model


@pytest.mark.parametrize("features", ["single", "colour", ["a b", "town"]])
def test_partial_dependence_equals_weighted_traversal(features):
    model = make_random_model(1, inputs=SMALL_INPUTS, multiway=True)
    result = model.partial_dependence(features, max_points=6)
    fixed_features = {model.feature_names.index(name) for name in result.columns[:-1]}
    assert 3 < len(result) <= 6 ** len(fixed_features)
    expected = [compute_expected_score(model, row, fixed_features) for row in result.to_dict("records")]
    assert result["partial_dependence"].tolist() == pytest.approx(expected)


def test_partial_dependence_matches_scikit_learn():
    booster, x, model = fit_scikit_learn_model()
    expected = partial_dependence(booster, x, [0, 2], grid_resolution=5, method="recursion")
    result = model.partial_dependence(["a", "c"], grid=dict(zip("ac", expected["grid_values"], strict=True)))
    assert result["partial_dependence"].tolist() == pytest.approx(expected["average"].ravel())


def test_grid_treats_unseen_level_as_missing():
    model = make_random_model(1, inputs=SMALL_INPUTS)
    result = model.partial_dependence("colour", grid={"colour": ["red", None, "new"]})
    expected = [compute_expected_score(model, {"colour": level}, {2}) for level in ("red", None, None)]
    assert result["partial_dependence"].tolist() == pytest.approx(expected)


def test_multiclass_result_has_column_per_class():
    result = make_random_model(classes=(3, 4, 5), surrogates=True).partial_dependence(["bits[1]", "bits[5]"])
    assert result.columns.tolist() == ["bits[1]", "bits[5]", 3, 4, 5]
    assert result["bits[1]"].tolist() == [False, True]


@pytest.mark.parametrize(
    ("features", "message"),
    [("color", "Did you mean 'colour'"), ([], "one feature or two"), (["town", "town"], "different")],
)
def test_invalid_features_are_rejected(features, message):
    with pytest.raises(OptionError, match=message):
        make_random_model(1, inputs=SMALL_INPUTS).partial_dependence(features)
