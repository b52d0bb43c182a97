"""The installed `distributed` has every undocumented name that dgbt uses, and only `compat` uses them."""

import inspect
import re
from operator import attrgetter
from pathlib import Path
from pkgutil import resolve_name

import dask
import distributed
import pytest

import dgbt
from tests.helpers.clusters import start_local_cluster

PRIVATE_MODULE_NAMES = [
    "distributed.protocol.serialize:to_serialize",
    "distributed.utils_comm:gather_from_workers",
    "distributed:Worker._instances",
]
PRIVATE_CLIENT_ATTRIBUTES = ["loop.asyncio_loop", "scheduler.address"]
PRIVATE_WORKER_ATTRIBUTES = [
    "data",
    "handlers",
    "loop.asyncio_loop",
    "memory_manager.memory_limit",
    "rpc",
    "scheduler.address",
    "state.nthreads",
    "state.tasks",
]
SCHEDULER_HANDLER_PARAMETERS = {
    "broadcast": {"msg", "workers", "on_error"},
    "get_task_status": {"keys"},
    "identity": {"n_workers"},
    "queue_create": {"name"},
    "queue_get": {"name"},
    "queue_put": {"name", "data"},
    "who_has": {"keys"},
}


@pytest.fixture(scope="module")
def cluster():
    """Start one worker in this process, so that the tests can inspect it."""
    with start_local_cluster(1, processes=False, protocol="tcp://") as cluster:
        yield cluster


@pytest.fixture(scope="module")
def client(cluster):
    """Connect to the cluster."""
    with distributed.Client(cluster, set_as_default=False) as client:
        yield client


@pytest.mark.parametrize("name", PRIVATE_MODULE_NAMES)
def test_private_name_exists(name):
    resolve_name(name)


@pytest.mark.parametrize("name", PRIVATE_CLIENT_ATTRIBUTES)
def test_client_attribute_exists(client, name):
    attrgetter(name)(client)


@pytest.mark.parametrize("name", PRIVATE_WORKER_ATTRIBUTES)
def test_worker_attribute_exists(cluster, name):
    attrgetter(name)(cluster.workers[0])


@pytest.mark.parametrize("name", SCHEDULER_HANDLER_PARAMETERS)
def test_scheduler_handler_accepts_parameters(cluster, name):
    parameters = inspect.signature(cluster.scheduler.handlers[name]).parameters
    assert SCHEDULER_HANDLER_PARAMETERS[name] <= parameters.keys()


@pytest.mark.parametrize("key", ["host", "status", "nthreads", "memory_limit", "last_seen"])
def test_worker_identity_has_key(cluster, key):
    (worker_identity,) = cluster.scheduler.identity(n_workers=-1)["workers"].values()
    assert key in worker_identity


@pytest.mark.parametrize(("module", "state"), [("worker_state_machine", "cancelled"), ("scheduler", "erred")])
def test_task_state_exists(module, state):
    assert state in resolve_name(f"distributed.{module}:TaskStateState").__args__


def test_nanny_variables_exist():
    assert dask.config.get("distributed.nanny.pre-spawn-environ")
    assert "__DASK_PARENT_PID" in inspect.getsource(resolve_name("distributed.proctitle"))


def test_private_names_appear_only_in_compat():
    internal_import = r"(from|import) (distributed\.(?!deploy )|dask\.(_|task_spec))"
    internal_attribute = r"(client|worker)\.(scheduler|loop|state|handlers|rpc|data|memory_manager|_\w+)\b"
    pattern = re.compile(rf"{internal_import}|(?<![.\w]){internal_attribute}|monitor\.{internal_attribute}")
    paths = Path(dgbt.__file__).parent.rglob("*.py")
    assert [path.name for path in paths if pattern.search(path.read_text())] == ["compat.py"]
