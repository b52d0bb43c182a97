"""Fixtures for job files, with their data and output directories on a local disk or on S3."""

import json
import uuid

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dgbt
from dgbt.jobs.config import read_job


class JobFixture:
    """A job file in `job_directory`, with daily data partitions and an output directory under `url`."""

    def __init__(self, job_directory, url=None, storage_options=None):
        self.path = job_directory / f"{uuid.uuid4().hex}.toml"
        self.url = url or str(job_directory)
        self.storage_options = storage_options
        self.filesystem = fsspec.url_to_fs(self.url, **(storage_options or {}))[0]
        self.output_url = f"{self.url}/models"

    def add_partition(self, day, shuffle_labels=False, dataset="lake", colors=("red", "green"), **extra_columns):
        """Write 600 rows for a `day` of January 2025 to the directory `dataset`. Their IDs start at 1000 * `day`."""
        n_rows = 600
        rng = np.random.default_rng([day, len(dataset)])
        x = rng.normal(size=n_rows)
        color = rng.choice(colors, n_rows)
        y = 3 * x + (color == "red") > rng.logistic(size=n_rows)
        if shuffle_labels:
            y = rng.permutation(y)
        columns = {"id": np.arange(n_rows) + 1000 * day, "x": x, "color": color, "y": y, **extra_columns}
        directory = f"{self.url}/{dataset}/day=2025-01-{day:02}"
        self.filesystem.makedirs(directory, exist_ok=True)
        with self.filesystem.open(f"{directory}/part.parquet", "wb") as file:
            pq.write_table(pa.table(columns), file)

    def write_config(self, **sections):
        """Write the job file. Each keyword is a section, whose keys override those of a small job. None removes one."""
        default_sections = {
            "data": {"path": f"{self.url}/lake", "target": "y", "storage_options": self.storage_options},
            "train": {"preset": "plain", "n_estimators": 4, "max_depth": 2, "exclude": ["id"], "test_fraction": 0.2},
            "output": {"path": self.output_url},
        }
        lines = []
        for name in default_sections | sections:
            values = default_sections.get(name, {}) | sections.get(name, {})
            lines.append(f"[{name}]")
            lines += [f"{key} = {_format_toml(value)}" for key, value in values.items() if value is not None]
        self.path.write_text("\n".join(lines))

    def run(self, day):
        """Run the job for a `day` of January 2025."""
        return dgbt.run_job(self.path, f"2025-01-{day:02}")

    def get_live_digest(self):
        """Return the digest of the live model."""
        return dgbt.load(self.output_url, storage_options=self.storage_options).digest

    def get_statuses(self):
        """Return the status of each run, oldest first."""
        return [run["status"] for run in dgbt.list_runs(self.path)]

    def get_file_versions(self):
        """Return the version of every file under `url` except the lock, by path."""
        self.filesystem.invalidate_cache()
        paths = self.filesystem.find(self.url)
        return {path: self.filesystem.ukey(path) for path in paths if not path.endswith(".lock")}


def _format_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {_format_toml(item)}" for key, item in value.items()) + "}"
    return json.dumps(value)


@pytest.fixture
def job(tmp_path):
    """Return a job on the local disk."""
    return JobFixture(tmp_path)


@pytest.fixture
def s3_job(tmp_path, s3):
    """Return a job whose data and output are on a local S3 server."""
    return JobFixture(tmp_path, s3.url, s3.options)


@pytest.fixture
def parse_job(tmp_path):
    """Return a function that writes text to a job file and reads it for 2025-03-01."""

    def parse_job(text, encoding="utf-8"):
        (tmp_path / "job.toml").write_bytes(text.encode(encoding))
        return read_job(tmp_path / "job.toml", "2025-03-01")

    return parse_job
