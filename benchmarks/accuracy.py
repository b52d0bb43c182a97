"""Compare the test loss and the training time with default options on public datasets, as a Markdown table.

    DGBT_DATA=DIRECTORY python benchmarks/accuracy.py [adult ames ...] [--libraries dgbt catboost] [--ids ROWS]

DIRECTORY/real holds the Parquet files, and datasets.json with the task and target of each. Each loss is the mean over
three 80/20 splits that keep identical rows together. `--others` needs no directory: it uses five splits of
scikit-learn's bundled datasets and of small synthetic workloads.
"""

import importlib
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import sklearn.datasets
from harness import create_parser, print_table_header, print_table_row
from peers import compute_loss, get_dgbt_task
from workloads import WORKLOADS, generate_table

import dgbt

LIBRARIES = ("dgbt", "catboost", "lightgbm", "xgboost")

_N_FOLDS = 5


class Dataset(NamedTuple):
    """A labeled dataset in memory."""

    name: str
    frame: pd.DataFrame
    target: str
    task: str


def _encode_for_peers(x: pd.DataFrame) -> pd.DataFrame:
    """Apply the preprocessing that the peers require: simple column names, categories, and dates as numbers."""
    columns = {}
    for index, (_, column) in enumerate(x.items()):
        if pd.api.types.infer_dtype(column) in ("date", "datetime64"):
            column = pd.to_datetime(column).astype("int64")
        if pd.api.types.is_numeric_dtype(column):
            columns[f"f{index}"] = column.astype(float)
        else:
            columns[f"f{index}"] = column.astype("string").fillna("?").astype("category")
    return pd.DataFrame(columns)


def _create_peer_estimator(library: str, task: str, x: pd.DataFrame) -> Any:
    categorical_columns = list(x.select_dtypes("category"))
    class_prefix, options = {
        "xgboost": ("XGB", {"enable_categorical": True}),
        "lightgbm": ("LGBM", {"verbose": -1}),
        "catboost": ("CatBoost", {"verbose": False, "allow_writing_files": False, "cat_features": categorical_columns}),
    }[library]
    class_name = class_prefix + ("Regressor" if task == "regression" else "Classifier")
    return getattr(importlib.import_module(library), class_name)(**options)


def _fit_and_predict(library: str, task: str, x: pd.DataFrame, y: np.ndarray, is_test: np.ndarray) -> np.ndarray:
    """Train on the rows outside `is_test`, and return the predictions or class probabilities of the others."""
    if library == "dgbt":
        training_rows = x[~is_test].assign(target_=y[~is_test])
        model = dgbt.train(training_rows, "target_", task=get_dgbt_task(task), progress=False)
    else:
        x = _encode_for_peers(x)
        model = _create_peer_estimator(library, task, x).fit(x[~is_test], y[~is_test])
    predict = model.predict if task == "regression" else model.predict_proba
    return np.asarray(predict(x[is_test]))


def measure_test_loss(library: str, dataset: Dataset, n_splits: int, rows_per_id: int | None) -> float:
    """Return the mean test loss over `n_splits` folds. `rows_per_id` adds a string column of uninformative IDs."""
    x = dataset.frame.drop(columns=dataset.target)
    target = dataset.frame[dataset.target]
    y = target.to_numpy(float) if dataset.task == "regression" else pd.factorize(target, sort=True)[0]

    duplicate_groups, _ = pd.factorize(pd.util.hash_pandas_object(x, index=False))
    fold_indices = np.random.default_rng(0).integers(_N_FOLDS, size=len(x))[duplicate_groups]
    if rows_per_id:
        id_numbers = np.random.default_rng(1).permutation(len(x)) // rows_per_id
        x = x.assign(id_=[f"id-{number}" for number in id_numbers])

    losses = []
    for fold_index in range(n_splits):
        is_test = fold_indices == fold_index
        predictions = _fit_and_predict(library, dataset.task, x, y, is_test)
        losses.append(compute_loss(dataset.task, y[is_test], predictions))
    return float(np.mean(losses))


def _load_public_datasets() -> Iterator[Dataset]:
    directory = Path(os.environ["DGBT_DATA"], "real")
    for name, metadata in json.loads((directory / "datasets.json").read_text()).items():
        if metadata["task"] in ("binary", "multiclass", "regression"):
            yield Dataset(name, pd.read_parquet(directory / f"{name}.parquet"), metadata["target"], metadata["task"])


def _load_other_datasets() -> Iterator[Dataset]:
    for name in ("breast_cancer", "wine", "iris", "digits", "diabetes"):
        frame = getattr(sklearn.datasets, f"load_{name}")(as_frame=True).frame
        yield Dataset(name, frame, "target", "regression" if name == "diabetes" else "classification")
    for name in ("dense", "mixed", "multiclass"):
        frame = generate_table(name, 10_000, seed=3, file_index=1).to_pandas()
        yield Dataset(name, frame, "y", WORKLOADS[name].task)


def main() -> None:
    """Print the losses for the datasets and libraries that the command line selects."""
    parser = create_parser(__doc__)
    parser.add_argument("names", nargs="*", help="the datasets to use (default: all)")
    parser.add_argument("--libraries", nargs="+", choices=LIBRARIES, default=LIBRARIES)
    parser.add_argument("--ids", type=int, metavar="ROWS", help="add a column of random IDs, with about ROWS rows each")
    parser.add_argument("--others", action="store_true", help="use data that the defaults were not tuned on")
    arguments = parser.parse_args()
    libraries = arguments.libraries
    datasets = _load_other_datasets() if arguments.others else _load_public_datasets()
    n_splits = 5 if arguments.others else 3

    losses_by_dataset = []
    total_seconds = dict.fromkeys(libraries, 0.0)
    print_table_header("Dataset", *libraries)
    for dataset in datasets:
        if arguments.names and dataset.name not in arguments.names:
            continue
        losses = []
        for library in libraries:
            start_time = time.perf_counter()
            losses.append(measure_test_loss(library, dataset, n_splits, arguments.ids))
            total_seconds[library] += time.perf_counter() - start_time
        losses_by_dataset.append(losses)
        print_table_row(dataset.name, *(f"{loss:.5g}" for loss in losses))

    geometric_means = np.exp(np.log(losses_by_dataset).mean(axis=0))
    ratios = geometric_means / geometric_means[0]
    print_table_row(f"Geometric mean, relative to {libraries[0]}", *(f"{ratio:.3f}" for ratio in ratios))
    print_table_row("Total time (s)", *(f"{seconds:.0f}" for seconds in total_seconds.values()))


if __name__ == "__main__":
    main()
