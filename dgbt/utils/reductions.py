"""Partial results that merge to identical bits in any order and grouping. `+` merges two of the same type."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from dgbt.kernels.reductions import DIGIT_BITS, get_max_abs, sum_digits, sum_digits_by_group
from dgbt.utils.arrays import Array

_N_DIGITS = 3
_MIN_DIGIT_POSITION = -36  # the reciprocal of the unit of any lower position overflows a float64


def merge_results(first: Any, second: Any) -> Any:
    """Add two partial results, recursing into tuples, named tuples and dicts.

    None is the identity. The arrays in `first` may be overwritten.
    """
    if first is None or second is None:
        return second if first is None else first
    if isinstance(first, tuple):
        # `tuple.__new__` builds a plain or a named tuple from an iterable, so the type is preserved.
        return tuple.__new__(type(first), map(merge_results, first, second, strict=False))
    if isinstance(first, dict):
        return {key: merge_results(first.get(key), second.get(key)) for key in first | second}
    if isinstance(first, np.ndarray) and first.flags.writeable:
        return np.add(first, second, out=first)
    return first + second


@dataclass(frozen=True)
class MinMax:
    """Mergeable ranges: `bounds[..., 0]` holds the minimums and `bounds[..., 1]` the maximums."""

    bounds: Array

    def __add__(self, other: MinMax) -> MinMax:
        bounds = np.maximum(self.bounds, other.bounds)
        np.minimum(self.bounds[..., 0], other.bounds[..., 0], out=bounds[..., 0])
        return MinMax(bounds)


@dataclass(frozen=True)
class Max:
    """A mergeable maximum, which propagates NaN."""

    value: float

    def __add__(self, other: Max) -> Max:
        return Max(float(np.maximum(self.value, other.value)))


@dataclass(frozen=True)
class ReproducibleSum:
    """A sum of floats, or one sum per group, that does not depend on the order of the terms.

    Each term is split into integer digits of `DIGIT_BITS` bits at fixed binary positions, and the digits are summed
    exactly. Only the three highest positions that any term reaches are retained, so the error in a term is less than
    2**-52 times `max_magnitude`.

    Attributes
    ----------
    digits
        The int64 sums at the three positions, highest first. The shape is (3,) or (n_groups, 3).
    max_magnitude
        The maximum absolute value of any term, which determines the positions.
    """

    digits: Array
    max_magnitude: float

    @classmethod
    def from_values(cls, values: Array, absolute: bool = False) -> ReproducibleSum:
        """Sum `values`, or their absolute values if `absolute` is true."""
        max_magnitude = get_max_abs(values)
        digits = sum_digits(values, 1 / _get_digit_unit(max_magnitude), absolute)
        return cls(np.array(digits), max_magnitude)

    @classmethod
    def from_groups(cls, values: Array, groups: Array, n_groups: int) -> ReproducibleSum:
        """Sum `values` by group, where `groups` holds each value's group index."""
        max_magnitude = get_max_abs(values)
        digits = np.zeros((n_groups, _N_DIGITS), np.int64)
        sum_digits_by_group(values, 1 / _get_digit_unit(max_magnitude), groups, digits)
        return cls(digits, max_magnitude)

    @property
    def value(self) -> Any:
        """The sum as a float, or an array with one sum per group. It is NaN if any term was not finite."""
        high, middle, low = self.digits.T if self.digits.ndim > 1 else self.digits.tolist()
        scaled = (low * 2.0**-DIGIT_BITS + middle) * 2.0**-DIGIT_BITS + high
        return scaled * (_get_digit_unit(self.max_magnitude) if math.isfinite(self.max_magnitude) else math.nan)

    def align_digits(self, max_magnitude: float) -> Array:
        """Return `digits` shifted to the positions of a sum whose largest term is `max_magnitude`."""
        shift = min(_get_digit_position(max_magnitude) - _get_digit_position(self.max_magnitude), _N_DIGITS)
        if shift <= 0:
            return self.digits
        leading_zeros = np.zeros_like(self.digits[..., :shift])
        return np.concatenate([leading_zeros, self.digits[..., : _N_DIGITS - shift]], axis=-1)

    def __add__(self, other: ReproducibleSum) -> ReproducibleSum:
        max_magnitude = float(np.maximum(self.max_magnitude, other.max_magnitude))
        return ReproducibleSum(self.align_digits(max_magnitude) + other.align_digits(max_magnitude), max_magnitude)


def _get_digit_position(magnitude: float) -> int:
    """Return the position of the highest digit of `magnitude`. Position p has the unit 2**(p * DIGIT_BITS)."""
    if not magnitude:
        return _MIN_DIGIT_POSITION
    _, exponent = math.frexp(magnitude)
    return max((exponent - 1) // DIGIT_BITS, _MIN_DIGIT_POSITION)


def _get_digit_unit(magnitude: float) -> float:
    return math.ldexp(1.0, DIGIT_BITS * _get_digit_position(magnitude))
