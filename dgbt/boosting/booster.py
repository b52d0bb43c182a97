"""The boosting loop, which runs on the coordinator."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dgbt.boosting.config import BoosterConfig
from dgbt.boosting.events import EarlyStopping, Event, FitStarted, RoundCompleted
from dgbt.boosting.gradient_statistics import GradientStatistics, choose_round_quantization, make_sample_request
from dgbt.boosting.leaf_values import LeafValueEstimator
from dgbt.boosting.row_statistics import ShardRowStatistics
from dgbt.boosting.tree.grower import TreeGrower
from dgbt.errors import DataError
from dgbt.metrics.collection import MetricCollection
from dgbt.model.tree import Tree
from dgbt.shard.memory import MemoryBudget
from dgbt.shard.protocol import ShardGroup
from dgbt.shard.proxy import ShardProxy
from dgbt.shard.requests import (
    BEFORE_LAST_INIT_ROUND,
    ComputeGradients,
    CountStaleBlocks,
    EvaluateMetrics,
    GatherSampleGradients,
    GetBinRanges,
    GradientSums,
    RestoreScores,
    ScoreVersion,
    SumTargets,
    UpdateScores,
)
from dgbt.utils.arrays import Array
from dgbt.utils.thread_pool import ThreadPool


def run_boosting(config: BoosterConfig, shards: ShardGroup, events: Sequence[Any]) -> Iterator[Event]:
    """Yield the events of one fit that follow `events`: a `FitStarted`, and then a `RoundCompleted` for each round."""
    shard_proxy, options = ShardProxy(shards), config.options
    if events:
        start, *rounds = events
    else:
        start, rounds = _start_fit(config, shard_proxy), []
        yield start

    early_stopping = EarlyStopping(options.metric, rounds)
    if early_stopping.should_stop(options.n_estimators, options.early_stopping):
        return
    budget = MemoryBudget(shards.resources.memory, shards.resources.threads)
    with closing(ThreadPool(budget.threads)) as thread_pool:
        grower = TreeGrower(
            config, shard_proxy, thread_pool, shard_proxy.call(GetBinRanges()).bounds, budget.histogram_bytes
        )
        booster = Booster(config, shard_proxy, grower, start, rounds)
        while not early_stopping.should_stop(options.n_estimators, options.early_stopping):
            completed_round = booster.run_round()
            early_stopping.add_round(completed_round)
            yield completed_round


class Booster:
    """Runs the rounds of the fit that began with `start`, after its completed `rounds`.

    With gradient sampling, a round's rows are sampled during the previous round, by that round's gradients. That
    shares the pass which routes all rows to their leaves, so each round reads the bin indices once.
    """

    def __init__(
        self,
        config: BoosterConfig,
        shard_proxy: ShardProxy,
        grower: TreeGrower,
        start: FitStarted,
        rounds: Sequence[RoundCompleted],
    ) -> None:
        self._config = config
        self._shard_proxy = shard_proxy
        self._grower = grower
        self._row_statistics = ShardRowStatistics(shard_proxy, config.max_row_count, start.max_weight)
        self._leaf_value_estimator = LeafValueEstimator(config, shard_proxy, start.max_weight)
        self._metrics = create_metrics(config, start, [config.options.metric])
        self._round_number = (config.n_init_rounds or 0) + len(rounds) + 1  # of the next round, from 1
        self._gradient_sums: GradientSums | None = None  # of the next round, if they have been computed

        baseline = np.array(start.baseline)
        trees = [tree for completed_round in rounds for tree in completed_round.trees]
        restore_scores_after = partial(restore_scores, config, shard_proxy, baseline, trees)

        # With gradient sampling, the next round's rows were sampled by the gradients of the previous round. To repeat
        # that sample, the scores are first set to those before the previous round, which may belong to `init_model`.
        if config.samples_by_gradient and self._round_number > 1:
            restore_scores_after(len(rounds) - 1 if rounds else BEFORE_LAST_INIT_ROUND)
        else:
            restore_scores_after(len(rounds))
        self._objective = config.objective.start_fit(self._row_statistics)
        if config.samples_by_gradient:
            shard_proxy.call(make_sample_request(config, self._update_gradients(), self._round_number))
            restore_scores_after(len(rounds))

    def run_round(self) -> RoundCompleted:
        """Grow the next round's trees, add them to the scores, and evaluate the result."""
        config, shard_proxy = self._config, self._shard_proxy
        gradient_statistics = self._update_gradients()

        sample_bounds = None
        if config.samples_by_gradient:
            sample_bounds = shard_proxy.call(GatherSampleGradients(config.splits_use_hessians))
        elif config.uses_row_sample:
            shard_proxy.enqueue(make_sample_request(config, gradient_statistics, self._round_number))
            shard_proxy.enqueue(GatherSampleGradients(config.splits_use_hessians))
        quantization = choose_round_quantization(config, gradient_statistics, sample_bounds)

        table = self._grower.grow_trees(self._round_number, quantization, gradient_statistics)
        self._round_number += 1
        if config.samples_by_gradient:
            shard_proxy.enqueue(make_sample_request(config, gradient_statistics, self._round_number))
        node_values = self._leaf_value_estimator.estimate_values(
            table, self._objective, gradient_statistics, quantization
        )
        trees = table.to_trees(config.n_outputs, node_values, config.layout.features)

        shard_proxy.enqueue(UpdateScores(node_values, trees if config.n_validation else ()))
        return RoundCompleted(trees, self._evaluate_round())

    def _update_gradients(self) -> GradientStatistics:
        """Make the shards' gradients match their current scores, and summarize them.

        If `_evaluate_round` has just computed them, its sums are consumed and no request is sent.
        """
        if self._objective.is_adaptive:
            self._objective = self._objective.start_round(self._row_statistics)
        sums = self._gradient_sums or self._shard_proxy.call(self._make_gradient_request())
        self._gradient_sums = None
        return GradientStatistics.from_sums(sums, self._config, self._round_number)

    def _evaluate_round(self) -> dict[str, float]:
        """Return the metric values for `history`. Where possible, the same pass computes the next gradients."""
        request = EvaluateMetrics(self._metrics, include_training_rows=True)
        if self._objective.is_adaptive:
            totals = self._shard_proxy.call(request)
        else:
            self._gradient_sums, totals = self._shard_proxy.call_pair(self._make_gradient_request(), request)
        assert totals is not None
        return {
            f"{prefix}_{name}": value
            for prefix, row_totals in (("train", totals.train), ("test", totals.validation))
            if row_totals is not None
            for name, value in self._metrics.finalize(row_totals).items()
        }

    def _make_gradient_request(self) -> ComputeGradients:
        return ComputeGradients(self._objective, self._config.splits_use_hessians, self._config.needs_gain_scale)


def restore_scores(
    config: BoosterConfig,
    shard_proxy: ShardProxy,
    baseline: Array,
    trees: Sequence[Tree] = (),
    n_rounds: int = 0,
    validation_blocks_only: bool = False,
) -> None:
    """Set the shards' scores to those after the first `n_rounds` rounds of `trees`.

    `n_rounds` may be `BEFORE_LAST_INIT_ROUND` if there are no trees.
    """
    version = ScoreVersion(config.fit_id, n_rounds)
    if shard_proxy.call(CountStaleBlocks(version, validation_blocks_only)):
        trees = trees[: n_rounds * config.n_outputs]
        has_hessian = config.objective.has_hessian
        shard_proxy.call(
            RestoreScores(version, validation_blocks_only, baseline, trees, config.key_ranges, has_hessian)
        )


def create_metrics(config: BoosterConfig, start: FitStarted, names: Sequence[str]) -> MetricCollection:
    """Return the metrics `names` for the fit that began with `start`."""
    objective = replace(config.objective, scale=start.objective_scale)
    return MetricCollection(names, objective.link, objective, start.target_mean)


def _start_fit(config: BoosterConfig, shard_proxy: ShardProxy) -> FitStarted:
    """Compute the baseline and the other constants of a fit."""
    options, objective = config.options, config.objective
    baseline = np.zeros(config.n_outputs)
    # A separate fit ID keeps shards from taking these zero scores for the fit's scores at round 0.
    restore_scores(replace(config, fit_id=f"{config.fit_id}-baseline"), shard_proxy, baseline)
    targets = shard_proxy.call(SumTargets())
    if targets.n_rows == 0:
        raise DataError(
            f"All {config.n_binned_rows:,} training rows fall in one fold. Use more rows or groups, or fewer folds."
        )

    is_weighted = config.schema.weight is not None or bool(config.schema.class_weights)
    max_weight = targets.max_weight.value if is_weighted else None
    row_statistics = ShardRowStatistics(shard_proxy, config.max_row_count, max_weight)
    if options.init == "prior" and config.n_init_rounds is None:
        baseline = objective.compute_baseline(row_statistics, targets, has_offset=config.schema.offset is not None)
    if objective.is_adaptive:
        restore_scores(config, shard_proxy, baseline)
        objective = objective.start_round(row_statistics)
    return FitStarted(
        baseline=baseline.tolist(),
        n_rounds=options.n_estimators,
        n_rows=targets.n_rows,
        max_weight=max_weight,
        target_mean=0.0 if config.schema.classes else targets.mean_target,
        objective_scale=objective.scale,
    )
