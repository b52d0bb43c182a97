"""The base class of request handlers, and the shard state that they share."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

from dgbt.features.pipeline import FeaturePipeline
from dgbt.model.predictor import Predictor
from dgbt.model.tree import Tree
from dgbt.shard.cpu.bin_encoder import BinEncoder
from dgbt.shard.cpu.block_store import BlockStore
from dgbt.shard.cpu.blocks import Block, BlockView
from dgbt.shard.spec import ShardSpec


class ShardState:
    """The components of a shard that handlers use."""

    def __init__(self, spec: ShardSpec, store: BlockStore) -> None:
        self.spec = spec
        self.store = store
        self.encoder = BinEncoder(spec.feature_schema, spec.bins, spec.layout)
        self.blocks: list[Block] = []  # largest first, so that no thread starts a large block last
        self._thread_buffers = threading.local()

    def create_predictor(self, trees: Sequence[Tree]) -> Predictor:
        """Return a predictor for validation blocks, whose stored values have been transformed already."""
        return Predictor(FeaturePipeline(self.spec.feature_schema), trees, self.spec.n_outputs)

    def get_thread_buffers[Buffers](self, allocate: Callable[..., Buffers], *arguments: Any) -> Buffers:
        """Return the calling thread's result of `allocate(*arguments)`, which is cached until the arguments change.

        An array among the arguments must be the same object in every call.
        """
        cache = vars(self._thread_buffers)
        cached_arguments, buffers = cache.get(allocate.__name__, (None, None))
        if cached_arguments != arguments:
            buffers = allocate(*arguments)
            cache[allocate.__name__] = arguments, buffers
        result: Buffers = buffers
        return result


class Handler[RequestType, Reply]:
    """Handles one request on one shard.

    The constructor prepares what all threads share. `process_block` is then called for each block, on any thread,
    and the merged results go to `finalize`. A result of None contributes nothing.
    """

    def __init__(self, request: RequestType, shard_state: ShardState) -> None:
        self.request = request
        self.shard_state = shard_state

    def process_block(self, view: BlockView) -> Reply | None:
        """Return the result for one block of either kind."""
        return self.process_validation_block(view) if view.block.is_validation else self.process_binned_block(view)

    def process_binned_block(self, view: BlockView) -> Reply | None:
        """Return the result for a binned block."""
        return None

    def process_validation_block(self, view: BlockView) -> Reply | None:
        """Return the result for a validation block."""
        return None

    def finalize(self, merged: Reply | None) -> Reply | None:
        """Return the shard's reply, given the merged results of its blocks."""
        return merged
