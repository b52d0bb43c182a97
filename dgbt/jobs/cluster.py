"""The cluster of a job, which is started when a stage first needs it and is shared by all stages."""

from contextlib import ExitStack
from functools import cached_property
from pkgutil import resolve_name
from typing import Any

from dgbt.errors import ClusterError
from dgbt.jobs.config import JobConfig
from dgbt.options import RunOptions


class JobCluster(ExitStack):
    """A context manager that starts or connects to the cluster of `job` on demand, and closes it on exit."""

    def __init__(self, job: JobConfig) -> None:
        super().__init__()
        self._job = job

    @cached_property
    def run_options(self) -> dict[str, Any]:
        """The job's run options, with a connected `client` if it has a cluster. The first access starts the cluster."""
        options = dict(self._job.run_options)
        if class_name := self._job.cluster.class_name:
            options["client"] = self._start_cluster(class_name, options.pop("workers", None))
        if "client" in options or "workers" in options:
            from dgbt.runtime.dask.client import open_client  # imports `distributed`, which is slow

            options["client"] = self.enter_context(open_client(RunOptions.parse(options)))
            options.pop("workers", None)
        return options

    def _start_cluster(self, class_name: str, n_workers: int | None) -> Any:
        try:
            cluster_class = resolve_name(class_name)
            cluster = self.enter_context(cluster_class(**self._job.cluster.arguments))
            if n_workers:
                cluster.scale(n_workers)
        except Exception as error:  # each cluster manager has its own exception types
            raise ClusterError(
                f"Cannot start cluster.class = {class_name!r}: {type(error).__name__}: {error}"
            ) from error
        return cluster
