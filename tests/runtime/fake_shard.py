"""A minimal shard with its requests and coordinator tasks, and faults that can be injected at exact points."""

import os
import signal
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dgbt.runtime.dask import shard_server


class FakePartition(NamedTuple):
    """A partition that has row counts but no data."""

    n_train: int
    n_validation: int = 0


PARTITIONS = [FakePartition(n_rows) for n_rows in range(1, 13)]
N_TOTAL_ROWS = sum(partition.n_train for partition in PARTITIONS)
N_ROUNDS = 6
FAULT_ROUND = 3
EXPECTED_EVENTS = [(round_index, N_TOTAL_ROWS) for round_index in range(N_ROUNDS)]  # of `run_rounds`


def kill_process():
    """Kill the calling process with SIGKILL."""
    os.kill(os.getpid(), signal.SIGKILL)


def suspend_process():
    """Suspend the calling process with SIGSTOP."""
    os.kill(os.getpid(), signal.SIGSTOP)


def is_coordinator():
    """Return whether a shard server in this process has run a coordinator task."""
    return any(server._coordinator for server in shard_server._servers.values())


@dataclass
class OneShotFault:
    """An identity function that calls `action` once in the whole cluster, and writes that process's ID to `pid_file`.

    If `on_coordinator` is True or False, only the coordinator's worker or only another worker triggers it.
    """

    pid_file: Path
    action: object
    on_coordinator: bool | None = None

    def __call__(self, value=None):
        if self.on_coordinator is None or self.on_coordinator == is_coordinator():
            try:
                with self.pid_file.open("x") as file:
                    file.write(str(os.getpid()))
            except FileExistsError:
                return value
            self.action()
        return value


class FakeShard:
    """A shard that only records its partitions. It calls `on_load` before each load."""

    def __init__(self, resources, on_load=None):
        self.resources = resources
        self.on_load = on_load
        self.partitions = {}
        self.closed = threading.Event()

    @property
    def n_rows(self):
        """The number of training rows in the loaded partitions."""
        return sum(partition.n_train for partition in self.partitions.values())

    def load(self, partitions):
        """Add `partitions`, none of which may be loaded already."""
        assert partitions.keys().isdisjoint(self.partitions)
        if self.on_load:
            self.on_load()
        self.partitions |= partitions

    def drop(self, partition_indices):
        """Remove these partitions."""
        for index in partition_indices:
            del self.partitions[index]

    def handle(self, request):
        """Return the reply to `request`."""
        return request.compute_reply(self)

    def close(self):
        """Unblock any `BlockUntilClosed` request."""
        self.closed.set()


@dataclass
class CountRows:
    """A request for the row count, which calls `action` on each shard first."""

    action: object = None

    def compute_reply(self, shard):
        """Return the row count, repeated in an array that is large enough to be sent out of band."""
        if self.action:
            self.action()
        return np.full(20_000, shard.n_rows)

    def merge(self, first, second):
        """Add in place, which fails if a received array is read-only."""
        first += second
        return first


class ShardDescription(NamedTuple):
    """The reply of one shard to `DescribeShards`."""

    n_rows: int
    resources: object


class DescribeShards:
    """A request for the description of each shard, by process ID."""

    def compute_reply(self, shard):
        """Return the description of `shard`."""
        return {os.getpid(): ShardDescription(shard.n_rows, shard.resources)}

    def merge(self, first, second):
        """Return the union of two replies."""
        return first | second


class BlockUntilClosed(DescribeShards):
    """A request that returns only when the shard is closed."""

    def compute_reply(self, shard):
        """Wait until `shard` is closed."""
        shard.closed.wait()
        return {}


def run_rounds(shards, events, action=None):
    """Yield the index and the total row count of each remaining round. Shards call `action` in `FAULT_ROUND`."""
    for round_index in range(len(events), N_ROUNDS):
        request = CountRows(action if round_index == FAULT_ROUND else None)
        yield round_index, int(shards.call(request)[-1])


def poll_shards(shards, events):
    """Yield the descriptions of all shards, indefinitely."""
    while True:
        yield shards.call(DescribeShards())
        time.sleep(0.02)


def block_in_request(shards, events):
    """Yield "started", and then block until the shards are closed."""
    yield "started"
    yield shards.call(BlockUntilClosed())


def get_leaked_resources(dask_worker):
    """Return the shard servers, tasks, dgbt threads and scratch files that exist on a worker."""
    threads = [thread.name for thread in threading.enumerate() if thread.name.startswith("dgbt")]
    files = [str(path) for path in Path(dask_worker.local_directory).rglob("*") if path.is_file()]
    return [*shard_server._servers, *dask_worker.state.tasks, *threads, *files]
