"""The metric that reports the training loss."""

from typing import override

from dgbt.metrics.base import MeanMetric, ScoredRows
from dgbt.objectives.base import Objective
from dgbt.utils.arrays import Array


class MeanDeviance(MeanMetric):
    """The mean of the objective's loss."""

    task = None
    title = "Deviance"
    description = "The mean of the loss that was trained on. Lower is better."

    @classmethod
    @override
    def is_reported_for(cls, objective: Objective | None) -> bool:
        return objective is not None and objective.reports_deviance

    @override
    def compute_row_values(self, rows: ScoredRows) -> Array:
        assert self.objective is not None
        return rows.get_deviances(self.objective)
