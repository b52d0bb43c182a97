"""Decides whether a fit can resume from a checkpoint, and when to save its rounds."""

import logging
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from dgbt.boosting.checkpoint.fingerprints import DataFingerprint, fingerprint_key_ranges, fingerprint_options
from dgbt.boosting.checkpoint.log import CheckpointLog, CheckpointMetadata, TimedEvent
from dgbt.boosting.events import FitStarted, split_fits
from dgbt.boosting.tasks import TrainingTask
from dgbt.errors import DataError, OptionError, ResourceError
from dgbt.options import TrainOptions
from dgbt.options.resolution import ResolvedOptions
from dgbt.options.serialization import get_stored_values

logger = logging.getLogger(__name__)

# The interval between saves is a fraction of the training time so far, within these bounds in seconds.
_SAVE_INTERVAL_FRACTION = 0.05
_MIN_SAVE_INTERVAL = 1.0
_MAX_SAVE_INTERVAL = 60.0
_ROUND_COUNT_HINT = "Without a preset, it depends on whether n_estimators is passed. "


class Checkpoint:
    """The directory of the `checkpoint` option, for one run.

    The methods are called in the order of their definition, so that each mismatch is reported as early as possible.
    Nothing is written before the first round ends, so a run that fails on an invalid option leaves the directory usable
    for any other.

    Creating it raises OptionError if the checkpoint has another `target` or `init_model`, and the errors of
    `CheckpointLog`.
    """

    def __init__(self, target: str, options: TrainOptions) -> None:
        self._log = CheckpointLog(options.checkpoint, options.storage_options)
        self._target = target
        self._init_model_digest = options.init_model.digest if options.init_model else None
        self._data: DataFingerprint | None = None  # from `set_data`
        self._metadata: CheckpointMetadata | None = None  # of the current fit, from `resume`
        self._n_saved_events = 0  # of the current fit
        self._next_save_time = 0.0
        if saved := self._log.metadata:
            self._check_equal("target", target, saved.target)
            self._check_equal("init_model", self._init_model_digest, saved.init_model_digest)

    @property
    def saved_seed(self) -> int | None:
        """The seed of the saved fit, or None if nothing is saved."""
        return self._log.metadata.options["seed"] if self._log.metadata else None

    @property
    def saved_data(self) -> DataFingerprint | None:
        """The fingerprint of the saved fit's data, or None if nothing is saved."""
        return self._log.metadata.data if self._log.metadata else None

    def check_options(self, options: TrainOptions) -> None:
        """Raise OptionError if an option that is set before any data is read differs from the saved value."""
        fingerprint = fingerprint_options(get_stored_values(options))
        self._check_equal_options({name: value for name, value in fingerprint.items() if not options.is_unset(name)})

    def set_data(self, data: DataFingerprint) -> None:
        """Record the fingerprint of this run's data, which `resume` compares."""
        self._data = data

    def resume(self, coordinator_task: TrainingTask, options: ResolvedOptions) -> list[TimedEvent]:
        """Return the saved events that `coordinator_task` would produce. There are none if the checkpoint is new.

        Raises OptionError if a resolved option other than `n_estimators` differs, and DataError if the data differs.
        """
        assert self._data is not None
        metadata = CheckpointMetadata(
            target=self._target,
            init_model_digest=self._init_model_digest,
            data=self._data,
            options=fingerprint_options(options.stored_values),
            key_ranges=fingerprint_key_ranges(coordinator_task),
            n_estimators=options.booster.n_estimators,
        )
        timed_events = []
        if saved := self._log.metadata:
            self._check_equal_metadata(metadata, saved)
            timed_events = _adapt_events(self._log.events, metadata.n_estimators, saved.n_estimators)
            last_fit_events = split_fits([event for event, _ in timed_events])[-1]
            n_rounds = len(last_fit_events) - 1  # all but its `FitStarted`
            logger.info("Resuming from %s after round %d.", self._log.directory, n_rounds)
        self._metadata = metadata
        self._n_saved_events = len(timed_events)
        return timed_events

    @contextmanager
    def save_periodically(self, timed_events: Sequence[TimedEvent]) -> Iterator[Callable[[], None]]:
        """Yield a function to call after each round, which saves the growing list `timed_events` if a save is due.

        All events are saved when the block ends, even by an exception or SIGTERM.
        """
        start_time = time.monotonic()

        def save_if_due() -> None:
            if time.monotonic() >= self._next_save_time:
                self._save(timed_events)
                now = time.monotonic()
                interval = (now - start_time) * _SAVE_INTERVAL_FRACTION
                self._next_save_time = now + min(max(interval, _MIN_SAVE_INTERVAL), _MAX_SAVE_INTERVAL)

        with _raise_on_sigterm():
            try:
                yield save_if_due
            finally:
                self._save(timed_events)

    def _save(self, timed_events: Sequence[TimedEvent]) -> None:
        assert self._metadata is not None
        has_completed_round = len(timed_events) > 1  # the first event is `FitStarted`
        if not has_completed_round or len(timed_events) <= self._n_saved_events:
            return
        try:
            self._log.append(self._n_saved_events, timed_events[self._n_saved_events :], self._metadata)
        except ResourceError as error:  # training continues, and the next save may succeed
            warnings.warn(f"The checkpoint was not saved. {error}", RuntimeWarning, stacklevel=2)
        else:
            self._n_saved_events = len(timed_events)

    def _check_equal_metadata(self, metadata: CheckpointMetadata, saved: CheckpointMetadata) -> None:
        # The options are compared first, because many of them also change the data's fingerprint.
        self._check_equal_options(metadata.options)
        if metadata.key_ranges != saved.key_ranges:
            raise OptionError(
                f"The checkpoint in {self._log.directory} was made with a different automatic holdout. "
                f"{_ROUND_COUNT_HINT}Pass the same options, or start over with another checkpoint directory."
            )
        if metadata.data != saved.data:
            raise DataError(
                f"The data differs from the data of the checkpoint in {self._log.directory}. "
                "Pass the same rows in the same order, or start over with another checkpoint directory."
            )

    def _check_equal_options(self, fingerprint: Mapping[str, Any]) -> None:
        saved_options = self._log.metadata.options if self._log.metadata else {}
        for name, value in fingerprint.items():
            if name in saved_options:  # an older version of dgbt may not have had the option
                self._check_equal(name, value, saved_options[name])

    def _check_equal(self, name: str, value: Any, saved_value: Any) -> None:
        if value != saved_value:
            hint = _ROUND_COUNT_HINT if name == "early_stopping" else ""
            raise OptionError(
                f"The checkpoint in {self._log.directory} was made with {name}={saved_value!r}, not {value!r}. "
                f"{hint}Pass the same value, or start over with another checkpoint directory."
            )


def _adapt_events(saved_events: Sequence[TimedEvent], n_estimators: int, saved_n_estimators: int) -> list[TimedEvent]:
    """Return the events that a fit with `n_estimators` shares with the saved fit."""
    timed_events = list(saved_events)
    if n_estimators != saved_n_estimators:  # a refit depends on that limit, so only the first fit remains valid
        n_first_fit_events = len(split_fits([event for event, _ in timed_events])[0])
        del timed_events[min(n_first_fit_events, 1 + n_estimators) :]
    # The first event is never rewritten, so it has the limit of the run that created the checkpoint.
    fit_started, seconds = timed_events[0]
    assert isinstance(fit_started, FitStarted)
    timed_events[0] = TimedEvent(replace(fit_started, n_rounds=n_estimators), seconds)
    return timed_events


@contextmanager
def _raise_on_sigterm() -> Iterator[None]:
    """Make SIGTERM raise SystemExit, so that `finally` clauses run. An application's handler is not replaced."""

    def raise_system_exit(signal_number: int, frame: object) -> None:
        raise SystemExit(128 + signal_number)

    is_main_thread = threading.current_thread() is threading.main_thread()  # only it may set handlers
    if not is_main_thread or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, raise_system_exit)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
