"""A nightly job end to end: through the command line, on S3, with a Dask cluster of separate processes."""

import json
import subprocess
import sys
from contextlib import ExitStack

import pyarrow.parquet as pq
import pytest

from dgbt.jobs.registry import ModelRegistry
from tests.helpers.cli import run_command

LOOPBACK_ARGUMENTS = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--host", "127.0.0.1"]


@pytest.fixture
def scheduler_address(tmp_path):
    """Start a scheduler and two workers with Dask's command line, and return the scheduler's address."""
    with ExitStack() as stack:

        def start_process(command, **popen_options):
            process = stack.enter_context(subprocess.Popen(command, **popen_options))
            stack.callback(process.kill)
            return process

        def start_dask(*arguments, **popen_options):
            return start_process([sys.executable, "-m", "dask", *arguments, *LOOPBACK_ARGUMENTS], **popen_options)

        scheduler_log = start_dask("scheduler", "--port", "0", stderr=subprocess.PIPE, text=True).stderr
        address = next(line.split()[-1] for line in scheduler_log if "Scheduler at:" in line)
        for _ in range(2):
            start_dask("worker", address, "--no-nanny", "--nthreads", "1", "--local-directory", tmp_path)
        for _ in range(2):
            next(line for line in scheduler_log if "Register worker" in line)
        start_process(["cat"], stdin=scheduler_log)  # a full pipe would block the scheduler
        yield address


def test_consecutive_runs_publish_reject_and_roll_back(s3_job, scheduler_address):
    job = s3_job
    job.write_config(
        cluster={"scheduler": scheduler_address},
        gate={"min": {"auc": 0.8}, "max_worse": {"auc": 0.1}},
        score={"path": f"{job.url}/lake/day={{date}}", "out": f"{job.url}/scores/{{date}}", "keep": ["id"]},
    )
    live_digests = []
    for day, exit_status in ((1, 0), (2, 0), (3, 3)):
        job.add_partition(day, shuffle_labels=exit_status == 3)
        output = run_command(f"run {job.path} --date 2025-01-0{day}", exit_status).stdout
        live_digests.append(job.get_live_digest())
    assert "gate.min is 0.8" in output
    assert "Scored with the model of run 2025-01-02.1" in output
    assert live_digests[0] != live_digests[1] == live_digests[2]
    scores_path = f"{job.url}/scores/2025-01-03".removeprefix("s3://")
    assert pq.read_table(scores_path, filesystem=job.filesystem).num_rows == 600

    with ModelRegistry(job.output_url, job.storage_options).acquire_lock():
        run_command(f"run {job.path} --date 2025-01-03", expected_status=4)
    run_command(f"rollback {job.path}")
    assert job.get_live_digest() == live_digests[0]
    runs = json.loads(run_command(f"runs {job.path} --json").stdout)
    assert [run["status"] for run in runs] == ["live", "rolled back", "rejected"]
    assert set(runs[1]["seconds"]) == {"check", "train", "evaluate", "gate", "publish", "score"}
    assert "rolled back" in run_command(f"runs {job.path}").stdout

    job.filesystem.invalidate_cache()
    contents = job.filesystem.cat(job.filesystem.find(job.output_url))
    run_file_names = {path.split("2025-01-02.1/")[1] for path in contents if "2025-01-02.1/" in path}
    assert run_file_names == {"inputs.json", "metrics.json", "model.json", "report.html", "run.json"}
    assert not any(job.storage_options["secret"].encode() in content for content in contents.values())
