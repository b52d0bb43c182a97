"""Run or validate the templates in pipelines/ and cluster/, on the loopback interface and with telemetry disabled.

    python benchmarks/deployment/check_examples.py TOOLS_DIRECTORY [CHECK ...]

On first use, Airflow, Prefect and the cluster managers are installed in virtual environments in TOOLS_DIRECTORY.
`compose_store` needs SeaweedFS's `weed` on the PATH, and `systemd` needs `systemd-analyze`.
"""

import argparse
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path
from unittest import mock

import yaml

import dgbt
from dgbt.cli.demo import write_loans

REPOSITORY_ROOT = Path(__file__).resolve().parents[2]

_REQUIREMENTS_BY_ENVIRONMENT = {
    "apache-airflow": ["apache-airflow>=3"],
    "prefect": ["prefect>=3"],
    "clusters": [
        "check-jsonschema",
        "cryptography",
        "dask-cloudprovider[aws]",
        "dask-jobqueue",
        "dask-kubernetes",
        "kubernetes-validate",
    ],
}
_NO_TELEMETRY_VARIABLES = {
    "DO_NOT_TRACK": "1",
    "SCARF_ANALYTICS": "false",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "AWS_EC2_METADATA_DISABLED": "true",
}
_SERVER_START_TIMEOUT = 120  # seconds


def _run_command(*command: str | Path, expect_failure: bool = False, **variables: str) -> str:
    """Run `command` with additional environment `variables`, assert on its exit status, and return its output."""
    process = subprocess.run(
        command, env=os.environ | variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False
    )
    assert (process.returncode != 0) == expect_failure, process.stdout
    return process.stdout


def _install_tools(tools_directory: Path, environment_name: str) -> Path:
    """Create the named virtual environment unless it exists, and return the directory of its executables."""
    environment = tools_directory / environment_name
    if not environment.exists():
        _run_command(sys.executable, "-m", "venv", environment)
        _run_command(environment / "bin/pip", "install", "--quiet", *_REQUIREMENTS_BY_ENVIRONMENT[environment_name])
    return environment / "bin"


@contextmanager
def _run_in_background(*command: str | Path) -> Iterator[None]:
    """Run `command` in a new process group, which is killed at the end of the block."""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, process_group=0) as process:
        try:
            yield
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def _find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _wait_for_port(port: int) -> None:
    deadline = time.monotonic() + _SERVER_START_TIMEOUT
    while time.monotonic() < deadline:
        with socket.socket() as connection:
            if connection.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.2)
    raise TimeoutError(f"No server was listening on port {port} after {_SERVER_START_TIMEOUT} s.")


def _write_executable(name: str, shell_code: str) -> None:
    """Write a shell script to ./bin, which is first on the PATH."""
    path = Path("bin", name)
    path.write_text(f"#!/bin/sh\n{shell_code}\n")
    path.chmod(0o755)


def _copy_template(relative_path: str, replacements: Mapping[str, str] | None = None) -> str:
    """Copy a file of the repository to the working directory, with text replaced, and return the copy's path."""
    text = (REPOSITORY_ROOT / relative_path).read_text()
    for old_text, new_text in (replacements or {}).items():
        assert old_text in text, f"{relative_path} does not contain {old_text!r}."
        text = text.replace(old_text, new_text)
    destination = Path(relative_path).resolve()
    destination.parent.mkdir(parents=True, exist_ok=True)
    destination.write_text(text)
    return str(destination)


def _get_run_statuses(job_path: str) -> dict[str, str]:
    return {run["id"]: run["status"] for run in dgbt.list_runs(job_path)}


def _assert_job_publishes(job_path: str, *dgbt_command: str | Path, **variables: str) -> None:
    _run_command(*(dgbt_command or ["dgbt"]), "run", job_path, **variables)
    assert list(_get_run_statuses(job_path).values()) == ["live"]


def _assert_orchestrator_reports_gate(run_workflow: Callable[[str, str, bool], object]) -> None:
    """Assert that `run_workflow(job_path, date, expect_failure)` succeeds if the gate passes, and otherwise fails."""
    job_path = _copy_template("pipelines/demo.toml", {"auc = 0.7": "auc = 0.6"})
    run_workflow(job_path, "2025-10-01", False)
    _copy_template("pipelines/demo.toml", {"auc = 0.7": "auc = 0.99"})
    run_workflow(job_path, "2025-11-01", True)
    assert _get_run_statuses(job_path) == {"2025-10-01.1": "live", "2025-11-01.1": "rejected"}


def _check_airflow(tools_directory: Path) -> str:
    dag_path = _copy_template("pipelines/airflow_dag.py", {"minutes=10": "seconds=1"})
    os.environ |= {
        "AIRFLOW_HOME": str(Path("airflow").resolve()),
        "AIRFLOW__CORE__DAGS_FOLDER": str(Path(dag_path).parent),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
    }
    airflow = _install_tools(tools_directory, "apache-airflow") / "airflow"
    _run_command(airflow, "db", "migrate")

    def run_dag(job_path: str, date: str, expect_failure: bool) -> None:
        _run_command(airflow, "dags", "test", "dgbt_loans", date, expect_failure=expect_failure, DGBT_JOB=job_path)

    _assert_orchestrator_reports_gate(run_dag)
    return f"ran on Airflow {_run_command(airflow, 'version').split()[-1]}"


def _check_prefect(tools_directory: Path) -> str:
    _copy_template("pipelines/prefect_flow.py", {"=600": "=1"})
    os.environ |= {
        "PREFECT_HOME": str(Path("prefect-home").resolve()),
        "PREFECT_API_URL": "",
        "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "300",
    }
    executables = _install_tools(tools_directory, "prefect")

    def run_flow(job_path: str, date: str, expect_failure: bool) -> None:
        code = "import sys; from pipelines.prefect_flow import retrain; retrain(*sys.argv[1:])"
        _run_command(executables / "python", "-c", code, job_path, date, expect_failure=expect_failure)

    _assert_orchestrator_reports_gate(run_flow)
    return f"ran on Prefect {_run_command(executables / 'prefect', '--version').strip()}"


def _check_systemd(_tools_directory: Path) -> str:
    service_path = _copy_template("pipelines/dgbt-loans.service", {"/opt/dgbt/bin/dgbt": shutil.which("dgbt")})
    timer_path = _copy_template("pipelines/dgbt-loans.timer")
    assert _run_command("systemd-analyze", "verify", service_path, timer_path) == ""
    return "verified"


def _check_manifests(tools_directory: Path) -> str:
    python = _install_tools(tools_directory, "clusters") / "python"
    return _run_command(python, REPOSITORY_ROOT / "benchmarks/deployment/validate_manifests.py")


def _check_local(_tools_directory: Path) -> str:
    _assert_job_publishes(_copy_template("cluster/local.toml"))
    return "ran"


def _check_hosts(_tools_directory: Path) -> str:
    script_directory = REPOSITORY_ROOT / "cluster/hosts"
    port = _find_free_port()
    address = f"127.0.0.1:{port}"
    os.environ["SCHEDULER"] = address
    _run_command(script_directory / "make-certs.sh")
    with ExitStack() as stack:
        stack.enter_context(_run_in_background(script_directory / "scheduler.sh", address))
        _wait_for_port(port)
        for _ in range(2):
            stack.enter_context(_run_in_background(script_directory / "worker.sh", address, os.environ["SCRATCH"]))
        job_path = _copy_template("cluster/hosts/job.toml")
        output_without_certificate = _run_command("dgbt", "run", job_path, expect_failure=True)
        assert "Cannot reach" in output_without_certificate, output_without_certificate
        _assert_job_publishes(job_path, DASK_CONFIG=str(script_directory / "dask.yaml"))
    return "ran over TLS"


def _check_slurm(tools_directory: Path) -> str:
    """Run the job script that dask-jobqueue generates through mocks of `sbatch` and `scancel`, and return it."""
    python = _install_tools(tools_directory, "clusters") / "python"
    _run_command(python, "-m", "ensurepip")
    _run_command(python, "-m", "pip", "install", "--quiet", REPOSITORY_ROOT)
    _write_executable(
        "sbatch", 'cp "$1" job.$$.sh; setsid bash job.$$.sh >/dev/null 2>&1 & echo "Submitted batch job $!"'
    )
    _write_executable("scancel", 'kill -- "-$1"')
    replacements = {'"ib0"': '"lo"', "workers = 4": "workers = 2", "cores = 16": "cores = 1"}
    job_path = _copy_template("cluster/slurm.toml", replacements)
    _assert_job_publishes(job_path, python, "-m", "dgbt", TMPDIR=os.environ["SCRATCH"])
    return next(Path().glob("job.*.sh")).read_text()


def _check_compose_store(_tools_directory: Path) -> str:
    """Run the Compose file's store, seed script and job outside containers."""
    compose = yaml.safe_load((REPOSITORY_ROOT / "cluster/docker/compose.yaml").read_text())
    ports = {
        f"{server}.port{suffix}": _find_free_port()
        for server in ("master", "volume", "filer", "s3")
        for suffix in ("", ".grpc")
    }
    local_flags = ["-dir=.", "-ip=127.0.0.1", "-s3.port.iceberg=0"]
    local_flags += [f"-{name}={port}" for name, port in ports.items()]
    os.environ |= {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy-secret",
    }
    with _run_in_background("weed", *compose["services"]["store"]["command"], *local_flags):
        _wait_for_port(ports["s3.port"])
        _run_command(sys.executable, REPOSITORY_ROOT / "cluster/docker/seed.py")
        job_path = _copy_template("cluster/docker/job.toml", {'scheduler = "tcp://scheduler:8786"': "workers = 2"})
        _assert_job_publishes(job_path)
        assert "unchanged" in _run_command("dgbt", "run", job_path)
    return f"ran on SeaweedFS {_run_command('weed', 'version').split()[2]}"


# A check takes the tools directory, raises an exception if it fails, and returns a description of what it did.
CHECKS: dict[str, Callable[[Path], str]] = {
    "airflow": _check_airflow,
    "prefect": _check_prefect,
    "systemd": _check_systemd,
    "manifests": _check_manifests,
    "local": _check_local,
    "hosts": _check_hosts,
    "slurm": _check_slurm,
    "compose_store": _check_compose_store,
}


@contextmanager
def _enter_workspace() -> Iterator[None]:
    """Enter a temporary directory with the demo's data, and set the environment variables that the templates read."""
    with tempfile.TemporaryDirectory() as directory, chdir(directory), mock.patch.dict(os.environ):
        os.environ |= _NO_TELEMETRY_VARIABLES | {
            "LAKE": f"{directory}/dgbt-demo",
            "MODELS": directory,
            "SCRATCH": directory,
            "PATH": os.pathsep.join([f"{directory}/bin", str(Path(sys.executable).parent), os.environ["PATH"]]),
        }
        Path("bin").mkdir()
        _write_executable("dgbt", f'exec "{sys.executable}" -m dgbt "$@"')
        write_loans(Path("dgbt-demo/loans"), 30_000)
        yield


def main() -> None:
    """Run the checks that the command line selects."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tools_directory", type=Path)
    parser.add_argument("checks", nargs="*", choices=CHECKS, help="the checks to run (default: all)")
    arguments = parser.parse_args()
    tools_directory = arguments.tools_directory.resolve()
    for name in arguments.checks or CHECKS:
        with _enter_workspace():
            print(f"{name}: {CHECKS[name](tools_directory)}", flush=True)


if __name__ == "__main__":
    main()
