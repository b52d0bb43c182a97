"""The options for reading data and running work, which training, prediction and evaluation share."""

from pathlib import Path
from typing import Any

from pydantic import ByteSize

from dgbt.options.base import BaseOptions, Integer, Number, Scope, define_option


class RunOptions(BaseOptions):
    """The options of every call that reads data."""

    client: Any = define_option(
        None,
        "Running",
        "A Dask client or a scheduler's address. By default, the current client is used if there is one.",
        Scope.RUN,
    )
    workers: Integer | None = define_option(
        None, "Running", "Start a local Dask cluster with this many workers.", Scope.RUN, ge=1
    )
    threads: Integer | None = define_option(
        None, "Running", "The number of threads in this process, or in each worker.", Scope.RUN, ge=1
    )
    memory_limit: ByteSize | None = define_option(
        None, "Running", "The memory limit of this process, or of each worker, such as '4GB'.", Scope.RUN, gt=0
    )
    cache_dir: Path | None = define_option(
        None, "Running", "A local directory for data that does not fit in memory.", Scope.RUN
    )
    worker_timeout: Number = define_option(
        30.0, "Running", "A worker is considered lost after this many seconds without a heartbeat.", Scope.RUN, ge=2
    )
    worker_wait: Number = define_option(
        180.0, "Running", "The number of seconds to wait for a worker when the cluster has none.", Scope.RUN, gt=0
    )
    progress: bool = define_option(True, "Running", "Show progress and messages on standard error.", Scope.RUN)

    filters: Any = define_option(
        None, "Reading", "Read only the rows that match, such as `[('year', '>=', 2024)]`.", Scope.DATASET
    )
    storage_options: dict[str, Any] | None = define_option(
        None, "Reading", "Arguments for fsspec, such as credentials. They are never stored.", Scope.RUN, repr=False
    )
