"""The report's statistics on labeled data, from two passes in which the workers return only mergeable sums.

The first pass computes the metrics and the distributions of predictions and residuals. The second needs those totals:
it computes the standard errors, the calibration bins and the confusion matrix.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dgbt.api.evaluate import accumulate_metrics, create_model_metrics
from dgbt.api.labeled_scan import open_labeled_scan
from dgbt.data.labels import LabeledBatch
from dgbt.metrics.auc import ScoreHistogram
from dgbt.metrics.base import ScoredRows
from dgbt.metrics.classification import AreaUnderRocCurve
from dgbt.metrics.collection import MetricCollection, MetricTotals
from dgbt.model.model import Model
from dgbt.objectives.links import apply_inverse_link, predict_class_index
from dgbt.options import RunOptions
from dgbt.reporting.score_distribution import build_value_histogram, compute_quantiles
from dgbt.reporting.standard_errors import StandardErrorEstimator
from dgbt.utils.arrays import Array
from dgbt.utils.reductions import ReproducibleSum

MAX_DISPLAYED_CLASSES = 30

_MIN_CALIBRATION_BINS = 5
_MAX_CALIBRATION_BINS = 20
_ROWS_PER_CALIBRATION_BIN = 100


class CalibrationBins(NamedTuple):
    """Weighted statistics of the rows in bins of about equal weight, by ascending prediction."""

    mean_predicted: Array
    mean_actual: Array
    residual_std: Array


class ConfusionMatrix(NamedTuple):
    """The total weight of the rows by actual class (axis 0) and predicted class (axis 1)."""

    class_indices: Array  # the classes that have a row and a column each
    weights: Array  # with one more row and column, for all other classes


@dataclass(frozen=True)
class EvaluationResult:
    """Everything that the report shows about a model's performance on data."""

    n_rows: int
    metric_values: dict[str, float]
    standard_errors: dict[str, float]  # of the metrics whose value is finite
    calibration: CalibrationBins
    residuals: ScoreHistogram | None  # None in classification
    class_histograms: dict[int, ScoreHistogram]  # one-versus-rest, by class index, for the classes that have an AUC
    confusion: ConfusionMatrix | None  # None in regression


class _FirstPassTotals(NamedTuple):
    metrics: MetricTotals
    predictions: ScoreHistogram
    residuals: ScoreHistogram | None


class _CalibrationSums(NamedTuple):
    """Weighted sums, with one group for each calibration bin."""

    weight: ReproducibleSum
    predicted: ReproducibleSum
    residual: ReproducibleSum
    squared_residual: ReproducibleSum


class _SecondPassTotals(NamedTuple):
    squared_influences: dict[str, ReproducibleSum]
    calibration: _CalibrationSums
    confusion: ReproducibleSum | None  # the flattened `ConfusionMatrix.weights`


def evaluate_for_report(model: Model, data: Any, options: RunOptions) -> EvaluationResult:
    """Read `data` twice and return the statistics of `model` on it. Raises DataError as `dgbt.evaluate` does."""
    metrics = create_model_metrics(model)
    with open_labeled_scan(model.schema, data, options, "Evaluating for the report") as scan:
        first_pass = scan.reduce_batches(partial(_accumulate_first_pass, model, metrics))

        n_rows = first_pass.metrics.n_rows
        error_estimator = StandardErrorEstimator(metrics, first_pass.metrics)
        bin_edges = _compute_calibration_edges(first_pass.predictions, n_rows)
        class_histograms = _get_class_histograms(metrics, first_pass.metrics)
        displayed_classes = _select_displayed_classes(len(model.classes or ()), class_histograms)
        second_pass = scan.reduce_batches(
            partial(_accumulate_second_pass, model, error_estimator, bin_edges, displayed_classes)
        )

    confusion = None
    if second_pass.confusion is not None:
        weights = second_pass.confusion.value.reshape(len(displayed_classes) + 1, -1)
        confusion = ConfusionMatrix(displayed_classes, weights)
    return EvaluationResult(
        n_rows=n_rows,
        metric_values=metrics.finalize(first_pass.metrics),
        standard_errors=error_estimator.finalize(second_pass.squared_influences),
        calibration=_finalize_calibration(second_pass.calibration),
        residuals=first_pass.residuals,
        class_histograms={
            index: histogram for index, histogram in sorted(class_histograms.items()) if not math.isnan(histogram.auc)
        },
        confusion=confusion,
    )


def _accumulate_first_pass(model: Model, metrics: MetricCollection, rows: LabeledBatch) -> _FirstPassTotals:
    raw = model.compute_raw_scores(rows.columns, rows.offset)
    metric_totals = accumulate_metrics(model, metrics, rows, raw)
    predicted, actual = _compute_predicted_and_actual(model, rows.target, raw)
    residuals = None if model.classes else build_value_histogram(actual - predicted, rows.weight)
    return _FirstPassTotals(metric_totals, build_value_histogram(predicted, rows.weight), residuals)


def _accumulate_second_pass(
    model: Model,
    error_estimator: StandardErrorEstimator,
    bin_edges: Array,
    displayed_classes: Array,
    rows: LabeledBatch,
) -> _SecondPassTotals:
    raw = model.compute_raw_scores(rows.columns, rows.offset)
    weight = np.ones(len(rows.target)) if rows.weight is None else np.array(rows.weight)

    predicted, actual = _compute_predicted_and_actual(model, rows.target, raw)
    residual = actual - predicted
    bin_indices = bin_edges.searchsorted(predicted, side="right").astype(np.uint32)
    sum_by_bin = partial(ReproducibleSum.from_groups, groups=bin_indices, n_groups=len(bin_edges) + 1)
    calibration = _CalibrationSums(
        sum_by_bin(weight),
        sum_by_bin(weight * predicted),
        sum_by_bin(weight * residual),
        sum_by_bin(weight * residual**2),
    )

    confusion = None
    if model.classes:
        size = len(displayed_classes) + 1
        matrix_indices = np.full(len(model.classes), size - 1, np.uint32)
        matrix_indices[displayed_classes] = np.arange(len(displayed_classes))
        flat_indices = matrix_indices[rows.target.astype(int)] * size + matrix_indices[predict_class_index(raw)]
        confusion = ReproducibleSum.from_groups(weight, flat_indices, size**2)

    squared_influences = error_estimator.accumulate(ScoredRows(rows.target, raw, rows.weight))
    return _SecondPassTotals(squared_influences, calibration, confusion)


def _compute_predicted_and_actual(model: Model, y: Array, raw: Array) -> tuple[Array, Array]:
    """Return the two values of each row that calibration compares.

    They are the prediction and the target in regression, and the probability and indicator of the positive class with
    two classes. With more classes they are the highest probability and whether that class is the true one.
    """
    predictions = apply_inverse_link(model.link, raw)
    if model.classes is None:
        return predictions, y
    if len(model.classes) == 2:
        return predictions[1], y
    return predictions.max(axis=0), (predict_class_index(raw) == y).astype(np.float64)


def _compute_calibration_edges(predictions: ScoreHistogram, n_rows: int) -> Array:
    n_bins = min(max(n_rows // _ROWS_PER_CALIBRATION_BIN, _MIN_CALIBRATION_BINS), _MAX_CALIBRATION_BINS)
    return np.unique(compute_quantiles(predictions, np.arange(1, n_bins) / n_bins))


def _finalize_calibration(sums: _CalibrationSums) -> CalibrationBins:
    weight = sums.weight.value
    is_occupied = weight > 0

    def compute_means(weighted_sums: ReproducibleSum) -> Array:
        return np.asarray(weighted_sums.value[is_occupied] / weight[is_occupied])

    mean_predicted = compute_means(sums.predicted)
    mean_residual = compute_means(sums.residual)
    variance = (compute_means(sums.squared_residual) - mean_residual**2).clip(0)
    return CalibrationBins(mean_predicted, mean_predicted + mean_residual, np.sqrt(variance))


def _get_class_histograms(metrics: MetricCollection, totals: MetricTotals) -> dict[int, ScoreHistogram]:
    """Return the score histograms that the AUC has accumulated, which the curves reuse. Regression has none."""
    for name, metric in metrics.metrics.items():
        if isinstance(metric, AreaUnderRocCurve):
            return dict(totals.states[name])
    return {}


def _select_displayed_classes(n_classes: int, class_histograms: dict[int, ScoreHistogram]) -> Array:
    """Return the ascending indices of the MAX_DISPLAYED_CLASSES classes with the highest total weight."""
    if n_classes <= MAX_DISPLAYED_CLASSES:
        return np.arange(n_classes)
    class_weights = np.array([class_histograms[index].positive.value.sum() for index in range(n_classes)])
    return np.sort(np.argsort(-class_weights, kind="stable")[:MAX_DISPLAYED_CLASSES])
