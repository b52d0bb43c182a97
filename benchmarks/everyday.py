"""Measure the latency of common operations and how training time scales, as a Markdown table.

    python benchmarks/everyday.py [--only start inputs growth sampling]

The sections are:

    start     imports, the command line, and the first compilation of the kernels
    inputs    each kind of data source, batch prediction, and many classes
    growth    ten times the rows, the rounds or the columns
    sampling  the change in test loss that gradient sampling causes
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import dask.dataframe as dd
import lightgbm
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from harness import Call, create_parser, print_table_header, print_table_row, time_call
from workloads import generate_table, write_workload

import dgbt

SEED = 2

_train_plain = partial(dgbt.train, target="y", preset="plain", progress=False)


class TableRow(NamedTuple):
    """An operation and its formatted measurement."""

    operation: str
    result: str


def _time_median(call: Call, n_runs: int) -> float:
    return median(time_call(call) for _ in range(n_runs))


def _measure_startup(directory: Path) -> Iterator[TableRow]:
    def time_python(*arguments: str | Path, n_runs: int, **variables: str) -> float:
        command = [sys.executable, *arguments]
        run = partial(subprocess.run, command, check=True, capture_output=True, env=os.environ | variables)
        return _time_median(run, n_runs)

    yield TableRow("`import dgbt`", f"{time_python('-c', 'import dgbt', n_runs=5):.2f} s")
    yield TableRow("`dgbt --help`", f"{time_python('-m', 'dgbt', '--help', n_runs=5):.2f} s")

    data_path = directory / "small.parquet"
    pq.write_table(generate_table("dense", 20_000, SEED, file_index=1), data_path)
    arguments = ("-m", "dgbt", "train", data_path, "--target", "y", "--out", directory / "model.json")
    time_training = partial(time_python, *arguments, NUMBA_CACHE_DIR=str(directory / "kernels"))
    yield TableRow("The first `dgbt train`, which compiles", f"{time_training('--preset', 'plain', n_runs=1):.1f} s")
    yield TableRow("`dgbt train` on 20,000 rows with `plain`", f"{time_training('--preset', 'plain', n_runs=3):.1f} s")
    yield TableRow("`dgbt train` on 20,000 rows without a preset", f"{time_training(n_runs=3):.1f} s")


def _measure_inputs(directory: Path) -> Iterator[TableRow]:
    write_workload("dense", 1_000_000, directory / "large-files", SEED)
    large_files = directory / "large-files" / "train"
    table = pq.read_table(large_files)
    small_files = directory / "small-files"
    small_files.mkdir()
    for file_index in range(10_000):
        pq.write_table(table.slice(100 * file_index, 100), small_files / f"{file_index:05}.parquet")

    model = _train_plain(large_files)  # also compiles the kernels
    sources = {
        "4 files": large_files,
        "10,000 files": small_files,
        "a pandas DataFrame": table.to_pandas(),
        "a Dask DataFrame": dd.read_parquet(large_files),
    }
    for name, data in sources.items():
        yield TableRow(f"`plain` on 1,000,000 rows from {name}", f"{time_call(partial(_train_plain, data)):.1f} s")

    read_seconds = time_call(partial(pq.read_table, small_files))
    yield TableRow("Reading the 10,000 files once with PyArrow alone", f"{read_seconds:.1f} s")

    predict = partial(dgbt.predict, model, large_files, out=directory / "scores", overwrite=True, progress=False)
    yield TableRow("`dgbt.predict` on 1,000,000 rows, from Parquet to Parquet", f"{_time_median(predict, 3):.2f} s")
    yield _measure_many_classes(table.slice(0, 100_000).to_pandas().drop(columns="y"))


def _measure_many_classes(x: pd.DataFrame) -> TableRow:
    n_classes = 26
    n_rounds = 20
    class_scores = x.to_numpy()[:, :n_classes].clip(-2, 2)
    y = (class_scores + np.random.default_rng(SEED).gumbel(size=class_scores.shape)).argmax(axis=1)

    train = partial(_train_plain, x.assign(y=y), task="classification")
    train(n_estimators=1)  # compiles the kernels
    params = {"objective": "multiclass", "num_class": n_classes, "max_depth": 6, "num_leaves": 64, "verbose": -1}
    lightgbm_seconds = time_call(lambda: lightgbm.train(params, lightgbm.Dataset(x, y), n_rounds))
    dgbt_seconds = time_call(partial(train, n_estimators=n_rounds))
    return TableRow(
        f"{n_rounds} rounds with {n_classes} classes on {len(x):,} rows",
        f"{dgbt_seconds:.1f} s (LightGBM: {lightgbm_seconds:.1f} s)",
    )


def _measure_growth(directory: Path) -> Iterator[TableRow]:
    def time_fit(workload: str, n_rows: int, **options: Any) -> float:
        data_directory = directory / f"{workload}-{n_rows}"
        if not data_directory.exists():
            write_workload(workload, n_rows, data_directory, SEED)
        _train_plain(data_directory / "test.parquet", n_estimators=1)  # compiles the kernels
        return time_call(partial(_train_plain, data_directory / "train", **options))

    base_seconds = time_fit("dense", 500_000)
    ratio = time_fit("dense", 5_000_000) / base_seconds
    yield TableRow("Going from 500,000 to 5,000,000 rows", f"{ratio:.1f} times as long")

    ratio = time_fit("dense", 500_000, n_estimators=1000) / base_seconds
    yield TableRow("Going from 100 to 1,000 rounds", f"{ratio:.1f} times as long")

    narrow_seconds = time_fit("wide", 100_000, features=[f"x{index}" for index in range(50)])
    ratio = time_fit("wide", 100_000) / narrow_seconds
    yield TableRow("Going from 50 to 500 columns", f"{ratio:.1f} times as long")


def _measure_sampling_loss(directory: Path) -> Iterator[TableRow]:
    def measure_test_loss(workload: str, metric: str, **options: Any) -> float:
        model = _train_plain(directory / workload / "train", **options)
        return dgbt.evaluate(model, directory / workload / "test.parquet", progress=False)[metric]

    model_sizes = {"1,000 rounds": {"n_estimators": 1000}, "depth 10": {"max_depth": 10}}
    for workload, metric in {"dense": "log_loss", "mixed": "rmse"}.items():
        write_workload(workload, 1_500_000, directory / workload, SEED)
        for size_name, options in model_sizes.items():
            full_loss = measure_test_loss(workload, metric, row_sampling="uniform", **options)
            sampled_loss = measure_test_loss(workload, metric, row_sampling="gradient", **options)
            yield TableRow(
                f"Test loss with gradient sampling, `{workload}`, 1,500,000 rows, {size_name}",
                f"{sampled_loss / full_loss - 1:+.2%}",
            )


SECTIONS = {
    "start": _measure_startup,
    "inputs": _measure_inputs,
    "growth": _measure_growth,
    "sampling": _measure_sampling_loss,
}


def main() -> None:
    """Run the sections that the command line selects, each in a new temporary directory."""
    parser = create_parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    arguments = parser.parse_args()
    print_table_header("Operation", "Result")
    for section in arguments.only:
        with tempfile.TemporaryDirectory() as directory:
            for row in SECTIONS[section](Path(directory)):
                print_table_row(*row)


if __name__ == "__main__":
    main()
