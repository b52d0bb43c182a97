"""Reads the pickles of a `Model` that release 0.1.0 wrote.

Those hold live objects rather than the model file's content. For them to unpickle, these names must stay importable:
`dgbt.model.model.Model`, `dgbt.model.tree.Tree`, and `Schema`, `Input`, `Feature` and `Statistic` of
`dgbt.data.schema`. Pickle restores each object with its old attributes, stale cached values included, so this module
reads the attributes by their old names and builds new objects.
"""

from typing import Any

from dgbt.data.schema import Input, Schema
from dgbt.features.pipeline import FeaturePipeline
from dgbt.features.target_encoding import StatisticTable, TargetStatistics
from dgbt.model.serialization import ModelContent


def is_legacy_pickle_state(state: dict[str, Any]) -> bool:
    """Return whether release 0.1.0 wrote the pickle state `state`."""
    return "version" not in state


def migrate_pickle_state(state: dict[str, Any]) -> ModelContent:
    """Convert the pickle state of a release 0.1.0 `Model`."""
    return ModelContent(
        pipeline=_migrate_schema(vars(state["schema"])),
        link=state["link"],
        baseline=state["baseline"],
        trees=state["trees"],  # the dtypes of `dgbt.model.tree` are still those of 0.1.0
        best_round=state["best_round"],
        options=state["options"],
        history_records=state["records"],
        summary=state["summary"],
    )


def _migrate_schema(attributes: dict[str, Any]) -> FeaturePipeline:
    schema = Schema(
        inputs=tuple(_migrate_input(vars(column)) for column in attributes["inputs"]),
        target=attributes["target"],
        classes=attributes["classes"],
        weight=attributes["weight"],
        offset=attributes["offset"],
        class_weights=attributes["class_weights"],
    )
    tables = tuple(_migrate_statistic(vars(statistic)) for statistic in attributes["statistics"])
    return FeaturePipeline(schema, (TargetStatistics(tables),) if tables else ())


def _migrate_input(attributes: dict[str, Any]) -> Input:
    return Input(
        name=attributes["name"],
        type=attributes["type"],
        storage=attributes["storage"],
        levels=attributes["levels"],
        length=attributes["length"],
        encoding=attributes["encoding"],
        scale=attributes["scale"],
        had_missing=attributes["had_missing"],
    )


def _migrate_statistic(attributes: dict[str, Any]) -> StatisticTable:
    return StatisticTable(sources=attributes["sources"], packed=attributes["packed"], n_rows=attributes["n_rows"])
