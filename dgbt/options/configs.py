"""The resolved options that preprocessing and boosting read.

Each field has the name of an option in `dgbt.options.definitions`, which documents it. Presets and defaults are
already applied, so no code that reads a config needs to know whether the user set a value.
"""

from dataclasses import dataclass
from typing import Any, Literal

from dgbt.data.schema import Task

type ClassWeight = Literal["balanced"] | dict[Any, float]


@dataclass(frozen=True, kw_only=True)
class PreprocessingConfig:
    """The options that determine the training rows, the features and their bins.

    Attributes
    ----------
    task
        None if preprocessing must infer the task from the target.
    loss
        A name or a loss object, or None if the default of the task applies.
    alpha, power
        None if the default of the loss applies.
    level_screening, target_statistics
        "auto" if preprocessing must decide from the data. Unlike True, it never raises an error where the step is
        unsupported.
    """

    task: Task | None
    loss: Any
    alpha: float | None
    power: float | None
    weight: str | None
    offset: str | None
    class_weight: ClassWeight | None

    features: list[str] | None
    exclude: list[str] | None
    feature_glob: str | None
    feature_regex: str | None
    nominal: list[str] | None
    vectors: dict[str, Literal["bits", "hex", "packed", "bytes"]] | None
    max_bins: int
    min_level_rows: int
    level_screening: bool | Literal["auto"]
    target_statistics: bool | Literal["auto"]

    seed: int
    test_fraction: float | None
    sample_column: str | None
    analysis_code: Any
    test_group: str | None
    test_latest: str | None


@dataclass(frozen=True, kw_only=True)
class BoosterOptions:
    """The options that the boosting loop and the shards read.

    Instances are pickled to the workers, so they hold no data, model, client, callback or credential. A field that is
    None is disabled, unlimited, or unused by the loss.
    """

    loss: Any
    alpha: float | None
    power: float | None
    weight: str | None
    offset: str | None
    class_weight: ClassWeight | None

    n_estimators: int
    learning_rate: float
    init: Literal["prior", "zero"]
    step: Literal["leaf", "tree"]

    max_depth: int | None
    max_leaves: int | None
    max_nodes: int | None
    min_samples_split: int
    min_samples_leaf: int
    min_hessian_leaf: float
    min_gain: float
    l1_regularization: float
    l2_regularization: float
    max_step: float | None
    split_gain: Literal["newton", "friedman"]
    split_noise: float
    level_smoothing: float
    level_penalty: float
    midpoint: bool
    nominal_splits: Literal["binary", "multiway"]
    missing: Literal["direction", "surrogate"]
    monotone: dict[str, Literal[-1, 0, 1]] | None
    interactions: list[list[str]] | None

    subsample: float
    bootstrap: bool
    row_sampling: Literal["uniform", "gradient"]
    max_features: int | float | Literal["sqrt"] | None
    feature_sampling: Literal["tree", "node"]
    seed: int

    metric: str
    early_stopping: int | None
