"""The data and options of the fit whose digest soak.py and tls.py compare between one process and a cluster."""

from pathlib import Path

import pyarrow.parquet as pq
from workloads import generate_table

# Row sampling, feature sampling and the validation split are enabled because they must not depend on the workers.
TRAINING_OPTIONS = {
    "preset": "plain",
    "n_estimators": 150,
    "subsample": 0.7,
    "max_features": 0.5,
    "feature_sampling": "node",
    "test_fraction": 0.1,
    "progress": False,
}


def write_training_files(directory: Path) -> None:
    """Write 12 files of unequal size from the `mixed` workload to `directory`."""
    for file_index in range(12):
        n_rows = 8000 + 1000 * (file_index % 5)
        table = generate_table("mixed", n_rows, seed=0, file_index=file_index)
        pq.write_table(table, directory / f"part-{file_index:02}.parquet")
