"""The built-in metrics, by the name that the `metric` option and `dgbt.evaluate` give them.

To add a metric, subclass `Metric` or `MeanMetric` and list the class in `METRICS`. Classes are imported on first use,
so that the command line can list their names without loading Numba.
"""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dgbt.metrics.base import Metric
    from dgbt.objectives.base import Objective

# Results list the metrics in this order.
METRICS = {
    "log_loss": "dgbt.metrics.classification:MeanLogLoss",
    "misclassification_rate": "dgbt.metrics.classification:MisclassificationRate",
    "auc": "dgbt.metrics.classification:AreaUnderRocCurve",
    "rmse": "dgbt.metrics.regression:RootMeanSquaredError",
    "mae": "dgbt.metrics.regression:MeanAbsoluteError",
    "r2": "dgbt.metrics.regression:RSquared",
    "deviance": "dgbt.metrics.deviance:MeanDeviance",
}


def get_metric_class(name: str) -> type[Metric[Any]]:
    """Return the class of the metric `name`, which must be in `METRICS`."""
    metric_class: type[Metric[Any]] = resolve_name(METRICS[name])
    return metric_class


def list_task_metrics(task: str) -> list[str]:
    """Return the names that the `metric` option accepts for `task`, "regression" or "classification"."""
    return [name for name in METRICS if get_metric_class(name).task in (task, None)]


def list_reported_metrics(task: str, objective: Objective | None) -> list[str]:
    """Return the names that an evaluation reports. `objective` is None if the model's loss is not available."""
    return [name for name in list_task_metrics(task) if get_metric_class(name).is_reported_for(objective)]
