"""Sampling the rows of a round, and copying the sampled rows to contiguous arrays.

A row's random number is a hash of its global row index, so the sample does not depend on how rows are partitioned.
"""

import numpy as np

from dgbt.kernels.arrays import Array
from dgbt.kernels.intrinsics import copy_word, prefetch
from dgbt.kernels.jit import jit_no_alloc
from dgbt.kernels.math import exp
from dgbt.kernels.random import get_uniform_at
from dgbt.kernels.reductions import get_max_abs

SAMPLE_PADDING = 3  # the items that `list_sampled_rows` may write past the last sampled row
_POISSON_LIMIT = 14  # counts are truncated below this, which a Poisson count with mean 1 reaches once in 10**11
_COPY_PREFETCH_DISTANCE = 16  # in rows


@jit_no_alloc
def compute_sampling_probabilities(
    gradients: Array, base_probability: float, gradient_factor: float, probabilities: Array
) -> None:
    """Write `min(base_probability + gradient_factor * sum(abs(gradients[:, row])), 1)` to `probabilities[row]`.

    `gradients` has shape (trees, rows). If it has length 0, every probability is `base_probability`.
    """
    for row in range(len(probabilities)):
        probabilities[row] = base_probability
    for tree in range(len(gradients)):
        for row in range(len(probabilities)):
            probabilities[row] = min(probabilities[row] + gradient_factor * abs(gradients[tree, row]), 1.0)


@jit_no_alloc
def sample_rows(
    rng_key: np.uint64, first_row: int, probabilities: Array, poisson_mean: float, sample_counts: Array
) -> int:
    """Write the number of times that each row is sampled to `sample_counts`, and return the total.

    If `poisson_mean` is 0, a row is sampled once with its probability. Otherwise each row with a positive probability
    gets a Poisson count (a bootstrap). `first_row` is the global index of row 0.
    """
    if poisson_mean:
        zero_probability = exp(-poisson_mean)
        for row in range(len(probabilities)):
            uniform = get_uniform_at(rng_key, first_row + row)
            probability, cumulative_probability = zero_probability, zero_probability
            count = 0
            for k in range(1, _POISSON_LIMIT):  # inverts the distribution function with no early exit, to vectorize
                count += int(uniform >= cumulative_probability)
                probability *= poisson_mean / k
                cumulative_probability += probability
            sample_counts[row] = count * (probabilities[row] > 0)
    else:
        for row in range(len(probabilities)):
            sample_counts[row] = get_uniform_at(rng_key, first_row + row) < probabilities[row]
    total = 0
    for row in range(len(sample_counts)):
        total += sample_counts[row]
    return total


@jit_no_alloc
def list_sampled_rows(sample_counts: Array, rows: Array) -> None:
    """Write each row index to `rows` as many times as it is sampled. `rows` needs SAMPLE_PADDING extra items."""
    position = np.uint64(0)
    for row in range(len(sample_counts)):
        # Three unconditional writes avoid an unpredictable branch. Later rows overwrite the excess.
        rows[position] = row
        rows[position + np.uint64(1)] = row
        rows[position + np.uint64(2)] = row
        if sample_counts[row] > SAMPLE_PADDING:
            for repeat in range(SAMPLE_PADDING, sample_counts[row]):
                rows[position + np.uint64(repeat)] = row
        position += sample_counts[row]


@jit_no_alloc
def copy_rows(bin_indices: Array, rows: Array, out: Array) -> None:
    """Compute `out[:] = bin_indices[rows]`.

    It copies 8-byte words, so it may access up to 7 bytes past the end of both arrays, which the block store pads.
    """
    row_bytes = bin_indices.shape[1]
    n_words = (row_bytes + 7) // 8
    for j in range(len(rows)):
        prefetch(bin_indices, rows[min(j + _COPY_PREFETCH_DISTANCE, len(rows) - 1)] * row_bytes)
        for word in range(n_words):
            copy_word(out, j * row_bytes + 8 * word, bin_indices, rows[j] * row_bytes + 8 * word)


@jit_no_alloc
def copy_weighted_values(values: Array, rows: Array, probabilities: Array, out: Array) -> float:
    """Write `values[:, rows] / probabilities` to the first columns of `out`, and return its maximum magnitude.

    `values` has shape (trees, block rows), or no columns if all values are 1. `probabilities` has an item for each of
    `rows`, or is empty if rows are not reweighted.
    """
    max_magnitude = 0.0
    for tree in range(len(values)):
        copies = out[tree, : len(rows)]
        for j in range(len(rows)):
            copies[j] = values[tree, rows[j]] if values.shape[1] else 1.0
        if len(probabilities):
            for j in range(len(rows)):
                copies[j] /= probabilities[j]
        max_magnitude = max(max_magnitude, get_max_abs(copies))
    return max_magnitude
