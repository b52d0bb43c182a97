"""The least-squares objective."""

from dataclasses import dataclass
from typing import override

import numpy as np

from dgbt.objectives.base import Objective, compute_residuals
from dgbt.objectives.statistics import RowStatistics, TargetSums
from dgbt.utils.arrays import Array


@dataclass(frozen=True)
class SquaredError(Objective):
    """The squared residual, which predicts the mean. Its hessian is constant, so none is stored."""

    default_metric = "rmse"
    reports_deviance = False
    deviance_factor = 2.0

    @override
    def compute_gradients(self, y: Array, raw: Array, gradients: Array, hessians: Array) -> None:
        np.subtract(raw, y, out=gradients)

    @override
    def compute_deviances(self, y: Array, raw: Array) -> Array:
        residuals = compute_residuals(y, raw)
        return np.square(residuals, out=residuals)

    @override
    def compute_baseline(self, row_statistics: RowStatistics, targets: TargetSums, has_offset: bool) -> Array:
        return self.compute_mean_score(targets)

    @override
    def compute_leaf_values(self, leaf_statistics: RowStatistics, gradient_sums: Array, newton_steps: Array) -> Array:
        return newton_steps
