"""Keyed hashes of byte strings, which unlike Python's `hash` are the same in every process."""

import numpy as np

from dgbt.kernels.arrays import Array, as_read_only
from dgbt.kernels.jit import jit_kernel
from dgbt.kernels.random import splitmix64


@jit_kernel
def _fill_hashes(rng_key: np.uint64, offsets: Array, data: Array, out: Array) -> None:
    """Mix each string's length, and then each of its big-endian 8-byte words, into a SplitMix64 state."""
    for i in range(len(out)):
        start, stop = offsets[i], offsets[i + 1]
        state = splitmix64(rng_key, stop - start)
        for word_start in range(start, stop, 8):
            word = np.uint64(0)
            for position in range(word_start, min(word_start + 8, stop)):
                word = (word << np.uint64(8)) | np.uint64(data[np.uint64(position)])
            state = splitmix64(state ^ word, word_start - start)
        out[i] = state


def hash_byte_ranges(rng_key: np.uint64, offsets: Array, data: Array) -> Array:
    """Return an int64 hash of the bytes of `data` from `offsets[i]` to `offsets[i + 1]`, for each i."""
    out = np.empty(len(offsets) - 1, np.uint64)
    _fill_hashes(rng_key, as_read_only(offsets), as_read_only(data.view(np.uint8)), out)
    return out.view(np.int64)
