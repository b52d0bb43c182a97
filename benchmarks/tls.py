"""Train and predict on a TLS cluster whose client can reach only the scheduler.

    python benchmarks/tls.py

This needs Linux with user namespaces, and `ip`, `unshare`, `nsenter` and `openssl`. It creates three private network
namespaces, of which the middle one does not forward packets:

    client 10.1.0.2 ── 10.1.0.1 scheduler 10.2.0.1 ── 10.2.0.2 two workers

The script runs itself again inside the scheduler's and the client's namespace, with that role as its argument.
"""

import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
from digest_check import TRAINING_OPTIONS, write_training_files
from distributed import Client

import dgbt

type Command = tuple[str, ...]

_DASK_COMMAND = (sys.executable, "-m", "dask")
_SCHEDULER_HOST = "10.1.0.1"
_SCHEDULER_ADDRESS = f"tls://{_SCHEDULER_HOST}:8786"
_N_WORKERS = 2


def _run_command(command_line: str, prefix: Command = ()) -> None:
    subprocess.run([*prefix, *command_line.split()], check=True, capture_output=True)


def _start_process(stack: ExitStack, *command: str) -> subprocess.Popen:
    """Start a process that is terminated when `stack` closes."""
    process = stack.enter_context(subprocess.Popen(command))
    stack.callback(process.terminate)
    return process


def _configure_interface(device: str, address: str, prefix: Command = ()) -> None:
    _run_command(f"ip address add {address}/24 dev {device}", prefix)
    _run_command(f"ip link set {device} up", prefix)
    _run_command("ip link set lo up", prefix)


def _create_namespace(stack: ExitStack, subnet: int) -> Command:
    """Create a network namespace that is linked only to the current one. Return the command prefix that enters it."""
    pid = _start_process(stack, "unshare", "--net", "sleep", "infinity").pid
    namespace_path = Path(f"/proc/{pid}/ns/net")
    while namespace_path.readlink() == Path("/proc/self/ns/net").readlink():
        time.sleep(0.01)
    prefix = ("nsenter", f"--net={namespace_path}")
    _run_command(f"ip link add link{subnet} type veth peer name uplink netns {pid}")
    _configure_interface(f"link{subnet}", f"10.{subnet}.0.1")
    _configure_interface("uplink", f"10.{subnet}.0.2", prefix)
    return prefix


def _require_tls(directory: Path) -> None:
    """Write a self-signed certificate to `directory`, and make Dask require it in all child processes."""
    key = directory / "key.pem"
    certificate = directory / "certificate.pem"
    _run_command(f"openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=dgbt -keyout {key} -out {certificate}")
    settings = {"REQUIRE_ENCRYPTION": "True", "TLS__CA_FILE": certificate}
    for role in ("SCHEDULER", "WORKER", "CLIENT"):
        settings |= {f"TLS__{role}__KEY": key, f"TLS__{role}__CERT": certificate}
    os.environ.update({f"DASK_DISTRIBUTED__COMM__{name}": str(value) for name, value in settings.items()})


def run_cluster() -> None:
    """Start the scheduler in the current namespace and the workers in another, and run the client in a third."""
    os.environ["DASK_LOGGING__DISTRIBUTED"] = "error"
    with tempfile.TemporaryDirectory() as directory, ExitStack() as stack:
        _require_tls(Path(directory))
        client_prefix = _create_namespace(stack, subnet=1)
        worker_prefix = _create_namespace(stack, subnet=2)
        _run_command(f"ip route add {_SCHEDULER_HOST} via 10.2.0.1", worker_prefix)

        _start_process(stack, *_DASK_COMMAND, "scheduler", "--host", f"tls://{_SCHEDULER_HOST}", "--no-dashboard")
        worker_flags = ("--host", "10.2.0.2", "--nthreads", "1", "--no-dashboard")
        for _ in range(_N_WORKERS):
            _start_process(stack, *worker_prefix, *_DASK_COMMAND, "worker", _SCHEDULER_ADDRESS, *worker_flags)
        subprocess.run([*client_prefix, sys.executable, __file__, "client"], check=True)


def _assert_unreachable(worker_address: str) -> None:
    host, port = worker_address.removeprefix("tls://").split(":")
    with socket.socket() as connection:
        assert connection.connect_ex((host, int(port))) != 0, f"The client can reach worker {worker_address}."


def run_client() -> None:
    """Assert that the workers are unreachable, and that the cluster's results equal those of this process."""
    with tempfile.TemporaryDirectory() as data, tempfile.TemporaryDirectory() as output_directory:
        write_training_files(Path(data))
        expected_model = dgbt.train(data, "y", **TRAINING_OPTIONS)
        with Client(_SCHEDULER_ADDRESS, set_as_default=False) as client:
            client.wait_for_workers(_N_WORKERS, timeout=120)
            worker_addresses = list(client.nthreads())
        for address in worker_addresses:
            _assert_unreachable(address)

        model = dgbt.train(data, "y", client=_SCHEDULER_ADDRESS, **TRAINING_OPTIONS)
        dgbt.predict(model, data, out=output_directory, client=_SCHEDULER_ADDRESS, progress=False)
        assert model.digest == expected_model.digest
        assert np.array_equal(pd.read_parquet(output_directory)["prediction"], expected_model.predict(data))
    print(f"Same digest ({model.digest[:16]}) and predictions on {worker_addresses}, which the client cannot reach.")


def main() -> None:
    """Run the role that the command line names, or without one, restart as the scheduler in a new namespace."""
    match sys.argv[1:]:
        case []:
            os.execvp("unshare", ["unshare", "--map-root-user", "--net", sys.executable, __file__, "scheduler"])
        case ["scheduler"]:
            run_cluster()
        case ["client"]:
            run_client()
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
