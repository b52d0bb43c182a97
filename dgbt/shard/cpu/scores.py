"""The handlers that restore, update and evaluate the rows' raw scores."""

from collections.abc import Sequence
from functools import cache
from typing import override

import numpy as np

from dgbt.kernels.routing import add_node_values
from dgbt.metrics.base import ScoredRows
from dgbt.metrics.collection import MetricTotals
from dgbt.model.tree import Tree
from dgbt.shard.cpu.binned_predictor import BinnedPredictor
from dgbt.shard.cpu.blocks import Block, BlockView, reset_node_ids
from dgbt.shard.cpu.handler import Handler, ShardState
from dgbt.shard.requests import (
    BEFORE_LAST_INIT_ROUND,
    CountStaleBlocks,
    EvaluateMetrics,
    RestoreScores,
    ScoreVersion,
    TrainValidationTotals,
    UpdateScores,
)
from dgbt.utils.arrays import Array, as_read_only


def _is_stale(block: Block, request: CountStaleBlocks | RestoreScores) -> bool:
    is_requested = block.is_validation or not request.validation_blocks_only
    return is_requested and block.score_version != request.version


class CountStaleBlocksHandler(Handler[CountStaleBlocks, int]):
    """Compares each block's score version with the requested one."""

    @override
    def process_block(self, view: BlockView) -> int:
        return int(_is_stale(view.block, self.request))


class RestoreScoresHandler(Handler[RestoreScores, None]):
    """Continues a block from its current round if that precedes the requested one in the same fit, or resets it."""

    def __init__(self, request: RestoreScores, shard_state: ShardState) -> None:
        super().__init__(request, shard_state)
        spec = shard_state.spec

        def get_trees(first_round: int) -> Sequence[Tree]:
            return request.trees[first_round * spec.n_outputs :]

        # Blocks that start from the same round share a predictor.
        self._get_predictor = cache(lambda first_round: shard_state.create_predictor(get_trees(first_round)))
        self._get_binned_predictor = cache(lambda first_round: BinnedPredictor(spec, get_trees(first_round)))

    @override
    def process_block(self, view: BlockView) -> None:
        request, block = self.request, view.block
        if not _is_stale(block, request):
            return
        current = block.score_version
        block.score_version = None  # so that the block stays stale if the replay is interrupted
        if current and current.fit_id == request.version.fit_id and current.n_rounds < request.version.n_rounds:
            has_fit_scores = current.n_rounds != BEFORE_LAST_INIT_ROUND
            first_round = current.n_rounds if has_fit_scores else 0
        else:
            self._allocate_state(view)
            has_fit_scores, first_round = False, 0
        if not has_fit_scores:
            self._initialize_scores(view)

        if request.trees and block.is_validation:
            self._get_predictor(first_round).add_predictions(
                view.scores, view.get_columns(self.shard_state.spec.feature_schema)
            )
        elif request.trees:
            self._get_binned_predictor(first_round).add_predictions(view.scores, view.bin_indices)
        block.score_version = request.version

    def _initialize_scores(self, view: BlockView) -> None:
        baseline = self.request.baseline[:, None]
        is_before_last_init_round = self.request.version.n_rounds == BEFORE_LAST_INIT_ROUND
        initial_scores = view.data.get("previous_scores" if is_before_last_init_round else "initial_scores")
        view.scores[:] = baseline if initial_scores is None else baseline + initial_scores.T

    def _allocate_state(self, view: BlockView) -> None:
        block = view.block
        block.state, block.sample = None, None  # frees their memory first
        shape = (self.shard_state.spec.n_outputs, block.n_rows)
        if block.is_validation:
            block.state = self.shard_state.store.allocate({"scores": (shape, np.float64)})
            return

        row_selections = self._select_rows(view)
        block.state = self.shard_state.store.allocate(
            {
                "scores": (shape, np.float64),
                "gradients": (shape, np.float64),
                "hessians": (shape if self.request.has_hessian else (0, block.n_rows), np.float64),
                "node_ids": (shape, np.uint32),
                **{name: (array.shape, array.dtype) for name, array in row_selections.items()},
            }
        )
        for name, array in row_selections.items():
            view.state[name][:] = array
        reset_node_ids(view.node_ids)

    def _select_rows(self, view: BlockView) -> dict[str, Array]:
        """Return the state arrays that apply the fit's key ranges to a binned block."""
        key_ranges = self.request.key_ranges
        selections = {}
        if key_ranges.excluded:
            selections["training_mask"] = key_ranges.get_training_mask(view.data["split_keys"])
            selections["training_rows"] = np.flatnonzero(selections["training_mask"]).astype(np.uint32)
        if key_ranges.holdout:
            holdout_mask = key_ranges.get_holdout_mask(view.data["split_keys"])
            selections["holdout_rows"] = np.flatnonzero(holdout_mask).astype(np.uint32)
        return selections


class UpdateScoresHandler(Handler[UpdateScores, None]):
    """Adds the round's leaf values to each block's scores."""

    def __init__(self, request: UpdateScores, shard_state: ShardState) -> None:
        super().__init__(request, shard_state)
        self._predictor = shard_state.create_predictor(request.trees) if request.trees else None

    @override
    def process_block(self, view: BlockView) -> None:
        block = view.block
        if block.is_validation:
            assert self._predictor is not None
            self._predictor.add_predictions(view.scores, view.get_columns(self.shard_state.spec.feature_schema))
        else:
            add_node_values(view.node_ids, as_read_only(self.request.node_values), view.scores)
        assert block.score_version is not None
        block.score_version = ScoreVersion(block.score_version.fit_id, block.score_version.n_rounds + 1)


class EvaluateMetricsHandler(Handler[EvaluateMetrics, TrainValidationTotals]):
    """Accumulates the metrics over each block's training and validation rows."""

    @override
    def process_binned_block(self, view: BlockView) -> TrainValidationTotals | None:
        if self.request.validation_blocks_only:
            return None
        train = self._accumulate(view, view.training_rows) if self.request.include_training_rows else None
        validation = None if view.holdout_rows is None else self._accumulate(view, view.holdout_rows)
        return TrainValidationTotals(train, validation)

    @override
    def process_validation_block(self, view: BlockView) -> TrainValidationTotals:
        return TrainValidationTotals(None, self._accumulate(view, None))

    def _accumulate(self, view: BlockView, row_indices: Array | None) -> MetricTotals | None:
        return self.request.metrics.accumulate(
            ScoredRows(view.target, view.scores, view.weight, view.deviances, row_indices)
        )
