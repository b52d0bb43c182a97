"""The path that reads pandas columns directly, against the path through Arrow."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from dgbt.data.schema import Input
from dgbt.errors import DataError
from dgbt.model.input_adapter import get_numpy_arrays
from tests.helpers.random_models import INPUTS, make_random_model

NUMERIC_INPUTS = (Input("x", "float", "float64"), Input("n", "integer", "int64"), Input("flag", "boolean", "uint8"))
VECTOR_INPUTS = INPUTS[8:]


def test_pandas_private_mgr_blocks_expose_numpy_columns():
    """Fails if pandas changes `DataFrame._mgr.blocks`, `Block.values` or `Block.mgr_locs.as_array`."""
    frame = pd.DataFrame({"a": [1.5, 2.5], "nullable": pd.array([1, None]), "n": [3, 4], "b": [5.5, 6.5]})

    arrays = get_numpy_arrays(frame)

    assert {index: array.tolist() for index, array in arrays.items()} == {0: [1.5, 2.5], 2: [3, 4], 3: [5.5, 6.5]}
    assert np.shares_memory(arrays[0], frame["a"].to_numpy())


@pytest.mark.parametrize("dtypes", [{}, {"x": "float32", "n": "int8"}, {"x": "int64", "n": "float64", "flag": "int8"}])
def test_numpy_columns_match_arrow_predictions(dtypes):
    model = make_random_model(inputs=NUMERIC_INPUTS)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=900), "n": rng.integers(-2, 4, 900), "flag": rng.random(900) < 0.5})
    strided_frame = frame.astype(dtypes)[::2]
    assert np.array_equal(model.predict(strided_frame), model.predict(pa.Table.from_pandas(strided_frame)))


def test_numpy_vector_columns_match_arrow_predictions():
    model = make_random_model(inputs=VECTOR_INPUTS)
    rng = np.random.default_rng(0)
    bits = rng.random((3000, 11)) < 0.5
    vectors = rng.normal(size=(3000, 2)).astype(np.float32)
    contiguous_frame = pd.DataFrame({"bits": list(bits), "vector": list(vectors)})
    null_and_strided_frame = pd.DataFrame({"bits": [*bits[1:], None], "vector": list(vectors[:, ::-1])})

    for frame in (contiguous_frame, null_and_strided_frame):
        assert np.array_equal(model.predict(frame), model.predict(pa.Table.from_pandas(frame)))
    with pytest.raises(DataError, match="10 entries instead of 11"):
        model.predict(null_and_strided_frame.assign(bits=[*bits[1:], bits[0, 1:]]))
