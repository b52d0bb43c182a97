"""The options of training.

The defaults are those of the `plain` preset, and `Model.options` lists the stored options in this order.

To add an option, define it here, and add a field of the same name to the config that reads it (`configs.py`) and to
`EstimatorParameters`. Tests check that the three agree. Flags, job file keys and the reference page are generated.
"""

from collections.abc import Callable
from numbers import Integral
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, StrictInt

from dgbt.objectives.registry import OBJECTIVES
from dgbt.options.base import ColumnNames, Integer, MetricName, Number, Scope, define_option
from dgbt.options.run_options import RunOptions

# The options for which None means "not set". For the others it is a value, such as "no limit".
_OPTIONS_UNSET_IF_NONE = ("task", "loss", "alpha", "power", "metric")


def _convert_numpy_integer(value: Any) -> Any:
    return int(value) if isinstance(value, Integral) and not isinstance(value, int) else value


Fraction = Annotated[Number, Field(gt=0, le=1)]
# Only its type distinguishes a count from a fraction, so NumPy's integer 1 must not be validated as 1.0.
PositiveCount = Annotated[StrictInt, Field(ge=1), BeforeValidator(_convert_numpy_integer)]


class TrainOptions(RunOptions):
    """The options of `dgbt.train`, `dgbt.prepare` and `dgbt.cross_validate`."""

    preset: Literal["plain", "knime", "statistica"] | None = define_option(
        None,
        "Task",
        "Use fixed values instead of automatic choices. Options that you set override the preset.",
        Scope.DATASET,
    )
    task: Literal["classification", "regression"] | None = define_option(
        None,
        "Task",
        "The kind of target. By default it is inferred from `loss`, or else from the target's type and values.",
        Scope.DATASET,
    )
    loss: Any = define_option(
        None,
        "Task",
        f"The loss to minimize: {', '.join(f'`{name}`' for name in OBJECTIVES)}, or a loss object. "
        "The default depends on the task and the preset.",
    )
    alpha: Number | None = define_option(
        None,
        "Task",
        "A parameter whose meaning depends on the loss. For example, for `quantile` it is the quantile to predict "
        "(below 1, default 0.5), and for `huber` it is the quantile of the absolute residuals that becomes delta "
        "(at most 1, default 0.9).",
        gt=0,
    )
    power: Number | None = define_option(
        None,
        "Task",
        "An exponent whose meaning depends on the loss, such as the variance power of `tweedie` (default 1.5).",
        ge=1,
        le=2,
    )
    weight: str | None = define_option(None, "Task", "The column that holds the row weights.", Scope.DATASET)
    offset: str | None = define_option(
        None, "Task", "A column that is added to the raw score, such as the logarithm of the exposure.", Scope.DATASET
    )
    class_weight: Literal["balanced"] | dict[Any, Annotated[Number, Field(ge=0)]] | None = define_option(
        None,
        "Task",
        "A mapping from class labels to weights, or `balanced` to give every class the same total weight.",
        Scope.DATASET,
    )

    features: ColumnNames | None = define_option(None, "Columns", "Use only these columns as features.", Scope.DATASET)
    exclude: ColumnNames | None = define_option(None, "Columns", "Do not use these columns as features.", Scope.DATASET)
    feature_glob: str | None = define_option(
        None, "Columns", "Use the columns whose name matches this pattern. `*` and `?` are wildcards.", Scope.DATASET
    )
    feature_regex: str | None = define_option(
        None, "Columns", "Use the columns whose entire name matches this regular expression.", Scope.DATASET
    )
    nominal: ColumnNames | None = define_option(
        None, "Columns", "Treat these numeric columns as nominal (categorical).", Scope.DATASET
    )
    vectors: dict[str, Literal["bits", "hex", "packed", "bytes"]] | None = define_option(
        None,
        "Columns",
        "The encoding of each string or binary column that holds a vector: `bits`, `hex`, `packed` or `bytes`.",
        Scope.DATASET,
    )
    max_bins: Integer = define_option(
        255, "Columns", "The maximum number of bins for the values of a numeric column.", Scope.DATASET, ge=2, le=65_535
    )
    min_level_rows: Integer = define_option(
        1, "Columns", "Levels with fewer training rows than this are treated as missing values.", Scope.DATASET, ge=1
    )
    level_screening: bool = define_option(
        False,
        "Columns",
        "Ignore nominal columns whose many rare levels carry no information about the target, such as random IDs.",
        Scope.DATASET,
    )
    target_statistics: bool = define_option(
        False,
        "Columns",
        "Encode nominal columns with many levels, and pairs of such columns, as out-of-fold means of the target.",
        Scope.DATASET,
    )

    n_estimators: Integer = define_option(
        100,
        "Boosting",
        "The number of boosting rounds. A round adds one tree, or one per class if there are three or more classes.",
        ge=1,
    )
    learning_rate: Number = define_option(0.1, "Boosting", "The factor that shrinks each tree's leaf values.", gt=0)
    init: Literal["prior", "zero"] = define_option(
        "prior", "Boosting", "The initial raw score: the constant that minimizes the loss, or zero."
    )
    step: Literal["leaf", "tree"] = define_option(
        "leaf", "Boosting", "Optimize the value of each leaf, or scale a least-squares tree by one line search."
    )
    init_model: Any = define_option(None, "Boosting", "A model, or its URL, to continue training from.", Scope.RUN)

    max_depth: Integer | None = define_option(
        6, "Trees", "The maximum depth of a tree. 1 gives stumps, and None means no limit.", ge=1
    )
    max_leaves: Integer | None = define_option(
        None, "Trees", "The maximum number of leaves in a tree. The splits with the highest gain are made first.", ge=2
    )
    max_nodes: Integer | None = define_option(
        None, "Trees", "The maximum number of nodes in a tree, including its leaves. 3 gives stumps.", ge=3
    )
    min_samples_split: Integer = define_option(2, "Trees", "The minimum number of rows in a node that is split.", ge=2)
    min_samples_leaf: Integer = define_option(20, "Trees", "The minimum number of rows in each child of a split.", ge=1)
    min_hessian_leaf: Number = define_option(
        0.0, "Trees", "The minimum sum of hessians in each child of a split.", ge=0
    )
    min_gain: Number = define_option(0.0, "Trees", "A split is made only if its gain exceeds this value.", ge=0)
    l1_regularization: Number = define_option(
        0.0, "Trees", "The L1 penalty, which shrinks each leaf's sum of gradients toward zero.", ge=0
    )
    l2_regularization: Number = define_option(
        1.0, "Trees", "The L2 penalty, which is added to each leaf's sum of hessians.", ge=0
    )
    max_step: Number | None = define_option(
        None, "Trees", "The maximum magnitude of a leaf value, before shrinkage.", gt=0
    )
    split_gain: Literal["newton", "friedman"] = define_option(
        "newton",
        "Trees",
        "The split criterion. `newton` sums G²/(H + l2) over the children, and `friedman` sums G²/n, which is least "
        "squares on the gradients.",
    )
    split_noise: Number = define_option(
        0.0,
        "Trees",
        "The scale of the random noise that is added to each split's gain. The unit is the null gain, which is the "
        "typical gain of a split on an uninformative feature.",
        ge=0,
    )
    level_smoothing: Number = define_option(
        0.0,
        "Trees",
        "The number of rows with zero gradient that are added to each level before a nominal split sorts the levels.",
        ge=0,
    )
    level_penalty: Number = define_option(
        0.0, "Trees", "The penalty on a nominal split's gain for each level, in units of the null gain.", ge=0
    )
    midpoint: bool = define_option(
        True, "Trees", "Put each threshold halfway between two adjacent values. If false, it is the smaller value."
    )
    nominal_splits: Literal["binary", "multiway"] = define_option(
        "binary", "Trees", "Split a nominal column into two sets of levels, or into one child per level."
    )
    missing: Literal["direction", "surrogate"] = define_option(
        "direction", "Trees", "Route missing values to the child that maximizes the gain, or by surrogate splits."
    )
    monotone: dict[str, Literal[-1, 0, 1]] | None = define_option(
        None, "Trees", "A mapping from columns to 1 if predictions must not decrease, or -1 if they must not increase."
    )
    interactions: list[list[str]] | None = define_option(
        None, "Trees", "Lists of columns that may occur together in a branch. The unlisted columns form one more list."
    )

    subsample: Fraction = define_option(1.0, "Sampling", "The fraction of the rows that is sampled for each round.")
    bootstrap: bool = define_option(False, "Sampling", "Sample rows with replacement.")
    row_sampling: Literal["uniform", "gradient"] = define_option(
        "uniform",
        "Sampling",
        "Sample rows uniformly, or by the magnitude of their gradients. With `gradient`, leaf values use all rows.",
    )
    max_features: PositiveCount | Fraction | Literal["sqrt"] | None = define_option(
        None, "Sampling", "How many features to sample: a count, a fraction, `sqrt`, or None for all."
    )
    feature_sampling: Literal["tree", "node"] = define_option(
        "tree", "Sampling", "Sample features once per tree, or once per node."
    )
    seed: Integer | None = define_option(
        0, "Sampling", "The random seed. If it is None, one is generated and recorded in the model.", Scope.DATASET
    )

    valid: Any = define_option(None, "Validation", "A separate dataset of validation rows.", Scope.RUN)
    test_fraction: Number | None = define_option(
        None, "Validation", "The fraction of the rows to hold out for validation.", Scope.DATASET, ge=0, lt=1
    )
    sample_column: str | None = define_option(
        None, "Validation", "Use the rows in which this column is not `analysis_code` for validation.", Scope.DATASET
    )
    analysis_code: Any = define_option(
        None, "Validation", "The value of `sample_column` that marks training rows.", Scope.DATASET
    )
    test_group: str | None = define_option(
        None,
        "Validation",
        "Keep rows with the same value in this column together in holdouts and folds.",
        Scope.DATASET,
    )
    test_latest: str | None = define_option(
        None, "Validation", "Validate on the latest rows by this column, in holdouts and folds.", Scope.DATASET
    )
    metric: MetricName | None = define_option(
        None, "Validation", "The validation metric that selects `best_round`. The default depends on the loss."
    )
    early_stopping: Integer | None = define_option(
        None, "Validation", "Stop after this many rounds without improvement of the validation metric.", ge=1
    )

    time_limit: Number | None = define_option(
        None, "Running", "Stop after this many seconds, and keep the completed rounds.", Scope.INTERRUPTION, gt=0
    )
    checkpoint: Any = define_option(
        None, "Running", "A directory, at any fsspec URL, in which training saves its rounds and resumes.", Scope.RUN
    )
    callbacks: list[Callable[..., Any]] | None = define_option(
        None,
        "Running",
        "Functions that are called with each round's row of `history`. Training stops if one returns True.",
        Scope.INTERRUPTION,
    )

    def is_unset(self, name: str) -> bool:
        """Return whether a preset or an automatic choice may still set the option `name`."""
        return name not in self.model_fields_set or (name in _OPTIONS_UNSET_IF_NONE and getattr(self, name) is None)

    def get_required_columns(self, target: str) -> list[str]:
        """Return `target` and the columns that the options select by name, which the data must contain."""
        special_columns = (self.weight, self.offset, self.sample_column, self.test_group, self.test_latest)
        columns = [target, *special_columns, *(self.features or ()), *(self.nominal or ())]
        return [name for name in columns if name is not None]
