"""The elementary functions that give the same bits on every processor."""

import numpy as np
from numba import njit

from dgbt.kernels.math import as_float, compute_exp, compute_log, round_to_int64


def test_exp_is_within_three_ulp():
    x = np.concatenate([np.linspace(-700, 700, 50_001), np.random.default_rng(0).normal(size=50_000), [0, 1e-300]])
    np.testing.assert_array_max_ulp(compute_exp(x), np.exp(x), 3)
    assert compute_exp(0.0) == 1
    assert compute_exp([-np.inf, -1e9, 1e9, np.inf]).tolist() == compute_exp([-700, -700, 700, 700]).tolist()


def test_log_is_within_three_ulp():
    x = np.concatenate(
        [np.geomspace(1e-307, 1e308, 50_001), np.linspace(0.5, 2, 50_001), 1 + np.arange(-9, 9) * 2.0**-52]
    )
    np.testing.assert_array_max_ulp(compute_log(x), np.log(x), 3)
    assert 0 * compute_log(0.0) == 0


def test_conversions_round_like_numpy():
    rng = np.random.default_rng(0)
    integers = rng.integers(-(2**63), 2**63, 50_000) >> rng.integers(64, size=50_000)
    integers = np.append(integers, [-(2**63), 2**63 - 1, 2**53 + 1, -(2**53) - 3])
    assert njit(lambda xs: [as_float(x) for x in xs])(integers) == integers.astype(float).tolist()
    quarters = np.append((integers >> 10) / 4, [2.0**51, -(2.0**51)])
    assert njit(lambda xs: [round_to_int64(x) for x in xs])(quarters) == np.rint(quarters).astype(int).tolist()
