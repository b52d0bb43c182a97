"""The interface of a metric."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, override

import numpy as np

from dgbt.objectives.base import Objective
from dgbt.objectives.links import Link, apply_inverse_link
from dgbt.utils.arrays import Array, allocate_array, ensure_writable
from dgbt.utils.reductions import ReproducibleSum


class ScoredRows:
    """A batch of rows with their raw scores. Metrics must not write into its arrays.

    Parameters
    ----------
    y
        The targets, or class indices, of shape (n_rows,).
    raw
        The raw scores, of shape (n_outputs, n_rows).
    weight
        The row weights, or None if all are 1.
    deviances
        The objective's loss for each row, if it has been computed already.
    row_indices
        The rows to select from those arrays, or None for all. Each array is gathered only when it is read.
    """

    def __init__(
        self,
        y: Array,
        raw: Array,
        weight: Array | None,
        deviances: Array | None = None,
        row_indices: Array | None = None,
    ) -> None:
        self._y = y
        self._raw = raw
        self._row_indices = row_indices
        self.n_rows = len(y if row_indices is None else row_indices)
        self.weight = None if weight is None else self._select(weight)
        self._deviances = deviances

    @cached_property
    def y(self) -> Array:
        """The targets, or class indices, of shape (n_rows,)."""
        return self._select(self._y)

    @cached_property
    def raw(self) -> Array:
        """The raw scores, of shape (n_outputs, n_rows)."""
        return self._select(self._raw)

    def get_deviances(self, objective: Objective) -> Array:
        """Return each row's loss under `objective`, which must be the one that produced the scores."""
        if self._deviances is None:
            return objective.compute_deviances(self.y, self.raw)
        return self._select(self._deviances)

    def sum_weighted(self, values: Array) -> ReproducibleSum:
        """Return the sum of each row's value times its weight."""
        if self.weight is not None:
            values = np.multiply(values, self.weight, out=allocate_array(values.shape))
        return ReproducibleSum.from_values(values)

    def _select(self, array: Array) -> Array:
        if self._row_indices is None:
            return ensure_writable(np.ascontiguousarray(array))  # so that kernels are compiled for one signature
        return array.take(self._row_indices, axis=-1, mode="clip")


@dataclass(frozen=True)
class Metric[State](ABC):
    """A metric that is computed in three steps, so that its rows can be on any number of workers.

    `accumulate` reduces a batch of rows to a state, `dgbt.utils.reductions.merge_results` combines states, and
    `finalize` turns the combined state into the value. A state must merge to the same bits in any order: build it from
    integers, `ReproducibleSum` and `Max`, alone or in a NamedTuple or dict. For a weighted mean, subclass `MeanMetric`.

    Attributes
    ----------
    link
        The model's link function.
    objective
        The model's objective, or None for a stored model with a custom loss.
    target_mean
        Any value near the mean target. Subtracting it prevents cancellation in sums of squares.
    """

    link: Link
    objective: Objective | None = None
    target_mean: float = 0.0

    #: "regression" or "classification", or None if the metric supports both.
    task: ClassVar[str | None]
    #: The metric's name and a one-sentence explanation, as the HTML report shows them.
    title: ClassVar[str]
    description: ClassVar[str]
    higher_is_better: ClassVar[bool] = False
    #: An upper bound on the size of a state, per model output. It limits how many states are held at once.
    max_state_bytes: ClassVar[int] = 1024

    @classmethod
    def is_reported_for(cls, objective: Objective | None) -> bool:
        """Return whether an evaluation of a model with `objective` includes this metric."""
        return True

    @abstractmethod
    def accumulate(self, rows: ScoredRows) -> State:
        """Return the state of a batch, which has at least one row."""

    @abstractmethod
    def finalize(self, state: State, total_weight: float) -> float:
        """Return the metric's value from the merged state of all rows, or NaN where it is undefined.

        In training, a NaN after a number is no improvement, so it counts toward `early_stopping`. While every round so
        far is NaN, the latest one is `best_round`, and training does not stop early.
        """

    @abstractmethod
    def compute_influences(self, rows: ScoredRows, state: State, total_weight: float) -> Array:
        """Return the influence function at each row, given the merged state of all rows.

        To first order, the metric's sampling error is the weighted mean of these values. The report derives the
        metric's standard error from them.
        """

    def predict(self, rows: ScoredRows) -> Array:
        """Return the predicted values (n_rows,), or the class probabilities (n_classes, n_rows)."""
        return apply_inverse_link(self.link, rows.raw)


class MeanMetric(Metric[ReproducibleSum]):
    """A metric that is the weighted mean of a value for each row. A subclass implements `compute_row_values`."""

    @abstractmethod
    def compute_row_values(self, rows: ScoredRows) -> Array:
        """Return a float64 value for each row, without its weight."""

    @override
    def accumulate(self, rows: ScoredRows) -> ReproducibleSum:
        return rows.sum_weighted(self.compute_row_values(rows))

    @override
    def finalize(self, state: ReproducibleSum, total_weight: float) -> float:
        return float(state.value / total_weight)

    @override
    def compute_influences(self, rows: ScoredRows, state: ReproducibleSum, total_weight: float) -> Array:
        return self.compute_row_values(rows) - float(state.value / total_weight)
