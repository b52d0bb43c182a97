"""Metrics for regression."""

import math
from typing import NamedTuple, override

import numpy as np

from dgbt.metrics.base import MeanMetric, Metric, ScoredRows
from dgbt.objectives.regression import SquaredError
from dgbt.objectives.robust import AbsoluteError
from dgbt.utils.arrays import Array
from dgbt.utils.reductions import ReproducibleSum

_MIN_RELATIVE_VARIANCE = 1e-14  # a smaller variance is the rounding error of a constant target


def _compute_squared_errors(y: Array, predictions: Array) -> Array:
    return SquaredError().compute_deviances(y, predictions[None])


class MeanAbsoluteError(MeanMetric):
    """The mean absolute difference between target and prediction."""

    task = "regression"
    title = "MAE"
    description = "The mean absolute error, in the target's units."

    @override
    def compute_row_values(self, rows: ScoredRows) -> Array:
        return AbsoluteError().compute_deviances(rows.y, self.predict(rows)[None])


class RootMeanSquaredError(MeanMetric):
    """The square root of the mean squared difference between target and prediction."""

    task = "regression"
    title = "RMSE"
    description = "The root of the mean squared error, in the target's units."

    @override
    def compute_row_values(self, rows: ScoredRows) -> Array:
        return _compute_squared_errors(rows.y, self.predict(rows))

    @override
    def finalize(self, state: ReproducibleSum, total_weight: float) -> float:
        return math.sqrt(super().finalize(state, total_weight))

    @override
    def compute_influences(self, rows: ScoredRows, state: ReproducibleSum, total_weight: float) -> Array:
        # By the chain rule, the influence on the mean is divided by twice the root.
        return super().compute_influences(rows, state, total_weight) / (2 * self.finalize(state, total_weight) or 1)


class RSquaredState(NamedTuple):
    """Weighted sums. The targets are centered on `Metric.target_mean`."""

    squared_error: ReproducibleSum
    centered_target: ReproducibleSum
    squared_centered_target: ReproducibleSum


class RSquared(Metric[RSquaredState]):
    """The coefficient of determination: 1 minus the mean squared error over the target's variance."""

    task = "regression"
    title = "R²"
    description = "The fraction of the target's variance that is explained. 1 is perfect."
    higher_is_better = True

    @override
    def accumulate(self, rows: ScoredRows) -> RSquaredState:
        centered_target = rows.y - self.target_mean
        return RSquaredState(
            rows.sum_weighted(_compute_squared_errors(rows.y, self.predict(rows))),
            rows.sum_weighted(centered_target),
            rows.sum_weighted(np.square(centered_target)),
        )

    @override
    def finalize(self, state: RSquaredState, total_weight: float) -> float:
        mean_squared_error, mean, mean_square = (float(total.value / total_weight) for total in state)
        variance = mean_square - mean * mean
        return 1 - mean_squared_error / variance if variance > _MIN_RELATIVE_VARIANCE * mean_square else math.nan

    @override
    def compute_influences(self, rows: ScoredRows, state: RSquaredState, total_weight: float) -> Array:
        unexplained_fraction = 1 - self.finalize(state, total_weight)
        mean_squared_error = state.squared_error.value / total_weight
        deviations = rows.y - (self.target_mean + state.centered_target.value / total_weight)
        squared_errors = _compute_squared_errors(rows.y, self.predict(rows))
        inverse_variance = unexplained_fraction / (mean_squared_error or 1)
        return np.asarray((unexplained_fraction * np.square(deviations) - squared_errors) * inverse_variance)
