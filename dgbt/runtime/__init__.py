"""The runtimes that execute passes over the data and hold shards: the calling process, or a Dask cluster."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from dgbt.options import RunOptions
from dgbt.runtime.base import Runtime
from dgbt.runtime.local import LocalRuntime

__all__ = ["Runtime", "open_runtime"]


@contextmanager
def open_runtime(options: RunOptions) -> Iterator[Runtime]:
    """Open the runtime that `options` select.

    That is a Dask cluster if `client` or `workers` is set or a Dask client is current, and otherwise the calling
    process. A cluster that is started for `workers` is closed when the context exits.

    Raises
    ------
    OptionError
        If `client` is not valid, or is combined with `workers`.
    ClusterError
        If the scheduler cannot be reached.
    ResourceError
        If the memory limit is too small, or `cache_dir` is not writable.
    """
    # Importing `distributed` is slow, and no client can be current in a process that has not imported it.
    if options.client is None and not options.workers and "distributed" not in sys.modules:
        yield LocalRuntime(options)
        return

    from dgbt.runtime.dask.client import open_client
    from dgbt.runtime.dask.runtime import DaskRuntime

    with open_client(options) as client:
        yield LocalRuntime(options) if client is None else DaskRuntime(client, options)
