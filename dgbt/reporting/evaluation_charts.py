"""The charts and the confusion table that show a model's performance on data."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dgbt.metrics.auc import ScoreHistogram
from dgbt.model.model import Model
from dgbt.reporting.chart import N_COLORS, Axis, Chart, Mark, SeriesStyle, assign_colors
from dgbt.reporting.evaluation import MAX_DISPLAYED_CLASSES, CalibrationBins, ConfusionMatrix, EvaluationResult
from dgbt.reporting.formatting import format_text
from dgbt.reporting.score_distribution import compute_cumulative_rates, compute_quantiles, get_total_weights

_UNIT_DIAGONAL = Mark("line", [0, 1], [0, 1], "reference")
_N_RESIDUAL_BINS = 40


class ConfusionEntry(NamedTuple):
    """The rows of one actual class that are predicted as one class."""

    weight: float
    row_fraction: float  # of the actual class's weight


class ConfusionRow(NamedTuple):
    """One actual class in the confusion table. A rate is None where it is undefined."""

    label: object
    entries: list[ConfusionEntry]  # one for each predicted class
    recall: float | None
    precision: float | None


def build_performance_charts(model: Model, evaluation: EvaluationResult) -> list[Chart]:
    """Return the residual charts of a regression model, or the ranking and calibration charts of a classifier."""
    bins = evaluation.calibration
    if evaluation.residuals is not None:
        caption = "Means of rows binned by prediction. Points off the diagonal indicate bias."
        return [
            _build_calibration_chart("Actual against predicted", caption, "Predicted", "Actual", bins),
            _build_residual_band_chart(bins),
            _build_residual_histogram_chart(evaluation.residuals),
        ]
    classes = model.classes or []
    subject = "the most probable class" if len(classes) > 2 else f"class {format_text(classes[1], 30)}"
    caption = f"Rows binned by the probability of {subject}. Points on the diagonal are well calibrated."
    return [
        *_build_ranking_charts(classes, evaluation.class_histograms),
        _build_calibration_chart("Calibration", caption, "Predicted probability", "Observed frequency", bins),
    ]


def build_confusion_rows(classes: Sequence[object], confusion: ConfusionMatrix) -> list[ConfusionRow]:
    """Return a row for each displayed class of `classes`, and a last one for all other classes if there are any."""
    labels = [classes[index] for index in confusion.class_indices]
    has_other_classes = len(labels) < len(classes)
    weights = confusion.weights if has_other_classes else confusion.weights[:-1, :-1]
    actual_totals = weights.sum(axis=1)
    predicted_totals = weights.sum(axis=0)

    rows = []
    for index, actual_total in enumerate(actual_totals):
        entries = [ConfusionEntry(weight, weight / (actual_total or 1)) for weight in weights[index]]
        if index == len(labels):
            rows.append(ConfusionRow("(others)", entries, recall=None, precision=None))
            continue
        correct_weight = weights[index, index]
        recall = correct_weight / actual_total if actual_total else None
        precision = correct_weight / predicted_totals[index] if predicted_totals[index] else None
        rows.append(ConfusionRow(labels[index], entries, recall, precision))
    return rows


def _build_ranking_charts(classes: Sequence[object], class_histograms: dict[int, ScoreHistogram]) -> list[Chart]:
    """Return the ROC, gains and lift charts, with a one-versus-rest curve for each of `class_histograms`."""
    if not class_histograms:
        return []
    is_multiclass = len(classes) > 2
    histograms = list(class_histograms.values())
    labels = [classes[index] if is_multiclass else f"class {classes[index]}" for index in class_histograms]
    colored_styles = assign_colors(labels, [-histogram.auc for histogram in histograms])
    background_styles = {
        index: SeriesStyle("background")
        for index in range(min(len(histograms), MAX_DISPLAYED_CLASSES))
        if index not in colored_styles
    }

    roc_marks = [_UNIT_DIAGONAL]
    gains_marks = [_UNIT_DIAGONAL]
    lift_marks = [Mark("line", [0, 1], [1, 1], "reference")]
    lift_fractions = np.linspace(0.01, 1, 100)
    for index, style in (background_styles | colored_styles).items():  # the colored curves are drawn on top
        rates = compute_cumulative_rates(histograms[index])
        lift = np.interp(lift_fractions, rates.selected_fraction, rates.true_positive_rate) / lift_fractions
        roc_marks.append(Mark("line", rates.false_positive_rate, rates.true_positive_rate, *style))
        gains_marks.append(Mark("line", rates.selected_fraction, rates.true_positive_rate, *style))
        lift_marks.append(Mark("line", lift_fractions, lift, *style))

    roc_caption = "Each curve is one class against the rest. " if is_multiclass else ""
    if len(histograms) > N_COLORS:
        roc_caption += "The classes with the lowest AUC are in color. "
    roc_caption += "Closer to the top left is better. The diagonal is a random classifier."
    selection_axis = Axis.for_percentages("Rows selected, highest score first")
    return [
        Chart(
            "ROC curve",
            roc_caption,
            Axis.for_percentages("False positive rate"),
            Axis.for_percentages("True positive rate"),
            roc_marks,
        ),
        Chart(
            "Gains",
            "The fraction of a class that is among the rows with the highest scores for it.",
            selection_axis,
            Axis.for_percentages("Recall"),
            gains_marks,
        ),
        Chart(
            "Lift",
            "The frequency of a class in the selected rows, divided by its frequency in all rows.",
            selection_axis,
            Axis.from_values("Lift", 0, *(mark.y for mark in lift_marks)),
            lift_marks,
        ),
    ]


def _build_calibration_chart(title: str, caption: str, x_title: str, y_title: str, bins: CalibrationBins) -> Chart:
    x_axis = Axis.from_values(x_title, bins.mean_predicted, bins.mean_actual)
    y_axis = Axis.from_values(y_title, bins.mean_predicted, bins.mean_actual)
    diagonal = Mark("line", [x_axis.start, x_axis.end], [y_axis.start, y_axis.end], "reference")
    return Chart(title, caption, x_axis, y_axis, [diagonal, Mark("dots", bins.mean_predicted, bins.mean_actual)])


def _build_residual_band_chart(bins: CalibrationBins) -> Chart:
    mean_residual = bins.mean_actual - bins.mean_predicted
    # The outline of the band runs along its upper edge and back along its lower edge.
    outline_x = np.append(bins.mean_predicted, bins.mean_predicted[::-1])
    outline_y = np.append(mean_residual + bins.residual_std, (mean_residual - bins.residual_std)[::-1])
    x_axis = Axis.from_values("Predicted", bins.mean_predicted)
    y_axis = Axis.from_values("Actual minus predicted", outline_y, 0)
    marks = [
        Mark("area", outline_x, outline_y),
        Mark("line", [x_axis.start, x_axis.end], [0, 0], "reference"),
        Mark("dots", bins.mean_predicted, mean_residual),
    ]
    caption = "The mean residual of each bin, with a band of ± one standard deviation."
    return Chart("Residuals by prediction", caption, x_axis, y_axis, marks)


def _build_residual_histogram_chart(residuals: ScoreHistogram) -> Chart:
    x_axis = Axis.from_values("Actual minus predicted", compute_quantiles(residuals, np.array([0.005, 0.995])), 0)
    weights = get_total_weights(residuals)
    bin_weights, edges = np.histogram(residuals.scores, _N_RESIDUAL_BINS, (x_axis.start, x_axis.end), weights=weights)
    # The outline has two points for each bin, and starts and ends at 0.
    outline_x = np.repeat(edges, 2)
    outline_y = np.pad(np.repeat(100 * bin_weights / weights.sum(), 2), 1)
    y_axis = Axis.from_values("Percent of rows", outline_y)
    marks = [
        Mark("area", outline_x, outline_y),
        Mark("line", outline_x, outline_y),
        Mark("line", [0, 0], [y_axis.start, y_axis.end], "reference"),
    ]
    caption = "The most extreme 1% of rows may lie outside the chart."
    return Chart("Distribution of residuals", caption, x_axis, y_axis, marks)
