"""The automatic choices, which set the options that neither the user nor a preset has set.

They depend only on the dimensions of the data, so they are the same on any cluster. docs/reference/defaults.md
explains them.
"""

import math
from dataclasses import dataclass
from typing import Any

from dgbt.data.schema import Task
from dgbt.options.definitions import TrainOptions

_MIN_HOLDOUT_ROWS = 200  # with fewer training rows, a holdout's metric is too noisy for early stopping
_SMALL_DATASET_ROWS = 10_000
_LARGE_DATASET_ROWS = 100_000  # from this size, the rows of a holdout are not worth a second fit
_TARGET_HOLDOUT_ROWS = 100_000  # a larger holdout would hardly change the round that early stopping selects
_MIN_SAMPLED_FEATURES = 3


@dataclass(frozen=True, kw_only=True)
class DatasetStatistics:
    """The results of preprocessing that option resolution depends on.

    Attributes
    ----------
    task
        "classification" or "regression".
    n_train, n_validation
        The numbers of training rows, and of the validation rows that the user's options select.
    n_outputs
        The number of trees per round.
    n_usable_features
        The number of features that a tree can split on.
    max_level_count
        The number of levels of the largest nominal feature, or 0 if there is none.
    has_target_statistics, has_level_screening
        Whether preprocessing applied these steps.
    """

    task: Task
    n_train: int
    n_validation: int
    n_outputs: int
    n_usable_features: int
    max_level_count: int
    has_target_statistics: bool
    has_level_screening: bool


def choose_automatic_options(options: TrainOptions, statistics: DatasetStatistics) -> dict[str, Any]:
    """Return the automatic values of the unset options, in the order of `Model.summary["automatic"]`."""
    values: dict[str, Any] = {}
    if options.preset is None:
        values |= _choose_tree_options(statistics)
        values |= _choose_feature_sampling(options, statistics)
        values |= _choose_row_sampling(options, statistics)
        values |= _choose_round_options(options, statistics)
    if values.get("row_sampling", options.row_sampling) == "gradient":  # needs a fraction even with a preset
        sufficient_fraction = _get_sufficient_sample_size(statistics) / statistics.n_train
        values["subsample"] = round(_clip(sufficient_fraction, 0.1, 0.5), 3)
    if options.preset is None:
        values["target_statistics"] = statistics.has_target_statistics
        values["level_screening"] = statistics.has_level_screening
    return {name: value for name, value in values.items() if options.is_unset(name)}


def get_holdout_fraction(n_train: int) -> float:
    """Return the fraction of `n_train` training rows that an automatic holdout takes."""
    if n_train < _SMALL_DATASET_ROWS:
        return 0.2
    return _clip(_TARGET_HOLDOUT_ROWS / n_train, 0.01, 0.1)


def should_refit(n_train: int) -> bool:
    """Return whether a fit with an automatic holdout should be followed by one on all `n_train` rows."""
    return n_train < _LARGE_DATASET_ROWS


def _choose_tree_options(statistics: DatasetStatistics) -> dict[str, Any]:
    values: dict[str, Any] = {
        "max_depth": 6 if statistics.n_train < _LARGE_DATASET_ROWS else 8,
        "min_samples_leaf": _clip(round(math.sqrt(statistics.n_train) / 10), 1, 20),
        "split_noise": 1.5,
    }
    if statistics.max_level_count:
        values |= {"level_smoothing": 20.0, "level_penalty": 1.0}
    return values


def _choose_feature_sampling(options: TrainOptions, statistics: DatasetStatistics) -> dict[str, Any]:
    n_features = statistics.n_usable_features
    if options.is_unset("max_features") and n_features > _MIN_SAMPLED_FEATURES:
        sample_size = math.ceil(min(0.4 * n_features, 2 * math.sqrt(n_features)))
        return {"max_features": max(_MIN_SAMPLED_FEATURES, sample_size), "feature_sampling": "node"}
    return {} if options.max_features is None else {"feature_sampling": "node"}


def _choose_row_sampling(options: TrainOptions, statistics: DatasetStatistics) -> dict[str, Any]:
    if not all(options.is_unset(name) for name in ("subsample", "bootstrap", "row_sampling")):
        return {}
    if _MIN_HOLDOUT_ROWS <= statistics.n_train < _SMALL_DATASET_ROWS:
        return {"subsample": 0.7}
    if statistics.n_train >= 3 * _get_sufficient_sample_size(statistics):
        return {"row_sampling": "gradient"}
    return {}


def _choose_round_options(options: TrainOptions, statistics: DatasetStatistics) -> dict[str, Any]:
    if not options.is_unset("n_estimators"):
        return {}
    if statistics.n_train < _MIN_HOLDOUT_ROWS and not statistics.n_validation:
        return {"n_estimators": 100}

    # Small data benefits from a lower rate. With the user's validation rows, no refit follows that could lower it.
    prefers_low_rate = statistics.n_validation > 0 and statistics.n_train < _LARGE_DATASET_ROWS
    learning_rate = 0.05 if prefers_low_rate and options.is_unset("learning_rate") else options.learning_rate
    round_multiplier = _clip(0.1 / learning_rate, 1.0, 5.0)
    max_rounds = _clip(6000 // statistics.n_outputs, 500, 2000)
    return {
        "learning_rate": learning_rate,
        "n_estimators": round(max_rounds * round_multiplier),
        "early_stopping": round(50 * round_multiplier),
    }


def _get_sufficient_sample_size(statistics: DatasetStatistics) -> int:
    """Return the row count beyond which splits barely improve. Sorting many levels requires more rows."""
    return max(2**20, 2000 * statistics.max_level_count)


def _clip[Number: (int, float)](value: Number, minimum: Number, maximum: Number) -> Number:
    return min(max(value, minimum), maximum)
