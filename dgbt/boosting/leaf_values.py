"""The values that a round's leaves add to the raw scores."""

import math
from dataclasses import dataclass

import numpy as np

from dgbt.boosting.config import BoosterConfig
from dgbt.boosting.gradient_statistics import GradientStatistics
from dgbt.boosting.monotone import enforce_monotonicity
from dgbt.boosting.row_statistics import ShardRowStatistics
from dgbt.kernels.tree_finalization import compute_newton_steps
from dgbt.objectives.base import Objective
from dgbt.objectives.line_search import find_line_minimum
from dgbt.objectives.statistics import RowStatistics
from dgbt.shard.node_table import NodeTable
from dgbt.shard.proxy import ShardProxy
from dgbt.shard.quantization import GradientQuantization, choose_scale
from dgbt.shard.requests import RowGroups, SumLeafGradients
from dgbt.utils.arrays import Array


@dataclass(frozen=True)
class LeafValueEstimator:
    """Computes leaf values, after all rows have been routed to their leaves."""

    config: BoosterConfig
    shard_proxy: ShardProxy
    max_weight: float | None  # None if the rows are unweighted

    def estimate_values(
        self,
        table: NodeTable,
        objective: Objective,
        gradient_statistics: GradientStatistics,
        quantization: GradientQuantization,
    ) -> Array:
        """Return the value for a row in each node of `table`, after shrinkage, and correct the leaves' row counts."""
        config, options = self.config, self.config.options
        leaves = table.find_leaves()
        groups = RowGroups(leaves.leaf_by_node, len(leaves.node_ids), config.samples_uniformly)

        leaves_use_hessians = objective.has_hessian and options.step == "leaf"
        has_exact_sums = not quantization.is_coarse and not config.has_partial_leaf_sums
        if has_exact_sums and leaves_use_hessians == config.splits_use_hessians:
            gradient_sums, hessian_sums = table.get_gradient_sums(leaves.node_ids, quantization)
        else:  # the sums that chose the splits are not those that the values need
            gradient_sums, hessian_sums, row_counts = self._sum_leaf_gradients(
                groups, gradient_statistics, leaves_use_hessians
            )
            table.set_row_counts(leaves.node_ids, row_counts)
        values = np.empty(len(gradient_sums))
        compute_newton_steps(gradient_sums, hessian_sums, options.l1_regularization, options.l2_regularization, values)

        leaf_statistics = ShardRowStatistics(self.shard_proxy, config.max_row_count, self.max_weight, groups)
        if options.step == "leaf":
            values = objective.compute_leaf_values(leaf_statistics, gradient_sums, values)
        if options.monotone:
            values = enforce_monotonicity(table, config.monotone_signs, leaves.node_ids, values)
        if options.step == "tree":
            values = values * _find_tree_step(objective, leaf_statistics, gradient_sums, values)
        elif config.n_outputs > 1:  # Friedman's factor, since the scores of K classes have K - 1 degrees of freedom
            values = values * ((config.n_outputs - 1) / config.n_outputs)
        return np.asarray(self._apply_shrinkage(values, objective)[leaves.leaf_by_node])

    def _sum_leaf_gradients(
        self, groups: RowGroups, gradient_statistics: GradientStatistics, leaves_use_hessians: bool
    ) -> tuple[Array, Array, Array]:
        """Return each leaf's gradient sum, hessian sum and row count, at full precision."""
        max_hessian = gradient_statistics.get_max_hessian_or_weight(leaves_use_hessians)
        gradient_scale = choose_scale(gradient_statistics.max_gradient, self.config.max_row_count)
        hessian_scale = choose_scale(max_hessian, self.config.max_row_count) if max_hessian else 1.0
        assert groups.node_to_group is not None
        request = SumLeafGradients(
            groups, len(groups.node_to_group), gradient_scale, hessian_scale, leaves_use_hessians
        )
        sums = np.zeros((groups.n_groups, 3), np.int64)
        np.add.at(sums, groups.node_to_group, self.shard_proxy.call(request))
        return sums[:, 0] / gradient_scale, sums[:, 1] / hessian_scale, sums[:, 2]

    def _apply_shrinkage(self, values: Array, objective: Objective) -> Array:
        options = self.config.options
        values = values * options.learning_rate + 0.0  # adding zero turns -0.0 into 0.0
        limit = min((options.max_step or math.inf) * options.learning_rate, objective.max_leaf_value)
        return values if limit == math.inf else np.clip(values, -limit, limit)


def _find_tree_step(objective: Objective, leaf_statistics: RowStatistics, gradient_sums: Array, values: Array) -> float:
    """Return the one factor for all leaf `values` that minimizes the loss, or 0 if they cannot reduce it."""
    max_value = float(np.abs(values).max())
    initial_slope = math.fsum(gradient_sums * values)
    if max_value == 0 or initial_slope >= 0:
        return 0.0

    def compute_slope(step: Array) -> Array:
        shifted_sums = leaf_statistics.sum_shifted_gradients(objective, step * values)
        return np.array([math.fsum(shifted_sums * values)])

    max_step = objective.max_line_search_step / max_value
    return float(find_line_minimum(compute_slope, np.array([initial_slope]), max_step)[0])
