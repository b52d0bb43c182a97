"""Blocks: the ranges of consecutive rows that a shard stores, each of which is processed by one thread at a time."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dgbt.data.schema import ColumnArray, Schema
from dgbt.shard.cpu.block_store import ArrayGroup
from dgbt.shard.requests import ScoreVersion
from dgbt.utils.arrays import Array, as_read_only

EMPTY_ARRAY = np.empty(0)  # substitutes for None in kernel arguments


@dataclass(eq=False)
class Block:
    """The storage of some rows. `BlockView` describes the arrays.

    A validation block holds rows that the user named for validation. It stores their values rather than their bins,
    because an unseen value can lie on either side of a threshold between two bins. All other blocks are binned, and
    a fit's `SplitKeyRanges` may exclude some of their rows.
    """

    is_validation: bool
    first_row: int  # the global index of the first binned row
    n_rows: int
    data: ArrayGroup  # constant
    state: ArrayGroup | None = None  # allocated for each fit
    sample: ArrayGroup | None = None  # a copy of the rows sampled for this round
    n_sampled_rows: int = 0
    score_version: ScoreVersion | None = None


class RowSample(NamedTuple):
    """A contiguous copy of a block's sampled rows. The arrays with a tree axis have unused capacity at their ends."""

    row_indices: Array  # (n_sampled_rows,), within the block
    bin_indices: Array  # (n_sampled_rows, row_bytes)
    node_ids: Array  # (n_outputs, capacity)
    gradients: Array  # (n_outputs, capacity)
    hessians: Array  # as `BlockView.get_hessians_or_weights` gives them
    probabilities: Array  # (capacity,), or empty if all rows are equally likely


class BlockView:
    """A block's arrays for the duration of one request batch. Arrays on disk are mapped on first use."""

    def __init__(self, block: Block) -> None:
        self.block = block
        self.data = block.data.open()
        self.deviances: Array | None = None  # each row's loss, if this batch has computed it with the gradients

    @cached_property
    def state(self) -> dict[str, Array]:
        """The arrays that belong to the current fit, by name."""
        assert self.block.state
        return self.block.state.open()

    @cached_property
    def sample(self) -> RowSample:
        """The rows that `SampleRows` selected."""
        assert self.block.sample
        arrays, n_rows = self.block.sample.open(), self.block.n_sampled_rows
        return RowSample(
            arrays["row_indices"][:n_rows],
            arrays["bin_indices"][:n_rows],
            arrays["node_ids"],
            arrays["gradients"],
            arrays["hessians"],
            arrays["probabilities"],
        )

    @property
    def bin_indices(self) -> Array:
        """The binned rows, as uint8 of shape (n_rows, row_bytes) in the `BinLayout`."""
        return self.data["bin_indices"]

    @property
    def target(self) -> Array:
        """The target values or class indices, of shape (n_rows,)."""
        return self.data["target"]

    @property
    def weight(self) -> Array | None:
        """The row weights, or None if all are 1."""
        return self.data.get("weight")

    @property
    def scores(self) -> Array:
        """The raw scores, of shape (n_outputs, n_rows)."""
        return self.state["scores"]

    @property
    def gradients(self) -> Array:
        """The weighted gradients, of shape (n_outputs, n_rows). Those of excluded rows are zero."""
        return self.state["gradients"]

    @property
    def hessians(self) -> Array:
        """The weighted hessians, like `gradients`. The first axis is empty if the objective has none."""
        return self.state["hessians"]

    @property
    def node_ids(self) -> Array:
        """Each row's current node in each of the round's trees, as uint32 of shape (n_outputs, n_rows)."""
        return self.state["node_ids"]

    @property
    def training_mask(self) -> Array | None:
        """A mask of the rows that the fit trains on, or None for all."""
        return self.state.get("training_mask")

    @property
    def training_rows(self) -> Array | None:
        """The indices of the rows that the fit trains on, or None for all."""
        return self.state.get("training_rows")

    @property
    def holdout_rows(self) -> Array | None:
        """The indices of the binned rows in the fit's holdout range, or None if it has none."""
        return self.state.get("holdout_rows")

    def get_hessians_or_weights(self, uses_hessians: bool) -> Array:
        """Return `hessians` if `uses_hessians`, or else the weights with the shape (1, n_rows), or (1, 0) for none."""
        return self.hessians if uses_hessians else self.data.get("weight", EMPTY_ARRAY)[None]

    def get_labeled_scores(self, row_indices: Array | None) -> tuple[Array, Array, Array | None]:
        """Return the targets, scores and weights of these rows, or of all rows for None."""
        weight = None if self.weight is None else take_rows(self.weight, row_indices)
        return take_rows(self.target, row_indices), take_rows(self.scores, row_indices), weight

    def get_columns(self, schema: Schema) -> list[ColumnArray]:
        """Return the feature values of a validation block."""
        columns = []
        for index, column in enumerate(schema.inputs):
            missing = as_read_only(self.data[f"missing_{index}"]) if column.levels is None else None
            columns.append(ColumnArray(as_read_only(self.data[f"values_{index}"]), missing))
        return columns


def reset_node_ids(node_ids: Array) -> None:
    """Move all rows to the root of each tree. The root of tree `k` is node `k`."""
    node_ids[:] = np.arange(len(node_ids), dtype=np.uint32)[:, None]


def take_rows(array: Array, row_indices: Array | None) -> Array:
    """Select rows along the last axis, or all rows for None. An empty placeholder array is returned unchanged."""
    return array if row_indices is None or array.size == 0 else array.take(row_indices, axis=-1, mode="clip")
