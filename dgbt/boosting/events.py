"""The events that the coordinator reports. Together with the data and options, they suffice to resume a fit."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

from dgbt.metrics.registry import get_metric_class
from dgbt.model.tree import Tree


@dataclass(frozen=True)
class FitStarted:
    """The first event of a fit. A search for the number of rounds may be followed by a refit, which replaces it."""

    baseline: list[float]
    n_rounds: int  # the maximum; early stopping may end the fit sooner
    n_rows: int  # that the fit trains on
    max_weight: float | None  # None if the rows are unweighted
    target_mean: float  # 0 in classification
    objective_scale: float | None  # the first round's `Objective.scale`


@dataclass(frozen=True)
class RoundCompleted:
    """A round's trees, one per output, and the metric values after it."""

    trees: tuple[Tree, ...]
    metrics: dict[str, float]  # `train_<metric>`, and `test_<metric>` if there are validation rows


type Event = FitStarted | RoundCompleted


def split_fits(events: Sequence[Event]) -> list[list[Event]]:
    """Split `events` into one list per fit, each beginning with its `FitStarted`."""
    starts = [index for index, event in enumerate(events) if isinstance(event, FitStarted)]
    return [list(events[start:stop]) for start, stop in pairwise([*starts, len(events)])]


class EarlyStopping:
    """Tracks the best round by the validation value of `metric`, starting from the completed `rounds`.

    Attributes
    ----------
    n_rounds
        The number of rounds so far.
    best_round
        The earliest round with the best value, counted from 1. Without validation rows, it is the last round.
    """

    def __init__(self, metric: str, rounds: Sequence[RoundCompleted] = ()) -> None:
        self._history_key = f"test_{metric}"
        self._sign = -1 if get_metric_class(metric).higher_is_better else 1
        self._best_signed_metric = math.nan
        self.n_rounds = 0
        self.best_round = 0
        for completed_round in rounds:
            self.add_round(completed_round)

    def add_round(self, completed_round: RoundCompleted) -> None:
        """Record the next round."""
        self.n_rounds += 1
        signed_metric = self._sign * completed_round.metrics.get(self._history_key, math.nan)
        if signed_metric < self._best_signed_metric or math.isnan(self._best_signed_metric):
            self.best_round, self._best_signed_metric = self.n_rounds, signed_metric

    def should_stop(self, max_rounds: int, max_rounds_without_improvement: int | None) -> bool:
        """Return whether either limit has been reached."""
        rounds_without_improvement = self.n_rounds - self.best_round
        return self.n_rounds >= max_rounds or rounds_without_improvement >= (max_rounds_without_improvement or math.inf)


@dataclass(frozen=True)
class FitResult:
    """The events of one fit, with its best round."""

    start: FitStarted
    rounds: list[RoundCompleted]
    best_round: int

    @classmethod
    def from_events(cls, events: Sequence[Any], metric: str) -> Self:
        """Create the result from one list of `split_fits`, with the best round selected by `metric`."""
        start, *rounds = events
        return cls(start, rounds, EarlyStopping(metric, rounds).best_round)

    def get_trees(self, n_rounds: int | None = None) -> list[Tree]:
        """Return the trees of the first `n_rounds` rounds, or of all rounds."""
        return [tree for completed_round in self.rounds[:n_rounds] for tree in completed_round.trees]
