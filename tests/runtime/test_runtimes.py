"""`open_runtime` selects the local runtime or starts a cluster, and rejects invalid options."""

import operator
import os
import subprocess
import sys
from pathlib import Path

import pytest

import dgbt
from dgbt.errors import ClusterError, OptionError, ResourceError
from dgbt.options import RunOptions
from dgbt.runtime import open_runtime
from dgbt.shard.memory import RowFootprint
from tests.runtime.fake_shard import EXPECTED_EVENTS, PARTITIONS, FakeShard, run_rounds

SCRIPT_WITHOUT_MAIN_GUARD = """
import os, sys
from dgbt.options import RunOptions
from dgbt.runtime import open_runtime

with open_runtime(RunOptions()):
    assert "distributed" not in sys.modules
original_environment = dict(os.environ)
with open_runtime(RunOptions(workers=1)) as runtime:
    assert runtime.map(lambda _: os.getpid(), [0]) != [os.getpid()]
assert dict(os.environ) == original_environment
print("completed")
"""


@pytest.mark.parametrize("threads", [1, 3])
def test_local_runtime_maps_reduces_and_runs_tasks(threads):
    with (
        open_runtime(RunOptions(threads=threads)) as runtime,
        runtime.open_session(FakeShard, PARTITIONS, RowFootprint()) as session,
    ):
        assert runtime.map(str, range(50)) == [str(number) for number in range(50)]
        assert runtime.reduce(abs, range(100), operator.add) == 4950
        assert list(session.run(run_rounds, EXPECTED_EVENTS[:2])) == EXPECTED_EVENTS[2:]


def test_script_needs_no_main_guard_and_imports_distributed_lazily(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT_WITHOUT_MAIN_GUARD)
    environment = os.environ | {"PYTHONPATH": str(Path(dgbt.__file__).parents[1])}
    command = [sys.executable, "script.py"]
    process = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (process.stdout, process.stderr) == ("completed\n", "")


@pytest.mark.parametrize(
    ("options", "error_type", "message"),
    [
        ({"memory_limit": "5MB"}, ResourceError, "memory_limit is 5,000,000 bytes, too small"),
        ({"client": "tcp://127.0.0.1:1", "workers": 2}, OptionError, "either client or workers=2"),
        ({"client": 7}, OptionError, "client=7"),
        ({"client": "nonsense://here"}, ClusterError, "Cannot reach a Dask scheduler at 'nonsense://here'"),
    ],
)
def test_invalid_runtime_options_are_rejected(options, error_type, message):
    with pytest.raises(error_type, match=message), open_runtime(RunOptions(**options)):
        pass
