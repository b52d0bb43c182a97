"""The charts that need no data: learning curves and partial dependence."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from dgbt.data.arrow_types import NON_BOOLEAN_NUMERIC_TYPES
from dgbt.data.scalars import from_scalars, to_scalars
from dgbt.data.schema import Input
from dgbt.metrics.registry import METRICS, get_metric_class
from dgbt.model.model import Model
from dgbt.reporting.chart import Axis, Chart, Mark, SeriesStyle, Tick, assign_colors
from dgbt.reporting.formatting import format_text
from dgbt.utils.arrays import Array

_MAX_CATEGORIES = 12
_MAX_GRID_POINTS = 100
_TIMESTAMP_LENGTH = len("2000-01-01 00:00:00")
_LINK_AXIS_TITLES = {
    "identity": "Prediction",
    "log": "Log of the prediction",
    "logit": "Log odds",
    "softmax": "Raw score",
}
# By the prefix of a column of `Model.history`.
_HISTORY_STYLES = {"train": SeriesStyle("c0", "training rows"), "test": SeriesStyle("c1", "test rows")}


def build_learning_charts(model: Model) -> list[Chart]:
    """Return a chart for each metric in the history of `model`, after those of its search fit if it was refitted."""
    charts = _build_history_charts(model.history, model.best_round)
    search = model.summary.get("search")
    if not search:
        return charts
    caption = (
        f"A search fit at learning rate {search['learning_rate']:g} used held-out rows to select the number of "
        "rounds. The model was then trained on all rows."
    )
    search_charts = [
        replace(chart, title=f"{chart.title} (search fit)", caption=caption)
        for chart in _build_history_charts(pd.DataFrame(search["history"]), search["best_round"])
    ]
    return search_charts + charts


def _build_history_charts(history: pd.DataFrame, best_round: int) -> list[Chart]:
    mark_kind: Literal["line", "dots"] = "line" if len(history) > 1 else "dots"
    charts = []
    for metric_name in METRICS:
        marks = [
            Mark(mark_kind, history["round"], history[f"{prefix}_{metric_name}"].astype(float), *style)
            for prefix, style in _HISTORY_STYLES.items()
            if f"{prefix}_{metric_name}" in history
        ]
        if not marks:
            continue
        title = get_metric_class(metric_name).title
        x_axis = Axis.from_values("Round", 0, history["round"], integer_ticks=True)
        y_axis = Axis.from_values(title, *(mark.y for mark in marks))
        best_round_label = f"best round: {best_round:,}"
        marks.append(Mark("line", [best_round] * 2, [y_axis.start, y_axis.end], "reference", best_round_label))
        if f"test_{metric_name}" in history:
            caption = "Predictions use the trees up to the best round."
        else:
            caption = "This fit had no test rows, so this curve cannot show overfitting."
        charts.append(Chart(f"{title} by round", caption, x_axis, y_axis, marks))
    return charts


def build_dependence_chart(model: Model, feature_name: str) -> Chart:
    """Return the partial dependence on one feature: dots by category, or a step function of an ordered feature."""
    column = model.schema.get_feature_column(model.feature_names.index(feature_name))
    is_categorical = column.levels is not None or column.type == "boolean"
    frame = model.partial_dependence(feature_name, max_points=_MAX_CATEGORIES if is_categorical else _MAX_GRID_POINTS)
    grid = frame.iloc[:, 0].tolist()
    scores = frame.iloc[:, 1:].to_numpy(float).T  # (outputs, grid points)
    if len(scores) == 1:
        styles = {0: SeriesStyle("c0")}
    else:
        styles = assign_colors(model.classes or (), np.ptp(scores, axis=1).tolist())
    title = format_text(feature_name, 80)
    score_axis = Axis.from_values(_LINK_AXIS_TITLES[model.link], scores[list(styles)])

    if is_categorical:
        sort_by_score = len(scores) == 1 and column.type != "boolean"
        order = np.argsort(-scores[0], kind="stable") if sort_by_score else np.arange(len(grid))
        marks = [Mark("dots", scores[output, order], np.arange(len(order)), *style) for output, style in styles.items()]
        n_levels = len(column.levels or ())
        caption = (
            f"The {len(grid)} of {n_levels:,} levels that occur in the most splits." if n_levels > len(grid) else ""
        )
        return Chart(title, caption, score_axis, Axis.from_categories([grid[index] for index in order]), marks)

    positions, feature_axis = _build_ordered_axis(column, grid)
    # Each score applies from just above the previous grid value up to its own.
    step_positions = np.concatenate([[feature_axis.start], np.repeat(positions[:-1], 2), [feature_axis.end]])
    marks = [Mark("line", step_positions, np.repeat(scores[output], 2), *style) for output, style in styles.items()]
    return Chart(title, "", feature_axis, score_axis, marks)


def _build_ordered_axis(column: Input, grid: list[Any]) -> tuple[Array, Axis]:
    """Return the position of each of the ascending values `grid` of `column`, and an axis that spans them."""
    if column.type in NON_BOOLEAN_NUMERIC_TYPES:
        positions = np.array(grid, float)
        return positions, Axis.from_values("", positions, integer_ticks=column.type == "integer")
    # Temporal labels are long, so there are only three, at 1/6, 1/2 and 5/6 of the range.
    stored_values = from_scalars(column, grid)
    tick_values = np.unique(np.linspace(stored_values[0], stored_values[-1], 7)[1::2].astype(stored_values.dtype))
    ticks = [
        Tick(position, format_text(value)[:_TIMESTAMP_LENGTH])
        for position, value in zip(tick_values.tolist(), to_scalars(column, tick_values), strict=True)
    ]
    return stored_values.astype(float), replace(Axis.from_values("", stored_values), ticks=ticks)
