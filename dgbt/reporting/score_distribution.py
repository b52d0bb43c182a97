"""Quantiles and cumulative curves from a `ScoreHistogram`."""

from typing import NamedTuple

import numpy as np

from dgbt.metrics.auc import ScoreHistogram
from dgbt.utils.arrays import Array


class CumulativeRates(NamedTuple):
    """The fractions of the weight that lie above a threshold, as it falls through all scores. Each runs from 0 to 1."""

    false_positive_rate: Array
    true_positive_rate: Array
    selected_fraction: Array  # of all rows


def build_value_histogram(values: Array, weight: Array | None) -> ScoreHistogram:
    """Return a mergeable histogram of arbitrary `values`. Every row counts as negative."""
    return ScoreHistogram.from_scores(values, np.zeros(len(values), bool), weight)


def get_total_weights(histogram: ScoreHistogram) -> Array:
    """Return the weight of all rows, negative and positive, at each of `histogram.scores`."""
    return np.asarray(histogram.negative.value + histogram.positive.value)


def compute_quantiles(histogram: ScoreHistogram, probabilities: Array) -> Array:
    """Return the weighted quantile of the scores at each of `probabilities`."""
    cumulative_weights = np.cumsum(get_total_weights(histogram))
    indices = cumulative_weights[:-1].searchsorted(probabilities * cumulative_weights[-1])
    return np.asarray(histogram.scores[indices])


def compute_cumulative_rates(histogram: ScoreHistogram) -> CumulativeRates:
    """Return the points of the ROC and gains curves. `histogram` must have both negative and positive rows."""

    def accumulate_descending(weights: Array) -> Array:
        cumulative_weights = np.append(0, np.cumsum(weights[::-1]))
        return np.asarray(cumulative_weights / cumulative_weights[-1])

    return CumulativeRates(
        false_positive_rate=accumulate_descending(histogram.negative.value),
        true_positive_rate=accumulate_descending(histogram.positive.value),
        selected_fraction=accumulate_descending(get_total_weights(histogram)),
    )
