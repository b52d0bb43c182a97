"""Exports of models trained on the public datasets in $DGBT_DATA/real."""

import json
import os
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dgbt
from tests.helpers.export_oracles import ORACLES, assert_reproduced, predict_with_lightgbm

DATA_DIRECTORY = Path(os.environ.get("DGBT_DATA", "")) / "real"
DATASET_OPTIONS = {
    "adult": {"missing": "surrogate"},
    "amazon_access": {"nominal_splits": "multiway", "max_depth": 1},
    "ames": {},
    "bike_sharing": {},
    "california_housing": {},
    "car_claims": {"loss": "poisson"},
    "covertype_sample": {"n_estimators": 1},
    "higgs_sample": {},
}

pytestmark = pytest.mark.skipif("DGBT_DATA" not in os.environ, reason="DGBT_DATA is not set to a dataset directory")


def list_boundary_values(threshold):
    """Return `threshold` and the adjacent values of its type."""
    if isinstance(threshold, bool):
        return [False, True]
    if isinstance(threshold, float):
        if threshold == 0:  # LightGBM would read the adjacent doubles as zero
            return [threshold, -1e-30, 1e-30]
        return [threshold, np.nextafter(threshold, -np.inf), np.nextafter(threshold, np.inf)]
    step = timedelta(days=1) if isinstance(threshold, date) else 1
    return [threshold - step, threshold, threshold + step]


def make_boundary_rows(model, table):
    """Return rows of `table`, each with one value replaced by a missing, unseen or boundary value."""
    replacements = [(name, None) for name in model.feature_names]
    replacements += [(column.name, "unseen level") for column in model.schema.inputs if column.type == "text"]
    splits = model.trees().dropna(subset="threshold").drop_duplicates(["feature", "threshold"])
    for name, threshold in zip(splits["feature"], splits["threshold"], strict=True):
        replacements += [(name, value) for value in list_boundary_values(threshold) if value != 2**63]
    rows = table.take(np.random.default_rng(0).integers(len(table), size=len(replacements))).to_pylist()
    return pa.Table.from_pylist([row | {name: value} for row, (name, value) in zip(rows, replacements, strict=True)])


@pytest.mark.parametrize("dataset_name", DATASET_OPTIONS)
def test_export_reproduces_trained_model_at_boundaries(dataset_name, tmp_path):
    metadata = json.loads((DATA_DIRECTORY / "datasets.json").read_text())[dataset_name]
    table = pq.read_table(DATA_DIRECTORY / f"{dataset_name}.parquet")
    task = "classification" if metadata["task"] in ("binary", "multiclass") else "regression"
    options = {"preset": "plain", "task": task, "n_estimators": 4, "max_depth": 4} | DATASET_OPTIONS[dataset_name]
    has_surrogates = options.get("missing") == "surrogate"
    model = dgbt.train(table, metadata["target"], progress=False, **options)
    rows = make_boundary_rows(model, table)

    for format in ("onnx", "pmml") if has_surrogates else ORACLES:
        assert_reproduced(format, model, rows, tmp_path / format)
    if not has_surrogates:
        expected = predict_with_lightgbm(tmp_path / "lightgbm", model, rows[:50], pred_contrib=True)
        np.testing.assert_allclose(model.shap_values(rows[:50]), expected, atol=1e-9 * abs(expected).max())
