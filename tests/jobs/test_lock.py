"""Only one run holds a job's lock, and a dead or unresponsive holder loses it."""

import logging
import subprocess
import sys

import pytest

from dgbt.errors import JobBusyError, ResourceError
from dgbt.jobs import lock
from dgbt.jobs.compare_and_swap import compare_and_swap, read_versioned
from dgbt.jobs.lock import acquire_lock
from dgbt.jobs.registry import ModelRegistry
from dgbt.utils.filesystem import StoragePath

HOLDER_SCRIPT = """
from dgbt.jobs.lock import acquire_lock
from dgbt.utils.filesystem import StoragePath
with acquire_lock(StoragePath.from_url({url!r}, {storage_options!r})):
    print("acquired", flush=True)
    input()
"""


@pytest.fixture
def s3_directory(s3):
    """Return an output directory on a local S3 server."""
    return StoragePath.from_url(f"{s3.url}/models", s3.options)


@pytest.fixture
def remote_holder(monkeypatch):
    """Make every lock holder appear to be on another machine."""
    monkeypatch.setattr(lock, "_is_alive_locally", lambda token: None)


@pytest.mark.parametrize("job_fixture", ["job", "s3_job"])
def test_live_holder_blocks_and_killed_holder_does_not(request, job_fixture, caplog):
    caplog.set_level(logging.INFO, "dgbt")
    job = request.getfixturevalue(job_fixture)
    directory = StoragePath.from_url(job.output_url, job.storage_options)
    script = HOLDER_SCRIPT.format(url=job.output_url, storage_options=job.storage_options)
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"acquired\n"
        with pytest.raises(JobBusyError), acquire_lock(directory):
            pass
        holder.kill()
    with acquire_lock(directory) as check_lock:
        check_lock()
    assert "Waiting" not in caplog.text


def test_remote_holder_with_heartbeat_blocks(s3_directory, remote_holder, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "dgbt")
    monkeypatch.setattr(lock, "HEARTBEAT_SECONDS", 0.1)
    with acquire_lock(s3_directory), pytest.raises(JobBusyError), acquire_lock(s3_directory):
        pass
    assert "Waiting up to 60 s for a heartbeat" in caplog.text


def test_holder_without_heartbeat_loses_lock_and_cannot_publish(s3, remote_holder, monkeypatch):
    monkeypatch.setattr(lock._Lease, "_send_heartbeats", lambda self: None)
    monkeypatch.setattr(lock, "LEASE_SECONDS", 0.01)
    monkeypatch.setattr(lock, "HEARTBEAT_SECONDS", 0.01)
    registry = ModelRegistry(s3.url, s3.options)
    with registry.acquire_lock() as expired_holder, registry.acquire_lock() as new_holder:
        with pytest.raises(JobBusyError):
            expired_holder.set_live_run("2025-01-01.1", [], [])
        new_holder.set_live_run("2025-01-02.1", [], [])
    assert registry.read_pointer().run_id == "2025-01-02.1"


def test_compare_and_swap_requires_current_version(s3_directory):
    path = s3_directory / "live.json"
    missing = read_versioned(path)
    assert compare_and_swap(path, missing, b"first")
    assert not compare_and_swap(path, missing, b"conflicting")
    first = read_versioned(path)
    assert compare_and_swap(path, first, b"second")
    assert compare_and_swap(path, first, b"second"), "a write that is retried after a lost response must succeed"
    assert not compare_and_swap(path, first, b"conflicting")
    assert read_versioned(path).content == b"second"


def test_store_without_conditional_writes_is_rejected(s3_directory, monkeypatch):
    pipe_file = s3_directory.filesystem.pipe_file
    monkeypatch.setattr(s3_directory.filesystem, "pipe_file", lambda path, content, **_: pipe_file(path, content))
    with pytest.raises(ResourceError, match="ignores conditional writes"), acquire_lock(s3_directory):
        pass
