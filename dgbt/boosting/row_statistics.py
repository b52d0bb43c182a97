"""The aggregates that objectives need, computed over all shards with requests."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import override

import numpy as np

from dgbt.errors import OptionError
from dgbt.objectives.base import Objective
from dgbt.objectives.statistics import GroupQuantiles, RowStatistics, TargetSums
from dgbt.shard.proxy import ShardProxy
from dgbt.shard.quantization import choose_scale
from dgbt.shard.requests import (
    BucketCounts,
    CountResidualBuckets,
    RowGroups,
    SumClippedResiduals,
    SumShiftedGradients,
    SumTargets,
)
from dgbt.utils.arrays import Array

_MIN_BUCKETS_PER_GROUP = 8
_MAX_BUCKETS_PER_REPLY = 2**15
_MAX_RESIDUAL = 1e150  # the width of a larger interval could overflow, and give bucket indices out of range
_UNUSED_WEIGHT_BITS = 10  # limits sums of quantized weights to 52 bits, so that they are exact as floats


@dataclass(frozen=True)
class ShardRowStatistics(RowStatistics):
    """Computes each aggregate with one or more requests to the shards.

    Attributes
    ----------
    shard_proxy
        The connection to the shards.
    max_row_count
        An upper bound on the number of rows in all groups.
    max_weight
        The maximum row weight, or None if the rows are unweighted.
    groups
        The grouping of the rows.
    """

    shard_proxy: ShardProxy
    max_row_count: int
    max_weight: float | None
    groups: RowGroups = field(default_factory=RowGroups)

    @override
    def sum_targets(self) -> TargetSums:
        return self.shard_proxy.call(SumTargets())

    @override
    def sum_clipped_residuals(self, centers: Array, limit: float) -> Array:
        return np.asarray(self.shard_proxy.call(SumClippedResiduals(self.groups, centers, limit)).value)

    @override
    def sum_shifted_gradients(self, objective: Objective, shifts: Array) -> Array:
        return np.asarray(self.shard_proxy.call(SumShiftedGradients(self.groups, shifts, objective)).value)

    @override
    def find_residual_quantiles(self, alpha: float, absolute: bool = False) -> GroupQuantiles:
        return self._select_residuals(lambda total_weights: alpha * total_weights, absolute)

    @override
    def interpolate_residual_quantile(self, alpha: float, targets: TargetSums) -> float:
        total_weight = targets.weight.value
        unit_weight = min(1.0, total_weight / targets.n_rows)  # the weight that counts as one row
        lower_index, fraction = divmod(alpha * (total_weight / unit_weight - 1), 1)

        def select_residual(index: float) -> float:
            cumulative_weight = (index + 0.5) * unit_weight * self._weight_scale
            return float(self._select_residuals(lambda _: cumulative_weight, absolute=False).values[0])

        lower, upper = select_residual(lower_index), select_residual(lower_index + 1)
        return float(lower + fraction * (upper - lower))

    @property
    def _weight_scale(self) -> float:
        """The factor that turns weights into integers, whose sums are exact."""
        return choose_scale(self.max_weight, self.max_row_count << _UNUSED_WEIGHT_BITS) if self.max_weight else 1.0

    def _select_residuals(self, get_ranks: Callable[[Array], Array | float], absolute: bool) -> GroupQuantiles:
        """Find, exactly, each group's smallest residual at which the cumulative weight reaches a rank.

        `get_ranks` maps the groups' quantized total weights to those ranks. Each request divides a group's interval
        into buckets, and the search continues in the bucket that holds the rank, until that has one distinct value.
        """
        weight_scale, n_groups = self._weight_scale, self.groups.n_groups

        def count_buckets(intervals: Array, n_buckets: int) -> BucketCounts:
            return self.shard_proxy.call(
                CountResidualBuckets(self.groups, intervals, n_buckets, weight_scale, absolute)
            )

        totals = count_buckets(np.tile([-np.inf, np.inf], (n_groups, 1)), 1)
        total_weights, intervals = totals.weights[:, 0], totals.ranges.bounds[:, 0]
        max_residual = np.abs(intervals[total_weights > 0]).max(initial=0)
        if not max_residual < _MAX_RESIDUAL:
            raise OptionError(f"Residuals reached {max_residual:g}. Lower learning_rate, or rescale the target.")

        ranks = np.clip(np.ceil(get_ranks(total_weights)).astype(np.int64), 1, total_weights)
        n_buckets = max(_MIN_BUCKETS_PER_GROUP, min(_MAX_BUCKETS_PER_REPLY, 2 * self.max_row_count) // n_groups)
        group_indices = np.arange(n_groups)
        while (intervals[:, 0] < intervals[:, 1]).any():
            buckets = count_buckets(intervals, n_buckets)
            cumulative_weights = buckets.weights.cumsum(axis=1)
            bucket_indices = (cumulative_weights >= ranks[:, None]).argmax(axis=1)
            selected = (group_indices, bucket_indices)
            ranks -= cumulative_weights[selected] - buckets.weights[selected]
            intervals = buckets.ranges.bounds[selected]
        return GroupQuantiles(np.where(total_weights > 0, intervals[:, 0], 0.0), total_weights / weight_scale)
