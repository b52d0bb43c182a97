"""Capturing the log records of dgbt for display, without changing what the application's handlers receive.

Every module logs to `logging.getLogger(__name__)`. The application's configuration of the "dgbt" logger decides
which records its handlers receive. Independently, `capture_messages` passes the messages of one call to a display.
"""

import logging
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar

# Enables INFO records. It differs from every standard level, so it cannot be mistaken for the application's setting.
_CAPTURE_LEVEL = logging.INFO - 1

_package_logger = logging.getLogger("dgbt")

# Each thread has its own value, so a call never displays the messages of a concurrent call.
_active_callback: ContextVar[Callable[[logging.LogRecord], None] | None] = ContextVar("log_callback", default=None)


@contextmanager
def capture_messages(callback: Callable[[logging.LogRecord], None] | None) -> Iterator[None]:
    """Pass the records of level INFO and above that are logged in the current context to `callback`.

    Only the innermost callback is called, and None suspends an outer one. Records that the application already
    logs to standard error are skipped.
    """
    outer_callback = _active_callback.get()
    _active_callback.set(callback)
    try:
        with _level_override if callback else nullcontext():
            yield
    finally:
        _active_callback.set(outer_callback)  # unlike `reset`, this works if another thread exits the block


def is_logged_to_stderr(logger: logging.Logger, level: int) -> bool:
    """Return whether a handler of the application writes the records of `logger` at `level` to standard error."""
    return _level_override.is_enabled_by_application(logger, level) and any(
        level >= handler.level and handler.stream in (sys.stderr, sys.__stderr__)
        for handler in _get_application_handlers(logger)
        if isinstance(handler, logging.StreamHandler)
    )


def _get_application_handlers(logger: logging.Logger) -> Iterator[logging.Handler]:
    """Yield the handlers that the records of `logger` propagate to, except the one of this module."""
    yield from (handler for handler in logger.handlers if not isinstance(handler, _CaptureHandler))
    if logger.propagate and logger.parent:
        yield from _get_application_handlers(logger.parent)


class _CaptureHandler(logging.Handler):
    """Passes records to the active callback. Without one, it acts as the `NullHandler` that a library installs."""

    def emit(self, record: logging.LogRecord) -> None:
        """Pass `record` to the active callback, unless the application writes it to standard error."""
        callback = _active_callback.get()
        if callback and not is_logged_to_stderr(logging.getLogger(record.name), record.levelno):
            callback(record)


class _LevelOverride:
    """A reentrant context that enables INFO records, and filters the extra ones out of the application's handlers."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._n_entries = 0
        self._application_level = logging.NOTSET
        self._filtered_handlers: list[logging.Handler] = []

    def __enter__(self) -> None:
        with self._lock:
            self._n_entries += 1
            if _package_logger.getEffectiveLevel() > logging.INFO:
                self._application_level = _package_logger.level
                self._filtered_handlers = list(_get_application_handlers(_package_logger))
                for handler in self._filtered_handlers:
                    handler.addFilter(self._filter_record)
                _package_logger.setLevel(_CAPTURE_LEVEL)

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._n_entries -= 1
            if self._n_entries == 0:
                if _package_logger.level == _CAPTURE_LEVEL:
                    _package_logger.setLevel(self._application_level)
                while self._filtered_handlers:
                    self._filtered_handlers.pop().removeFilter(self._filter_record)

    def is_enabled_by_application(self, logger: logging.Logger, level: int) -> bool:
        """Return whether `logger` would be enabled for `level` without this override."""
        threshold = logger.getEffectiveLevel()
        if threshold == _CAPTURE_LEVEL:
            threshold = self._application_level or logging.root.level
        return level >= threshold

    def _filter_record(self, record: logging.LogRecord) -> bool:
        is_from_package = record.name.partition(".")[0] == _package_logger.name
        return not is_from_package or self.is_enabled_by_application(logging.getLogger(record.name), record.levelno)


_level_override = _LevelOverride()
_package_logger.addHandler(_CaptureHandler(logging.INFO))
