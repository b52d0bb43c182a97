"""The Dask client of a run: the one that the options name, the current one, or one for a new local cluster."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.machinery import ModuleSpec

import dask
from distributed import Client, LocalCluster, get_worker, worker_client
from distributed.deploy import Cluster  # type: ignore[attr-defined]

from dgbt.errors import ClusterError, OptionError
from dgbt.options import RunOptions
from dgbt.runtime.dask import compat
from dgbt.runtime.resources import MIN_WORKER_MEMORY_LIMIT, check_memory_limit, get_local_worker_limits

_LOOPBACK_HOST = "127.0.0.1"
_LOCAL_CLUSTER_CONFIG = {
    "distributed.deploy.lost-worker-timeout": "1h",  # otherwise a nanny can be closed in the middle of a restart
    "distributed.worker.memory.pause": False,  # shards stay within their budget, and a pause would not free any memory
}
_IGNORE_SIGINT_SCRIPT = "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)"  # the client handles Ctrl-C


@contextmanager
def open_client(options: RunOptions) -> Iterator[Client | None]:
    """Yield the Dask client that `options` select, or None if they select no cluster and no client is current.

    A client or cluster that is created here is closed when the context exits.

    Raises
    ------
    OptionError
        If `client` is not valid, or is combined with `workers`.
    ClusterError
        If the scheduler cannot be reached, or the client is closed or asynchronous.
    ResourceError
        If the memory limit is too small for a worker.
    """
    if options.client is not None and options.workers:
        raise OptionError(
            f"Pass either client or workers={options.workers}: client selects a running cluster, and workers "
            "starts a new one."
        )
    with ExitStack() as stack:
        client = options.client
        if options.workers:
            client = stack.enter_context(_start_local_cluster(options))
        elif _is_inside_task():
            # This also releases the calling task's thread slot, which dgbt's tasks may need.
            task_client = stack.enter_context(worker_client())
            client = client or task_client
        elif client is None:
            client = _get_current_client()

        if isinstance(client, str | Cluster):
            client = stack.enter_context(_connect_to_scheduler(client))
        if client is not None:
            _check_client(client)
            if options.memory_limit:
                check_memory_limit(options.memory_limit, MIN_WORKER_MEMORY_LIMIT)
        yield client


def _is_inside_task() -> bool:
    try:
        get_worker()
    except ValueError:
        return False
    return True


def _get_current_client() -> Client | None:
    try:
        client: Client = Client.current()
    except ValueError:
        return None
    return client


def _connect_to_scheduler(address: str | Cluster) -> Client:
    try:
        return Client(address, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise ClusterError(
            f"Cannot reach a Dask scheduler at {address!r}: {error}. Check the address, and that the scheduler is "
            "running."
        ) from None


def _check_client(client: object) -> None:
    if not isinstance(client, Client):
        raise OptionError(f"Option client={client!r} is not valid: expected a Dask client or a scheduler's address.")
    if client.asynchronous:
        raise ClusterError("An asynchronous Dask client cannot be used here. Call dgbt through asyncio.to_thread.")
    if client.status != "running":
        raise ClusterError(f"The Dask client is {client.status}. Pass a connected client.")


@contextmanager
def _start_local_cluster(options: RunOptions) -> Iterator[Cluster]:
    n_threads, memory_limit = get_local_worker_limits(options)
    with (
        _skip_main_module_import(),
        _restore_environment(compat.get_nanny_variable_names()),
        dask.config.set(_LOCAL_CLUSTER_CONFIG),
        LocalCluster(
            n_workers=options.workers,
            threads_per_worker=n_threads,
            memory_limit=memory_limit,
            host=_LOOPBACK_HOST,
            dashboard_address=None,
            # The scheduler's HTTP health check listens on this address even without a dashboard.
            scheduler_kwargs={"dashboard_address": f"{_LOOPBACK_HOST}:0"},
            preload=[_IGNORE_SIGINT_SCRIPT],
            silence_logs=logging.CRITICAL,
        ) as cluster,
    ):
        yield cluster


@contextmanager
def _skip_main_module_import() -> Iterator[None]:
    """Prevent spawned workers from importing the user's script, which therefore needs no `__main__` guard."""
    main_module = sys.modules["__main__"]
    original_spec = getattr(main_module, "__spec__", None)
    # multiprocessing imports the main module in each child process, unless its spec has this name.
    main_module.__spec__ = ModuleSpec("__main__", None)
    try:
        yield
    finally:
        main_module.__spec__ = original_spec


@contextmanager
def _restore_environment(names: list[str]) -> Iterator[None]:
    """Undo any change to the environment variables `names` when the context exits."""
    original_values = {name: os.environ[name] for name in names if name in os.environ}
    try:
        yield
    finally:
        for name in names:
            os.environ.pop(name, None)
        os.environ.update(original_values)
