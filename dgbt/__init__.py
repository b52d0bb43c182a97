"""Gradient boosted trees for Parquet data larger than memory, on Dask."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dgbt.errors import Error as Error

__version__ = "0.2.0"

# These are imported on first use, so that `import dgbt` and `dgbt --help` load neither Numba nor Arrow.
_MODULE_BY_EXPORT = {
    "list_runs": "dgbt.jobs.history",
    "rollback": "dgbt.jobs.history",
    "run_job": "dgbt.jobs.runner",
    "GBTClassifier": "dgbt.estimators",
    "GBTRegressor": "dgbt.estimators",
    "Model": "dgbt.model.model",
    "load": "dgbt.model.model",
    "predict": "dgbt.api.predict",
    "cross_validate": "dgbt.api.train",
    "evaluate": "dgbt.api.evaluate",
    "permutation_importance": "dgbt.api.permutation_importance",
    "prepare": "dgbt.api.train",
    "report": "dgbt.reporting",
    "train": "dgbt.api.train",
}

if TYPE_CHECKING:
    from dgbt.api.evaluate import evaluate as evaluate
    from dgbt.api.permutation_importance import permutation_importance as permutation_importance
    from dgbt.api.predict import predict as predict
    from dgbt.api.train import cross_validate as cross_validate
    from dgbt.api.train import prepare as prepare
    from dgbt.api.train import train as train
    from dgbt.estimators import GBTClassifier as GBTClassifier
    from dgbt.estimators import GBTRegressor as GBTRegressor
    from dgbt.jobs.history import list_runs as list_runs
    from dgbt.jobs.history import rollback as rollback
    from dgbt.jobs.runner import run_job as run_job
    from dgbt.model.model import Model as Model
    from dgbt.model.model import load as load
    from dgbt.reporting import report as report


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_EXPORT:
        raise AttributeError(f"module 'dgbt' has no attribute {name!r}")
    return getattr(import_module(_MODULE_BY_EXPORT[name]), name)


def __dir__() -> list[str]:
    return [*globals(), *_MODULE_BY_EXPORT]
