"""The interface between the boosting loop and a loss function."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Self

import numpy as np

from dgbt.kernels.math import compute_log
from dgbt.objectives.line_search import find_line_minimum
from dgbt.objectives.links import Link
from dgbt.objectives.statistics import RowStatistics, TargetSums
from dgbt.objectives.targets import Interval
from dgbt.utils.arrays import Array, allocate_array

# Line searches under a link are bounded, because the loss has no minimum where the classes are separable.
_MAX_LINKED_LEAF_STEP = 10.0
_MAX_LINKED_BASELINE_STEP = 100.0
_MAX_BASELINE_SEARCHES = 50
_BASELINE_TOLERANCE = 1e-6
_MIN_CLASS_FRACTION = 1e-15  # substitutes for a class that a fold lacks


@dataclass(frozen=True, kw_only=True)
class Objective(ABC):
    """A loss function, with the rules that derive a baseline and leaf values from it.

    A subclass must implement `compute_gradients` and `compute_deviances`. The other defaults work for any convex loss.
    Instances are immutable, are pickled to the workers and are called from several threads.

    Targets `y` have the shape (n_rows,), and in classification hold class indices. Raw scores `raw`, gradients and
    hessians have the shape (n_outputs, n_rows). All are float64. The caller applies the row weights. For the same
    model on every processor, use `compute_exp` and `compute_log` from `dgbt.kernels.math` in place of NumPy's.

    Attributes
    ----------
    n_classes
        The number of classes, or 0 in regression.
    scale
        A parameter that `start_round` estimates from the residuals, or None. The first round's value is stored with
        the model, so that the `deviance` metric of different rounds and data sets is comparable.
    """

    n_classes: int = 0
    scale: float | None = None

    #: "regression" or "classification", or None if the objective supports both.
    task: ClassVar[str | None] = "regression"
    #: The maximum number of classes, or None for no limit. Training rejects a target with more.
    max_classes: ClassVar[int | None] = None
    #: The default of each option that the objective takes (`alpha`, `power`). Each is also a field of the subclass.
    option_defaults: ClassVar[Mapping[str, float]] = {}
    #: The metric that selects `best_round` unless the user names one.
    default_metric: ClassVar[str] = "deviance"
    #: False if another metric already reports the mean deviance under its usual name.
    reports_deviance: ClassVar[bool] = True
    #: The ratio of `compute_deviances` to the loss that `compute_gradients` differentiates.
    deviance_factor: ClassVar[float] = 1.0
    #: Whether the best constant prediction is the mean target, which spares `compute_baseline` its line searches.
    is_minimized_by_mean: ClassVar[bool] = False
    #: False if the leaf values ignore `l1_regularization` and `l2_regularization`.
    regularizes_leaves: ClassVar[bool] = True
    #: Whether `start_round` depends on the current scores. That costs an extra pass over the rows in each round.
    is_adaptive: ClassVar[bool] = False
    #: Whether gradients and hessians lie within a fixed range, which permits a coarser quantization.
    has_bounded_gradients: ClassVar[bool] = False
    #: The maximum magnitude of a leaf value, after shrinkage.
    max_leaf_value: ClassVar[float] = math.inf

    @property
    def link(self) -> Link:
        """The link function between predictions and raw scores.

        It must be one of `get_valid_links(n_classes)`, or training raises OptionError: "identity" or "log" in
        regression, "logit" for two classes, and "softmax" for more.
        """
        return "identity"

    @property
    def has_hessian(self) -> bool:
        """Whether `compute_gradients` writes hessians. If not, trees are fitted to the gradients by least squares."""
        return False

    @property
    def target_interval(self) -> Interval:
        """The valid targets of a regression loss. Training and evaluation reject any other value."""
        return Interval()

    @property
    def max_line_search_step(self) -> float:
        """The maximum change of a raw score that a line search for leaf values may return."""
        return math.inf if self.link == "identity" else _MAX_LINKED_LEAF_STEP

    def find_option_error(self) -> str | None:
        """Return an error message if the value of an option in `option_defaults` is invalid, or else None."""
        return None

    @abstractmethod
    def compute_gradients(self, y: Array, raw: Array, gradients: Array, hessians: Array) -> Array | None:
        """Write the loss's derivatives with respect to `raw` into `gradients` and, if `has_hessian`, `hessians`.

        Return the result of `compute_deviances` if it is a by-product, so that metrics can reuse it, or else None.
        """

    @abstractmethod
    def compute_deviances(self, y: Array, raw: Array) -> Array:
        """Return each row's deviance, of shape (n_rows,). The `deviance` metric is its weighted mean.

        A deviance may be a constant multiple of the loss that `compute_gradients` differentiates, as the squared error
        is twice the loss whose gradient is `raw - y`. `deviance_factor` declares that multiple.
        """

    def start_fit(self, row_statistics: RowStatistics) -> Self:
        """Return the objective to use for a fit on these rows. It is called again whenever the fit resumes."""
        return self

    def start_round(self, row_statistics: RowStatistics) -> Self:
        """Return the objective to use for the next round. It is called only if `is_adaptive`."""
        return self

    def compute_baseline(self, row_statistics: RowStatistics, targets: TargetSums, has_offset: bool) -> Array:
        """Return the constant raw scores, of shape (n_outputs,), that minimize the loss.

        The rows' scores are their offsets during this call. The default runs line searches from `compute_mean_score`.
        """
        baseline = self.compute_mean_score(targets)
        if self.link == "softmax" or (self.is_minimized_by_mean and not has_offset):
            return baseline

        def compute_slope(step: Array) -> Array:
            return row_statistics.sum_shifted_gradients(self, baseline + step)

        # One search is precise only relative to its initial slope, which a large offset makes huge.
        max_step = math.inf if self.link == "identity" else _MAX_LINKED_BASELINE_STEP
        for _ in range(_MAX_BASELINE_SEARCHES):
            step = find_line_minimum(compute_slope, compute_slope(np.zeros(1)), max_step)
            baseline = baseline + step
            if abs(step[0]) <= _BASELINE_TOLERANCE * abs(baseline[0]):
                break
        return baseline

    def compute_mean_score(self, targets: TargetSums) -> Array:
        """Return the raw scores that predict the mean target, or the class frequencies.

        Only the identity link accounts for offsets.
        """
        if self.link == "identity":
            return np.array([targets.weighted_residual.value / targets.weight.value])
        if self.link == "log":
            return compute_log(np.array([max(targets.mean_target, np.finfo(float).tiny)]))
        assert targets.class_weight is not None
        class_fractions = np.maximum(targets.class_weight.value / targets.weight.value, _MIN_CLASS_FRACTION)
        log_fractions = compute_log(class_fractions)
        if self.link == "softmax":
            return np.asarray(log_fractions - math.fsum(log_fractions) / len(log_fractions))
        return np.asarray(log_fractions[1:] - log_fractions[:1])

    def compute_leaf_values(self, leaf_statistics: RowStatistics, gradient_sums: Array, newton_steps: Array) -> Array:
        """Return each leaf's value before shrinkage: its Newton step if `has_hessian`, or else a line search's result.

        Parameters
        ----------
        leaf_statistics
            Statistics of the training rows, grouped by leaf.
        gradient_sums
            Each leaf's sum of weighted gradients.
        newton_steps
            Each leaf's regularized Newton step. Without hessians, its denominator is the leaf's total weight.
        """
        if self.has_hessian:
            return newton_steps
        return find_line_minimum(
            partial(leaf_statistics.sum_shifted_gradients, self), gradient_sums, self.max_line_search_step
        )


def compute_residuals(y: Array, raw: Array) -> Array:
    """Return a new array of the targets minus the first output's raw scores."""
    return np.asarray(np.subtract(y, raw[0], out=allocate_array(y.shape)))
