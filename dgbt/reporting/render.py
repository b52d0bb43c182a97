"""Collects the content of the report and renders it with the Jinja templates in `templates/`."""

from functools import cache
from typing import Any, NamedTuple

import jinja2

import dgbt
from dgbt.data.schema import Input
from dgbt.explain.description import get_metric_rows, get_summary_rows
from dgbt.explain.partial_dependence import get_transformed_column_names
from dgbt.metrics.registry import METRICS, get_metric_class
from dgbt.model.model import Model
from dgbt.reporting.chart import N_COLORS
from dgbt.reporting.evaluation import EvaluationResult
from dgbt.reporting.evaluation_charts import build_confusion_rows, build_performance_charts
from dgbt.reporting.formatting import format_number, format_text
from dgbt.reporting.model_charts import build_dependence_chart, build_learning_charts
from dgbt.reporting.tree_diagram import build_tree_diagram

_MAX_IMPORTANCE_ROWS = 15
_MAX_DEPENDENCE_CHARTS = 6
_COLUMN_OPTION_ROLES = {"sample_column": "marks test rows", "test_group": "groups rows for testing"}


class _ImportanceRow(NamedTuple):
    feature: str
    gain_fraction: float
    n_splits: int
    influence: float


class _InputRow(NamedTuple):
    input: Input
    summary: dict[str, Any]  # its entry in `Model.summary["columns"]`, or empty
    is_used: bool


def render_page(model: Model, evaluation: EvaluationResult | None) -> str:
    """Return the HTML of the report on `model`. `evaluation` is None for a report without data."""
    importance_rows = _build_importance_rows(model)
    used_features = [row.feature for row in importance_rows]
    transformed_names = get_transformed_column_names(model.get_predictor())  # these have no partial dependence
    charted_features = [name for name in used_features if name not in transformed_names][:_MAX_DEPENDENCE_CHARTS]
    confusion = evaluation.confusion if evaluation else None
    return _load_template().render(
        version=dgbt.__version__,
        model=model,
        n_colors=N_COLORS,
        metric_classes={name: get_metric_class(name) for name in METRICS},
        evaluation=evaluation,
        performance_charts=build_performance_charts(model, evaluation) if evaluation else [],
        confusion_rows=build_confusion_rows(model.classes or (), confusion) if confusion else [],
        learning_charts=build_learning_charts(model),
        training_metric_rows=get_metric_rows(model),
        summary_rows=get_summary_rows(model),
        n_used_features=len(used_features),
        importance_rows=importance_rows[:_MAX_IMPORTANCE_ROWS],
        dependence_charts=[build_dependence_chart(model, name) for name in charted_features],
        tree_diagram=build_tree_diagram(model) if model.all_trees else None,
        input_rows=_build_input_rows(model, set(used_features)),
        column_roles=_list_column_roles(model),
    )


@cache
def _load_template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("dgbt.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "format_number": format_number,
        "format_text": format_text,
        "format_count": "{:,}".format,
        "format_percent": "{:.1%}".format,
    }
    return environment.get_template("page.html")


def _build_importance_rows(model: Model) -> list[_ImportanceRow]:
    """Return a row for each feature that has a split, by descending gain."""
    gains = model.importance("gain")
    split_counts = model.importance("split")
    influences = model.importance("influence")
    gain_fractions = gains / (gains.sum() or 1)
    return [
        _ImportanceRow(name, gain_fraction, split_counts[name], influences[name])
        for name, gain_fraction in gain_fractions.items()
        if split_counts[name]
    ]


def _build_input_rows(model: Model, used_features: set[str]) -> list[_InputRow]:
    summaries = {summary["name"]: summary for summary in model.summary.get("columns", ())}
    used_inputs = {feature.input for feature in model.schema.features if feature.name in used_features}
    return [
        _InputRow(column, summaries.get(column.name, {}), is_used=index in used_inputs)
        for index, column in enumerate(model.schema.inputs)
    ]


def _list_column_roles(model: Model) -> list[tuple[str, str]]:
    """Return the name and the role of each column that an option names but that is not an input."""
    schema = model.schema
    roles = [(schema.target, "the target"), (schema.weight, "the weight"), (schema.offset, "the offset")]
    roles += [(model.options.get(option), role) for option, role in _COLUMN_OPTION_ROLES.items()]
    roles += [(name, "excluded") for name in model.options.get("exclude") or ()]
    return [(name, role) for name, role in roles if name is not None]
