"""The client's side of the shard servers: one per healthy worker, started and released as workers join and leave."""

import asyncio
import concurrent.futures
import uuid
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Future
from time import monotonic
from typing import Any

import distributed

from dgbt.runtime.dask import compat
from dgbt.runtime.dask.rpc import (
    OPERATION,
    Message,
    RetryableError,
    ServerAddress,
    decode_message,
    encode_message,
    translate_connection_errors,
)
from dgbt.runtime.dask.shard_server import WorkerResources, install_handler, run_server
from dgbt.runtime.dask.tasks import WorkersKilledError, fetch_result, make_versioned_task
from dgbt.runtime.dask.worker_monitor import WorkerMonitor
from dgbt.shard.protocol import ShardFactory

_JOIN_TIMEOUT = 10.0  # seconds that an attempt waits for a new server; a slower one joins between rounds
_SHUTDOWN_TIMEOUT = 2.0  # seconds to wait for servers to close their shards; a cancelled server also closes its shard
_SERVER_TASK_PRIORITY = 1000  # so that a server is not queued behind the other tasks of a busy cluster

# The exponential backoff between health checks of a server that has not started yet.
_INITIAL_RETRY_DELAY = 0.005
_MAX_RETRY_DELAY = 1.0
_RETRY_DELAY_FACTOR = 1.3


class _ServerHandle:
    """The Dask tasks that run one shard server, and the latest health check of that server."""

    def __init__(self, monitor: WorkerMonitor, worker_address: str, create_shard: ShardFactory) -> None:
        self.address = ServerAddress(worker_address, uuid.uuid4().hex)
        self._monitor = monitor
        host = monitor.healthy_workers[worker_address].host
        n_host_workers = sum(worker.host == host for worker in monitor.healthy_workers.values())
        self._handler_task = self._submit_task("dgbt-install-handler", install_handler)
        self._server_task = self._submit_task(
            "dgbt-host", run_server, self.address.server_id, create_shard, monitor.limits, n_host_workers
        )
        self.health_check = monitor.submit_coroutine(self._check_health())
        self.health_check_deadline = monotonic() + _JOIN_TIMEOUT

    def restart_health_check(self) -> None:
        """Start a new health check, unless one is still pending."""
        if self.health_check.done():
            self.health_check = self._monitor.submit_coroutine(self._check_health())
            self.health_check_deadline = monotonic() + self._monitor.options.worker_timeout

    async def call_method(self, method: str, arguments: Message) -> Message:
        """Call a method of the server through the scheduler, since the client may be unable to reach workers."""
        address, server_id = self.address
        with translate_connection_errors(address):
            reply: Message = await compat.call_through_scheduler(
                self._monitor.client, address, OPERATION, server_id=server_id, method=method, arguments=arguments
            )
        return reply

    def release_tasks(self) -> None:
        """Release the Dask tasks, which makes the server shut down."""
        self.health_check.cancel()
        self._handler_task.release()
        self._server_task.release()

    def _submit_task(self, prefix: str, function: Callable[..., None], *arguments: Any) -> distributed.Future[None]:
        task: distributed.Future[None] = self._monitor.client.submit(
            make_versioned_task(function, *arguments),
            key=f"{prefix}-{self.address.server_id}",
            workers=[self.address.worker_address],
            priority=_SERVER_TASK_PRIORITY,
        )
        return task

    async def _check_health(self) -> WorkerResources:
        """Wait until the server responds, and return its resources."""
        delay = _INITIAL_RETRY_DELAY
        while True:
            try:
                await fetch_result(self._handler_task)
                if self._server_task.done():
                    await fetch_result(self._server_task)  # raises the error that prevented the server from starting
                resources: WorkerResources = decode_message(await self.call_method("get_resources", encode_message(())))
            except RetryableError, WorkersKilledError:
                delay = min(_MAX_RETRY_DELAY, delay * _RETRY_DELAY_FACTOR)
                await asyncio.sleep(delay)
            else:
                return resources


class ShardServerPool:
    """The shard servers of one session, synchronized with the healthy workers of `monitor`."""

    def __init__(self, monitor: WorkerMonitor, create_shard: ShardFactory) -> None:
        self._monitor = monitor
        self._create_shard = create_shard
        self._handles: dict[str, _ServerHandle] = {}  # by worker address

    def __contains__(self, server: ServerAddress) -> bool:
        handle = self._handles.get(server.worker_address)
        return handle is not None and handle.address == server

    def get_ready_servers(self) -> dict[ServerAddress, WorkerResources]:
        """Return the resources of the servers that have passed their latest health check."""
        self._update_handles()
        return {
            handle.address: handle.health_check.result()
            for handle in self._handles.values()
            if handle.health_check.done()
        }

    def wait_for_servers(self) -> dict[ServerAddress, WorkerResources]:
        """Health-check every server, and return the resources of those that respond.

        Blocks until at least one responds and each of the others has responded or timed out. Raises ClusterError
        if none responds within `worker_wait` seconds.
        """
        self._monitor.poll_workers()
        for handle in self._handles.values():
            handle.restart_health_check()
        wait_start = monotonic()
        scale_up_task = None
        try:
            while True:
                ready_servers = self.get_ready_servers()
                pending_handles = [handle for handle in self._handles.values() if handle.address not in ready_servers]
                if not ready_servers:
                    self._monitor.check_wait_timeout(wait_start)
                elif all(handle.health_check_deadline < monotonic() for handle in pending_handles):
                    return ready_servers
                if not self._handles and scale_up_task is None:  # any pending task makes an adaptive cluster scale up
                    scale_up_task = self._monitor.client.submit(int, key=f"dgbt-wait-{uuid.uuid4().hex}")
                self._monitor.wait_and_poll(handle.health_check for handle in pending_handles)
        finally:
            if scale_up_task is not None:
                scale_up_task.release()

    def has_new_server(self, known_servers: Collection[ServerAddress]) -> bool:
        """Return whether a server that is not in `known_servers` is ready."""
        return any(server not in known_servers for server in self.get_ready_servers())

    def wait_for_new_server(self, known_servers: Collection[ServerAddress]) -> bool:
        """Wait up to `worker_wait` seconds for a server outside `known_servers`, and return whether one is ready."""
        deadline = monotonic() + self._monitor.options.worker_wait
        while not self.has_new_server(known_servers) and monotonic() < deadline:
            self._monitor.wait_and_poll()
        return monotonic() < deadline

    def call_servers(
        self,
        method: str,
        arguments: Mapping[ServerAddress, tuple[Any, ...]],
        required_servers: Collection[ServerAddress],
    ) -> list[Any]:
        """Call `method` concurrently on each server in `arguments`, and return the results in the same order.

        Raises the exception of a failed call, or `RetryableError` as soon as one of `required_servers` is lost.
        """
        self._check_servers(required_servers)
        calls = [self.submit_call(server, method, *values) for server, values in arguments.items()]
        try:
            while pending_calls := [call for call in calls if not call.done()]:
                self._check_servers(required_servers)
                self._monitor.wait_and_poll(pending_calls)
            return [decode_message(call.result()) for call in calls]
        finally:
            for call in calls:
                call.cancel()

    def submit_call(self, server: ServerAddress, method: str, *arguments: Any) -> Future[Message]:
        """Start calling `method(*arguments)` on `server`, without waiting for the reply."""
        handle = self._handles[server.worker_address]
        return self._monitor.submit_coroutine(handle.call_method(method, encode_message(arguments)))

    def close(self) -> None:
        """Shut down every server and release its tasks."""
        try:
            if self._monitor.client.status == "running":
                servers = [handle.address for handle in self._handles.values() if handle.health_check.done()]
                calls = [self.submit_call(server, "shutdown") for server in servers]
                for call in concurrent.futures.wait(calls, _SHUTDOWN_TIMEOUT).not_done:
                    call.cancel()
        finally:
            for handle in self._handles.values():
                handle.release_tasks()

    def _check_servers(self, required_servers: Collection[ServerAddress]) -> None:
        self._update_handles()
        for server in required_servers:
            if server not in self:
                is_unresponsive = server.worker_address in self._monitor.unhealthy_workers
                reason = "stopped responding" if is_unresponsive else "was lost"
                raise RetryableError(f"worker {server.worker_address} {reason}")

    def _update_handles(self) -> None:
        """Release the servers of workers that are no longer healthy, and start one on each new healthy worker."""
        healthy_addresses = self._monitor.healthy_workers.keys()
        for address in self._handles.keys() - healthy_addresses:
            self._handles.pop(address).release_tasks()
        for address in healthy_addresses - self._handles.keys():
            self._handles[address] = _ServerHandle(self._monitor, address, self._create_shard)
