"""Mutual exclusion of runs in one output directory, on a local disk or on S3. A dead run's lock blocks no other run."""

import hashlib
import json
import logging
import os
import socket
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from dgbt.errors import JobBusyError, ResourceError
from dgbt.jobs.compare_and_swap import VersionedContent, compare_and_swap, read_versioned
from dgbt.utils.filesystem import StoragePath

logger = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 5.0
LEASE_SECONDS = 60.0
_POLLS_PER_HEARTBEAT = 5
_LOCK_FILE_NAME = ".lock"
_RELEASED_LEASE = b"{}"

type LockCheck = Callable[[], None]  # raises JobBusyError if the lock has been lost


def acquire_lock(directory: StoragePath) -> AbstractContextManager[LockCheck]:
    """Return a context that holds the lock on `directory`, and yields a function that checks that it is still held.

    Entering it raises JobBusyError if another run holds the lock, and `ResourceError` if the directory is not
    writable or its store ignores conditional writes.
    """
    return _acquire_file_lock(directory) if directory.is_local else _Lease(directory).acquire()


@contextmanager
def _acquire_file_lock(directory: StoragePath) -> Iterator[LockCheck]:
    """Hold an operating system lock, which cannot be lost and is released when the process dies."""
    file_lock = FileLock((directory / _LOCK_FILE_NAME).path, timeout=0)
    with directory.translate_errors("write to", ResourceError):
        try:
            file_lock.acquire()
        except Timeout:
            raise JobBusyError(f"Another run holds {directory}.") from None
    try:
        yield lambda: None
    finally:
        file_lock.release()


class _LeaseHolder(NamedTuple):
    token: str
    host: str
    pid: int


class _Lease:
    """A lock on an object store, in a file that its holder rewrites at each heartbeat.

    Other runs only observe whether the file changes, so no clocks are compared. The holder also locks a local file,
    so that a run on the same machine can detect immediately whether it is alive.
    """

    def __init__(self, directory: StoragePath) -> None:
        self._directory = directory
        self._path = directory / _LOCK_FILE_NAME
        self._token = uuid.uuid4().hex
        self._write_lock = threading.Lock()
        self._released = threading.Event()

    @contextmanager
    def acquire(self) -> Iterator[LockCheck]:
        """Hold the lease, and yield a function that renews it or raises JobBusyError."""
        local_lock_path = _get_local_lock_path(self._token)
        try:
            with FileLock(local_lock_path):
                self._claim_lease()
                heartbeat_thread = threading.Thread(target=self._send_heartbeats, name="dgbt-lease", daemon=True)
                heartbeat_thread.start()
                try:
                    self._check_conditional_writes()
                    yield self._renew_lease
                finally:
                    self._released.set()
                    heartbeat_thread.join()
                    with suppress(JobBusyError, ResourceError):  # a lease that is not released expires
                        self._replace_lease(_RELEASED_LEASE)
        finally:
            local_lock_path.unlink(missing_ok=True)

    def _claim_lease(self) -> None:
        lease = read_versioned(self._path)
        if holder := _parse_holder(lease):
            is_alive = _is_alive_locally(holder.token)
            if is_alive is None:
                logger.info("Waiting up to %g s for a heartbeat from the run on %s.", LEASE_SECONDS, holder.host)
                is_alive = self._wait_for_change(lease)
            if is_alive:
                raise JobBusyError(f"Another run holds {self._directory}: process {holder.pid} on {holder.host}.")
        if not compare_and_swap(self._path, lease, self._serialize_lease()):
            raise JobBusyError(f"Another run has just acquired the lock on {self._directory}.")

    def _wait_for_change(self, lease: VersionedContent) -> bool:
        """Return whether the file changes from `lease` before that expires."""
        deadline = time.monotonic() + LEASE_SECONDS
        while time.monotonic() < deadline:
            time.sleep(HEARTBEAT_SECONDS / _POLLS_PER_HEARTBEAT)
            if read_versioned(self._path) != lease:
                return True
        return False

    def _check_conditional_writes(self) -> None:
        """Raise ResourceError if the store accepts a write that expects no file, or one that expects another ETag."""
        with self._write_lock:
            for incorrect_version in (None, "0" * 32):
                if compare_and_swap(self._path, VersionedContent(None, incorrect_version), self._serialize_lease()):
                    raise ResourceError(f"The store at {self._directory} ignores conditional writes, which jobs need.")

    def _send_heartbeats(self) -> None:
        while not self._released.wait(HEARTBEAT_SECONDS):
            with suppress(JobBusyError, ResourceError):  # the run detects a lost lease before its next write
                self._renew_lease()

    def _renew_lease(self) -> None:
        self._replace_lease(self._serialize_lease())

    def _replace_lease(self, content: bytes) -> None:
        with self._write_lock:
            lease = read_versioned(self._path)
            holder = _parse_holder(lease)
            if holder is None or holder.token != self._token or not compare_and_swap(self._path, lease, content):
                raise JobBusyError(
                    f"Lost the lock on output.path={self._directory}: the lease was not renewed within "
                    f"{LEASE_SECONDS:g} s and another run acquired it."
                )

    def _serialize_lease(self) -> bytes:
        """Return the content of the lock file. "beat" is random, so that every write changes the file's ETag."""
        lease = {"token": self._token, "host": socket.gethostname(), "pid": os.getpid(), "beat": uuid.uuid4().hex}
        return json.dumps(lease).encode()


def _parse_holder(lease: VersionedContent) -> _LeaseHolder | None:
    fields = json.loads(lease.content or _RELEASED_LEASE)
    return _LeaseHolder(fields["token"], fields["host"], fields["pid"]) if fields else None


def _get_local_lock_path(token: str) -> Path:
    return Path(tempfile.gettempdir()) / f"dgbt-{hashlib.sha256(token.encode()).hexdigest()[:32]}.lock"


def _is_alive_locally(token: str) -> bool | None:
    """Return whether the holder of `token` is alive, or None if its local lock file is not accessible here."""
    path = _get_local_lock_path(token)
    if not os.access(path, os.W_OK):
        return None
    try:
        with FileLock(path, timeout=0):
            path.unlink(missing_ok=True)
            return False
    except Timeout:
        return True
