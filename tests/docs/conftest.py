"""The data that the documentation's examples assume."""

import shutil
import subprocess
import sys

import pytest

from tests.docs.pages import ROOT

DEMO_ROW_COUNT = 3000


@pytest.fixture(scope="session")
def demo_template(tmp_path_factory):
    """The output of a small `dgbt demo`, which tests must not modify."""
    directory = tmp_path_factory.mktemp("demo")
    command = [sys.executable, "-m", "dgbt", "demo", directory, "--rows", str(DEMO_ROW_COUNT)]
    subprocess.run(command, cwd=ROOT, check=True)
    return directory


@pytest.fixture
def demo_directory(demo_template, tmp_path, monkeypatch):
    """A copy of the demo's output, which is the working directory during the test."""
    directory = shutil.copytree(demo_template, tmp_path / "dgbt-demo")
    monkeypatch.chdir(directory)
    return directory
