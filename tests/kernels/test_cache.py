"""The disk cache of compiled kernels, and the log record that reports a compilation."""

import logging
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import dgbt
from dgbt.kernels.compilation_log import get_compilation_count, log_first_compilation, record_compilation

KERNEL_SOURCE = """
from dgbt.kernels.jit import jit_kernel
from dgbt.kernels.step import STEP

@jit_kernel
def add_step(value):
    return value + STEP
"""
SCRIPT_SOURCE = """
import logging
import sys

from dgbt.kernels.add_step import add_step
from dgbt.kernels.compilation_log import log_first_compilation

logging.basicConfig(level=logging.INFO, stream=sys.stdout, format="%(message).9s")
with log_first_compilation():
    for value in {values}:
        print(add_step(value))
"""


@pytest.fixture
def install_directory(tmp_path):
    """A copy of `dgbt.kernels` alone, with an extra kernel that imports a constant from another module."""
    package = tmp_path / "dgbt"
    shutil.copytree(Path(dgbt.__file__).parent / "kernels", package / "kernels")
    (package / "__init__.py").touch()
    (package / "kernels/add_step.py").write_text(KERNEL_SOURCE)
    (package / "kernels/step.py").write_text("STEP = 1")
    return tmp_path


def start_script(install_directory, values=(1,), cache_path="cache"):
    """Start a process that prints `add_step` of each of `values`, and the first word of each log record."""
    variables = {"NUMBA_CACHE_DIR": str(install_directory / cache_path), "PYTHONPATH": str(install_directory)}
    command = [sys.executable, "-B", "-c", SCRIPT_SOURCE.format(values=values)]
    return subprocess.Popen(
        command, cwd=install_directory, env=os.environ | variables, stdout=subprocess.PIPE, text=True
    )


def read_output(process):
    return process.communicate()[0].split()


def test_cache_is_reused_until_corrupted_or_source_changes(install_directory):
    concurrent_processes = [start_script(install_directory, [1]), start_script(install_directory, [1.5])]
    assert [read_output(process) for process in concurrent_processes] == [["Compiling", "2"], ["Compiling", "2.5"]]
    assert read_output(start_script(install_directory, [1, 1.5])) == ["2", "2.5"]

    for path in (install_directory / "cache/dgbt").iterdir():
        path.write_bytes(path.read_bytes()[:-50])
    assert read_output(start_script(install_directory)) == ["Compiling", "2"]

    (install_directory / "dgbt/kernels/step.py").write_text("STEP = 10")
    assert read_output(start_script(install_directory)) == ["Compiling", "11"]


def test_kernel_runs_without_writable_cache_directory(install_directory):
    (install_directory / "file").touch()
    assert read_output(start_script(install_directory, cache_path="file/cache")) == ["Compiling", "2"]


def test_compilation_is_always_counted_and_logged_once_per_scope(caplog):
    initial_count = get_compilation_count()
    with caplog.at_level(logging.INFO, "dgbt"):
        record_compilation()
        for _ in range(2):
            with log_first_compilation():
                record_compilation()
                record_compilation()

    assert caplog.messages == ["Compiling kernels for this processor. Later runs reuse them."] * 2
    assert get_compilation_count() == initial_count + 5
