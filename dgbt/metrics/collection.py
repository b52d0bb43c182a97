"""Several metrics that are computed together, in one pass over the rows."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from dgbt.metrics.base import Metric, ScoredRows
from dgbt.metrics.registry import get_metric_class
from dgbt.objectives.base import Objective
from dgbt.objectives.links import Link
from dgbt.utils.arrays import Array
from dgbt.utils.reductions import ReproducibleSum


class MetricTotals(NamedTuple):
    """The mergeable statistics of a `MetricCollection` over some rows."""

    n_rows: int
    weight: ReproducibleSum | None  # None if all weights are 1
    states: dict[str, Any]  # by metric name

    @property
    def total_weight(self) -> float:
        """The sum of the row weights."""
        return float(self.n_rows if self.weight is None else self.weight.value)


class MetricCollection:
    """The metrics with the given `names`. The other parameters are the attributes of `Metric`."""

    def __init__(self, names: Iterable[str], link: Link, objective: Objective | None, target_mean: float) -> None:
        self.objective = objective
        self.metrics: dict[str, Metric[Any]] = {
            name: get_metric_class(name)(link, objective, target_mean) for name in names
        }

    def accumulate(self, rows: ScoredRows) -> MetricTotals | None:
        """Return the totals of a batch for `dgbt.utils.reductions.merge_results`, or None if it has no rows."""
        if rows.n_rows == 0:
            return None
        weight = None if rows.weight is None else ReproducibleSum.from_values(rows.weight)
        states = {name: metric.accumulate(rows) for name, metric in self.metrics.items()}
        return MetricTotals(rows.n_rows, weight, states)

    def finalize(self, totals: MetricTotals) -> dict[str, float]:
        """Return each metric's value, from the merged totals of all rows."""
        total_weight = totals.total_weight
        return {name: metric.finalize(totals.states[name], total_weight) for name, metric in self.metrics.items()}

    def compute_influences(self, name: str, rows: ScoredRows, totals: MetricTotals) -> Array:
        """Return each row's influence on the metric `name`, whose value over all rows must be finite."""
        return self.metrics[name].compute_influences(rows, totals.states[name], totals.total_weight)
