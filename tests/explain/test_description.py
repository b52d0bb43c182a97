"""The text that `Model.describe` returns."""

from dataclasses import replace

import numpy as np
import pandas as pd

import dgbt
from tests.helpers.random_models import INPUTS, make_random_model, replace_model_fields


def test_description_includes_summary_and_escapes_names(tmp_path):
    model = make_random_model(inputs=(replace(INPUTS[0], name="<script>\x1b[2J"),), classes=("<b>", "ok"))
    summary = {
        "n_train": 1200,
        "left_out": {"missing_target": 7},
        "automatic": {"learning_rate": 0.05},
        "stopped": "no gain in 20 rounds",
        "notes": ["Column 'id': pooled 90 levels."],
        "test_metrics": {"auc": 0.875},
    }
    replace_model_fields(model, summary=summary).save(tmp_path / "model.json")
    model = dgbt.load(tmp_path / "model.json")
    text = model.describe()
    fragments = [
        "classification",
        "1,200 for training, 7 left out",
        "rate=0.05",
        "no gain",
        "pooled",
        "0.875",
        "100.0%",
    ]
    for fragment in fragments:
        assert fragment in text
    assert "\x1b" not in text
    for page in (model._repr_html_(), model.trees()._repr_html_()):
        assert "&lt;script&gt;" in page
        assert "<script>" not in page


def test_description_reports_how_rows_were_split():
    x, noise = np.random.default_rng(0).normal(size=(2, 400))
    frame = pd.DataFrame({"x": x, "y": x + noise})

    holdout_model = dgbt.train(frame, "y", n_estimators=50, early_stopping=3, progress=False)
    assert "400 for training and an automatic holdout\n" in holdout_model.describe()

    validated_model = dgbt.train(frame, "y", valid=frame, n_estimators=3, progress=False)
    assert "400 for training, 400 for testing\n" in validated_model.describe()

    refitted_model = dgbt.train(frame, "y", progress=False)
    min_rmse = min(record["test_rmse"] for record in refitted_model.summary["search"]["history"])
    assert "400 for training\n" in refitted_model.describe()
    assert f"rmse={min_rmse:g} on an automatic holdout" in refitted_model.describe()
