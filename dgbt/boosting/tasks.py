"""The coordinator tasks that a runtime runs: training, and evaluating a completed fit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from dgbt.boosting.booster import create_metrics, restore_scores, run_boosting
from dgbt.boosting.config import BoosterConfig
from dgbt.boosting.events import Event, FitResult, FitStarted, split_fits
from dgbt.metrics.registry import list_reported_metrics
from dgbt.model.tree import Tree
from dgbt.shard.key_ranges import SplitKeyRanges
from dgbt.shard.protocol import ShardGroup
from dgbt.shard.proxy import ShardProxy
from dgbt.shard.requests import EvaluateMetrics

_MAX_LEARNING_RATE_DIVISOR = 5


@dataclass(frozen=True)
class RefitConfig:
    """How the refit differs from the search for the number of rounds."""

    key_ranges: SplitKeyRanges
    may_reduce_learning_rate: bool  # to take more and smaller steps, if the search needed few rounds


@dataclass(frozen=True)
class TrainingTask:
    """Runs one fit. With `refit`, that fit is a search on a holdout, and a second fit trains on those rows too."""

    config: BoosterConfig
    refit: RefitConfig | None = None

    def __call__(self, shards: ShardGroup, events: Sequence[Any]) -> Iterator[Event]:
        """Yield the events that follow `events`."""
        fits = split_fits(events)
        search_events = fits[0] if fits else []
        refit_events = fits[1] if len(fits) > 1 else []
        if not refit_events:
            for event in run_boosting(self.config, shards, list(search_events)):
                search_events.append(event)
                yield event
        if self.refit:
            search = FitResult.from_events(search_events, self.config.options.metric)
            yield from run_boosting(self.make_refit_config(search), shards, refit_events)

    def make_refit_config(self, search: FitResult) -> BoosterConfig:
        """Return the configuration of the refit that follows `search`."""
        assert self.refit
        config, options = self.config, self.config.options
        # The optimal number of rounds grows with the number of rows.
        n_rounds = search.best_round * self.refit.key_ranges.train_fraction / config.key_ranges.train_fraction
        divisor = 1
        if self.refit.may_reduce_learning_rate:  # aims at half of the search's maximum number of rounds
            divisor = min(max(round(options.n_estimators / 2 / n_rounds), 1), _MAX_LEARNING_RATE_DIVISOR)
        refit_options = replace(
            options,
            n_estimators=round(n_rounds * divisor),
            learning_rate=options.learning_rate / divisor,
            early_stopping=None,
        )
        return replace(config.with_key_ranges(self.refit.key_ranges), options=refit_options)


class ValidationResult(NamedTuple):
    """The number of validation rows, and the value of each reported metric on them."""

    n_rows: int
    metrics: dict[str, float]


@dataclass(frozen=True)
class ValidationTask:
    """Evaluates `trees`, from the fit that began with `start`, on the validation rows of `config`."""

    config: BoosterConfig
    start: FitStarted
    trees: Sequence[Tree]

    def __call__(self, shards: ShardGroup, events: Sequence[Any]) -> Iterator[ValidationResult]:
        """Yield one result, unless `events` has it already or there are no validation rows."""
        if events:
            return
        config, shard_proxy = self.config, ShardProxy(shards)
        validation_blocks_only = config.key_ranges.holdout is None
        n_rounds = len(self.trees) // config.n_outputs
        restore_scores(config, shard_proxy, np.array(self.start.baseline), self.trees, n_rounds, validation_blocks_only)

        metrics = create_metrics(config, self.start, list_reported_metrics(config.schema.task, config.objective))
        request = EvaluateMetrics(metrics, include_training_rows=False, validation_blocks_only=validation_blocks_only)
        totals = shard_proxy.call(request)
        if totals is not None and totals.validation is not None:
            yield ValidationResult(totals.validation.n_rows, metrics.finalize(totals.validation))
