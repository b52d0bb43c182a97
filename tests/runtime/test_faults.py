"""After any change to the cluster, each event arrives exactly once, or an error gives the cause."""

import logging
import operator
import os
import shutil
import signal
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import pytest
from distributed import Client

import dgbt
from dgbt.errors import ClusterError, DataError, ResourceError
from dgbt.options import RunOptions
from dgbt.runtime import open_runtime
from dgbt.shard.memory import RowFootprint
from tests.helpers.clusters import start_local_cluster, wait_until
from tests.runtime.fake_shard import (
    EXPECTED_EVENTS,
    N_TOTAL_ROWS,
    PARTITIONS,
    FakeShard,
    OneShotFault,
    block_in_request,
    kill_process,
    poll_shards,
    run_rounds,
    suspend_process,
)


@contextmanager
def open_fake_session(client, on_load=None, **options):
    """Open a session of fake shards, which call `on_load` before they load partitions."""
    with (
        open_runtime(RunOptions(client=client, **options)) as runtime,
        runtime.open_session(partial(FakeShard, on_load=on_load), PARTITIONS, RowFootprint()) as session,
    ):
        yield session


def collect_events(client=None, action=None, **options):
    """Return the events of `run_rounds` in a new session, whose shards call `action` in one round."""
    with open_fake_session(client, **options) as session:
        return list(session.run(partial(run_rounds, action=action)))


def raise_error(error, *_):
    """Raise `error`."""
    raise error


@contextmanager
def resume_on_exit(fault):
    """Resume the process that `fault` has suspended when the context exits."""
    try:
        yield
    finally:
        os.kill(int(fault.pid_file.read_text()), signal.SIGCONT)


def test_executor_keeps_order_for_any_item_count(client):
    with open_runtime(RunOptions(client=client)) as runtime:
        assert runtime.parallelism == 2
        assert runtime.map(str, range(100)) == [str(number) for number in range(100)]
        assert runtime.map(str, []) == []
        assert runtime.map(partial(operator.getitem, b"ab" * 1_000_000), range(40)) == list(b"ab" * 20)
        assert runtime.reduce(abs, range(100), operator.add) == 4950
        assert runtime.reduce(abs, [-1], operator.add) == 1


def test_session_runs_next_task_after_one_is_stopped(client):
    with open_fake_session(client) as session:
        with closing(session.run(poll_shards)) as snapshots:
            assert [shard.n_rows for shard in next(snapshots).values()] == [N_TOTAL_ROWS // 2] * 2
        assert list(session.run(run_rounds, EXPECTED_EVENTS[:2])) == EXPECTED_EVENTS[2:]


@pytest.mark.parametrize("on_coordinator", [True, False])
def test_session_survives_killed_worker(client, tmp_path, on_coordinator):
    fault = OneShotFault(tmp_path / "fault", kill_process, on_coordinator)
    assert collect_events(client, fault) == EXPECTED_EVENTS
    assert fault.pid_file.exists()


def test_reduce_and_load_survive_killed_workers(client, tmp_path):
    with open_runtime(RunOptions(client=client)) as runtime:
        assert runtime.reduce(OneShotFault(tmp_path / "reduce", kill_process), range(100), operator.add) == 4950
    assert collect_events(client, on_load=OneShotFault(tmp_path / "load", kill_process)) == EXPECTED_EVENTS
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize("on_coordinator", [True, False])
def test_session_survives_suspended_worker(client, tmp_path, on_coordinator):
    fault = OneShotFault(tmp_path / "fault", suspend_process, on_coordinator)
    with resume_on_exit(fault):
        assert collect_events(client, fault, worker_timeout=2) == EXPECTED_EVENTS


def test_map_survives_suspended_worker(client, tmp_path):
    fault = OneShotFault(tmp_path / "fault", suspend_process)
    with resume_on_exit(fault), open_runtime(RunOptions(client=client, worker_timeout=2)) as runtime:
        assert runtime.map(fault, range(100)) == list(range(100))


def test_partitions_are_rebalanced_when_workers_join_and_retire(client, cluster):
    with open_fake_session(client) as session, closing(session.run(poll_shards)) as snapshots:
        initial_shards = next(snapshots)
        cluster.scale(3)
        three_shards = next(shards for shards in snapshots if len(shards) == 3)
        assert all(abs(shard.n_rows - N_TOTAL_ROWS / 3) <= 3 for shard in three_shards.values())

        retired_address = next(address for address, pid in client.run(os.getpid).items() if pid in initial_shards)
        retired_name = cluster.scheduler.workers[retired_address].name
        assert list(client.retire_workers([retired_address])) == [retired_address]
        two_shards = next(shards for shards in snapshots if len(shards) == 2)
        assert sum(shard.n_rows for shard in two_shards.values()) == N_TOTAL_ROWS
        cluster.sync(cluster.scale_down, [retired_name])


def test_transient_exception_is_retried_and_persistent_one_is_reported(client, tmp_path):
    raise_os_error = partial(raise_error, OSError("bad sector"))
    assert collect_events(client, OneShotFault(tmp_path / "fault", raise_os_error)) == EXPECTED_EVENTS
    with pytest.raises(ClusterError, match=r"5 consecutive times .* OSError on worker tcp://.*: bad sector"):
        collect_events(client, raise_os_error)


def test_task_or_request_that_kills_every_worker_raises(client, cluster, monkeypatch, tmp_path, caplog):
    caplog.set_level(logging.WARNING, "dgbt")
    monkeypatch.setattr(cluster.scheduler, "allowed_failures", 0)
    with open_runtime(RunOptions(client=client)) as runtime:
        assert runtime.map(OneShotFault(tmp_path / "fault", kill_process), range(20)) == list(range(20))
        with pytest.raises(ClusterError, match="Workers died repeatedly"):
            runtime.map(lambda _: kill_process(), [0])
    with pytest.raises(ClusterError, match="5 consecutive times"):
        collect_events(client, kill_process)
    messages = [record.getMessage() for record in caplog.records if record.name.startswith("dgbt")]
    assert sum("was lost" in message or "restarted" in message for message in messages) == 4


def test_dgbt_error_propagates_without_retry(client, tmp_path):
    raise_data_error = partial(raise_error, DataError("column 'x'"))
    with pytest.raises(DataError, match="column 'x'"):
        collect_events(client, OneShotFault(tmp_path / "request", raise_data_error, on_coordinator=False))
    with pytest.raises(DataError, match="column 'x'"):
        collect_events(client, on_load=OneShotFault(tmp_path / "load", raise_data_error))
    with open_runtime(RunOptions(client=client)) as runtime, pytest.raises(DataError, match="column 'x'"):
        runtime.reduce(OneShotFault(tmp_path / "reduce", raise_data_error), range(100), operator.add)


def test_failed_task_does_not_log_its_arguments(client):
    secret = uuid.uuid4().hex  # not a literal, since a logged traceback quotes source lines
    client.run(lambda: logging.getLogger("distributed.worker").setLevel(logging.INFO))
    with open_runtime(RunOptions(client=client)) as runtime, pytest.raises(DataError):
        runtime.map(partial(raise_error, DataError("expected in the log"), secret), [secret])
    logs = str(client.get_worker_logs())
    assert "expected in the log" in logs
    assert secret not in logs


def test_tasks_released_after_failure_log_no_traceback(client, cluster, caplog):
    caplog.set_level(logging.ERROR, "asyncio")
    with open_runtime(RunOptions(client=client)) as runtime, pytest.raises(DataError):
        runtime.map(partial(raise_error, DataError("column 'x'")), range(100))
    wait_until(lambda: not cluster.scheduler.tasks)
    assert [record.getMessage() for record in caplog.records if record.name == "asyncio"] == []


def test_interrupt_closes_shards_during_request(client):
    with open_fake_session(client) as session:
        events = session.run(block_in_request)
        assert next(events) == "started"
        with pytest.raises(KeyboardInterrupt):
            events.throw(KeyboardInterrupt())


def test_shards_of_killed_client_are_closed(client, cluster):
    """The `client` fixture checks that nothing is left on the workers."""
    script = f"""
from {__name__} import block_in_request, kill_process, open_fake_session
with open_fake_session({cluster.scheduler_address!r}) as session:
    for event in session.run(block_in_request):
        kill_process()
"""
    process = subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2], check=False)
    assert process.returncode == -signal.SIGKILL


def test_concurrent_sessions_run_from_threads_and_from_tasks(client):
    with (
        open_fake_session(client) as session,
        closing(session.run(block_in_request)) as blocked_events,
        ThreadPoolExecutor() as pool,
    ):
        next(blocked_events)
        assert list(pool.map(collect_events, [client] * 2)) == [EXPECTED_EVENTS] * 2
    tasks = [client.submit(collect_events, pure=False) for _ in range(2)]  # these occupy every worker thread
    assert client.gather(tasks) == [EXPECTED_EVENTS] * 2


def test_options_limit_worker_resources(client, tmp_path):
    with open_fake_session(client, memory_limit="500MB", cache_dir=tmp_path) as session:
        for shard in next(session.run(poll_shards)).values():
            assert shard.resources.memory < 300e6
            assert shard.resources.scratch_directory == tmp_path
    (tmp_path / "file").touch()
    with pytest.raises(ResourceError, match="cache_dir"):
        collect_events(client, cache_dir=tmp_path / "file")


def test_disk_space_is_checked_before_loading(client, tmp_path):
    """The rows of either worker would fit on the disk, but both workers use the same one."""
    footprint = RowFootprint(data_bytes=int(1.5 * shutil.disk_usage(tmp_path).free + 4e9) // N_TOTAL_ROWS)
    create_shard = partial(FakeShard, on_load=partial(raise_error, DataError("a partition was loaded")))
    for client_option in (client, None):
        options = RunOptions(client=client_option, cache_dir=tmp_path, memory_limit="2GB")
        with open_runtime(options) as runtime, pytest.raises(ResourceError, match=f"MB of scratch disk in {tmp_path}"):
            runtime.open_session(create_shard, PARTITIONS, footprint).__enter__()


def test_version_mismatch_is_rejected(client, monkeypatch):
    monkeypatch.setattr(dgbt, "__version__", "99")
    with pytest.raises(ClusterError, match=r"it has dgbt 0\..* Install dgbt 99 on every worker"):
        collect_events(client)
    with open_runtime(RunOptions(client=client)) as runtime, pytest.raises(ClusterError, match="Install dgbt 99"):
        runtime.map(abs, [1])


def test_empty_cluster_times_out_and_adaptive_cluster_grows():
    with start_local_cluster(0) as cluster, Client(cluster, set_as_default=False) as client:
        with pytest.raises(ClusterError, match=r"worker_wait=0\.3 seconds"):
            collect_events(client, worker_wait=0.3)
        with open_runtime(RunOptions(client=client, worker_wait=0.3)) as runtime, pytest.raises(ClusterError):
            runtime.map(abs, [1])
        wait_until(lambda: not cluster.scheduler.tasks)

        cluster.adapt(minimum=0, maximum=1, interval="50ms", wait_count=10)
        with open_fake_session(client) as session, closing(session.run(poll_shards)) as snapshots:
            assert len({pid for _ in range(80) for pid in next(snapshots)}) == 1


def test_small_worker_memory_limit_is_rejected():
    with pytest.raises(ResourceError, match="memory_limit is 200,000,000 bytes, too small"):
        collect_events(workers=2, memory_limit="200MB")
    with (
        start_local_cluster(1, memory_limit="200MB", processes=False, protocol="tcp://") as cluster,
        pytest.raises(ResourceError, match="200 MB is too small"),
    ):
        collect_events(cluster)


def test_lost_scheduler_is_reported():
    with start_local_cluster(1) as cluster, open_fake_session(cluster.scheduler_address) as session:
        events = session.run(block_in_request)
        next(events)
        cluster.close()
        with pytest.raises(ClusterError, match="scheduler was lost"):
            next(events)
