"""A two-worker Dask cluster, and a client that checks that a test leaks nothing on it."""

from multiprocessing import forkserver

import dask
import pytest
from distributed import Client

from tests.helpers.clusters import start_local_cluster, wait_until
from tests.runtime.fake_shard import get_leaked_resources


@pytest.fixture(scope="module")
def cluster():
    """Start two workers from a fork server that has done the slow imports, since the tests kill many workers."""
    forkserver.set_forkserver_preload(["distributed", "pandas", "dgbt.api.train", "dgbt.runtime.dask.runtime"])
    forkserver.ensure_running()
    config = {"distributed.worker.multiprocessing-method": "forkserver", "distributed.deploy.lost-worker-timeout": "1h"}
    with dask.config.set(config), start_local_cluster(2) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    """Connect to the cluster. After the test, check that no task, queue, server, thread or file is left on it."""
    with Client(cluster, set_as_default=False) as client:
        client.wait_for_workers(2, timeout=60)
        yield client
        cluster.scale(2)
        wait_until(lambda: len(client.nthreads()) == 2 and not cluster.scheduler.tasks)
        wait_until(lambda: not cluster.scheduler.extensions["queues"].queues)
        wait_until(lambda: not any(client.run(get_leaked_resources).values()))
