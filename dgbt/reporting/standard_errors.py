"""Standard errors of metrics by the delta method, from the influence function that each metric defines.

To first order, a metric's sampling error is the weighted mean of its rows' influences. For independent rows, its
variance is therefore the sum of `(influence * weight / total weight) ** 2`.
"""

import math

import numpy as np

from dgbt.metrics.base import ScoredRows
from dgbt.metrics.collection import MetricCollection, MetricTotals
from dgbt.utils.reductions import ReproducibleSum


class StandardErrorEstimator:
    """Estimates the standard errors of `metrics` in a second pass over the rows whose merged totals are `totals`.

    A metric whose value is not finite gets no standard error.
    """

    def __init__(self, metrics: MetricCollection, totals: MetricTotals) -> None:
        self._metrics = metrics
        self._totals = totals
        self._names = [name for name, value in metrics.finalize(totals).items() if math.isfinite(value)]

    def accumulate(self, rows: ScoredRows) -> dict[str, ReproducibleSum]:
        """Return each metric's sum of squared weighted influences over the batch `rows`."""
        weight_fractions = (1 if rows.weight is None else rows.weight) / self._totals.total_weight
        sums = {}
        for name in self._names:
            influences = self._metrics.compute_influences(name, rows, self._totals)
            sums[name] = ReproducibleSum.from_values(np.square(weight_fractions * influences))
        return sums

    def finalize(self, sums: dict[str, ReproducibleSum]) -> dict[str, float]:
        """Return each metric's standard error from the merged results of `accumulate`. It is NaN for a single row."""
        n_rows = self._totals.n_rows
        bessel_correction = n_rows / (n_rows - 1) if n_rows > 1 else math.nan
        return {name: math.sqrt(total.value * bessel_correction) for name, total in sums.items()}
