"""The interfaces between the boosting code and a runtime.

A coordinator task is a generator that sends requests to the shards and yields events to the client. Given the events
so far, it can restart from any point and yields the same events as an uninterrupted run. A runtime therefore handles
a lost worker, a new worker and a lost coordinator in one way: it ensures that exactly one shard holds each partition,
and restarts the task.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from dgbt.preprocessing.partitions import IndexedPartition
from dgbt.shard.requests import Request


@dataclass(frozen=True)
class ShardResources:
    """The resources that one shard may use."""

    threads: int
    memory: int  # bytes for all of its allocations; rows that do not fit are streamed from `scratch_directory`
    scratch_directory: Path  # an existing directory, in which the shard creates only unnamed files


class Shard(Protocol):
    """Holds the binned rows of some partitions. Calls must not overlap, except that `close` may interrupt another."""

    def load(self, partitions: dict[int, IndexedPartition]) -> None:
        """Read and bin `partitions`, which are keyed by their global index, in addition to those already held."""

    def drop(self, partition_indices: Sequence[int]) -> None:
        """Release the rows of these partitions."""

    def handle[Reply](self, request: Request[Reply]) -> Reply | None:
        """Return the reply for the rows held, which may be None if there are none. The caller owns the reply."""

    def close(self) -> None:
        """Release all rows, threads and scratch files."""


class ShardGroup(Protocol):
    """All shards together, as the coordinator sees them."""

    @property
    def resources(self) -> ShardResources:
        """The resources that the coordinator may use for its own work, between requests."""

    def call[Reply](self, request: Request[Reply]) -> Reply:
        """Send `request` to every shard exactly once, and return the merged reply, which the caller owns."""


# Both must be picklable, and so must a task's events.
type ShardFactory = Callable[[ShardResources], Shard]
type CoordinatorTask = Callable[[ShardGroup, Sequence[Any]], Iterator[Any]]
