"""The HTML page that `dgbt.report` writes."""

import json
import os
import re
import shutil
import subprocess
from datetime import date, time, timedelta
from decimal import Decimal
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

import dgbt
from dgbt.metrics.base import MeanMetric
from dgbt.metrics.registry import METRICS
from tests.helpers.clusters import start_local_cluster

CLASSIFICATION_CHARTS = ["ROC curve", "Gains", "Lift", "Calibration", "Confusion matrix"]
REGRESSION_CHARTS = ["Actual against predicted", "Residuals by prediction", "Distribution of residuals"]
GEOMETRY_ATTRIBUTES = ("points", "cx", "cy", "x", "y", "style")


class ParsedPage(HTMLParser):
    """The tag names, the (name, value) attributes and the visible text of a page."""

    def __init__(self, html):
        super().__init__()
        self.tags = []
        self.attributes = []
        self.text = ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        if self.lasttag != "style":
            self.text += data


def render_report(model, data, directory, **options):
    """Write `report.html` in `directory`, assert that it has no invalid number and no link, and return it parsed."""
    dgbt.report(model, data, out=directory / "report.html", progress=False, **options)
    page = ParsedPage((directory / "report.html").read_text(encoding="utf-8"))
    geometry = " ".join(value for name, value in page.attributes if name in GEOMETRY_ATTRIBUTES)
    assert not re.search(r"\b(nan|inf|None)\b", geometry + page.text)
    assert [value for name, value in page.attributes if name in ("href", "src")] == ["data:,"]
    return page


@pytest.mark.parametrize(
    ("target", "options", "expected_phrases"),
    [
        ("binary", {"test_fraction": 0.3}, [*CLASSIFICATION_CHARTS, "test rows", "best round: 4", "Log odds"]),
        ("binary", {"missing": "surrogate"}, ["Surrogates of the next split", "cannot show overfitting"]),
        ("binary", {"features": ["bits"]}, ["bits[0] is True", "a vector of 8 features"]),
        ("binary", {"features": ["kind"]}, ["kind is any other level"]),
        ("binary", {"min_gain": 1e9}, [*CLASSIFICATION_CHARTS, "No tree has a split"]),
        ("classes_26", {"n_estimators": 1}, [*CLASSIFICATION_CHARTS, "c25"]),
        ("classes_40", {"n_estimators": 1}, ["(others)"]),
        ("value", {"features": ["kind"], "nominal_splits": "multiway"}, [*REGRESSION_CHARTS, "and 6 smaller branches"]),
        ("value", {"min_gain": 1e9, "weight": "w"}, [*REGRESSION_CHARTS, "weighted as in training"]),
        ("count", {"loss": "poisson", "offset": "w"}, ["Deviance", "without the offset", "the offset"]),
    ],
)
def test_report_has_expected_content_for_model(frame, train_model, tmp_path, target, options, expected_phrases):
    model = train_model(frame, target, **options)
    text = render_report(model, frame, tmp_path).text
    assert [phrase for phrase in expected_phrases if phrase not in text] == []
    assert "made without data" in render_report(model, None, tmp_path).text
    assert "on 1 labeled rows" in render_report(model, frame[:1], tmp_path).text


@pytest.mark.parametrize(
    "make_value",
    [
        lambda n: date(2020, 1, 1) + timedelta(n),
        lambda n: pd.Timestamp("2020-01-01", tz="UTC") + timedelta(hours=n),
        lambda n: time(n),
        lambda n: timedelta(n),
        lambda n: Decimal(n) / 4,
        lambda n: 2**60 + n,
        lambda n: n * 1e306 if n < 9 else np.inf,
        lambda n: bytes([n]),
        lambda n: 1.0 if n < 5 else np.nan,
    ],
    ids=[
        "date",
        "timestamp",
        "time",
        "duration",
        "decimal",
        "large integer",
        "large float",
        "bytes",
        "constant or NaN",
    ],
)
def test_partial_dependence_is_drawn_for_column_type(train_model, tmp_path, make_value):
    data = pd.DataFrame({"column": [make_value(row % 10) for row in range(400)], "y": np.arange(400) % 10 + 0.5})
    page = render_report(train_model(data, "y", features=["column"]), None, tmp_path)
    assert "Partial dependence" in page.text


class MeanError(MeanMetric):
    task = "regression"
    title = "Mean error"
    description = "The mean of target minus prediction."

    def compute_row_values(self, rows):
        return rows.y - self.predict(rows)


def test_registered_metric_appears_with_standard_error(frame, train_model, tmp_path, monkeypatch):
    model = train_model(frame, "value")
    monkeypatch.setitem(METRICS, "mean_error", f"{__name__}:MeanError")
    text = render_report(model, frame, tmp_path).text
    assert re.search(rf"{MeanError.title}\s+\S+ ± [\d.]+\s+{MeanError.description}", text)


def test_names_and_levels_are_escaped(train_model, tmp_path):
    feature = '"><img src=x>{{ 7*7 }}'
    level = "</svg><script>"
    target = "</title><u>"
    label = "</title><u a='"
    data = pd.DataFrame({feature: [level, "\x1b\u202e"] * 50, target: [label, ""] * 50})

    page = render_report(train_model(data, target, features=[feature]), data, tmp_path)

    assert not {"img", "script", "u"}.intersection(page.tags)
    assert all(text in page.text for text in (feature, level, label, r"'\x1b\u202e'"))
    assert "\u202e" not in page.text


def test_report_lists_dropped_rows_and_pooled_levels(frame, train_model, tmp_path):
    data = frame.assign(value=frame.value.mask(frame.index < 17), kind=frame.kind.mask(frame.index == 20, "rare"))
    text = render_report(train_model(data, "value", min_level_rows=5), None, tmp_path).text
    assert "Rows dropped for a missing target17" in text
    assert "pooled with missing: levels with fewer than 5 rows (1 rows)" in text


def test_results_from_files_on_cluster_match_local_frame(frame, train_model, tmp_path):
    model = train_model(frame, "binary", weight="w")
    model.save(tmp_path / "model.json")
    data_directory = tmp_path / "data"
    data_directory.mkdir()
    for start in range(0, len(frame), 500):
        frame[start : start + 500].to_parquet(data_directory / f"{start:04}.parquet", row_group_size=170)

    with start_local_cluster(2) as cluster, cluster.get_client() as client:
        cluster_page = render_report(tmp_path / "model.json", data_directory, tmp_path, client=client)
        cluster_importance = dgbt.permutation_importance(model, data_directory, client=client, progress=False)

    local_page = render_report(model, frame, tmp_path)
    assert cluster_importance.equals(dgbt.permutation_importance(model, frame, progress=False))
    assert (cluster_page.text, cluster_page.attributes) == (local_page.text, local_page.attributes)


def test_invalid_input_preserves_existing_report(frame, train_model, tmp_path):
    model = train_model(frame, "binary")
    report_path = tmp_path / "report.html"
    report_path.write_text("existing report")
    with pytest.raises(dgbt.Error, match="'binary'"):
        dgbt.report(model, frame.drop(columns="binary"), out=report_path)
    with pytest.raises(dgbt.Error, match="filters"):
        dgbt.report(model, out=report_path, filters=[("x", ">", 0)])
    assert report_path.read_text() == "existing report"


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_page_makes_no_network_request_in_browser(frame, train_model, tmp_path):
    render_report(train_model(frame, "classes_3"), frame, tmp_path)
    network_log_path = tmp_path / "network.json"
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        "--enable-logging=stderr",
        f"--user-data-dir={tmp_path / 'profile'}",
        f"--log-net-log={network_log_path}",
        "--dump-dom",
    ]
    if os.geteuid() == 0:  # Chromium does not start as root otherwise
        flags.append("--no-sandbox")

    command = ["chromium", *flags, (tmp_path / "report.html").as_uri()]
    browser = subprocess.run(command, capture_output=True, text=True, check=True)

    assert "Confusion matrix" in browser.stdout
    assert "Content Security Policy" not in browser.stderr  # the policy had nothing to block
    event_params = [event.get("params", {}) for event in json.loads(network_log_path.read_text())["events"]]
    page_requests = [
        params for params in event_params if "url" in params and "file:" in params.get("network_isolation_key", "")
    ]
    assert page_requests == []
