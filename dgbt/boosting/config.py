"""The configuration of one fit, as the coordinator receives it."""

import math
import uuid
from dataclasses import dataclass, field, replace
from functools import cached_property

from dgbt.boosting.constraints import build_interaction_masks, build_monotone_signs
from dgbt.data.schema import Schema
from dgbt.features.pipeline import FeaturePipeline
from dgbt.objectives.base import Objective
from dgbt.objectives.registry import count_outputs, create_objective
from dgbt.options.configs import BoosterOptions
from dgbt.shard.bin_layout import BinLayout
from dgbt.shard.key_ranges import SplitKeyRanges
from dgbt.utils.arrays import Array


@dataclass(frozen=True)
class BoosterConfig:
    """The resolved options of a fit, with the properties of its data and the values derived from both.

    Creating it raises `OptionError` if a constraint names an unsuitable column.

    Attributes
    ----------
    options
        The resolved options. They hold no data, client or secret, since they are sent to a worker.
    pipeline
        The input columns and their transforms.
    layout
        The position of each feature in a binned row and in a histogram.
    n_binned_rows
        The number of binned rows, before `key_ranges` excludes any.
    n_validation
        The number of rows that the user named for validation.
    key_ranges
        The binned rows to exclude from training, and those of them that form the holdout.
    n_init_rounds
        The number of rounds that `init_model` contributes, or None without one.
    fit_id
        A unique name, by which shards know which fit their scores belong to.
    """

    options: BoosterOptions
    pipeline: FeaturePipeline
    layout: BinLayout
    n_binned_rows: int
    n_validation: int
    key_ranges: SplitKeyRanges = field(default_factory=SplitKeyRanges)
    n_init_rounds: int | None = None
    fit_id: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __post_init__(self) -> None:
        _ = self.monotone_signs, self.interaction_masks  # so that an invalid name fails before any row is binned

    def with_key_ranges(self, key_ranges: SplitKeyRanges) -> BoosterConfig:
        """Return the configuration of another fit on the same shards, which selects its rows by `key_ranges`."""
        return replace(self, key_ranges=key_ranges, fit_id=f"{self.fit_id}-{key_ranges}")

    @property
    def schema(self) -> Schema:
        """The input columns, the target and its classes."""
        return self.pipeline.input_schema

    @cached_property
    def objective(self) -> Objective:
        """The objective, before it has adapted to the data."""
        options = self.options
        return create_objective(options.loss, alpha=options.alpha, power=options.power, classes=self.schema.classes)

    @cached_property
    def n_outputs(self) -> int:
        """The number of trees in a round."""
        return count_outputs(self.schema.classes)

    @cached_property
    def splits_use_hessians(self) -> bool:
        """Whether splits are chosen by the objective's hessians. If not, the row weights substitute for them."""
        return self.options.split_gain == "newton" and self.objective.has_hessian

    @cached_property
    def needs_gain_scale(self) -> bool:
        """Whether an option is measured in units of `GradientStatistics.null_split_gain` or `mean_hessian`."""
        return bool(self.options.split_noise or self.options.level_penalty or self.options.level_smoothing)

    @cached_property
    def samples_by_gradient(self) -> bool:
        """Whether splits are chosen on rows sampled by gradient magnitude. Leaf values then come from all rows."""
        return self.options.row_sampling == "gradient" and self.options.subsample < 1

    @cached_property
    def samples_uniformly(self) -> bool:
        """Whether both splits and leaf values come from a uniform sample of the rows."""
        return (self.options.subsample < 1 or self.options.bootstrap) and not self.samples_by_gradient

    @cached_property
    def uses_row_sample(self) -> bool:
        """Whether trees grow on a copy of some rows, because of sampling or of `key_ranges`."""
        return self.samples_uniformly or self.samples_by_gradient or bool(self.key_ranges.excluded)

    @cached_property
    def uses_surrogates(self) -> bool:
        """Whether surrogate splits route the missing values."""
        return self.options.missing == "surrogate"

    @cached_property
    def has_partial_leaf_sums(self) -> bool:
        """Whether a leaf can receive rows that its parent's histogram did not assign to it."""
        return self.samples_by_gradient or self.uses_surrogates

    @cached_property
    def grows_best_first(self) -> bool:
        """Whether a limit on leaves or nodes makes trees grow in the order of gain."""
        return bool(self.options.max_leaves or self.options.max_nodes)

    @cached_property
    def max_row_count(self) -> int:
        """An upper bound on the number of terms in a sum over rows. A bootstrap sample's size is random."""
        return 2 * self.n_binned_rows + 64 if self.options.bootstrap else self.n_binned_rows

    @cached_property
    def n_sampled_features(self) -> int:
        """The number of features that `max_features` selects for each tree or node."""
        n_features = len(self.layout.features)
        match self.options.max_features:
            case None:
                count = n_features
            case "sqrt":
                count = math.isqrt(n_features)
            case float(fraction):
                count = math.floor(round(fraction * n_features, 9) + 0.5)
            case requested_count:
                count = int(requested_count)
        return min(max(count, 1), n_features)

    @cached_property
    def monotone_signs(self) -> Array:
        """Each feature's monotone constraint: 1 (increasing), -1 (decreasing) or 0."""
        return build_monotone_signs(self.options.monotone, self.pipeline)

    @cached_property
    def interaction_masks(self) -> Array:
        """A mask of shape (groups, features) of the features that may occur together in a branch."""
        return build_interaction_masks(self.options.interactions, self.pipeline)
