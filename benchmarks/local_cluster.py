"""Dask clusters on this machine that listen only on the loopback interface."""

import logging

from distributed import LocalCluster

LOOPBACK_OPTIONS = {
    "host": "127.0.0.1",
    "dashboard_address": None,
    # The scheduler runs an HTTP server even without a dashboard.
    "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
}


def start_local_cluster(n_workers: int, n_threads: int, memory_limit: str | None) -> LocalCluster:
    """Start `n_workers` worker processes, each with `n_threads` threads and `memory_limit`, with logging silenced."""
    return LocalCluster(
        n_workers=n_workers,
        threads_per_worker=n_threads,
        memory_limit=memory_limit,
        silence_logs=logging.CRITICAL,
        **LOOPBACK_OPTIONS,
    )
