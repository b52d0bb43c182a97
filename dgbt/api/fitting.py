"""The client's side of a fit: consuming the coordinator's events, and building the model from them."""

import logging
import time
from collections.abc import Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from dgbt.api.planning import FitPlan
from dgbt.api.training_run import TrainingRun
from dgbt.boosting.checkpoint.log import TimedEvent
from dgbt.boosting.config import BoosterConfig
from dgbt.boosting.events import FitResult, FitStarted, RoundCompleted, split_fits
from dgbt.boosting.tasks import TrainingTask, ValidationResult, ValidationTask
from dgbt.model.model import Model
from dgbt.options import TrainOptions
from dgbt.options.serialization import serialize_options
from dgbt.preprocessing.training_data import serialize_summary
from dgbt.runtime.base import Session
from dgbt.shard.key_ranges import SplitKeyRanges

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class CompletedFit:
    """The fit that becomes the model.

    Attributes
    ----------
    config, result
        The fit's configuration and rounds.
    round_seconds
        The training time at the end of each round.
    stop_reason
        The text that completes "Stopped ...", or None if all planned rounds were run.
    search
        If this fit is a refit, the fit that determined its number of rounds.
    """

    config: BoosterConfig
    result: FitResult
    round_seconds: list[float]
    stop_reason: str | None
    search: FitResult | None = None


def load_saved_events(run: TrainingRun, plan: FitPlan) -> list[TimedEvent]:
    """Return the events of `plan` that the run's checkpoint already has. See `Checkpoint.resume` for the errors."""
    return run.checkpoint.resume(plan.coordinator_task, plan.resolved_options) if run.checkpoint else []


def run_fit(
    run: TrainingRun, session: Session, plan: FitPlan, saved_events: Sequence[TimedEvent], start_time: float
) -> CompletedFit:
    """Run the rounds of `plan` that follow `saved_events`, with progress, checkpoints and callbacks after each.

    `start_time` is the `time.monotonic` value from which `time_limit` counts.
    """
    timed_events = list(saved_events)
    previous_events = [event for event, _ in saved_events]
    previous_seconds = saved_events[-1].seconds if saved_events else 0.0
    n_init_rounds = plan.coordinator_task.config.n_init_rounds or 0

    # Both count within the current fit, and include the rounds of `init_model`.
    round_number = n_init_rounds
    max_round_number = n_init_rounds
    if previous_events:
        fit_started, *completed_rounds = split_fits(previous_events)[-1]
        assert isinstance(fit_started, FitStarted)
        round_number += len(completed_rounds)
        max_round_number += fit_started.n_rounds

    stop_reason = None
    with (
        run.checkpoint.save_periodically(timed_events) if run.checkpoint else nullcontext() as save_if_due,
        closing(session.run(plan.coordinator_task, previous_events)) as events,
    ):
        for event in events:
            elapsed_seconds = time.monotonic() - start_time
            total_seconds = round(previous_seconds + elapsed_seconds, 3)
            timed_events.append(TimedEvent(event, total_seconds))
            if isinstance(event, FitStarted):
                round_number = n_init_rounds
                max_round_number = n_init_rounds + event.n_rounds
                logger.debug("Fitting up to %d rounds on %d rows.", event.n_rounds, event.n_rows)
                continue

            if save_if_due:
                save_if_due()
            round_number += 1
            record = _make_history_record(round_number, event) | {"seconds": total_seconds}
            run.progress.update_round(record, max_round_number)
            is_last_round = round_number == max_round_number
            stop_reason = _check_interruption(plan.user_options, record, elapsed_seconds, is_last_round)
            if stop_reason:
                break
    return _select_fit(plan.coordinator_task, timed_events, stop_reason)


def evaluate_validation_rows(
    session: Session, fit: CompletedFit, key_ranges: SplitKeyRanges | None = None
) -> ValidationResult | None:
    """Compute all metrics at the best round, on the validation rows of `key_ranges` or else of the fit itself.

    Returns None if there are no such rows.
    """
    config = fit.config if key_ranges is None else fit.config.with_key_ranges(key_ranges)
    if not config.n_validation and not config.key_ranges.holdout:
        return None
    coordinator_task = ValidationTask(config, fit.result.start, fit.result.get_trees(fit.result.best_round))
    results: list[ValidationResult] = list(session.run(coordinator_task))
    return results[0] if results else None


def build_model(plan: FitPlan, fit: CompletedFit, validation: ValidationResult | None) -> Model:
    """Return the model that has the trees of `init_model` up to its best round, followed by those of `fit`."""
    config, result, init_model = fit.config, fit.result, plan.user_options.init_model
    n_init_rounds = config.n_init_rounds or 0
    baseline = np.array(result.start.baseline)
    trees = result.get_trees()
    history_records = [
        record | {"seconds": seconds}
        for record, seconds in zip(_make_history(result, n_init_rounds), fit.round_seconds, strict=True)
    ]
    if init_model:
        baseline = init_model.baseline
        trees = [*init_model.all_trees[: n_init_rounds * config.n_outputs], *trees]
        history_records = [*init_model.history_records[:n_init_rounds], *history_records]

    option_values = plan.resolved_options.stored_values | vars(config.options)  # a refit changes some booster options
    return Model(
        pipeline=plan.data.pipeline,
        link=config.objective.link,
        baseline=baseline,
        trees=trees,
        best_round=n_init_rounds + result.best_round,
        options=serialize_options(option_values),
        history_records=history_records,
        summary=serialize_summary(plan.data) | _serialize_fit_summary(plan, fit, validation, option_values),
    )


def _check_interruption(
    options: TrainOptions, record: dict[str, Any], elapsed_seconds: float, is_last_round: bool
) -> str | None:
    """Call every callback with the round's `record`, and return the reason to stop after this round, if any."""
    callback_results = [callback(dict(record)) for callback in options.callbacks or ()]
    if any(result is True or result is np.True_ for result in callback_results):  # not just any truthy result
        return "by a callback"
    if options.time_limit is not None and elapsed_seconds >= options.time_limit and not is_last_round:
        stop_reason = f"at the time limit of {options.time_limit:g} s"
        logger.info("Stopped %s, after round %d.", stop_reason, record["round"])
        return stop_reason
    return None


def _select_fit(
    coordinator_task: TrainingTask, timed_events: Sequence[TimedEvent], stop_reason: str | None
) -> CompletedFit:
    """Return the refit if it completed, or else the first fit, which is better than an interrupted refit."""
    metric = coordinator_task.config.options.metric
    events_by_fit = split_fits([event for event, _ in timed_events])
    first_fit, *refits = (FitResult.from_events(events, metric) for events in events_by_fit)
    round_seconds = [seconds for event, seconds in timed_events if isinstance(event, RoundCompleted)]
    n_first_rounds = len(first_fit.rounds)

    refit = refits[0] if refits else None
    if refit and len(refit.rounds) == refit.start.n_rounds:
        refit_config = coordinator_task.make_refit_config(first_fit)
        fit = CompletedFit(refit_config, refit, round_seconds[n_first_rounds:], stop_reason, search=first_fit)
    else:
        if stop_reason is None and n_first_rounds < first_fit.start.n_rounds:
            stop_reason = f"after {coordinator_task.config.options.early_stopping} rounds without improvement"
        fit = CompletedFit(coordinator_task.config, first_fit, round_seconds[:n_first_rounds], stop_reason)
    logger.debug(
        "Completed %d rounds, of which the best is round %d. Stopped %s.",
        len(fit.result.rounds),
        fit.result.best_round,
        fit.stop_reason or "after the last round",
    )
    return fit


def _make_history(result: FitResult, n_init_rounds: int) -> list[dict[str, Any]]:
    """Return the rows of `Model.history` for the rounds of `result`, without their times."""
    return [_make_history_record(number, event) for number, event in enumerate(result.rounds, n_init_rounds + 1)]


def _make_history_record(round_number: int, event: RoundCompleted) -> dict[str, Any]:
    return {"round": round_number, **event.metrics}


def _serialize_fit_summary(
    plan: FitPlan, fit: CompletedFit, validation: ValidationResult | None, option_values: dict[str, Any]
) -> dict[str, Any]:
    """Return the entries of `Model.summary` that describe the fit. The keys are stored and must not change."""
    summary: dict[str, Any] = {
        "automatic": {name: option_values[name] for name in plan.resolved_options.automatic_names}
    }
    if fit.search:
        n_init_rounds = fit.config.n_init_rounds or 0
        summary["search"] = {
            "best_round": n_init_rounds + fit.search.best_round,
            "learning_rate": plan.coordinator_task.config.options.learning_rate,
            "history": _make_history(fit.search, n_init_rounds),
        }
    if fit.stop_reason:
        summary["stopped"] = fit.stop_reason
    if validation:
        summary["test_metrics"] = validation.metrics
    if fit.result.start.objective_scale:
        summary["huber_delta"] = fit.result.start.objective_scale
    return summary
