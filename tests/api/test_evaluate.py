"""The errors of `dgbt.evaluate`. The metric values are tested in `tests/metrics`."""

import pandas as pd
import pytest

import dgbt

FRAME = pd.DataFrame({"x": range(40), "w": 1.0, "y": [0.5, 2.5] * 20})


@pytest.fixture(scope="module")
def model():
    return dgbt.train(FRAME, "y", weight="w", preset="plain", n_estimators=1, progress=False)


@pytest.mark.parametrize("function", [dgbt.evaluate, dgbt.permutation_importance])
def test_invalid_value_error_names_its_file(function, model, tmp_path):
    for index in range(40):
        FRAME.assign(w=-1.0 if index == 17 else 1.0).to_parquet(tmp_path / f"{index:02}.parquet")
    with pytest.raises(dgbt.Error, match=r"Column 'w' in \S*17\.parquet holds -1"):
        function(model, tmp_path, threads=1, progress=False)


def test_missing_weight_column_error_suggests_unit_weights(model):
    with pytest.raises(dgbt.Error, match=r"column 'w'.*add it with the value 1"):
        dgbt.evaluate(model, FRAME.drop(columns="w"), progress=False)


def test_poisson_model_accepts_all_zero_targets_and_rejects_negative_ones():
    model = dgbt.train(FRAME, "y", loss="poisson", preset="plain", n_estimators=1, progress=False)
    assert dgbt.evaluate(model, FRAME.assign(y=0.0), progress=False)["deviance"] > 0
    with pytest.raises(dgbt.Error, match=r"Target 'y' holds -0\.5"):
        dgbt.evaluate(model, FRAME.assign(y=FRAME.y - 1), progress=False)
