"""A session on Dask, with its single recovery path.

After any change, such as a lost worker, a new worker or a failed request, the session assigns the partitions to the
available servers and restarts the coordinator task from the events received so far.
"""

import logging
from collections import Counter
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any

from dgbt.errors import ClusterError, ResourceError
from dgbt.kernels.compilation_log import record_compilation
from dgbt.preprocessing.partitions import IndexedPartition
from dgbt.runtime.assignment import assign_partitions
from dgbt.runtime.dask.coordinator import CoordinatorStatus
from dgbt.runtime.dask.rpc import RetryableError, ServerAddress
from dgbt.runtime.dask.server_pool import ShardServerPool
from dgbt.runtime.dask.shard_server import AttemptPlan, WorkerResources
from dgbt.runtime.resources import check_disk_space
from dgbt.shard.memory import ResourceRequirement, RowFootprint
from dgbt.shard.protocol import CoordinatorTask, ShardGroup

logger = logging.getLogger(__name__)

_MAX_CONSECUTIVE_FAILURES = 5  # with no event between them
_WORKERS_PER_EXTRA_FAILURE = 4  # a larger cluster is allowed more failures
_TREE_FAN_OUT = 2  # no server receives more replies to a request than this, however large the cluster is

type _Servers = Mapping[ServerAddress, WorkerResources]


def _run_empty_task(shards: ShardGroup, events: Sequence[Any]) -> Iterator[Any]:
    """Act as a `CoordinatorTask` that sends no request and yields no event."""
    return iter(())


class DaskSession:
    """A `Session` whose shards hold `partitions` on the servers of `pool`."""

    def __init__(self, pool: ShardServerPool, partitions: Sequence[IndexedPartition], footprint: RowFootprint) -> None:
        self._pool = pool
        self._partitions = partitions
        self._footprint = footprint
        self._assignment: dict[ServerAddress, list[int]] = {}
        self._peak_scratch_bytes: Counter[ServerAddress] = Counter()  # a scratch file never shrinks
        self._attempt = 0

    def load_partitions(self) -> None:
        """Load the partitions now, by running an empty coordinator task."""
        list(self.run(_run_empty_task))

    def run(self, task: CoordinatorTask, events: Sequence[Any] = ()) -> Generator[Any]:
        """Run `task` on a worker and yield each of its events after `events` once, restarting it when necessary.

        Raises ClusterError if too many consecutive attempts fail without producing an event.
        """
        events = list(events)
        n_failures = 0
        while True:
            try:
                with closing(self._run_attempt(task, events)) as statuses:
                    for status in statuses:
                        if status.events:
                            n_failures = 0
                        events += status.events
                        yield from status.events
                        if status.error:
                            raise status.error
                        if status.is_complete:
                            return
            except RetryableError as error:
                n_failures += 1
                if n_failures >= _MAX_CONSECUTIVE_FAILURES + len(self._assignment) // _WORKERS_PER_EXTRA_FAILURE:
                    raise ClusterError(
                        f"Training failed {n_failures} consecutive times without completing a round. The last "
                        f"failure: {error}. See that worker's log. If workers die, the usual cause is too little "
                        "memory."
                    ) from error
                logger.warning("Resuming from the last completed round after a failure: %s.", error)

    def _run_attempt(self, task: CoordinatorTask, events: Sequence[Any]) -> Generator[CoordinatorStatus]:
        """Yield the statuses of one attempt, until the task ends or pauses so that a new server can join."""
        servers = self._update_assignment()
        reduction_tree = self._order_servers(servers)
        root_server = reduction_tree[0]
        self._attempt += 1
        attempt = self._attempt
        plan_arguments = {
            server: (attempt, plan) for server, plan in self._plan_attempt(reduction_tree, servers).items()
        }
        self._pool.call_servers("begin_attempt", plan_arguments, required_servers=reduction_tree)

        def call_root(method: str, *arguments: Any) -> Any:
            return self._pool.call_servers(
                method, {root_server: (attempt, *arguments)}, required_servers=reduction_tree
            )[0]

        has_stopped = False
        try:
            min_memory = min(servers[server].shard_resources.memory for server in reduction_tree)
            call_root("start_coordinator", task, events, min_memory)
            while not has_stopped:
                should_pause = self._pool.has_new_server(servers)
                status: CoordinatorStatus = call_root("poll_coordinator", should_pause)
                has_stopped = status.has_stopped
                if status.has_compiled:
                    record_compilation()
                yield status
        finally:
            if not has_stopped and root_server in self._pool:
                self._pool.submit_call(root_server, "cancel_attempt", attempt)

    def _update_assignment(self) -> _Servers:
        """Assign the partitions to the servers that respond, and return those servers.

        If the loss of a worker has left too little scratch space, this waits for a new worker.
        """
        row_counts = [partition.n_train + partition.n_validation for partition in self._partitions]
        while True:
            servers = self._pool.wait_for_servers()
            if servers.keys() == self._assignment.keys():
                return servers
            assignment = assign_partitions(row_counts, self._estimate_speeds(servers), self._assignment)
            scratch_bytes = Counter(
                {server: self._get_requirement(assignment[server], servers[server]).scratch_bytes for server in servers}
            )
            additional_bytes = scratch_bytes - self._peak_scratch_bytes
            try:
                check_disk_space((servers[server].disk, size) for server, size in additional_bytes.items())
            except ResourceError:
                is_first_assignment = not self._assignment
                if is_first_assignment or not self._pool.wait_for_new_server(servers):
                    raise
            else:
                self._assignment = assignment
                self._peak_scratch_bytes |= scratch_bytes
                return servers

    def _estimate_speeds(self, servers: _Servers) -> dict[ServerAddress, float]:
        """Return each server's thread count, reduced by up to half if it would stream its rows from disk."""
        n_total_threads = sum(resources.shard_resources.threads for resources in servers.values())
        n_train = sum(partition.n_train for partition in self._partitions)
        n_validation = sum(partition.n_validation for partition in self._partitions)
        speeds = {}
        for server, resources in servers.items():
            n_threads = resources.shard_resources.threads
            requirement = self._footprint.get_requirement(
                n_train * n_threads // n_total_threads,
                n_validation * n_threads // n_total_threads,
                resources.shard_resources,
            )
            streamed_fraction = requirement.scratch_bytes / (requirement.scratch_bytes + requirement.memory_bytes)
            speeds[server] = n_threads / (1 + streamed_fraction)
        return speeds

    def _order_servers(self, servers: _Servers) -> list[ServerAddress]:
        """Return the servers that hold partitions, in breadth-first order. The root has the most memory."""
        sorted_servers = sorted(servers, key=lambda server: -servers[server].shard_resources.memory)
        return [server for server in sorted_servers if self._assignment[server]] or sorted_servers[:1]

    def _plan_attempt(self, reduction_tree: list[ServerAddress], servers: _Servers) -> dict[ServerAddress, AttemptPlan]:
        plans = {}
        for position, server in enumerate(reduction_tree):
            indices = self._assignment[server]
            first_child = _TREE_FAN_OUT * position + 1
            plans[server] = AttemptPlan(
                partitions={index: self._partitions[index] for index in indices},
                # Twice its rows, since it may have to take over the partitions of a lost worker.
                reserved_memory=self._get_requirement([*indices, *indices], servers[server]).memory_bytes,
                children=reduction_tree[first_child : first_child + _TREE_FAN_OUT],
            )
        return plans

    def _get_requirement(self, indices: Sequence[int], resources: WorkerResources) -> ResourceRequirement:
        partitions = [self._partitions[index] for index in indices]
        return self._footprint.get_partition_requirement(partitions, resources.shard_resources)
