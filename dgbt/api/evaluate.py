"""`dgbt.evaluate`: a model's metrics on labeled data of any size."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from dgbt.api.labeled_scan import open_labeled_scan
from dgbt.data.labels import LabeledBatch
from dgbt.metrics.base import ScoredRows
from dgbt.metrics.collection import MetricCollection, MetricTotals
from dgbt.metrics.registry import list_reported_metrics
from dgbt.model.model import Model, ensure_model
from dgbt.objectives.base import Objective
from dgbt.objectives.links import apply_inverse_link
from dgbt.objectives.registry import OBJECTIVES, create_objective, get_objective_class
from dgbt.objectives.targets import check_targets
from dgbt.options import RunOptions
from dgbt.utils.arrays import Array
from dgbt.utils.filesystem import Url


def evaluate(model: Model | Url, data: Any, *, n_rounds: int | None = None, **options: Any) -> dict[str, float]:
    """Compute every metric that applies to a model on labeled data.

    The data is read once, in batches, so it need not fit in memory. Rows are weighted as in training, class weights
    included. Rows with a missing target or a weight of 0 are ignored. The result does not depend on the files, threads
    or workers.

    Parameters
    ----------
    model : Model, str or path
        A model, or the path or URL of anything that `dgbt.load` reads.
    data : frame, Arrow data, path or list of paths
        Any data that `dgbt.train` accepts. It must have the model's input columns and target, and its weight and
        offset columns if it was trained with them.
    n_rounds : int, optional
        The number of boosting rounds to use. The default is `model.best_round`.
    **options
        The options for reading and running, such as `filters`, `storage_options`, `workers`, `client` and `progress`.

    Returns
    -------
    dict of str to float
        The value of each metric, by name. A metric that is undefined on the data, such as the AUC of a single class,
        is NaN. A custom loss is not stored with the model, so its `deviance` is absent.

    Raises
    ------
    OptionError
        If an option is unknown or invalid, or `n_rounds` is out of range.
    ModelError
        If `model` is not a model or a readable model file.
    DataError
        If the data lacks a required column, has an invalid value, or has no row with a target.
    """
    run_options = RunOptions.parse(options)
    model = ensure_model(model, run_options.storage_options)
    metrics = create_model_metrics(model)
    n_rounds = model.resolve_round_count(n_rounds)
    with open_labeled_scan(model.schema, data, run_options, "Evaluating") as scan:
        totals = scan.reduce_batches(partial(_evaluate_batch, model, metrics, n_rounds))
    return metrics.finalize(totals)


def create_model_metrics(model: Model, names: Iterable[str] | None = None) -> MetricCollection:
    """Return the metrics `names` set up for `model`. The default is every metric that `evaluate` reports for it."""
    objective = _restore_objective(model)
    if names is None:
        names = list_reported_metrics(model.task, objective)
    baseline_prediction = 0.0 if model.classes else float(apply_inverse_link(model.link, model.baseline[:, None])[0])
    return MetricCollection(names, model.link, objective, target_mean=baseline_prediction)


def accumulate_metrics(model: Model, metrics: MetricCollection, rows: LabeledBatch, raw: Array) -> MetricTotals:
    """Return the totals of `metrics` for the nonempty batch `rows`, whose raw scores under `model` are `raw`.

    Raises DataError if a target is outside the valid interval of the model's loss.
    """
    if metrics.objective is not None:
        check_targets(rows.target, metrics.objective.target_interval, model.schema.target, model.options["loss"])
    totals = metrics.accumulate(ScoredRows(rows.target, raw, rows.weight))
    assert totals is not None
    return totals


def _evaluate_batch(model: Model, metrics: MetricCollection, n_rounds: int, rows: LabeledBatch) -> MetricTotals:
    return accumulate_metrics(model, metrics, rows, model.compute_raw_scores(rows.columns, rows.offset, n_rounds))


def _restore_objective(model: Model) -> Objective | None:
    """Return the objective that `model` was trained with, or None for a custom loss, which is not stored."""
    options = model.options
    if options.get("loss") not in OBJECTIVES:
        return None
    is_adaptive = get_objective_class(options["loss"]).is_adaptive
    return create_objective(
        options["loss"],
        alpha=options.get("alpha"),
        power=options.get("power"),
        classes=model.classes,
        scale=model.summary.get("huber_delta", 0.0) if is_adaptive else None,  # the summary omits a scale of 0
    )
