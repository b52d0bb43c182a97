"""The handlers that aggregate the training rows by group, for baselines and leaf values."""

from typing import override

import numpy as np

from dgbt.kernels.reductions import count_in_buckets, sum_by_node
from dgbt.kernels.routing import add_node_values, gather_by_node
from dgbt.objectives.base import compute_residuals
from dgbt.objectives.statistics import TargetSums
from dgbt.shard.cpu.blocks import EMPTY_ARRAY, BlockView, take_rows
from dgbt.shard.cpu.handler import Handler
from dgbt.shard.requests import (
    BucketCounts,
    CountResidualBuckets,
    RowGroups,
    SumClippedResiduals,
    SumLeafGradients,
    SumShiftedGradients,
    SumTargets,
)
from dgbt.utils.arrays import Array, allocate_array, as_read_only
from dgbt.utils.reductions import Max, MinMax, ReproducibleSum


def _get_grouped_rows(groups: RowGroups, view: BlockView) -> Array | None:
    """Return the indices of the block's rows that are in any group, or None for all."""
    return view.sample.row_indices if groups.sampled_rows_only else view.training_rows


def _get_group_indices(groups: RowGroups, view: BlockView) -> Array:
    """Return the group of each grouped row in each tree, as uint32 of shape (n_outputs, grouped rows)."""
    node_ids = take_rows(view.node_ids, _get_grouped_rows(groups, view))
    group_indices = allocate_array(node_ids.shape, np.uint32)
    if groups.node_to_group is None:
        group_indices.fill(0)
    else:
        gather_by_node(groups.node_to_group.copy(), node_ids.reshape(-1), group_indices.reshape(-1))
    return group_indices


def _get_grouped_residuals(groups: RowGroups, view: BlockView) -> tuple[Array, Array, Array | None]:
    """Return the group, residual and weight of each grouped row."""
    y, raw, weight = view.get_labeled_scores(_get_grouped_rows(groups, view))
    return _get_group_indices(groups, view)[0], compute_residuals(y, raw), weight


class SumTargetsHandler(Handler[SumTargets, TargetSums]):
    """Sums over each block's training rows."""

    @override
    def process_binned_block(self, view: BlockView) -> TargetSums:
        y, raw, weight = view.get_labeled_scores(view.training_rows)
        if weight is None:
            weight = np.ones(len(y))
        classes = self.shard_state.spec.feature_schema.classes
        return TargetSums(
            n_rows=len(y),
            weight=ReproducibleSum.from_values(weight),
            max_weight=Max(weight.max(initial=0)),
            target_range=MinMax(np.array([y.min(initial=np.inf), y.max(initial=-np.inf)])),
            weighted_target=ReproducibleSum.from_values(weight * y),
            weighted_residual=ReproducibleSum.from_values(weight * compute_residuals(y, raw)),
            class_weight=ReproducibleSum.from_groups(weight, y.astype(np.uint32), len(classes)) if classes else None,
        )


class SumLeafGradientsHandler(Handler[SumLeafGradients, Array]):
    """Sums the gradients, hessians and counts of each block's grouped rows, by node."""

    @override
    def process_binned_block(self, view: BlockView) -> Array:
        request = self.request
        rows = _get_grouped_rows(request.groups, view)
        hessians = view.get_hessians_or_weights(request.uses_hessians)
        sums = np.zeros((request.n_nodes, 3), np.int64)
        for tree, (node_ids, gradients) in enumerate(zip(view.node_ids, view.gradients, strict=True)):
            tree_hessians = hessians[tree if request.uses_hessians else 0]  # the weights serve all trees
            sum_by_node(
                take_rows(node_ids, rows),
                take_rows(gradients, rows),
                take_rows(tree_hessians, rows),
                request.gradient_scale,
                request.hessian_scale,
                sums,
            )
        return sums


class CountResidualBucketsHandler(Handler[CountResidualBuckets, BucketCounts]):
    """Counts each block's residuals, for one step of a quantile search."""

    @override
    def process_binned_block(self, view: BlockView) -> BucketCounts:
        request = self.request
        group_indices, residuals, weight = _get_grouped_residuals(request.groups, view)
        if request.absolute:
            np.abs(residuals, out=residuals)
        bucket_weights = np.zeros((request.groups.n_groups, request.n_buckets), np.int64)
        ranges = np.empty((*bucket_weights.shape, 2))
        ranges[..., 0], ranges[..., 1] = np.inf, -np.inf
        count_in_buckets(
            residuals,
            EMPTY_ARRAY if weight is None else weight,
            request.weight_scale,
            group_indices,
            request.intervals.copy(),
            bucket_weights,
            ranges,
        )
        return BucketCounts(bucket_weights, MinMax(ranges))


class SumClippedResidualsHandler(Handler[SumClippedResiduals, ReproducibleSum]):
    """Sums each block's centered and clipped residuals, by group."""

    @override
    def process_binned_block(self, view: BlockView) -> ReproducibleSum:
        request = self.request
        group_indices, residuals, weight = _get_grouped_residuals(request.groups, view)
        add_node_values(group_indices[None], as_read_only(-request.centers), residuals[None])
        np.clip(residuals, -request.limit, request.limit, out=residuals)
        if weight is not None:
            residuals *= weight
        return ReproducibleSum.from_groups(residuals, group_indices, request.groups.n_groups)


class SumShiftedGradientsHandler(Handler[SumShiftedGradients, ReproducibleSum]):
    """Sums each block's gradients at shifted scores, for one step of a line search."""

    @override
    def process_binned_block(self, view: BlockView) -> ReproducibleSum | None:
        request = self.request
        y, raw, weight = view.get_labeled_scores(_get_grouped_rows(request.groups, view))
        if len(y) == 0:
            return None  # a custom loss need not accept empty arrays
        group_indices = _get_group_indices(request.groups, view)
        shifted_scores, gradients, hessians = allocate_array((3, *raw.shape))
        shifted_scores[:] = raw
        add_node_values(group_indices, as_read_only(request.shifts), shifted_scores)
        request.objective.compute_gradients(y, shifted_scores, gradients, hessians)
        if weight is not None:
            gradients *= weight
        return ReproducibleSum.from_groups(gradients.reshape(-1), group_indices.reshape(-1), request.groups.n_groups)
