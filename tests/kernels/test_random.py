"""The keys of the random streams, on which every seeded model depends."""

import hashlib

from dgbt.kernels.random import RandomStream, derive_rng_key


def test_stream_labels_keep_their_released_values():
    released_labels = {
        "BIN_SAMPLE": "bins",
        "GAIN_NOISE": "noise",
        "GATE": "gate",
        "GROUP_HASH": "groups",
        "PERMUTATION_DONORS": "donors",
        "PERMUTATION_SHUFFLE": "shuffle",
        "ROW_SAMPLE": "rows",
        "SPLIT_KEYS": "lots",
        "TARGET_STATISTICS": "statistics",
        "TIME_SAMPLE": "times",
        "TREE": "tree",
    }
    assert {name: RandomStream[name].value for name in released_labels} == released_labels


def test_stream_labels_are_distinct():
    assert len(RandomStream) == len(RandomStream.__members__)  # a repeated value would be an alias


def test_rng_key_hashes_the_stream_value():
    expected = int.from_bytes(hashlib.blake2b(b"7/tree/3/0", digest_size=8).digest(), "little")
    assert derive_rng_key(7, RandomStream.TREE, 3, 0) == expected
