"""exp, log and numeric conversions, built from basic IEEE 754 operations.

The C library's exp and log differ in their last bits between processors, which would change the model. The functions
here are reproducible and also vectorize. So do the conversions between int64 and float64, for which only AVX-512 has
vector instructions.
"""

from math import factorial
from typing import Any

import numpy as np

from dgbt.kernels.arrays import Array
from dgbt.kernels.jit import jit_inline, jit_kernel

MAX_INT64 = 0x7FFF_FFFF_FFFF_FFFF  # also the mask that clears the sign bit of a float64
MIN_INT64 = -MAX_INT64 - 1  # also the sign bit
INFINITY_BITS = 0x7FF0_0000_0000_0000  # of a float64, and also its sort key; any larger magnitude is NaN
MAX_ROUNDING_BITS = 51  # `round_to_int64` accepts magnitudes up to 2**51

# ln 2 as the sum of two floats. The first has enough trailing zeros that its product with an exponent is exact.
_LN2_HIGH = 0.693147180369123816490
_LN2_LOW = 1.90821492927058770002e-10
_LOG2_E = 1.4426950408889634
_MAX_EXP_ARGUMENT = 700.0
_ROUNDING_CONSTANT = 1.5 * 2.0**52  # adding it to x leaves the integer nearest to x in the low mantissa bits
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
_EXP_COEFFICIENTS = tuple(1 / factorial(k) for k in range(12, 0, -1))  # of (exp(x) - 1) / x
_ATANH_COEFFICIENTS = tuple(2 / k for k in range(19, 1, -2))  # of (2 atanh(x) / x - 2) / x², in powers of x²


@jit_inline
def round_to_int64(x: float) -> Any:
    """Return the int64 nearest to `x`, whose magnitude must be at most 2**MAX_ROUNDING_BITS."""
    return np.float64(x + _ROUNDING_CONSTANT).view(np.int64) - np.float64(_ROUNDING_CONSTANT).view(np.int64)


@jit_inline
def as_float(x: Any) -> Any:
    """Return the float64 nearest to the int64 `x`.

    The halves of `x` are written into the mantissas of 2**84 and 2**52, and those powers are then subtracted.
    """
    high = np.int64(((x >> 32) & 0xFFFFFFFF) ^ 0x4530000080000000).view(np.float64)
    low = np.int64((x & 0xFFFFFFFF) | 0x4330000000000000).view(np.float64)
    return (high - (2.0**84 + 2.0**63 + 2.0**52)) + low


@jit_inline
def float_bits_to_sort_key(bits: Any) -> Any:
    """Convert the bits of a float64 to its sort key: an int64 that orders like the float. It is its own inverse."""
    return bits ^ ((bits >> 63) & MAX_INT64)


@jit_inline
def float_to_sort_key(x: Any) -> Any:
    """Return the sort key of the float `x`. The key of -0.0 is less than that of 0.0."""
    return float_bits_to_sort_key(np.float64(x).view(np.int64))


@jit_inline
def _evaluate_polynomial(coefficients: Any, x: float) -> Any:
    """Apply Horner's rule in x³, which shortens the dependency chain. The highest power's coefficient is first."""
    total = (coefficients[0] * x + coefficients[1]) * x + coefficients[2]
    cube = x * x * x
    for k in range(3, len(coefficients), 3):
        total = total * cube + ((coefficients[k] * x + coefficients[k + 1]) * x + coefficients[k + 2])
    return total


@jit_inline
def exp(x: float) -> float:
    """Return e**x as 2**exponent * e**remainder. `x` is clipped to ±700, so the result is positive and finite."""
    x = _MAX_EXP_ARGUMENT if x > _MAX_EXP_ARGUMENT else x
    x = -_MAX_EXP_ARGUMENT if x < -_MAX_EXP_ARGUMENT else x
    rounded = x * _LOG2_E + _ROUNDING_CONSTANT
    exponent = rounded - _ROUNDING_CONSTANT
    remainder = (x - exponent * _LN2_HIGH) - exponent * _LN2_LOW
    series: float = _evaluate_polynomial(_EXP_COEFFICIENTS, remainder) * remainder + 1.0
    power_of_two = np.int64((np.float64(rounded).view(np.int64) + 1023) << 52).view(np.float64)
    return series * power_of_two


@jit_inline
def log(x: float) -> float:
    """Return the natural logarithm of a positive, normal `x`.

    It writes x as 2**exponent * m with m in [√½, √2), and uses log(m) = 2 atanh((m - 1) / (m + 1)).
    """
    bits = np.float64(x).view(np.int64)
    exponent = (bits - _SQRT_HALF_BITS) >> 52
    mantissa = np.int64(bits - (exponent << 52)).view(np.float64)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    square = ratio * ratio
    series: float = _evaluate_polynomial(_ATANH_COEFFICIENTS, square) * square + 2.0
    float_exponent = np.float64(np.int32(exponent))
    return float_exponent * _LN2_HIGH + (ratio * series + float_exponent * _LN2_LOW)


@jit_kernel
def _apply_exp(values: Array) -> None:
    for i in range(len(values)):
        values[i] = exp(values[i])


@jit_kernel
def _apply_log(values: Array) -> None:
    for i in range(len(values)):
        values[i] = log(values[i])


def compute_exp(values: Array | float) -> Array:
    """Return `exp` of each of `values`, as a new float64 array."""
    out = np.array(values, np.float64, order="C")
    _apply_exp(out.reshape(-1))
    return out


def compute_log(values: Array | float) -> Array:
    """Return `log` of each of `values`, as a new float64 array. Zero gives about -709, so `0 * compute_log(0)` is 0."""
    out = np.array(values, np.float64, order="C")
    _apply_log(out.reshape(-1))
    return out
