"""Feature importance of each kind."""

import numpy as np
import pytest

from dgbt.errors import OptionError
from tests.explain.reference import fit_scikit_learn_model
from tests.helpers.random_models import make_random_model


def test_importance_matches_scikit_learn():
    booster, _, model = fit_scikit_learn_model()
    gain_fractions = booster.feature_importances_
    expected_influence = 100 * np.sqrt(gain_fractions / gain_fractions.max())
    assert model.importance().index[0] == "c"
    assert (model.importance("gain") / model.importance().sum()).sort_index().tolist() == pytest.approx(gain_fractions)
    assert model.importance("influence").sort_index().tolist() == pytest.approx(expected_influence)
    assert model.importance("split").to_dict() == model.trees()["feature"].value_counts().to_dict()


@pytest.mark.parametrize(("kind", "dtype"), [("gain", np.float64), ("split", np.int64), ("influence", np.float64)])
def test_importance_is_zero_without_splits(kind, dtype):
    importances = make_random_model(depth=0).importance(kind)
    assert importances.dtype == dtype
    assert not importances.any()


def test_unknown_kind_is_rejected():
    with pytest.raises(OptionError, match="gain, split, influence"):
        make_random_model().importance("weight")
