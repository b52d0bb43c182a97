"""A text summary of a model, built from the model's content alone. The HTML report reuses its rows."""

import html
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from textwrap import indent
from typing import Any

import numpy as np

from dgbt.explain.importance import compute_importance
from dgbt.model.ensemble import TreeEnsemble
from dgbt.model.model import Model
from dgbt.utils.formatting import format_table, truncate_list

_MAX_LIST_LENGTH = 10
_MAIN_OPTIONS = ("preset", "loss", "learning_rate", "max_depth", "max_leaves", "max_nodes", "min_samples_leaf", "seed")


class Description(str):
    """Text that an interactive prompt or a notebook displays as it is, rather than as a quoted string."""

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self)}</pre>"


def describe_model(model: Model) -> Description:
    """Return the text of `Model.describe`."""
    notes = truncate_list(model.summary.get("notes", []), _MAX_LIST_LENGTH, 'more in summary["notes"]')
    rows_by_title = {
        "Metrics at the best round": get_metric_rows(model),
        "Top features, by fraction of gain": _get_top_feature_rows(model),
        "Notes": [[note] for note in notes],
    }
    sections = [_format_escaped_table(get_summary_rows(model))]
    for title, rows in rows_by_title.items():
        if rows:
            sections.append(f"{title}\n{indent(_format_escaped_table(rows), '  ')}")
    return Description("\n\n".join(sections))


def get_summary_rows(model: Model) -> list[tuple[str, str]]:
    """Return a label and a text for each property of the model's task, data, options and size that applies to it."""
    schema, summary = model.schema, model.summary
    ensemble = model.get_predictor().ensemble
    class_names = [repr(label) if isinstance(label, str) else str(label) for label in model.classes or ()]
    automatic_options = summary.get("automatic", {})
    main_options = {
        name: model.options[name]
        for name in _MAIN_OPTIONS
        if model.options.get(name) is not None and name not in automatic_options
    }
    texts_by_label = {
        "Task": f"{model.task} of {schema.target!r}",
        "Classes": ", ".join(truncate_list(class_names, _MAX_LIST_LENGTH)),
        "Rows": _format_row_counts(summary),
        "Features": _format_feature_counts(model),
        "Weight": schema.weight,
        "Offset": schema.offset,
        "Options": _format_assignments(main_options),
        "Automatic": _format_assignments(automatic_options),
        "Search": _format_search(summary["search"]) if summary.get("search") else None,
        "Rounds": f"{model.n_rounds:,}, of which the best is {model.best_round:,}",
        "Stopped": summary.get("stopped"),
        "Trees": _format_tree_sizes(ensemble),
        "Digest": model.digest,
    }
    return [(label, text) for label, text in texts_by_label.items() if text]


def get_metric_rows(model: Model) -> list[list[Any]]:
    """Return a header row and a row for each metric at the best round, or no rows if the model has no metrics."""
    best_record = _find_record(model.history_records, model.best_round)
    metrics_by_split = {
        "train": _get_split_metrics(best_record, "train"),
        "test": _get_split_metrics(best_record, "test") | model.summary.get("test_metrics", {}),
    }
    metrics_by_split = {split: metrics for split, metrics in metrics_by_split.items() if metrics}
    metric_names = dict.fromkeys(name for metrics in metrics_by_split.values() for name in metrics)
    rows = [[name, *(metrics.get(name, "") for metrics in metrics_by_split.values())] for name in metric_names]
    return [["", *metrics_by_split], *rows] if rows else []


def _get_top_feature_rows(model: Model) -> list[list[Any]]:
    gains = compute_importance(model.get_predictor().ensemble, model.pipeline, model.n_outputs, "gain")
    top_features = np.argsort(-gains, kind="stable")[:_MAX_LIST_LENGTH]
    return [
        [model.schema.features[index].name, f"{gains[index] / gains.sum():6.1%}"]
        for index in top_features
        if gains[index] > 0
    ]


def _find_record(history: Iterable[dict[str, Any]], round_number: int) -> dict[str, Any]:
    return next((record for record in history if record.get("round") == round_number), {})


def _get_split_metrics(record: Mapping[str, Any], split: str) -> dict[str, Any]:
    """Return the metrics in the history row `record` for `split`, which is "train" or "test"."""
    prefix = f"{split}_"
    return {name.removeprefix(prefix): value for name, value in record.items() if name.startswith(prefix)}


def _format_row_counts(summary: Mapping[str, Any]) -> str:
    has_automatic_holdout = summary.get("n_test") == 0 and summary.get("test_metrics")
    training_label = "for training and an automatic holdout" if has_automatic_holdout else "for training"
    return _format_counts(
        [
            (training_label, summary.get("n_train")),
            ("for testing", summary.get("n_test")),
            ("left out", sum(summary.get("left_out", {}).values())),
        ]
    )


def _format_feature_counts(model: Model) -> str:
    schema = model.schema
    kinds = Counter(
        "ordered" if schema.inputs[feature.input].levels is None else "nominal" for feature in schema.features
    )
    used_features = model.pipeline.get_source_features(model.get_predictor().ensemble.features)
    return f"{_format_counts(kinds.most_common())}; the trees use {len(used_features):,}"


def _format_search(search: Mapping[str, Any]) -> str:
    """Format the validation metrics of the fit that chose the round count. A refit on all rows has none."""
    metrics = _get_split_metrics(_find_record(search["history"], search["best_round"]), "test")
    return f"{_format_assignments(metrics)} on an automatic holdout, before the fit on all rows"


def _format_tree_sizes(ensemble: TreeEnsemble) -> str:
    n_trees = len(ensemble.roots)
    mean_leaves = (len(ensemble.nodes) - len(ensemble.inner_nodes)) / max(n_trees, 1)
    return f"{n_trees:,} in use, with {mean_leaves:,.1f} leaves on average and depth {ensemble.max_depth} at most"


def _format_counts(labeled_counts: Iterable[tuple[str, int | None]]) -> str:
    return ", ".join(f"{count:,} {label}" for label, count in labeled_counts if count)


def _format_assignments(values: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{name}={value:g}" if type(value) is float else f"{name}={value}" for name, value in values.items()
    )


def _format_escaped_table(rows: Iterable[Sequence[Any]]) -> str:
    """Format a table, escaping control characters in the user's names, which a terminal would run as commands."""
    return format_table([value if str(value).isprintable() else repr(value) for value in row] for row in rows)
