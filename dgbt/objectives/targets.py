"""The targets that an objective accepts, and the check that training and evaluation share."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from dgbt.errors import DataError
from dgbt.utils.arrays import Array


@dataclass(frozen=True)
class Interval:
    """An interval of real numbers, which by default has all of them. `str` formats it as, for example, "[0, inf)"."""

    low: float = -math.inf
    high: float = math.inf
    includes_low: bool = False
    includes_high: bool = False

    def __str__(self) -> str:
        return f"{'[' if self.includes_low else '('}{self.low:g}, {self.high:g}{']' if self.includes_high else ')'}"

    def contains(self, values: Array) -> Array:
        """Return a mask of the `values` that lie in the interval."""
        is_above_low = values >= self.low if self.includes_low else values > self.low
        is_below_high = values <= self.high if self.includes_high else values < self.high
        return np.asarray(is_above_low & is_below_high)

    def find_first_outside(self, values: Array) -> int | None:
        """Return the index of the first of the finite `values` that lies outside the interval, or None."""
        if self.low == -math.inf and self.high == math.inf:  # most losses need no pass over the values
            return None
        is_inside = self.contains(values)
        return None if is_inside.all() else int(is_inside.argmin())


def check_targets(y: Array, interval: Interval, target_name: str, loss: Any, source_name: str | None = None) -> None:
    """Raise DataError if any of the finite targets `y` lies outside `interval`.

    The message names the column `target_name`, the option value `loss`, and the file or frame `source_name` if given.
    """
    index = interval.find_first_outside(y)
    if index is not None:
        location = f" in {source_name}" if source_name else ""
        raise DataError(
            f"Target {target_name!r}{location} holds {y[index]:g}, but loss={loss!r} requires values in {interval}."
        )
