"""Tests of the progress display, and of its interaction with the application's logging configuration."""

import io
import logging
import subprocess
import sys
import threading

import pyarrow as pa
import pytest

import dgbt
from dgbt.utils import progress as progress_module
from dgbt.utils.progress import Progress
from dgbt.utils.thread_pool import ThreadPool

logger = logging.getLogger("dgbt.example")


class FakeStderr(io.StringIO):
    """A standard error stream that may act as a terminal, and sets an event when a round is written."""

    def __init__(self, is_terminal):
        super().__init__()
        self.is_terminal = is_terminal
        self.round_rendered = threading.Event()

    def isatty(self):
        return self.is_terminal

    def write(self, text):
        if "Round" in text:
            self.round_rendered.set()
        return super().write(text)


@pytest.fixture(autouse=True)
def long_initial_delay(monkeypatch):
    """Prevent the background thread from rendering, so that the output is deterministic."""
    monkeypatch.setattr(progress_module, "INITIAL_DELAY", 3600)


@pytest.fixture
def configure_logging():
    """Return a function that adds a stream handler to a logger and sets its level for the duration of the test."""
    originals = []

    def add_handler(name, level, stream):
        configured_logger, handler = logging.getLogger(name), logging.StreamHandler(stream)
        handler.setFormatter(logging.Formatter("%(levelname)s %(message)s"))
        originals.append((configured_logger, configured_logger.level, handler))
        configured_logger.addHandler(handler)
        configured_logger.setLevel(level)
        return stream

    yield add_handler
    for configured_logger, level, handler in originals:
        assert (handler.filters, logging.getLogger("dgbt").level % 10) == ([], 0)
        configured_logger.removeHandler(handler)
        configured_logger.setLevel(level)


@pytest.mark.parametrize("is_terminal", [False, True])
def test_round_display_has_metric_and_remaining_time_without_markup(is_terminal, monkeypatch):
    stderr = FakeStderr(is_terminal)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", stderr)
    monkeypatch.setattr(progress_module, "INITIAL_DELAY", 0)
    monkeypatch.setattr(progress_module, "monotonic", iter([100, 103]).__next__)
    progress = Progress()
    for round_number in (50, 51):  # as after resuming from a checkpoint
        progress.update_round({"round": round_number, "test_[/x]": 0.25, "train_rmse": None, "seconds": 1}, 71)
    with progress:
        assert stderr.round_rendered.wait(60)
        logger.info("[bold]:smile: {x}")
    for expected in ("Round 51/71", "test_[/x] 0.25  0:01:00 left", "[bold]:smile: {x}"):
        assert expected in stderr.getvalue()
    assert ("\x1b" in stderr.getvalue()) == is_terminal


def test_short_or_disabled_run_prints_nothing(capsys):
    with Progress() as progress, Progress(enabled=False):
        progress.set_stage("Reading")
        logger.warning("Hello")
    assert capsys.readouterr() == ("", "")


def test_warning_without_logging_configuration_prints_nothing():
    # pytest installs handlers on the root logger, which would hide the output of `logging.lastResort`.
    script = "import logging, dgbt.utils.progress; logging.getLogger('dgbt.example').warning('Hello')"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert (result.stdout, result.stderr) == (b"", b"")


def test_nested_progress_prints_each_message_once(capsys):
    with Progress():
        logger.info("before")
        with Progress():
            logger.warning("inside %d", 1)
            logger.debug("hidden")
        logger.info("after")
    logger.warning("closed")
    assert capsys.readouterr() == ("", "before\ninside 1\nafter\n")
    assert logging.getLogger("dgbt").level == logging.NOTSET


def test_disabled_progress_prints_nothing_while_another_thread_displays(capsys):
    def run_without_progress():
        with Progress(enabled=False):
            logger.warning("other thread")

    with Progress():
        thread = threading.Thread(target=run_without_progress)
        thread.start()
        thread.join()
        logger.info("this thread")
    assert capsys.readouterr().err == "this thread\n"


def test_messages_from_pool_threads_are_printed(capsys):
    barrier = threading.Barrier(3, timeout=60)

    def log_item(item):
        barrier.wait()
        logger.info(item)

    with Progress(), ThreadPool(3) as pool:
        pool.for_each(log_item, "abc")
    assert sorted(capsys.readouterr().err.split()) == ["a", "b", "c"]


@pytest.mark.parametrize("logger_name", ["", "dgbt"])
@pytest.mark.parametrize(
    ("level", "expected"),
    [
        (logging.INFO, "INFO first\nWARNING second\n"),
        (logging.WARNING, "first\nWARNING second\n"),
        (logging.ERROR, "first\nsecond\n"),
    ],
)
def test_application_handler_on_stderr_does_not_duplicate(logger_name, level, expected, capsys, configure_logging):
    configure_logging(logger_name, level, sys.stderr)
    with Progress():
        logger.info("first")
        logger.warning("second")
    assert capsys.readouterr().err == expected


@pytest.mark.parametrize("enabled", [False, True])
@pytest.mark.parametrize(("level", "n_lines"), [(logging.WARNING, 1), (logging.INFO, 3), (logging.DEBUG, 4)])
def test_application_receives_records_at_its_level(enabled, level, n_lines, capsys, configure_logging):
    log_file = configure_logging("dgbt", level, io.StringIO())
    with Progress(enabled) as progress:
        logger.warning("first")
        logger.info("second")
        progress.set_stage("Reading 100%")
        progress.update_round({"round": 1, "train_rmse": 0.5}, 9)
    expected = ["WARNING first", "INFO second", "INFO Reading 100%", "DEBUG Round 1/9  train_rmse 0.5"]
    assert log_file.getvalue().splitlines() == expected[:n_lines]
    assert capsys.readouterr().err == ("first\nsecond\n" if enabled else "")


def test_fit_logs_stages_and_rounds_without_printing(caplog, capsys):
    table = pa.table({"x": range(100), "y": [row / 3 for row in range(100)]})
    with caplog.at_level(logging.DEBUG, "dgbt"):
        dgbt.train(table, "y", preset="plain", n_estimators=2, progress=False)
    records = [record for record in caplog.records if record.name == progress_module.logger.name]
    assert any(record.levelno == logging.INFO and record.message.startswith("Binning") for record in records)
    rounds = [record.message.split("  ")[0] for record in records if record.levelno == logging.DEBUG]
    assert rounds == ["Round 1/2", "Round 2/2"]
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("is_enabled", [True, False])
def test_prepared_dataset_uses_its_own_progress_setting(is_enabled, tmp_path, capsys):
    table = pa.table({"x": [1.0, 2.0, 3.0], "y": [0.5, 1.5, 2.5]})
    options = {"preset": "plain", "n_estimators": 2, "checkpoint": tmp_path}
    dgbt.train(table, "y", progress=False, **options)

    with (
        dgbt.prepare(table, "y", progress=is_enabled, **options) as prepared,
        dgbt.prepare(table, "y", progress=not is_enabled),
    ):
        prepared.train()
        thread = threading.Thread(target=prepared.train)
        thread.start()
        thread.join()

    assert capsys.readouterr().err.count("Resuming from") == 2 * is_enabled
