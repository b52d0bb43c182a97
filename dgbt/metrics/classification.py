"""Metrics for classification."""

import math
from typing import override

import numpy as np

from dgbt.metrics.auc import ScoreHistogram
from dgbt.metrics.base import MeanMetric, Metric, ScoredRows
from dgbt.objectives.classification import LogLoss
from dgbt.objectives.links import predict_class_index
from dgbt.utils.arrays import Array


class MeanLogLoss(MeanMetric):
    """The mean negative log-likelihood of the true class."""

    task = "classification"
    title = "Log loss"
    description = "The mean negative log-probability of the true class. Lower is better."

    @override
    def compute_row_values(self, rows: ScoredRows) -> Array:
        if type(self.objective) is LogLoss:  # training has computed these along with the gradients
            return rows.get_deviances(self.objective)
        return LogLoss().compute_deviances(rows.y, rows.raw)


class MisclassificationRate(MeanMetric):
    """The fraction of rows whose most probable class is wrong."""

    task = "classification"
    title = "Misclassification rate"
    description = "The fraction of rows whose most probable class is wrong."

    @override
    def compute_row_values(self, rows: ScoredRows) -> Array:
        return np.asarray(predict_class_index(rows.raw) != rows.y, np.float64)


class AreaUnderRocCurve(Metric[dict[int, ScoreHistogram]]):
    """The AUC. From three classes, it is the unweighted mean of the one-versus-rest AUCs of the classes that occur.

    The state has a histogram for each class index, or only for class 1 of two.
    """

    task = "classification"
    title = "AUC"
    description = "How often a row of a class outscores one outside it. 0.5 is chance, and 1 is perfect."
    higher_is_better = True
    max_state_bytes = 2**21

    @override
    def accumulate(self, rows: ScoredRows) -> dict[int, ScoreHistogram]:
        return {
            class_index: ScoreHistogram.from_scores(scores, rows.y == class_index, rows.weight)
            for class_index, scores in self._get_class_scores(rows).items()
        }

    @override
    def finalize(self, state: dict[int, ScoreHistogram], total_weight: float) -> float:
        aucs = [histogram.auc for histogram in _drop_absent_classes(state).values()]
        return math.fsum(aucs) / len(aucs) if aucs else math.nan

    @override
    def compute_influences(self, rows: ScoredRows, state: dict[int, ScoreHistogram], total_weight: float) -> Array:
        scores = self._get_class_scores(rows)
        histograms = _drop_absent_classes(state)
        influences = sum(
            histogram.compute_auc_influences(scores[class_index], rows.y == class_index)
            for class_index, histogram in histograms.items()
        )
        return np.asarray(influences / len(histograms))

    def _get_class_scores(self, rows: ScoredRows) -> dict[int, Array]:
        return {1: rows.raw[0]} if len(rows.raw) == 1 else dict(enumerate(self.predict(rows)))


def _drop_absent_classes(histograms: dict[int, ScoreHistogram]) -> dict[int, ScoreHistogram]:
    return {index: histogram for index, histogram in sorted(histograms.items()) if not math.isnan(histogram.auc)}
