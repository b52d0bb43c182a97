"""The mergeable histogram of scores behind the AUC and the ROC, lift and gains curves."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dgbt.data.sort_keys import from_sort_keys, to_sort_keys
from dgbt.utils.arrays import Array
from dgbt.utils.reductions import ReproducibleSum

MAX_SCORES = 2**15


@dataclass(frozen=True)
class ScoreHistogram:
    """The total weight of the negative and of the positive rows at each distinct score.

    Beyond `MAX_SCORES` distinct scores, a minimal number of low bits is dropped, which ties close scores. The
    number of dropped bits depends only on the set of scores, so histograms merge to the same result in any order.
    """

    keys: Array  # the scores' sort keys without the dropped bits, ascending
    dropped_bits: int
    negative: ReproducibleSum  # one sum per key
    positive: ReproducibleSum

    @classmethod
    def from_scores(cls, scores: Array, is_positive: Array, weight: Array | None) -> ScoreHistogram:
        """Create the histogram of at least one row. `weight` is None if all weights are 1."""
        row_keys = to_sort_keys(scores)
        order = np.argsort(row_keys)
        keys, dropped_bits, run_starts = _find_key_runs(row_keys[order])
        key_indices = np.repeat(np.arange(len(keys), dtype=np.uint32), np.diff(run_starts, append=len(order)))
        weight = np.ones(len(order)) if weight is None else weight[order]
        is_positive = is_positive[order]
        negative = ReproducibleSum.from_groups(weight * ~is_positive, key_indices, len(keys))
        positive = ReproducibleSum.from_groups(weight * is_positive, key_indices, len(keys))
        return cls(keys, dropped_bits, negative, positive)

    def __add__(self, other: ScoreHistogram) -> ScoreHistogram:
        dropped_bits = max(self.dropped_bits, other.dropped_bits)
        all_keys = np.concatenate([operand.keys >> (dropped_bits - operand.dropped_bits) for operand in (self, other)])
        order = np.argsort(all_keys, kind="stable")
        keys, extra_dropped_bits, run_starts = _find_key_runs(all_keys[order])

        def merge_sums(first: ReproducibleSum, second: ReproducibleSum) -> ReproducibleSum:
            max_magnitude = max(first.max_magnitude, second.max_magnitude)
            digits = np.concatenate([first.align_digits(max_magnitude), second.align_digits(max_magnitude)])
            return ReproducibleSum(np.add.reduceat(digits[order], run_starts), max_magnitude)

        negative, positive = merge_sums(self.negative, other.negative), merge_sums(self.positive, other.positive)
        return ScoreHistogram(keys, dropped_bits + extra_dropped_bits, negative, positive)

    @property
    def scores(self) -> Array:
        """The minimum score that each key represents."""
        return from_sort_keys(self.keys << self.dropped_bits, "float64")

    @cached_property
    def auc(self) -> float:
        """The area under the ROC curve, or NaN unless there are both negative and positive rows."""
        negative, positive = self.negative.value, self.positive.value
        cumulative_negative = np.cumsum(negative)  # unlike `sum`, it adds in the same order on every processor
        pair_weight = cumulative_negative[-1] * np.cumsum(positive)[-1]
        concordant_weight = np.cumsum(positive * (cumulative_negative - negative / 2))[-1]
        return float(concordant_weight / pair_weight) if pair_weight else np.nan

    def compute_auc_influences(self, scores: Array, is_positive: Array) -> Array:
        """Return each row's influence on the AUC, by DeLong's method.

        That is the fraction of the opposite class that the row is correctly ranked against, minus the AUC, over the
        fraction of all rows that are in its own class.
        """
        negative, positive = self.negative.value, self.positive.value
        negatives_below = (np.cumsum(negative) - negative / 2) / negative.sum()
        positives_above = 1 - (np.cumsum(positive) - positive / 2) / positive.sum()
        key_indices = self.scores[1:].searchsorted(scores, side="right")
        concordance = np.where(is_positive, negatives_below[key_indices], positives_above[key_indices])
        class_fraction = np.where(is_positive, positive.sum(), negative.sum()) / (positive.sum() + negative.sum())
        return np.asarray((concordance - self.auc) / class_fraction)


class _KeyRuns(NamedTuple):
    """The runs of equal keys in a sorted array."""

    keys: Array  # of each run, without the dropped bits
    dropped_bits: int
    starts: Array  # the index of each run's first item


def _find_key_runs(sorted_keys: Array) -> _KeyRuns:
    """Drop low bits until at most `MAX_SCORES` keys are distinct, and find the runs of equal keys."""
    changed_bits = (sorted_keys[1:] ^ sorted_keys[:-1]).view(np.uint64)
    dropped_bits = 0
    if len(changed_bits) >= MAX_SCORES:
        dropped_bits = int(np.partition(changed_bits, -MAX_SCORES)[-MAX_SCORES]).bit_length()
    starts = np.concatenate([[0], np.flatnonzero(changed_bits >> np.uint64(dropped_bits)) + 1])
    return _KeyRuns(sorted_keys[starts] >> dropped_bits, dropped_bits, starts)
