"""The conversion of gradients and hessians to integers, whose sums do not depend on the order of addition.

Every choice here depends only on the row count and on global bounds, never on how the rows are distributed. The
choices are part of the model: changing one changes the trees.
"""

import math
from typing import NamedTuple

from dgbt.kernels.math import MAX_ROUNDING_BITS

_WORD_BITS = 63  # the magnitude bits of an int64
_MAX_SCALE_EXPONENT = 1000  # so that the scale is a finite float
_MAX_COUNT_BITS = 14

# The coarse format, which packs a row's gradient and hessian into one word.
_MIN_COARSE_ROWS = 100_000
_COARSE_GRADIENT_BITS = 14
_COARSE_HESSIAN_BITS = 13
_COARSE_COUNT_BITS = 12


def choose_scale(max_magnitude: float, n_rows: int, max_bits: int = MAX_ROUNDING_BITS) -> float:
    """Return the power of two by which to multiply values up to `max_magnitude` before rounding them to integers.

    The integers get up to `max_bits` bits, but few enough that a sum of `n_rows` of them fits an int64.
    """
    bits = min(max_bits, _WORD_BITS - 1 - n_rows.bit_length())
    _, exponent = math.frexp(max_magnitude)
    return math.ldexp(1.0, min(bits - exponent, _MAX_SCALE_EXPONENT))


class GradientQuantization(NamedTuple):
    """The fixed-point format of one round's packed gradients and histograms.

    A row's packed gradient is `(gradient << gradient_shift) + (hessian << count_bits) + 1`, where 1 is its count. If
    `gradient_shift` is 0, the gradient takes a separate word instead. If all hessians are 1, their term is omitted.

    Attributes
    ----------
    gradient_scale, hessian_scale
        The factors that are applied before rounding.
    count_bits
        The width of the count field. Sums of fewer than `2**count_bits` rows overflow no field.
    gradient_shift
        The position of the gradient field.
    n_channels
        The number of channels in a histogram: 2 if hessian sums and counts fit one int64 together, otherwise 3.
    hessian_shift
        The position of the hessian sum in its channel. It is 0 with three channels, or if all hessians are 1.
    """

    gradient_scale: float
    hessian_scale: float
    count_bits: int
    gradient_shift: int
    n_channels: int
    hessian_shift: int

    @property
    def n_words(self) -> int:
        """The number of int64 words in a packed gradient."""
        return 1 if self.gradient_shift else 2

    @property
    def is_coarse(self) -> bool:
        """Whether the format is precise enough to choose splits, but not to compute leaf values."""
        return self.gradient_shift > self.count_bits

    @property
    def count_mask(self) -> int:
        """The mask that extracts the row count from the last channel of a histogram."""
        return (1 << (self.hessian_shift or _WORD_BITS)) - 1


def choose_quantization(
    n_rows: int, max_gradient: float, max_hessian: float | None, allows_coarse: bool, has_outliers: bool
) -> GradientQuantization:
    """Choose the format for one round.

    Parameters
    ----------
    n_rows
        An upper bound on the number of rows in a sum.
    max_gradient
        The maximum absolute gradient.
    max_hessian
        The maximum hessian, or None if all hessians are 1.
    allows_coarse
        Whether typical gradients are close enough to `max_gradient` for the coarse format to distinguish them.
    has_outliers
        Whether typical gradients are so far below `max_gradient` that they need a separate word.
    """
    total_count_bits = n_rows.bit_length()
    count_bits = min(total_count_bits, _MAX_COUNT_BITS)
    # Each field needs count_bits of headroom for its sum, and a shared word also holds the count itself.
    separate_word_bits = min(MAX_ROUNDING_BITS, _WORD_BITS - count_bits)
    shared_word_bits = min(MAX_ROUNDING_BITS, _WORD_BITS - 2 * count_bits)

    if max_hessian is None:
        gradient_bits = separate_word_bits if has_outliers else shared_word_bits
        return GradientQuantization(
            gradient_scale=choose_scale(max_gradient, n_rows, gradient_bits),
            hessian_scale=1.0,
            count_bits=count_bits,
            gradient_shift=0 if has_outliers else count_bits,
            n_channels=2,
            hessian_shift=0,
        )

    if allows_coarse and n_rows >= _MIN_COARSE_ROWS:
        gradient_bits, hessian_bits, count_bits = _COARSE_GRADIENT_BITS, _COARSE_HESSIAN_BITS, _COARSE_COUNT_BITS
        gradient_shift = hessian_bits + 2 * count_bits
    else:
        gradient_bits, hessian_bits = separate_word_bits, shared_word_bits
        gradient_shift = 0
    fits_two_channels = hessian_bits + 2 * total_count_bits <= _WORD_BITS
    return GradientQuantization(
        gradient_scale=choose_scale(max_gradient, n_rows, gradient_bits),
        hessian_scale=choose_scale(max_hessian, n_rows, hessian_bits),
        count_bits=count_bits,
        gradient_shift=gradient_shift,
        n_channels=2 if fits_two_channels else 3,
        hessian_shift=total_count_bits if fits_two_channels else 0,
    )
