"""The division of the binned rows into the training, holdout and excluded rows of one fit."""

from dataclasses import dataclass

import numpy as np

from dgbt.utils.arrays import Array

type KeyRange = tuple[float, float]  # the rows whose split key is at least the first value and below the second


@dataclass(frozen=True)
class SplitKeyRanges:
    """Selects rows by their split keys, which are uniform in [0, 1). It serves folds and the automatic holdout."""

    excluded: tuple[KeyRange, ...] = ()  # the rows that the fit does not train on, including `holdout`
    holdout: KeyRange | None = None  # the binned rows that serve as validation rows

    @property
    def train_fraction(self) -> float:
        """The expected fraction of the rows that the fit trains on."""
        return 1 - sum(high - low for low, high in self.excluded)

    def add_holdout_range(self, fraction: float) -> SplitKeyRanges:
        """Return ranges that also reserve `fraction` of the training rows as a holdout.

        The holdout ends at key 1 or, if it would then overlap the excluded range, where that range begins. `excluded`
        must hold at most one range.
        """
        excluded_low, excluded_high = self.excluded[0] if self.excluded else (1.0, 1.0)
        width = fraction * self.train_fraction
        end = 1.0 if excluded_high + width <= 1 else excluded_low
        holdout = (end - width, end)
        return SplitKeyRanges((*self.excluded, holdout), holdout)

    def get_training_mask(self, split_keys: Array) -> Array:
        """Return a mask of the rows that the fit trains on."""
        is_training = np.ones(len(split_keys), bool)
        for key_range in self.excluded:
            is_training &= ~_is_in_range(split_keys, key_range)
        return is_training

    def get_holdout_mask(self, split_keys: Array) -> Array:
        """Return a mask of the holdout rows. `holdout` must be set."""
        assert self.holdout is not None
        return _is_in_range(split_keys, self.holdout)


def _is_in_range(split_keys: Array, key_range: KeyRange) -> Array:
    low, high = map(np.float64, key_range)  # Python floats would be rounded to the keys' float32
    return np.asarray((split_keys >= low) & (split_keys < high))
