"""Regression objectives whose leaf values are based on quantiles of the residuals, as in Friedman (2001)."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, Self, override

import numpy as np

from dgbt.objectives.base import Objective, compute_residuals
from dgbt.objectives.statistics import RowStatistics, TargetSums
from dgbt.utils.arrays import Array

_MEDIAN = 0.5


@dataclass(frozen=True)
class QuantileLoss(Objective):
    """The pinball loss, which predicts the `alpha` quantile."""

    alpha: float
    min_target: float = -math.inf  # over the training rows; `start_fit` sets it

    option_defaults: ClassVar[Mapping[str, float]] = {"alpha": _MEDIAN}
    regularizes_leaves = False

    @override
    def find_option_error(self) -> str | None:
        return f"Option alpha={self.alpha:g} must be below 1 for loss='quantile'." if self.alpha >= 1 else None

    @override
    def start_fit(self, row_statistics: RowStatistics) -> Self:
        return replace(self, min_target=float(row_statistics.sum_targets().target_range.bounds[0]))

    @override
    def compute_gradients(self, y: Array, raw: Array, gradients: Array, hessians: Array) -> None:
        # An exact prediction counts as too low, except at the minimum target, where that would give every row the
        # same gradient.
        is_too_high = (raw > y) | ((raw == y) & (y == self.min_target))
        np.subtract(is_too_high, self.alpha, out=gradients)

    @override
    def compute_deviances(self, y: Array, raw: Array) -> Array:
        residuals = compute_residuals(y, raw)
        return np.maximum(self.alpha * residuals, (self.alpha - 1) * residuals)

    @override
    def compute_baseline(self, row_statistics: RowStatistics, targets: TargetSums, has_offset: bool) -> Array:
        return np.array([row_statistics.interpolate_residual_quantile(self.alpha, targets)])

    @override
    def compute_leaf_values(self, leaf_statistics: RowStatistics, gradient_sums: Array, newton_steps: Array) -> Array:
        return leaf_statistics.find_residual_quantiles(self.alpha).values


@dataclass(frozen=True)
class AbsoluteError(QuantileLoss):
    """The absolute residual, which is twice the pinball loss of the median."""

    alpha: float = _MEDIAN

    option_defaults: ClassVar[Mapping[str, float]] = {}
    default_metric = "mae"
    reports_deviance = False

    @override
    def compute_gradients(self, y: Array, raw: Array, gradients: Array, hessians: Array) -> None:
        super().compute_gradients(y, raw, gradients, hessians)
        gradients *= 2

    @override
    def compute_deviances(self, y: Array, raw: Array) -> Array:
        residuals = compute_residuals(y, raw)
        return np.abs(residuals, out=residuals)


@dataclass(frozen=True)
class HuberLoss(Objective):
    """Quadratic for residuals up to `delta`, and linear beyond it.

    Each round sets `delta` to the `alpha` quantile of the absolute residuals.
    """

    alpha: float

    option_defaults: ClassVar[Mapping[str, float]] = {"alpha": 0.9}
    default_metric = "mae"
    regularizes_leaves = False
    is_adaptive = True

    @property
    def delta(self) -> float:
        """The absolute residual at which the loss becomes linear."""
        return math.inf if self.scale is None else self.scale

    @override
    def find_option_error(self) -> str | None:
        return f"Option alpha={self.alpha:g} must be at most 1 for loss='huber'." if self.alpha > 1 else None

    @override
    def start_round(self, row_statistics: RowStatistics) -> Self:
        return replace(self, scale=float(row_statistics.find_residual_quantiles(self.alpha, absolute=True).values[0]))

    @override
    def compute_gradients(self, y: Array, raw: Array, gradients: Array, hessians: Array) -> None:
        np.subtract(raw, y, out=gradients)
        np.clip(gradients, -self.delta, self.delta, out=gradients)

    @override
    def compute_deviances(self, y: Array, raw: Array) -> Array:
        magnitudes = np.abs(compute_residuals(y, raw))
        clipped = np.minimum(magnitudes, self.delta)
        return np.asarray(clipped * (magnitudes - clipped / 2))

    @override
    def compute_baseline(self, row_statistics: RowStatistics, targets: TargetSums, has_offset: bool) -> Array:
        return np.array([row_statistics.interpolate_residual_quantile(_MEDIAN, targets)])

    @override
    def compute_leaf_values(self, leaf_statistics: RowStatistics, gradient_sums: Array, newton_steps: Array) -> Array:
        """Return each leaf's median residual, plus the mean of the clipped deviations from that median."""
        medians, weights = leaf_statistics.find_residual_quantiles(_MEDIAN)
        deviation_sums = leaf_statistics.sum_clipped_residuals(medians, self.delta)
        return np.asarray(medians + deviation_sums / np.where(weights > 0, weights, np.inf))
