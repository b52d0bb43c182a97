"""Tasks survive the import races of a new worker."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib._bootstrap import _DeadlockError

import pytest

from dgbt.options import RunOptions
from dgbt.runtime import open_runtime
from dgbt.runtime.dask.tasks import make_versioned_task
from tests.runtime.fake_shard import OneShotFault


class CallOnUnpickle:
    """An object that is unpickled by calling `function(*arguments)`, as a module is by importing it."""

    def __init__(self, function, *arguments):
        self.function = function
        self.arguments = arguments

    def __reduce__(self):
        return self.function, self.arguments


def raise_import_deadlock():
    """Raise the error with which Python fails one of two imports that wait for each other."""
    raise _DeadlockError("deadlock detected by _ModuleLock('fsspec.utils')")


def measure_sleep_interval():
    """Sleep briefly, and return the start and end times."""
    start = time.monotonic()
    time.sleep(0.05)
    return start, time.monotonic()


@pytest.mark.parametrize("stage", ["unpickling", "running"])
def test_task_is_repeated_after_import_deadlock(client, tmp_path, stage):
    fault = OneShotFault(tmp_path / "fault", raise_import_deadlock)
    function = partial(max, CallOnUnpickle(fault, 0)) if stage == "unpickling" else fault
    with open_runtime(RunOptions(client=client)) as runtime:
        assert runtime.map(function, range(4)) == [0, 1, 2, 3]
    assert fault.pid_file.exists()


def test_other_runtime_error_is_not_repeated():
    with pytest.raises(RecursionError):
        make_versioned_task(exec, "raise RecursionError")()


def test_concurrent_tasks_unpickle_one_at_a_time():
    task = make_versioned_task(tuple, CallOnUnpickle(measure_sleep_interval))
    with ThreadPoolExecutor(2) as pool:
        futures = [pool.submit(task) for _ in range(2)]
    (_, first_end), (second_start, _) = sorted(future.result() for future in futures)
    assert first_end <= second_start
