"""The shard that stores binned rows in memory or on local disk, and handles requests on CPU threads."""

import math
import threading
from collections.abc import Sequence
from concurrent.futures import CancelledError
from functools import partial, reduce
from itertools import chain
from typing import Any, override

import numpy as np

from dgbt.data.labels import LabeledBatch
from dgbt.preprocessing.partitions import IndexedPartition
from dgbt.shard import requests
from dgbt.shard.cpu import gradients, histograms, leaf_statistics, scores
from dgbt.shard.cpu.block_store import BlockStore
from dgbt.shard.cpu.block_writer import BlockWriter, split_for_threads
from dgbt.shard.cpu.blocks import Block, BlockView
from dgbt.shard.cpu.handler import Handler, ShardState
from dgbt.shard.memory import MemoryBudget
from dgbt.shard.protocol import ShardResources
from dgbt.shard.requests import Request, RequestBatch
from dgbt.shard.spec import ShardSpec
from dgbt.utils.arrays import Array, release_arrow_memory
from dgbt.utils.reductions import merge_results
from dgbt.utils.thread_pool import ThreadPool

_MIN_WORK_PER_THREAD = 400_000  # bytes of bin indices, times the number of trees in a round


class _RequestBatchHandler(Handler[RequestBatch, tuple[Any, ...]]):
    """Runs all handlers on a block before the next block, so that a block on disk is read once."""

    def __init__(self, request: RequestBatch, shard_state: ShardState) -> None:
        super().__init__(request, shard_state)
        self._handlers = [HANDLERS[type(member)](member, shard_state) for member in request.requests]

    @override
    def process_block(self, view: BlockView) -> tuple[Any, ...]:
        return tuple(handler.process_block(view) for handler in self._handlers)

    @override
    def finalize(self, merged: tuple[Any, ...] | None) -> tuple[Any, ...]:
        results = merged or (None,) * len(self._handlers)
        return tuple(handler.finalize(result) for handler, result in zip(self._handlers, results, strict=True))


HANDLERS: dict[type[Request[Any]], type[Handler[Any, Any]]] = {
    requests.RequestBatch: _RequestBatchHandler,
    requests.GetBinRanges: histograms.GetBinRangesHandler,
    requests.SumTargets: leaf_statistics.SumTargetsHandler,
    requests.CountStaleBlocks: scores.CountStaleBlocksHandler,
    requests.RestoreScores: scores.RestoreScoresHandler,
    requests.ComputeGradients: gradients.ComputeGradientsHandler,
    requests.SampleRows: gradients.SampleRowsHandler,
    requests.GatherSampleGradients: gradients.GatherSampleGradientsHandler,
    requests.BuildHistograms: histograms.BuildHistogramsHandler,
    requests.GrowTreesInSingleBlock: histograms.GrowTreesInSingleBlockHandler,
    requests.AssignLeaves: histograms.AssignLeavesHandler,
    requests.SumLeafGradients: leaf_statistics.SumLeafGradientsHandler,
    requests.CountResidualBuckets: leaf_statistics.CountResidualBucketsHandler,
    requests.SumClippedResiduals: leaf_statistics.SumClippedResidualsHandler,
    requests.SumShiftedGradients: leaf_statistics.SumShiftedGradientsHandler,
    requests.UpdateScores: scores.UpdateScoresHandler,
    requests.EvaluateMetrics: scores.EvaluateMetricsHandler,
}


class CpuShard:
    """Implements `dgbt.shard.protocol.Shard`. It works the same in the calling process and on a Dask worker."""

    def __init__(self, spec: ShardSpec, resources: ShardResources) -> None:
        self._spec = spec
        self._budget = MemoryBudget(resources.memory, resources.threads)
        self._state = ShardState(spec, BlockStore(self._budget.block_bytes, resources.scratch_directory))
        self._thread_pool = ThreadPool(resources.threads)
        self._blocks_by_partition: dict[int, list[Block]] = {}
        self._is_closed = False

    def load(self, partitions: dict[int, IndexedPartition]) -> None:
        """Read and bin `partitions`, which are keyed by their global index, in addition to those already held."""
        spec = self._spec
        train_sizes = [partition.n_train for partition in partitions.values()]
        validation_sizes = [partition.n_validation for partition in partitions.values()]
        train_chunks = dict(zip(partitions, self._split_into_chunks(train_sizes), strict=True))
        validation_chunks = dict(zip(partitions, self._split_into_chunks(validation_sizes), strict=True))

        # The state arrays are allocated later, but have priority for memory.
        n_rows_without_state = sum(train_sizes) + sum(validation_sizes)
        n_rows_without_state += sum(block.n_rows for block in self._state.blocks if block.state is None)
        allocate = partial(self._state.store.allocate, reserved_memory=n_rows_without_state * spec.state_bytes)

        def get_max_block_rows(row_bytes: int) -> int:
            return self._budget.get_max_block_rows(row_bytes + spec.state_bytes)

        create_writer = partial(BlockWriter, get_max_block_rows=get_max_block_rows, allocate=allocate)

        def load_partition(index: int) -> None:
            train_writer = create_writer(train_chunks[index], is_validation=False)
            validation_writer = create_writer(validation_chunks[index], is_validation=True)
            for batch in spec.reader.read(partitions[index]):
                self._raise_if_closed()
                writer = validation_writer if batch.is_validation else train_writer
                writer.write(batch.first_row, self._encode_batch(batch))
            self._blocks_by_partition[index] = train_writer.blocks + validation_writer.blocks

        release_arrow_memory()
        self._thread_pool.for_each(load_partition, list(partitions))
        self._update_block_list()
        release_arrow_memory()

    def drop(self, partition_indices: Sequence[int]) -> None:
        """Release the rows of these partitions."""
        for index in partition_indices:
            self._blocks_by_partition.pop(index, None)
        self._update_block_list()

    def handle[Reply](self, request: Request[Reply]) -> Reply | None:
        """Run the request's handler over all blocks, and return its reply."""
        handler = HANDLERS[type(request)](request, self._state)
        results_by_thread: dict[int, Any] = {}

        def process_block(block: Block) -> None:
            self._raise_if_closed()
            thread_id = threading.get_ident()
            result = handler.process_block(BlockView(block))
            results_by_thread[thread_id] = merge_results(results_by_thread.get(thread_id), result)

        self._thread_pool.for_each(process_block, self._state.blocks)
        return handler.finalize(reduce(merge_results, results_by_thread.values(), None))

    def close(self) -> None:
        """Release all rows, threads and scratch files. A call in progress raises `CancelledError`."""
        self._is_closed = True
        self._thread_pool.close()
        self._blocks_by_partition = {}
        self._state.blocks = []
        self._state.store.close()

    def _split_into_chunks(self, partition_sizes: Sequence[int]) -> list[list[int]]:
        work_per_row = self._spec.layout.row_bytes * self._spec.n_outputs
        return split_for_threads(partition_sizes, self._budget.threads, math.ceil(_MIN_WORK_PER_THREAD / work_per_row))

    def _encode_batch(self, batch: LabeledBatch) -> dict[str, Array]:
        """Return the constant arrays that a block stores for `batch`. The first axis of each is the rows."""
        arrays = {"target": batch.target}
        if batch.weight is not None:
            arrays["weight"] = batch.weight

        if init_model := self._spec.init_model:
            compute_scores = partial(init_model.compute_raw_scores_from_features, batch.columns, batch.offset)
            arrays["initial_scores"] = compute_scores(init_model.best_round).T
            if self._spec.needs_previous_scores:
                arrays["previous_scores"] = compute_scores(init_model.best_round - 1).T
        elif batch.offset is not None:
            arrays["initial_scores"] = batch.offset[:, None]

        if batch.is_validation:
            for index, (values, missing) in enumerate(batch.columns):
                arrays[f"values_{index}"] = values
                arrays[f"missing_{index}"] = np.broadcast_to(False, values.shape) if missing is None else missing
        else:
            arrays["bin_indices"] = self._state.encoder.encode(batch.columns)
            if self._spec.stores_split_keys and batch.split_keys is not None:
                arrays["split_keys"] = batch.split_keys
        return arrays

    def _update_block_list(self) -> None:
        self._state.blocks = sorted(chain(*self._blocks_by_partition.values()), key=lambda block: -block.n_rows)

    def _raise_if_closed(self) -> None:
        if self._is_closed:
            raise CancelledError
