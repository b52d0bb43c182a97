"""Kill a job with SIGKILL in each stage and rerun it, while another thread keeps loading the live model.

    python benchmarks/deployment/job_kills.py

Each rerun must produce the model and the predictions of an uninterrupted run, and every load must return a complete
model. The job writes to a local directory, and then to a mock of S3 on the loopback interface.
"""

import hashlib
import json
import logging
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, NamedTuple

import fsspec
import pyarrow.parquet as pq
from moto.server import ThreadedMotoServer

import dgbt
from dgbt.cli.demo import write_loans

_JOB_TEMPLATE = """
[data]
path = "loans"
target = "defaulted"
filters = "month < {{date}}"
[train]
progress = false
preset = "plain"
n_estimators = 60
exclude = ["loan_id", "month"]
test_fraction = 0.2
[gate]
max_worse = {{ auc = 0.05 }}
[output]
path = "{output_url}/models"
[score]
path = "loans"
out = "{output_url}/scores"
keep = ["loan_id"]
"""


class KillPoint(NamedTuple):
    """The first four arguments of kill_at_call.py."""

    owner: str
    function: str
    timing: Literal["before", "after"]
    call_number: int = 1


KILL_POINTS = {
    "check": KillPoint("dgbt.jobs.inputs", "open_files", "after"),
    "train, at round 30": KillPoint("dgbt.utils.progress:Progress", "update_round", "after", call_number=30),
    "train, after saving the model": KillPoint("dgbt.model.model:Model", "save", "after"),
    "evaluate": KillPoint("dgbt", "evaluate", "after"),
    "gate": KillPoint("dgbt.jobs.stages", "find_data_failures", "before"),
    "publish, before the pointer update": KillPoint("dgbt.jobs.registry:LockedRegistry", "set_live_run", "before"),
    "publish, after the pointer update": KillPoint("dgbt.jobs.registry:LockedRegistry", "set_live_run", "after"),
    "score, with incomplete files": KillPoint("pyarrow.parquet:ParquetWriter", "write_table", "after"),
    "score, before writing its record": KillPoint("dgbt", "predict", "after"),
}


class JobOutcome(NamedTuple):
    """The final state of a job, and the number of times that its live model was loaded during the second run."""

    model_digest: str
    predictions_hash: str
    n_loads: int


@contextmanager
def _load_continuously(model_url: str) -> Iterator[list[str | dgbt.Error]]:
    """Load a model repeatedly on another thread. Yield the list that collects the digest or error of each load."""
    results: list[str | dgbt.Error] = []
    stop_event = threading.Event()

    def load_until_stopped() -> None:
        while not stop_event.wait(0.05):
            try:
                results.append(dgbt.load(model_url).digest)
            except dgbt.Error as error:
                results.append(error)

    thread = threading.Thread(target=load_until_stopped)
    thread.start()
    try:
        yield results
    finally:
        stop_event.set()
        thread.join()


@contextmanager
def _mock_s3() -> Iterator[str]:
    """Start a mock of S3, direct this process and its children to it, and yield the URL of an empty bucket."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    try:
        host, port = server.get_host_and_port()
        os.environ |= {
            "AWS_ENDPOINT_URL": f"http://{host}:{port}",
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        fsspec.filesystem("s3").mkdir("bucket")
        yield "s3://bucket"
    finally:
        server.stop()


def _hash_predictions(url: str) -> str:
    filesystem, path = fsspec.url_to_fs(url)
    filesystem.invalidate_cache()  # another process wrote the files
    columns = pq.read_table(path, filesystem=filesystem).to_pydict()
    return hashlib.sha256(json.dumps(columns).encode()).hexdigest()


def run_job_twice(directory: Path, output_url: str, kill_point: KillPoint | None) -> JobOutcome:
    """Run a job on the loans in `directory` for two dates. With `kill_point`, the second run is killed and rerun."""
    job_path = directory / "job.toml"
    job_path.write_text(_JOB_TEMPLATE.format(output_url=output_url))
    first_digest = dgbt.run_job(job_path, "2025-06-01").run.digest

    run_arguments = ["run", job_path, "--date", "2025-09-01"]
    with _load_continuously(f"{output_url}/models") as load_results:
        if kill_point:
            script = Path(__file__).with_name("kill_at_call.py")
            killed_process = subprocess.run(
                [sys.executable, script, *map(str, kill_point), *run_arguments], check=False
            )
            assert killed_process.returncode == -signal.SIGKILL, killed_process
        subprocess.run([sys.executable, "-m", "dgbt", *run_arguments], check=True, stdout=subprocess.DEVNULL)

    second_digest = dgbt.load(f"{output_url}/models").digest
    assert second_digest != first_digest
    assert set(load_results) <= {first_digest, second_digest}, set(load_results)
    assert [run["status"] for run in dgbt.list_runs(job_path)] == ["published", "live"]
    return JobOutcome(second_digest, _hash_predictions(f"{output_url}/scores"), len(load_results))


def main() -> None:
    """Check every kill point on both stores."""
    with tempfile.TemporaryDirectory() as directory_name, _mock_s3() as bucket_url:
        directory = Path(directory_name)
        write_loans(directory / "loans", 30_000)
        expected = run_job_twice(directory, f"{directory}/uninterrupted", kill_point=None)
        for store, root_url in {"disk": directory, "S3": bucket_url}.items():
            for index, (stage, kill_point) in enumerate(KILL_POINTS.items()):
                outcome = run_job_twice(directory, f"{root_url}/{index}", kill_point)
                assert outcome.model_digest == expected.model_digest
                assert outcome.predictions_hash == expected.predictions_hash
                print(f"{store}: killed in {stage}: same model and predictions; {outcome.n_loads} loads", flush=True)


if __name__ == "__main__":
    main()
