"""Exports of random models, checked by running them in the tools that they are written for."""

from dataclasses import replace
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from dgbt.data.schema import Input
from dgbt.errors import ModelError, OptionError
from tests.helpers.export_oracles import ORACLES, assert_reproduced, predict_with_lightgbm
from tests.helpers.random_models import INPUTS, VALUES, make_random_model, make_random_table, replace_model_fields

SPECIAL_LEVELS = ("", " ", " a  b ", '"', "<&>", "\\", 'a\\"', "line\nbreak\r\t", "nan", "Ünï 😀")
# The names and levels need escaping, or collide with each other or with an output after escaping.
EXPORT_INPUTS = (
    *INPUTS[:3],
    replace(INPUTS[0], name="a_b"),
    replace(INPUTS[1], name='<"x">=[1],é'),
    replace(INPUTS[1], name="prediction"),
    INPUTS[4],
    Input("special", "text", "int64", levels=SPECIAL_LEVELS),
    INPUTS[6],
    replace(INPUTS[7], levels=(-3, 7, 2**40)),
    *INPUTS[8:],
)
# Values that remain distinct as doubles, and that LightGBM does not read as zero.
PORTABLE_VALUES = {storage: values[(values == 0) | (abs(values) > 1e-30)] for storage, values in VALUES.items()}
PORTABLE_VALUES["int64"] = np.array([-1, 0, 1, 2, 2**53 - 2, 2**53 - 1, 2**63 - 1])

MODEL_OPTIONS = {
    "regression": {},
    "counts": {"link": "log", "multiway": True},
    "binary": {"classes": (False, True)},
    "multiclass": {"classes": ("a <1>", "b", "c"), "multiway": True, "n_rounds": 12},
    "single leaves": {"classes": (3, 4, 5), "depth": 0},
    "surrogates and offset": {"classes": (3, 7), "surrogates": True, "offset": "exposure", "n_rounds": 20},
}
SUPPORTED_CASES = [
    (format, case)
    for format in ORACLES
    for case in MODEL_OPTIONS
    if (format, case) != ("lightgbm", "surrogates and offset")
]

# For each column: a threshold as a sort key, and consecutive values on both sides of it.
STEPS = range(-2, 3)
THRESHOLD_CASES = [
    (Input("x", "date", "int64"), 19_000, [date(2022, 1, 8) + timedelta(step) for step in STEPS]),
    (Input("x", "time", "int64"), 3_600_000_005, [time(1, 0, 0, 5 + step) for step in STEPS]),
    (
        Input("x", "timestamp", "int64"),
        17 * 10**17 + 5500,
        [datetime(2023, 11, 14, 22, 13, 20, 5 + step) for step in STEPS],
    ),
    (Input("x", "duration", "int64"), -500, [timedelta(microseconds=step) for step in STEPS]),
    (Input("x", "decimal", "int64", scale=2), 10, [Decimal(10 + step) / 100 for step in STEPS]),
]


def make_exportable_model(**options):
    """Return a random model whose thresholds every format can represent."""
    return make_random_model(inputs=EXPORT_INPUTS, values=PORTABLE_VALUES, **options)


@pytest.mark.parametrize(("format", "case"), SUPPORTED_CASES)
def test_export_reproduces_predictions_at_best_round(format, case, tmp_path):
    model = make_exportable_model(**MODEL_OPTIONS[case])
    model = replace_model_fields(model, best_round=model.n_rounds - 1)
    values = PORTABLE_VALUES if format == "lightgbm" else VALUES | {"int64": PORTABLE_VALUES["int64"]}
    table = make_random_table(150, inputs=EXPORT_INPUTS, values=values)
    assert_reproduced(format, model, table, tmp_path / "model")


@pytest.mark.parametrize(("offset", "reason"), [("exposure", "offset"), (None, "surrogate")])
def test_lightgbm_export_rejects_offset_and_surrogates_without_writing(offset, reason, tmp_path):
    model = make_exportable_model(**MODEL_OPTIONS["surrogates and offset"] | {"offset": offset})
    with pytest.raises(ModelError, match=reason):
        model.export(tmp_path / "model", "lightgbm")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("format", ORACLES)
@pytest.mark.parametrize(
    ("column", "threshold", "values"), THRESHOLD_CASES, ids=[column.type for column, _, _ in THRESHOLD_CASES]
)
def test_temporal_and_decimal_thresholds_are_exact(format, column, threshold, values, tmp_path):
    model = make_random_model(inputs=(column,), values={"int64": np.array([threshold])}, leaf_probability=0, depth=1)
    table = pa.table({"x": [*values, None]})
    assert len(set(model.predict(table[:5]))) == 2
    assert_reproduced(format, model, table, tmp_path / "model")


def test_pmml_export_of_long_vector_stays_within_jpmml_field_limit(tmp_path):
    inputs = (replace(INPUTS[8], length=1024),)
    assert_reproduced("pmml", make_random_model(inputs=inputs), make_random_table(5, inputs=inputs), tmp_path / "model")


def test_shap_values_match_lightgbm_contributions(tmp_path):
    model = make_exportable_model(classes=(1, 2, 3), multiway=True, depth=6)
    table = make_random_table(60, inputs=EXPORT_INPUTS, values=PORTABLE_VALUES)
    model.export(tmp_path / "model", "lightgbm")
    expected = predict_with_lightgbm(tmp_path / "model", model, table, pred_contrib=True)
    np.testing.assert_allclose(model.shap_values(table), expected, atol=1e-10)


@pytest.mark.parametrize(
    ("format", "column", "threshold", "reason"),
    [
        *((format, INPUTS[2], 2**53, "'a b' just after 9007199254740992") for format in ORACLES),
        ("onnx", INPUTS[7], 0, "each level of 'code'"),
        ("pmml", Input("x", "binary", "int64", (b"\0", b"\1")), 0, "bytes in 'x'"),
        ("pmml", Input("x", "text", "int64", ("\0", "b")), 0, "XML"),
        ("lightgbm", INPUTS[1], 1e-40, "as zero"),
    ],
)
def test_unrepresentable_model_is_rejected_with_reason(format, column, threshold, reason, tmp_path):
    model = make_random_model(inputs=(column,), values={column.storage: np.array([threshold])})
    with pytest.raises(ModelError, match=f"{format}.*{reason}"):
        model.export(tmp_path / "model", format)


def test_unknown_format_is_rejected_with_suggestion(tmp_path):
    with pytest.raises(OptionError, match="Did you mean 'onnx'"):
        make_random_model().export(tmp_path / "model", "ONNX")
