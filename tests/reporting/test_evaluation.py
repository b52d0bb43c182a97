"""The report's statistics on data, against direct computations."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import confusion_matrix

import dgbt
from dgbt.api.evaluate import create_model_metrics
from dgbt.metrics.base import ScoredRows
from dgbt.options import RunOptions
from dgbt.reporting.evaluation import MAX_DISPLAYED_CLASSES, evaluate_for_report

RUN_OPTIONS = RunOptions(progress=False)


def compute_jackknife_errors(model, data):
    """Return each metric's leave-one-out standard error on `data`, weighted by its column `w`."""
    raw = np.atleast_2d(model.predict_raw(data).to_numpy().T)
    weight = data.w.to_numpy()
    target = data[model.schema.target]
    y = (target.map(model.classes.index) if model.classes else target).to_numpy(float)
    metrics = create_model_metrics(model)
    leave_one_out_values = pd.DataFrame(
        metrics.finalize(metrics.accumulate(ScoredRows(y[mask], raw[:, mask], weight[mask])))
        for mask in ~np.eye(len(y), dtype=bool)
    )
    return dict(leave_one_out_values.std(ddof=0) * np.sqrt(len(y) - 1))


@pytest.mark.parametrize("target", ["binary", "classes_3", "value"])
def test_standard_errors_match_jackknife(frame, train_model, target):
    model = train_model(frame[300:], target, weight="w")
    data = frame[:300]

    result = evaluate_for_report(model, data, RUN_OPTIONS)

    assert result.metric_values == dgbt.evaluate(model, data, progress=False)
    assert result.standard_errors == pytest.approx(compute_jackknife_errors(model, data), rel=0.03)


def test_confusion_matrix_matches_scikit_learn(frame, train_model):
    model = train_model(frame, "classes_3", weight="w")
    confusion = evaluate_for_report(model, frame, RUN_OPTIONS).confusion
    expected = confusion_matrix(frame.classes_3, model.predict(frame), sample_weight=frame.w)
    np.testing.assert_allclose(confusion.weights[:-1, :-1], expected)


def test_confusion_matrix_limits_class_count(frame, train_model):
    model = train_model(frame, "classes_40", n_estimators=1)
    assert len(evaluate_for_report(model, frame, RUN_OPTIONS).confusion.class_indices) == MAX_DISPLAYED_CLASSES


def test_calibration_bins_match_group_means(frame, train_model):
    model = train_model(frame, "binary", features=["bits"], n_estimators=1, max_depth=1)
    bins = evaluate_for_report(model, frame, RUN_OPTIONS).calibration
    expected = frame.binary.groupby(model.predict_proba(frame)[True]).mean()
    np.testing.assert_allclose([bins.mean_predicted, bins.mean_actual], [expected.index, expected])
