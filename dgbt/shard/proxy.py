"""The coordinator's connection to the shards."""

from typing import Any

from dgbt.shard.protocol import ShardGroup
from dgbt.shard.requests import Request, RequestBatch


class ShardProxy:
    """Sends requests to all shards, batching them to save round trips and passes over the rows."""

    def __init__(self, shards: ShardGroup) -> None:
        self._shards = shards
        self._pending: list[Request[Any]] = []

    def enqueue(self, request: Request[Any]) -> None:
        """Defer `request` until the next call, and discard its reply."""
        self._pending.append(request)

    def call[Reply](self, request: Request[Reply]) -> Reply:
        """Send the deferred requests and then `request`, and return its merged reply."""
        reply: Reply = self._send(request)[-1]
        return reply

    def call_pair[First, Second](self, first: Request[First], second: Request[Second]) -> tuple[First, Second]:
        """Send the deferred requests and then these two, and return both merged replies."""
        replies = self._send(first, second)
        return replies[-2], replies[-1]

    def _send(self, *requests: Request[Any]) -> tuple[Any, ...]:
        batch = RequestBatch((*self._pending, *requests))
        self._pending = []
        return self._shards.call(batch)
