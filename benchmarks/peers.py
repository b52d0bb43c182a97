"""Train dgbt or a peer library on Parquet files, as its documentation advises, and print the result as JSON.

    python benchmarks/peers.py lightgbm DIRECTORY binary [--rounds 100] [--depth 6] [--cores 2]

DIRECTORY holds a workload from workloads.py. `fit_seconds` includes reading, binning and boosting, and excludes imports
and cluster startup. `peak_memory_mib` is the peak resident memory of this process. Each library is imported only if it
is the one measured, so that the others do not add to that peak.
"""

import importlib
import json
import os
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from harness import create_parser, get_peak_memory
from workloads import N_CLASSES

if TYPE_CHECKING:
    import dask.dataframe as dd
    from distributed import Client

type Predictor = Callable[[pd.DataFrame], np.ndarray]

# The values of dgbt's `plain` preset, which the peers are given too.
LEARNING_RATE = 0.1
MIN_LEAF_ROWS = 20
L2_PENALTY = 1.0

XGBOOST_OBJECTIVES = {"binary": "binary:logistic", "regression": "reg:squarederror", "multiclass": "multi:softprob"}


@dataclass
class FitConfig:
    """The data, the model size and the resources of a fit."""

    directory: Path  # of a workload
    task: str  # "binary", "multiclass" or "regression"
    n_rounds: int = 100
    max_depth: int = 6
    max_leaves: int | None = None  # replaces `max_depth`
    n_cores: int = 2
    memory_limit: str | None = None  # only for dgbt
    client: Client | None = None

    @property
    def train_path(self) -> Path:
        """The directory of the training files."""
        return self.directory / "train"

    @property
    def test_path(self) -> Path:
        """The file of test rows."""
        return self.directory / "test.parquet"


class FitResult(NamedTuple):
    """The measurements of a fit, which are the keys of the JSON output."""

    fit_seconds: float
    peak_memory_mib: int
    test_loss: float
    library_path: str  # shows which installation or checkout was measured


def read_features_and_target(path: Path) -> tuple[pd.DataFrame, np.ndarray]:
    """Read a Parquet file or directory for a peer: strings become categories, and a bit vector becomes columns."""
    first_file = next(path.iterdir()) if path.is_dir() else path
    string_columns = [field.name for field in pq.read_schema(first_file) if pa.types.is_string(field.type)]
    table = pq.read_table(path, read_dictionary=string_columns)
    y = table["y"].to_numpy()
    if "bits" in table.column_names:
        bits = table["bits"].combine_chunks().flatten().to_numpy(zero_copy_only=False)
        return pd.DataFrame(bits.reshape(len(y), -1).view(np.uint8), copy=False).add_prefix("b"), y
    return table.drop_columns("y").to_pandas(), y


def _read_dask_features_and_target(path: Path) -> tuple[dd.DataFrame, dd.Series]:
    import dask.dataframe as dd

    data = dd.read_parquet(path)
    if string_columns := list(data.select_dtypes("string").columns):
        data = data.categorize(string_columns)
    # Otherwise Dask partitions the features and the target differently, which both peers reject.
    data = data.persist()
    return data.drop(columns="y"), data["y"]


def get_xgboost_params(config: FitConfig) -> dict[str, Any]:
    """Return XGBoost's parameters for the model that `config` describes."""
    params = {
        "objective": XGBOOST_OBJECTIVES[config.task],
        "max_depth": config.max_depth,
        "eta": LEARNING_RATE,
        "lambda": L2_PENALTY,
    }
    if config.max_leaves:
        params |= {"max_depth": 0, "max_leaves": config.max_leaves, "grow_policy": "lossguide"}
    if config.task == "multiclass":
        params["num_class"] = N_CLASSES
    return params


def get_lightgbm_params(config: FitConfig) -> dict[str, Any]:
    """Return LightGBM's parameters for the model that `config` describes."""
    params = {
        "objective": config.task,
        "max_depth": config.max_depth,
        "num_leaves": 2**config.max_depth,
        "learning_rate": LEARNING_RATE,
        "min_child_samples": MIN_LEAF_ROWS,
        "reg_lambda": L2_PENALTY,
        "verbose": -1,
    }
    if config.max_leaves:
        params |= {"max_depth": -1, "num_leaves": config.max_leaves}
    if config.task == "multiclass":
        params["num_class"] = N_CLASSES
    return params


def get_dgbt_task(task: str) -> str:
    """Return the value of dgbt's `task` option for a workload's `task`."""
    return "regression" if task == "regression" else "classification"


def _train_xgboost(config: FitConfig) -> Predictor:
    import xgboost

    # No variable holds the frame, so that its memory is released before boosting.
    matrix = xgboost.QuantileDMatrix(
        *read_features_and_target(config.train_path), enable_categorical=True, nthread=config.n_cores
    )
    params = get_xgboost_params(config) | {"nthread": config.n_cores}
    return xgboost.train(params, matrix, config.n_rounds).inplace_predict


def _train_xgboost_external_memory(config: FitConfig) -> Predictor:
    import xgboost

    class FileIterator(xgboost.DataIter):
        def reset(self) -> None:
            self.paths = iter(sorted(config.train_path.iterdir()))

        def next(self, input_data: Callable[..., None]) -> bool:
            path = next(self.paths, None)
            if path is None:
                return False
            x, y = read_features_and_target(path)
            input_data(data=x, label=y)
            return True

    params = get_xgboost_params(config) | {"nthread": config.n_cores}
    with tempfile.TemporaryDirectory() as cache_directory:
        iterator = FileIterator(cache_prefix=f"{cache_directory}/page")
        iterator.reset()
        matrix = xgboost.ExtMemQuantileDMatrix(iterator, enable_categorical=True, nthread=config.n_cores)
        # The matrix must be released before its cache directory, and a copy of the booster does not refer to it.
        booster = xgboost.train(params, matrix, config.n_rounds).copy()
        del matrix
    return booster.inplace_predict


def _train_xgboost_dask(config: FitConfig) -> Predictor:
    import xgboost.dask

    matrix = xgboost.dask.DaskQuantileDMatrix(
        config.client, *_read_dask_features_and_target(config.train_path), enable_categorical=True
    )
    result = xgboost.dask.train(config.client, get_xgboost_params(config), matrix, config.n_rounds)
    return result["booster"].inplace_predict


def _train_lightgbm(config: FitConfig, **extra_params: Any) -> Predictor:
    import lightgbm

    params = get_lightgbm_params(config) | {"num_threads": config.n_cores} | extra_params
    dataset = lightgbm.Dataset(*read_features_and_target(config.train_path))
    return lightgbm.train(params, dataset, config.n_rounds).predict


def _train_lightgbm_dask(config: FitConfig) -> Predictor:
    import lightgbm

    estimator_class = lightgbm.DaskLGBMRegressor if config.task == "regression" else lightgbm.DaskLGBMClassifier
    estimator = estimator_class(client=config.client, n_estimators=config.n_rounds, **get_lightgbm_params(config))
    return estimator.fit(*_read_dask_features_and_target(config.train_path)).booster_.predict


def _train_dgbt(config: FitConfig, **extra_options: Any) -> Predictor:
    import dgbt

    size_options = {"max_leaves": config.max_leaves} if config.max_leaves else {"max_depth": config.max_depth}
    runtime_options = {"client": config.client} if config.client else {"threads": config.n_cores}
    model = dgbt.train(
        config.train_path,
        "y",
        preset="plain",
        task=get_dgbt_task(config.task),
        n_estimators=config.n_rounds,
        memory_limit=config.memory_limit,
        progress=False,
        **size_options,
        **runtime_options,
        **extra_options,
    )
    predict = model.predict if config.task == "regression" else model.predict_proba
    return lambda _peer_frame: predict(config.test_path)  # dgbt reads the same rows in their original types


# Each name starts with that of its library, and ends with "_dask" if it needs a cluster.
TRAINERS: dict[str, Callable[[FitConfig], Predictor]] = {
    "dgbt": _train_dgbt,
    "dgbt_gradient": partial(_train_dgbt, row_sampling="gradient"),
    "dgbt_dask": _train_dgbt,
    "xgboost": _train_xgboost,
    "xgboost_extmem": _train_xgboost_external_memory,
    "xgboost_dask": _train_xgboost_dask,
    "lightgbm": _train_lightgbm,
    "lightgbm_dask": _train_lightgbm_dask,
    "lightgbm_quantized": partial(_train_lightgbm, use_quantized_grad=True),
    "lightgbm_goss": partial(_train_lightgbm, data_sample_strategy="goss"),
    "lightgbm_bagged": partial(_train_lightgbm, bagging_fraction=0.125, bagging_freq=1),
}


def compute_loss(task: str, y: np.ndarray, predictions: np.ndarray) -> float:
    """Return the root mean squared error for regression, and otherwise the log loss of predicted probabilities."""
    if task == "regression":
        return float(np.sqrt(np.mean((y - predictions) ** 2)))
    if predictions.ndim == 1:
        predictions = np.column_stack([1 - predictions, predictions])
    true_class_probabilities = predictions[np.arange(len(y)), y]
    return float(-np.log(true_class_probabilities.clip(1e-15)).mean())


def _import_library(name: str) -> str:
    """Import a library's training code, and return the directory of its package."""
    library = importlib.import_module(name)
    assert callable(library.train)  # dgbt imports its training code on this first access
    return library.__path__[0]


def measure_fit(trainer_name: str, config: FitConfig) -> FitResult:
    """Train once with the named trainer, on a new local cluster if it needs one, and evaluate on the test rows."""
    library_name = trainer_name.split("_")[0]
    library_path = _import_library(library_name)
    with ExitStack() as stack:
        if trainer_name.endswith("_dask"):
            from distributed import Client
            from local_cluster import LOOPBACK_OPTIONS

            client = Client(n_workers=config.n_cores, threads_per_worker=1, **LOOPBACK_OPTIONS)
            config.client = stack.enter_context(client)
            worker_library_paths = set(client.run(_import_library, library_name).values())
            assert worker_library_paths == {library_path}, f"The workers imported {worker_library_paths}."
        start_time = time.perf_counter()
        predict = TRAINERS[trainer_name](config)
        fit_seconds = time.perf_counter() - start_time
        peak_memory_mib = get_peak_memory(os.getpid()) // 2**20
    x, y = read_features_and_target(config.test_path)
    return FitResult(fit_seconds, peak_memory_mib, compute_loss(config.task, y, predict(x)), library_path)


def main() -> None:
    """Measure the fit that the command line describes."""
    parser = create_parser(__doc__)
    parser.add_argument("trainer", choices=TRAINERS)
    parser.add_argument("directory", type=Path)
    parser.add_argument("task", choices=["binary", "regression", "multiclass"])
    parser.add_argument("--rounds", dest="n_rounds", type=int, default=FitConfig.n_rounds)
    parser.add_argument("--depth", dest="max_depth", type=int, default=FitConfig.max_depth)
    parser.add_argument("--leaves", dest="max_leaves", type=int, help="grow best first, with no limit on depth")
    parser.add_argument("--cores", dest="n_cores", type=int, default=FitConfig.n_cores)
    parser.add_argument("--memory", dest="memory_limit", help="dgbt's memory_limit")
    arguments = vars(parser.parse_args())
    trainer_name = arguments.pop("trainer")
    print(json.dumps(measure_fit(trainer_name, FitConfig(**arguments))._asdict()))


if __name__ == "__main__":
    main()
