"""The aggregates over all workers' training rows that an objective may request."""

from typing import TYPE_CHECKING, NamedTuple, Protocol

from dgbt.utils.arrays import Array
from dgbt.utils.reductions import Max, MinMax, ReproducibleSum

if TYPE_CHECKING:
    from dgbt.objectives.base import Objective


class TargetSums(NamedTuple):
    """Mergeable totals over the training rows. A residual is the target minus the raw score."""

    n_rows: int
    weight: ReproducibleSum
    max_weight: Max
    target_range: MinMax
    weighted_target: ReproducibleSum
    weighted_residual: ReproducibleSum
    class_weight: ReproducibleSum | None  # one sum per class; None in regression

    @property
    def mean_target(self) -> float:
        """The weighted mean of the target."""
        return float(self.weighted_target.value / self.weight.value)


class GroupQuantiles(NamedTuple):
    """A quantile of each group's residuals, and each group's total weight. Both are 0 for an empty group."""

    values: Array
    weights: Array


class RowStatistics(Protocol):
    """Computes weighted aggregates for each group of training rows. Every call is at least one pass over the rows.

    The groups are the leaves of a round's trees in `Objective.compute_leaf_values`. Elsewhere, all rows are one group.
    """

    def sum_targets(self) -> TargetSums:
        """Return the totals of all training rows, regardless of groups."""

    def find_residual_quantiles(self, alpha: float, absolute: bool = False) -> GroupQuantiles:
        """Return each group's smallest residual with at least the fraction `alpha` of the weight at or below it.

        With `absolute`, the quantile is taken of the absolute residuals.
        """

    def interpolate_residual_quantile(self, alpha: float, targets: TargetSums) -> float:
        """Return the only group's `alpha` quantile, interpolated linearly. Integer weights repeat rows."""

    def sum_clipped_residuals(self, centers: Array, limit: float) -> Array:
        """Return each group's sum of residuals minus the group's center, with each term clipped to ±`limit`."""

    def sum_shifted_gradients(self, objective: Objective, shifts: Array) -> Array:
        """Return each group's sum of gradients, as if the group's shift were added to its raw scores."""
