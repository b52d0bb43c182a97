"""The description of the training data that every shard receives."""

from dataclasses import dataclass

from dgbt.data.bin_edges import BinEdges
from dgbt.data.schema import Schema
from dgbt.model.model import Model
from dgbt.preprocessing.reader import PartitionReader
from dgbt.shard.bin_layout import BinLayout


@dataclass(frozen=True)
class ShardSpec:
    """Everything that a shard needs in order to read, bin and store its partitions.

    Attributes
    ----------
    feature_schema
        The features that trees split on, after any transforms.
    bins
        Each feature's bin edges, or None for a nominal feature.
    reader
        Reads a partition as labeled batches.
    layout
        The position of each feature in a binned row.
    n_outputs
        The number of raw scores per row.
    state_bytes
        The bytes per row that change in every round. They have priority for memory over the binned rows.
    stores_split_keys
        Whether a fit may select rows by `SplitKeyRanges`.
    init_model
        The model whose scores training continues from.
    needs_previous_scores
        Whether a fit may need the scores from before the last round of `init_model`, as gradient sampling does.
    """

    feature_schema: Schema
    bins: tuple[BinEdges | None, ...]
    reader: PartitionReader
    layout: BinLayout
    n_outputs: int
    state_bytes: int
    stores_split_keys: bool
    init_model: Model | None
    needs_previous_scores: bool
