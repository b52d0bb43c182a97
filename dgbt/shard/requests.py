"""The messages that the coordinator sends to the shards, and their replies.

A request holds only data; a shard has a handler for each type. Replies merge to the same bits in any order, so the
result does not depend on how the rows are distributed. All sums are weighted and cover only the fit's training rows,
unless stated otherwise.

A fit starts, and resumes, with `CountStaleBlocks` and `RestoreScores`. Each round then uses, in order:

1. `ComputeGradients`, usually in the same pass as the previous round's last step.
2. `SampleRows` and `GatherSampleGradients`, if the trees grow on a subset of the rows.
3. `BuildHistograms` for each batch of nodes, or one `GrowTreesInSingleBlock`; then `AssignLeaves`.
4. `SumLeafGradients`, `CountResidualBuckets`, `SumClippedResiduals` or `SumShiftedGradients`, for the leaf values.
5. `UpdateScores` and `EvaluateMetrics`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dgbt.kernels.dtypes import GrowerContext, NodeArrays, RoutingTable
from dgbt.metrics.collection import MetricCollection, MetricTotals
from dgbt.model.tree import Tree
from dgbt.objectives.base import Objective
from dgbt.objectives.statistics import TargetSums
from dgbt.shard.key_ranges import SplitKeyRanges
from dgbt.shard.quantization import GradientQuantization
from dgbt.utils.arrays import Array
from dgbt.utils.reductions import Max, MinMax, ReproducibleSum, merge_results


class Request[Reply]:
    """A picklable message whose merged reply has the type `Reply`."""

    def merge(self, first: Reply, second: Reply) -> Reply:
        """Combine the replies of two shards, of which either may be None. This may write into `first`."""
        merged: Reply = merge_results(first, second)
        return merged


@dataclass(frozen=True)
class RequestBatch(Request[tuple[Any, ...]]):
    """Several requests in one message, which are handled in order in one pass. The reply has an item for each."""

    requests: tuple[Request[Any], ...]


# Starting and resuming a fit


class GetBinRanges(Request[MinMax]):
    """Get the sort keys of the minimum and maximum value in each histogram bin, which determine split thresholds."""


class SumTargets(Request[TargetSums]):
    """Sum the weights, targets and residuals."""


# The `ScoreVersion.n_rounds` of the scores before the last round of `init_model`. It is one round before a fit's start.
BEFORE_LAST_INIT_ROUND = -1


class ScoreVersion(NamedTuple):
    """Identifies the scores of one fit after some rounds."""

    fit_id: str
    n_rounds: int  # of this fit, or BEFORE_LAST_INIT_ROUND


@dataclass(frozen=True)
class CountStaleBlocks(Request[int]):
    """Count the blocks whose scores are not at `version`. This avoids sending all trees when none is stale."""

    version: ScoreVersion
    validation_blocks_only: bool


@dataclass(frozen=True)
class RestoreScores(Request[None]):
    """Bring each stale block's scores to `version`, by replaying the trees that it lacks."""

    version: ScoreVersion
    validation_blocks_only: bool
    baseline: Array
    trees: Sequence[Tree]
    key_ranges: SplitKeyRanges
    has_hessian: bool


# Gradients and row sampling


class GradientSums(NamedTuple):
    """The reply to `ComputeGradients`. A field is None if it was not requested or does not apply."""

    n_rows: int
    n_blocks: int
    absolute_gradient: ReproducibleSum
    max_hessian: Max | None
    max_weight: Max | None
    squared_gradient: ReproducibleSum | None
    split_hessian: ReproducibleSum | None  # of the hessians that splits are chosen by; None if all are 1


@dataclass(frozen=True)
class ComputeGradients(Request[GradientSums]):
    """Compute each row's gradients and hessians from its scores, and move all rows to the root nodes."""

    objective: Objective
    uses_hessians: bool  # whether splits are chosen by the objective's hessians, or else by the weights
    needs_gain_scale: bool  # whether to reply with `squared_gradient` and `split_hessian`


@dataclass(frozen=True)
class SampleRows(Request[None]):
    """Sample rows, and copy their bin indices into contiguous arrays.

    A row's probability is `base_probability` plus `gradient_factor` times the sum of its absolute gradients.
    """

    rng_key: np.uint64
    base_probability: float
    gradient_factor: float
    with_replacement: bool
    uses_hessians: bool


class SampleBounds(NamedTuple):
    """The maximum magnitudes in a sample, after reweighting. `max_hessian` is None if all hessians are 1."""

    max_gradient: Max
    max_hessian: Max | None


@dataclass(frozen=True)
class GatherSampleGradients(Request[SampleBounds]):
    """Copy the current gradients and hessians into the sample, divided by the rows' probabilities if those vary."""

    uses_hessians: bool


# Growing trees


@dataclass(frozen=True)
class HistogramRequest[Reply](Request[Reply]):
    """The fields of the requests that build histograms."""

    quantization: GradientQuantization
    uses_hessians: bool
    uses_row_sample: bool


@dataclass(frozen=True)
class BuildHistograms(HistogramRequest[Array]):
    """Route rows through the newest splits, and build the histograms of the requested nodes.

    The reply is an int64 array of shape (requested nodes, channels, histogram bins).
    """

    routing_table: RoutingTable
    bundle_masks: Array  # of shape (requested nodes, feature bundles); the other bundles' bins are zero


@dataclass(frozen=True)
class GrowTreesInSingleBlock(HistogramRequest[NodeArrays]):
    """Grow the round's trees in one call. It is valid only if all training rows are in one block."""

    roots: Array
    context: GrowerContext


@dataclass(frozen=True)
class AssignLeaves(Request[None]):
    """Route all binned rows, whether sampled or not, to their leaves."""

    routing_table: RoutingTable


# Leaf values


@dataclass(frozen=True)
class RowGroups:
    """A grouping of the training rows by the node that they are in. The default puts all rows in one group."""

    node_to_group: Array | None = None  # uint32
    n_groups: int = 1
    sampled_rows_only: bool = False


@dataclass(frozen=True)
class SumLeafGradients(Request[Array]):
    """Sum the quantized gradients, the quantized hessians and the row counts, as int64 of shape (n_nodes, 3)."""

    groups: RowGroups
    n_nodes: int
    gradient_scale: float
    hessian_scale: float
    uses_hessians: bool


class BucketCounts(NamedTuple):
    """The quantized weight and the range of the residuals in each bucket. Both start with (n_groups, n_buckets)."""

    weights: Array
    ranges: MinMax


@dataclass(frozen=True)
class CountResidualBuckets(Request[BucketCounts]):
    """Divide an interval for each group into equal buckets, and count the residuals in each."""

    groups: RowGroups
    intervals: Array  # of shape (n_groups, 2), with inclusive bounds
    n_buckets: int
    weight_scale: float
    absolute: bool  # whether to count the absolute residuals


@dataclass(frozen=True)
class SumClippedResiduals(Request[ReproducibleSum]):
    """Sum each group's residuals minus its center, with each term clipped to ±`limit`."""

    groups: RowGroups
    centers: Array
    limit: float


@dataclass(frozen=True)
class SumShiftedGradients(Request[ReproducibleSum]):
    """Sum each group's gradients, as if the group's shift were added to its scores."""

    groups: RowGroups
    shifts: Array
    objective: Objective


# Ending a round


@dataclass(frozen=True)
class UpdateScores(Request[None]):
    """Add the round's trees to the scores. Binned rows are in their leaves already, and need only `node_values`."""

    node_values: Array
    trees: Sequence[Tree]  # for validation blocks; empty if there are none


class TrainValidationTotals(NamedTuple):
    """The metric totals of the training rows and of the validation rows, or None where there are no rows."""

    train: MetricTotals | None
    validation: MetricTotals | None


@dataclass(frozen=True)
class EvaluateMetrics(Request[TrainValidationTotals | None]):
    """Accumulate metrics over the validation rows, and over the training rows if `include_training_rows`."""

    metrics: MetricCollection
    include_training_rows: bool
    validation_blocks_only: bool = False
