"""Progress on standard error: a bar on a terminal, and periodic lines elsewhere.

Callers only store the current state, and a background thread renders it. A boosting round therefore costs almost
nothing, and a short run renders nothing. Log messages are printed immediately.
"""

import logging
import sys
import threading
from collections.abc import Mapping
from contextlib import AbstractContextManager, ExitStack
from datetime import timedelta
from time import monotonic
from typing import Any, NamedTuple, Self

from dgbt.utils.log_capture import capture_messages, is_logged_to_stderr

logger = logging.getLogger(__name__)

INITIAL_DELAY = 0.5  # seconds before the first rendering


class Progress:
    """A context manager that displays the stages, rounds and log messages of one call on standard error.

    While it is open, it prints the records of level INFO and above that dgbt logs in the same context, which is the
    calling thread and the `ThreadPool` threads that it starts. If several are nested, only the innermost prints.

    Parameters
    ----------
    enabled
        Whether to display anything. Stages and rounds are logged in either case.
    """

    def __init__(self, enabled: bool = True) -> None:
        self._enabled = enabled
        self._state: str | _RoundInterval | None = None  # the current stage, or its rounds once it has any
        self._renderer: _LineRenderer | _BarRenderer = _LineRenderer()
        self._renderer_lock = threading.Lock()
        self._closed = threading.Event()
        self._exit_stack = ExitStack()

    def __enter__(self) -> Self:
        self._exit_stack.enter_context(self.capture_messages())
        if self._enabled:
            thread = threading.Thread(target=self._render_until_closed, name="dgbt-progress", daemon=True)
            thread.start()
            self._exit_stack.callback(thread.join)
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._exit_stack.close()

    def capture_messages(self) -> AbstractContextManager[None]:
        """Return a context whose messages go to this instance, even in another thread or inside another instance."""
        return capture_messages(self._print_record if self._enabled else None)

    def set_stage(self, description: str) -> None:
        """Display `description` as the current stage, and log it at level INFO."""
        self._state = description
        logger.info(description)

    def update_round(self, record: Mapping[str, Any], total: int) -> None:
        """Display `record`, a row of `Model.history`, as one of at most `total` rounds, and log it at level DEBUG."""
        latest = _RoundRecord(record, total, monotonic())
        first = self._state.first if isinstance(self._state, _RoundInterval) else latest
        self._state = _RoundInterval(first, latest)
        if logger.isEnabledFor(logging.DEBUG):
            logger.debug(_describe_rounds(self._state).format_line())

    def _print_record(self, record: logging.LogRecord) -> None:
        is_stage = record.name == logger.name  # the background thread renders stages
        if not is_stage and not self._closed.is_set():
            with self._renderer_lock:
                self._renderer.print_message(record.getMessage())

    def _render_until_closed(self) -> None:
        # A terminal has only one live bar, so an outer instance that never sets a stage must not create one.
        while not self._closed.wait(INITIAL_DELAY):
            if self._state is not None:
                break
        else:
            return
        if sys.stderr is not None and sys.stderr.isatty():
            with self._renderer_lock:
                self._renderer = _BarRenderer()
        try:
            self._render_state()
            while not self._closed.wait(self._renderer.refresh_interval):
                self._render_state()
        finally:
            self._renderer.close()

    def _render_state(self) -> None:
        state = self._state
        assert state is not None
        with self._renderer_lock:
            self._renderer.render(_Status(state) if isinstance(state, str) else _describe_rounds(state))


class _RoundRecord(NamedTuple):
    """A row of `Model.history`, the maximum number of rounds, and the monotonic time of the update."""

    record: Mapping[str, Any]
    total: int
    timestamp: float


class _RoundInterval(NamedTuple):
    """The first and latest rounds of a stage, from which the remaining time is estimated."""

    first: _RoundRecord
    latest: _RoundRecord


class _Status(NamedTuple):
    """The state that a renderer displays. `total` is None for a stage without rounds."""

    description: str
    completed: int = 0
    total: int | None = None
    details: str = ""

    def format_line(self) -> str:
        """Return the description and the details as one line."""
        return f"{self.description}  {self.details}".rstrip()


def _describe_rounds(rounds: _RoundInterval) -> _Status:
    first, latest = rounds
    completed = latest.record["round"]
    details = [
        f"{name} {value:.5g}"
        for name, value in latest.record.items()
        if name.startswith(("train_", "test_")) and value is not None
    ]
    n_timed_rounds = completed - first.record["round"]  # a resumed fit does not start at round 1
    if n_timed_rounds:
        seconds_per_round = (latest.timestamp - first.timestamp) / n_timed_rounds
        remaining_time = timedelta(seconds=round(seconds_per_round * (latest.total - completed)))
        details.append(f"{remaining_time} left")
    return _Status(f"Round {completed}/{latest.total}", completed, latest.total, "  ".join(details))


class _LineRenderer:
    """Prints a line when the status has changed. It is used when standard error is not a terminal."""

    refresh_interval = 10.0

    def __init__(self) -> None:
        self._last_status: _Status | None = None

    def render(self, status: _Status) -> None:
        """Print `status`, unless it is unchanged or the application already logs it to standard error."""
        log_level = logging.INFO if status.total is None else logging.DEBUG
        if status != self._last_status and not is_logged_to_stderr(logger, log_level):
            self._last_status = status
            self.print_message(status.format_line())

    def print_message(self, text: str) -> None:
        """Print `text` as one line."""
        print(text, file=sys.stderr, flush=True)

    def close(self) -> None:
        """Do nothing, because printed lines are not erased."""


class _BarRenderer:
    """Draws a progress bar, which is erased on close. Messages are printed above it."""

    refresh_interval = 0.1

    def __init__(self) -> None:
        from rich import progress
        from rich.console import Console

        self._bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(bar_width=20),
            progress.TextColumn("{task.fields[details]}", markup=False),
            console=Console(stderr=True),
            auto_refresh=False,
            redirect_stdout=False,
            transient=True,
        )
        self._bar.start()

    def render(self, status: _Status) -> None:
        """Draw `status` on the bar."""
        for task_id in self._bar.task_ids:  # the task is replaced, because its total cannot be reset to unknown
            self._bar.remove_task(task_id)
        self._bar.add_task(status.description, completed=status.completed, total=status.total, details=status.details)

    def print_message(self, text: str) -> None:
        """Print `text` above the bar."""
        self._bar.console.out(text, highlight=False)

    def close(self) -> None:
        """Erase the bar."""
        self._bar.stop()
