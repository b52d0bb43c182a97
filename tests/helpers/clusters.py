"""Local Dask clusters for tests."""

import logging
import time

from distributed import LocalCluster


def wait_until(condition, timeout=60):
    """Poll `condition` until it is true, and fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"the condition was still false after {timeout} seconds"
        time.sleep(0.05)


def start_local_cluster(n_workers, **cluster_options):
    """Start a silent cluster that listens on loopback only. By default, each worker has one thread and 2 GB."""
    return LocalCluster(
        n_workers=n_workers,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        silence_logs=logging.CRITICAL,
        **{"threads_per_worker": 1, "memory_limit": "2GB"} | cluster_options,
    )
