"""Train on a partitioned Parquet dataset within a memory limit, and write the predictions to Parquet.

Usage: python examples/large_lake.py [ROW_COUNT]

No step loads the entire dataset, so 100000000 rows require only more disk space and time. To use a cluster, add
`client` to RUN_OPTIONS, and store the dataset where every worker can read it, such as on S3.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import dgbt

RUN_OPTIONS = {"memory_limit": "1GB"}  # rows that exceed the limit are streamed from the local disk
MAX_ROWS_PER_FILE = 500_000
RUSH_HOURS = [8, 9, 17, 18]


def make_trips(rng: np.random.Generator, first_trip_id: int, n_rows: int) -> pa.Table:
    """Generate trips whose duration depends on the distance, the zone and the hour."""
    distances_km = rng.lognormal(1.2, 0.6, n_rows)
    hours = rng.integers(24, size=n_rows)
    zones = rng.integers(40, size=n_rows)
    minutes_per_km = 2 + zones / 40 + np.isin(hours, RUSH_HOURS)
    return pa.table(
        {
            "trip_id": first_trip_id + np.arange(n_rows),
            "distance_km": distances_km,
            "hour": hours,
            "zone": np.char.add("Z", zones.astype(str)),
            "minutes": distances_km * minutes_per_km + rng.exponential(2, n_rows),
        }
    )


def write_trips(dataset_directory: Path, n_rows: int) -> None:
    """Write about `n_rows` trips, one file at a time, with a Hive partition for each month."""
    rng = np.random.default_rng(0)
    rows_per_month = n_rows // 12
    for month in range(1, 13):
        month_directory = dataset_directory / f"month={month}"
        month_directory.mkdir(parents=True)
        for start in range(0, rows_per_month, MAX_ROWS_PER_FILE):
            first_trip_id = (month - 1) * rows_per_month + start
            trips = make_trips(rng, first_trip_id, min(MAX_ROWS_PER_FILE, rows_per_month - start))
            pq.write_table(trips, month_directory / f"{start:012}.parquet")


def main(working_directory: Path, n_rows: int) -> None:
    """Train on the first eleven months, and evaluate and predict on the twelfth."""
    dataset = working_directory / "trips"
    write_trips(dataset, n_rows)
    train_filters = [("month", "<", 12)]
    test_filters = [("month", "==", 12)]

    model = dgbt.train(
        dataset, "minutes", exclude=["trip_id", "month"], filters=train_filters, n_estimators=100, **RUN_OPTIONS
    )
    metrics = dgbt.evaluate(model, dataset, filters=test_filters, **RUN_OPTIONS)
    print(f"R² in the last month: {metrics['r2']:.3f}")

    output_directory = working_directory / "scores"
    print(dgbt.predict(model, dataset, out=output_directory, keep=["trip_id"], filters=test_filters, **RUN_OPTIONS))


if __name__ == "__main__":
    with TemporaryDirectory(dir=".") as temporary_directory:  # the system's temporary directory may be in memory
        main(Path(temporary_directory), int(sys.argv[1]) if len(sys.argv) > 1 else 24_000)
