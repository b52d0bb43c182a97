"""Runs exported models in onnxruntime, JPMML-Evaluator and LightGBM, to compare their predictions with dgbt's."""

import shutil
from concurrent.futures import ProcessPoolExecutor
from datetime import date, time
from functools import cache
from importlib.util import find_spec
from multiprocessing import get_context
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from dgbt.export.common import get_feature_columns


class OraclePredictions(NamedTuple):
    """The output of an exported model in another tool."""

    values: np.ndarray  # the predictions in regression, and the class probabilities in classification
    labels: Any = None  # the predicted classes, if the tool returns them


def convert_to_doubles(array):
    """Return an Arrow array as doubles in the export units, with NaN for null."""
    if pa.types.is_temporal(array.type):
        array = array.cast(pa.int32() if pa.types.is_date(array.type) else pa.int64())
    return np.array([np.nan if value is None else float(value) for value in array.to_pylist()])


def get_feature_arrays(model, table):
    """Return an Arrow array for each feature of `model`, by name, with a vector column split into its entries."""
    arrays = {}
    for feature in model.schema.features:
        column = model.schema.inputs[feature.input]
        array = table[column.name].combine_chunks()
        arrays[feature.name] = array if column.length is None else array.flatten()[feature.entry :: column.length]
    return arrays


def run_onnx(path, model, table):
    """Validate the ONNX file at `path` and return its predictions for `table`."""
    import onnx

    onnx.checker.check_model(str(path), full_check=True)
    onnxruntime = pytest.importorskip("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)

    inputs = {}
    for declaration in session.get_inputs():
        array = table[declaration.name].combine_chunks()
        if declaration.type == "tensor(string)":
            values = np.array(array.cast(pa.string()).fill_null("(missing)").to_pylist(), object)
        else:
            values = convert_to_doubles(array.flatten() if pa.types.is_nested(array.type) else array)
        inputs[declaration.name] = values.reshape(len(table), -1)

    if model.classes:
        labels, probabilities, _ = session.run(None, inputs)
        return OraclePredictions(probabilities, labels)
    predictions, _ = session.run(None, inputs)
    return OraclePredictions(predictions)


@cache
def _get_jvm_executor():
    """Return a separate process for the JVM, which replaces the signal handlers of the process that it runs in."""
    return ProcessPoolExecutor(1, get_context("spawn"))


def _evaluate_pmml(path, records):
    from jpmml_evaluator import make_evaluator

    evaluator = make_evaluator(str(path), backend="jpype").verify()
    return pd.DataFrame([evaluator.evaluate(record, nan_as_missing=False) for record in records])


def run_pmml(path, model, table):
    """Verify the PMML file at `path` and return its predictions for `table`."""
    if not (shutil.which("java") and find_spec("jpmml_evaluator")):
        pytest.skip("the PMML oracle requires Java and jpmml-evaluator")
    arrays = get_feature_arrays(model, table)
    if model.schema.offset:
        arrays[model.schema.offset] = table[model.schema.offset]
    for name, array in arrays.items():
        if pa.types.is_duration(array.type) or pa.types.is_decimal(array.type) or pa.types.is_integer(array.type):
            arrays[name] = pa.array(convert_to_doubles(array))
    records = [
        {name: value.isoformat() if isinstance(value, date | time) else value for name, value in row.items()}
        for row in pa.table(arrays).to_pylist()
    ]

    results = _get_jvm_executor().submit(_evaluate_pmml, path, records).result()
    target = results.pop(model.schema.target)
    return OraclePredictions(results.to_numpy(), target) if model.classes else OraclePredictions(target.to_numpy())


def predict_with_lightgbm(path, model, table, **predict_options):
    """Return the result of `Booster.predict` for `table` and the LightGBM file at `path`."""
    import lightgbm

    arrays = get_feature_arrays(model, table)
    columns = {}
    for column in get_feature_columns(model.schema):
        array = arrays[column.name]
        columns[column.name] = convert_to_doubles(array) if column.levels is None else pd.Categorical(array.to_pylist())
    return lightgbm.Booster(model_file=path).predict(pd.DataFrame(columns), num_threads=1, **predict_options)


def run_lightgbm(path, model, table):
    """Return the predictions of the LightGBM file at `path` for `table`."""
    values = predict_with_lightgbm(path, model, table)
    return OraclePredictions(np.column_stack([1 - values, values]) if model.link == "logit" else values)


ORACLES = {"onnx": run_onnx, "pmml": run_pmml, "lightgbm": run_lightgbm}


def assert_reproduced(format, model, table, path):
    """Export `model` to `path`, and assert that the oracle of `format` predicts the same as `model` for `table`."""
    model.export(path, format=format)
    actual = ORACLES[format](path, model, table)
    expected = model.predict_proba(table) if model.classes else model.predict(table)
    np.testing.assert_allclose(actual.values, expected, rtol=1e-9, atol=1e-14)
    if actual.labels is not None:
        assert list(actual.labels) == model.predict(table).tolist()
