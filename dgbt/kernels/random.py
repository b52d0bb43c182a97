"""Counter-based random numbers.

Each number is a hash of a key and a counter, such as a global row index. It therefore does not depend on which worker
or thread generates it, or in what order.
"""

import hashlib
from enum import StrEnum

import numpy as np

from dgbt.kernels.arrays import Array
from dgbt.kernels.jit import jit_inline, jit_kernel
from dgbt.kernels.math import as_float


class RandomStream(StrEnum):
    """The independent streams of random numbers.

    The values are hashed into the keys, so changing one changes the models that are trained with a given seed.
    """

    BIN_SAMPLE = "bins"  # the rows from which bin edges are computed
    GAIN_NOISE = "noise"  # the noise that `split_noise` adds to split gains
    GATE = "gate"  # the rows that a job holds out for its gate
    GROUP_HASH = "groups"  # the hash of each value of `test_group`
    PERMUTATION_DONORS = "donors"  # the rows that supply the permuted values in permutation importance
    PERMUTATION_SHUFFLE = "shuffle"  # the order of those rows, for each repeat
    ROW_SAMPLE = "rows"  # the row sample of each round
    SPLIT_KEYS = "lots"  # the split key of each row, which assigns it to training or validation
    TARGET_STATISTICS = "statistics"  # the rows from which target statistics are fitted
    TIME_SAMPLE = "times"  # the rows from which the quantiles of `test_latest` are computed
    TREE = "tree"  # the root key of each tree, from which feature samples and noise offsets are derived


def derive_rng_key(seed: int, stream: RandomStream, *indices: str | int) -> np.uint64:
    """Return the key of `stream` for `seed`. Different `indices`, such as round numbers, give independent keys."""
    name = "/".join(map(str, (seed, stream, *indices)))
    digest = hashlib.blake2b(name.encode(), digest_size=8).digest()
    return np.uint64(int.from_bytes(digest, "little"))


@jit_inline
def splitmix64(rng_key: np.uint64, counter: int) -> np.uint64:
    """Return output number `counter` of the SplitMix64 generator whose initial state is `rng_key`."""
    state = rng_key + (np.uint64(counter) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


@jit_inline
def get_uniform_at(rng_key: np.uint64, counter: int) -> np.float64:
    """Return the uniform number in [0, 1) for `counter`, from the top 53 bits of its hash."""
    return np.float64(as_float(np.int64(splitmix64(rng_key, counter) >> np.uint64(11))) * 2.0**-53)


@jit_kernel
def _fill_uniform(rng_key: np.uint64, first_counter: int, out: Array) -> None:
    for i in range(len(out)):
        out[i] = get_uniform_at(rng_key, first_counter + i)


def generate_uniform(rng_key: np.uint64, first_counter: int, count: int) -> Array:
    """Return the uniform numbers in [0, 1) for `count` consecutive counters, starting at `first_counter`."""
    out = np.empty(count)
    _fill_uniform(rng_key, first_counter, out)
    return out
