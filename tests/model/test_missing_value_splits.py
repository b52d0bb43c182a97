"""Splits that separate a column's present values from its missing values, for every ordered storage type."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import dgbt
from tests.helpers.export_oracles import assert_reproduced
from tests.helpers.training import predict_raw, train_model

N_ROWS = 2000  # enough for bitvector prediction; a single row is predicted by traversal
COLUMN_TYPES = [
    pa.bool_(),
    pa.uint8(),
    pa.int64(),
    pa.uint64(),
    pa.float32(),
    pa.float64(),
    pa.decimal128(5, 2),
    pa.date32(),
    pa.list_(pa.bool_()),
    pa.list_(pa.uint8()),
]


def train_on_missingness(column_type):
    """Return a table whose target is 3 where `x` is null and 0 elsewhere, and a model that fits it exactly."""
    is_missing = np.arange(N_ROWS) % 3 == 0
    bits = (np.arange(N_ROWS) % 2).tolist()
    if pa.types.is_list(column_type):
        values = pa.array([[bit] * 9 for bit in bits], mask=is_missing)
    elif pa.types.is_decimal(column_type):
        values = pa.array(list(map(Decimal, bits)), mask=is_missing)
    else:
        values = pa.array(bits, pa.int32(), mask=is_missing)
    table = pa.table({"x": values.cast(column_type), "y": 3.0 * is_missing})
    return table, train_model(table, "squared_error", learning_rate=1, l2_regularization=0, valid=table)


@pytest.mark.parametrize("column_type", COLUMN_TYPES, ids=str)
def test_missing_value_split_is_predicted_and_stored(column_type, tmp_path):
    table, model = train_on_missingness(column_type)
    model.save(tmp_path / "model.json")

    loaded = dgbt.load(tmp_path / "model.json")

    assert loaded.digest == model.digest
    assert model.history["test_rmse"].iloc[0] == pytest.approx(0, abs=1e-9)
    np.testing.assert_allclose(predict_raw(loaded, table), table["y"], atol=1e-9)
    np.testing.assert_allclose([loaded.predict(table.slice(row, 1))[0] for row in range(3)], [3, 0, 0], atol=1e-9)
    np.testing.assert_allclose(loaded.shap_values(table).sum(axis=1), table["y"], atol=1e-9)


@pytest.mark.parametrize("format", ["onnx", "pmml", "lightgbm"])
def test_missing_value_split_of_boolean_is_exported(format, tmp_path):
    table, model = train_on_missingness(pa.bool_())
    assert_reproduced(format, model, table[:30], tmp_path / "model")
