"""The checks of the gate. Each yields one sentence for each bound that the new model does not meet."""

import math
import operator
from collections.abc import Iterable, Iterator, Mapping

from dgbt.errors import suggest_name
from dgbt.jobs.config_schema import GateSection
from dgbt.jobs.records import EvaluationRecord
from dgbt.jobs.schema_diff import MAX_LISTED_VALUES, find_new_levels
from dgbt.metrics.registry import get_metric_class
from dgbt.model.model import Model
from dgbt.utils.formatting import format_list

type _Metrics = Mapping[str, float | None]


def find_data_failures(gate: GateSection, model: Model, live_model: Model | None) -> Iterator[str]:
    """Check the row count, the null rates and the new levels of the data that `model` was trained on."""
    n_rows = model.summary["n_train"] + model.summary["n_test"]
    if gate.min_rows is not None and n_rows < gate.min_rows:
        yield f"There are {n_rows:,} usable rows, and gate.min_rows is {gate.min_rows:,}."
    if gate.max_rows is not None and n_rows > gate.max_rows:
        yield f"There are {n_rows:,} usable rows, and gate.max_rows is {gate.max_rows:,}."
    yield from _check_null_rates(gate, model, n_rows)
    yield from _check_new_levels(gate, model, live_model)


def find_metric_failures(gate: GateSection, evaluation: EvaluationRecord, needs_comparison: bool) -> Iterator[str]:
    """Check the bounds `min` and `max`, and `max_worse` if the run `needs_comparison` with the live model."""
    # Validation rows cannot substitute for the rows that gate.path selects.
    fallback_metrics = None if gate.path else evaluation.validation_metrics
    yield from _check_metric_bounds(gate, evaluation.gate_metrics or fallback_metrics)
    if evaluation.error:
        yield evaluation.error
    elif evaluation.gate_metrics and evaluation.live_metrics:
        yield from _compare_metrics(gate, evaluation.gate_metrics, evaluation.live_metrics)
    elif needs_comparison:
        yield (
            "There are no rows to compare with the live model on, as gate.max_worse requires: one of the models was "
            "trained on every file. Wait for newer files, or set gate.path to other files."
        )


def _check_null_rates(gate: GateSection, model: Model, n_rows: int) -> Iterator[str]:
    summary = model.summary
    rates = {column["name"]: column["nulls"] / summary["n_train"] for column in summary["columns"]}
    n_missing_targets = summary["left_out"]["missing_target"]
    rates[model.schema.target] = n_missing_targets / (n_rows + n_missing_targets)
    for name, bound in _get_column_bounds(gate.max_null_rate, rates).items():
        if name not in rates:
            yield f"gate.max_null_rate names {name!r}, which is not a feature or the target.{suggest_name(name, rates)}"
        elif rates[name] > bound:
            yield f"Column {name!r} has a null rate of {rates[name]:.4g}, and gate.max_null_rate is {bound:g}."


def _check_new_levels(gate: GateSection, model: Model, live_model: Model | None) -> Iterator[str]:
    nominal_names = [column.name for column in model.schema.inputs if column.levels is not None]
    new_levels = find_new_levels(live_model.schema, model.schema) if live_model else {}
    for name, bound in _get_column_bounds(gate.max_new_levels, nominal_names).items():
        if name not in nominal_names:
            suggestion = suggest_name(name, nominal_names)
            yield f"gate.max_new_levels names {name!r}, which is not a nominal feature.{suggestion}"
        elif len(new_levels.get(name, [])) > bound:
            levels = format_list(new_levels[name], MAX_LISTED_VALUES)
            yield f"Column {name!r} has new levels {levels}, and gate.max_new_levels is {bound}."


def _get_column_bounds(bounds: Mapping[str, float] | float | None, columns: Iterable[str]) -> Mapping[str, float]:
    """Return the bound of each column. A single number applies to all `columns`."""
    if bounds is None:
        return {}
    return bounds if isinstance(bounds, Mapping) else dict.fromkeys(columns, bounds)


def _check_metric_bounds(gate: GateSection, metrics: _Metrics | None) -> Iterator[str]:
    if not metrics:
        if gate.min or gate.max:
            yield (
                "There are no rows to evaluate gate.min or gate.max on. Set train.test_fraction, or gate.path to "
                "labeled files that are not trained on."
            )
        return
    for key, bounds, is_violated in (("gate.min", gate.min, operator.lt), ("gate.max", gate.max, operator.gt)):
        for name, bound in bounds.items():
            value = _get_metric_value(metrics, name)
            if value is None:
                yield _describe_undefined_metric(key, name, metrics)
            elif is_violated(value, bound):
                yield f"{name} is {value:.5g}, and {key} is {bound:g}."


def _compare_metrics(gate: GateSection, new_metrics: _Metrics, live_metrics: _Metrics) -> Iterator[str]:
    for name, bound in gate.max_worse.items():
        new_value = _get_metric_value(new_metrics, name)
        live_value = _get_metric_value(live_metrics, name)
        if new_value is None or live_value is None:
            yield _describe_undefined_metric("gate.max_worse", name, new_metrics if new_value is None else live_metrics)
            continue
        degradation = live_value - new_value if get_metric_class(name).higher_is_better else new_value - live_value
        if degradation > bound:
            yield (
                f"{name} is {new_value:.5g} against the live model's {live_value:.5g}, and gate.max_worse is {bound:g}."
            )


def _get_metric_value(metrics: _Metrics, name: str) -> float | None:
    """Return the value of a metric, or None if it is absent or NaN."""
    value = metrics.get(name)
    return None if value is None or math.isnan(value) else value


def _describe_undefined_metric(key: str, name: str, metrics: _Metrics) -> str:
    defined_names = ", ".join(other for other in metrics if _get_metric_value(metrics, other) is not None)
    return f"{key} names {name}, which is not defined on these rows. The defined metrics are {defined_names}."
