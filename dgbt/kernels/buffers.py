"""The row arrays and working memory that callers pass to the histogram and split kernels.

The kernels do not allocate these, so a thread can reuse one set for all blocks and rounds.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dgbt.kernels.arrays import Array
from dgbt.kernels.dtypes import BYTE_VALUES, MAX_CHANNELS, SPLIT_INFO_DTYPE
from dgbt.kernels.histogram_intrinsics import BUNDLES_PER_PASS, HISTOGRAM_STRIDE
from dgbt.kernels.routing import PREFETCH_DISTANCE

_MAX_REQUESTED_NODES = 2**15  # an upper bound on the histograms in one request


class BlockArrays(NamedTuple):
    """The rows of one block, or its sampled rows. Along the last axis, the arrays by tree may have unused capacity."""

    bin_indices: Array  # uint8 (rows, row_bytes)
    node_ids: Array  # uint32 (trees, rows): the node that each row is in
    gradients: Array  # float64 (trees, rows)
    hessians: Array  # float64 (trees, rows); (1, rows) if all trees use the same; no columns if all are 1


class HistogramBuffers(NamedTuple):
    """The working memory of `build_histograms` for one thread. Two-word packed arrays have a second axis."""

    selected_rows: Array  # uint32 (2, rows): the index and the histogram number of each row in a requested node
    row_offsets: Array  # int64: requested node k has `sorted_rows[row_offsets[k] : row_offsets[k + 1]]`
    sorted_rows: Array  # uint32: row indices grouped by node, with padding for the prefetch to read
    packed_gradients: Array  # int64: the packed gradient of each of `sorted_rows`
    packed_bins: Array  # int64: the sums of packed gradients for one pass; all zero between passes
    pass_bundles: Array  # uint64 (3, BUNDLES_PER_PASS + 1): describes the bundles of one pass


class SearchBuffers(NamedTuple):
    """The working memory of the split search for one thread. The last axis has an item for each bin of a feature."""

    cumulative_sums: Array  # int64 (MAX_CHANNELS, bins), with the channels of a histogram
    bin_order: Array  # int64: the nonempty bins, in split order
    merge_buffer: Array  # int64: for the merge sort of `bin_order`
    scores: Array  # float64: the score of splitting after each of the nonempty bins


class SearchBatch(NamedTuple):
    """A batch of nodes with their histograms and best splits.

    Each node represents a pair: itself, and its derived sibling if it has one.
    """

    node_ids: Array  # int64 (batch,)
    histograms: Array  # int64 (batch, channels, histogram_size): built from the rows of those nodes
    histogram_cache: Array  # int64 (cache slots, channels, histogram_size): persists from batch to batch
    split_infos: Array  # SPLIT_INFO_DTYPE (batch, 2, features): for the node and for its derived sibling


class GrowerBuffers(NamedTuple):
    """The working memory of `grow_single_block`, in addition to its `HistogramBuffers`."""

    batch: SearchBatch  # with the capacity for a full batch
    search: SearchBuffers


def allocate_histogram_buffers(
    bundles: Array, n_rows: int, n_words: int, allocate_array: Callable[[tuple[int, ...], Any], Array]
) -> HistogramBuffers:
    """Allocate the buffers for blocks of up to `n_rows` rows, with packed gradients of `n_words` int64 (1 or 2).

    `allocate_array(shape, dtype)` provides the two packed arrays, so that the caller can use a memory pool.
    """
    word_shape = () if n_words == 1 else (n_words,)
    pass_capacity = max(BUNDLES_PER_PASS * HISTOGRAM_STRIDE, int(bundles["n_values"].max()))
    packed_bins = allocate_array((pass_capacity + BYTE_VALUES, *word_shape), np.int64)  # the tail is for unbundling
    packed_bins.fill(0)
    return HistogramBuffers(
        selected_rows=np.empty((2, n_rows), np.uint32),
        row_offsets=np.empty(_MAX_REQUESTED_NODES + 1, np.int64),
        sorted_rows=np.zeros(n_rows + PREFETCH_DISTANCE, np.uint32),
        packed_gradients=allocate_array((n_rows, *word_shape), np.int64),
        packed_bins=packed_bins,
        pass_bundles=np.zeros((3, BUNDLES_PER_PASS + 1), np.uint64),
    )


def allocate_search_buffers(features: Array) -> SearchBuffers:
    """Allocate the buffers to search any of `features`."""
    max_bins = int(features["n_bins"].max()) + 1
    return SearchBuffers(
        cumulative_sums=np.empty((MAX_CHANNELS, max_bins), np.int64),
        bin_order=np.empty(max_bins, np.int64),
        merge_buffer=np.empty(max_bins, np.int64),
        scores=np.empty(max_bins),
    )


def allocate_grower_buffers(features: Array, n_channels: int, max_batch_size: int, n_cache_slots: int) -> GrowerBuffers:
    """Allocate the buffers to grow trees on `features`, with histograms of `n_channels` channels."""
    histogram_shape = n_channels, int((features["n_bins"] + 1).sum())
    batch = SearchBatch(
        node_ids=np.empty(max_batch_size, np.int64),
        histograms=np.empty((max_batch_size, *histogram_shape), np.int64),
        histogram_cache=np.empty((n_cache_slots, *histogram_shape), np.int64),
        split_infos=np.empty((max_batch_size, 2, len(features)), SPLIT_INFO_DTYPE),
    )
    return GrowerBuffers(batch, allocate_search_buffers(features))
