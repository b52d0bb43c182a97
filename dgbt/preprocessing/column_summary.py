"""The treatment of each input column in preprocessing, for the model's `summary`."""

from dataclasses import dataclass
from typing import Any, Literal

type Treatment = Literal["ordered", "nominal", "vector", "empty"]


@dataclass(frozen=True)
class ColumnSummary:
    """How one input is treated. All counts refer to the training rows.

    Attributes
    ----------
    name, type
        Those of the input.
    n_missing
        The number of rows in which the value, or any entry of the vector, is missing.
    treatment
        How trees read the column. An "empty" column has no values, so no tree reads it.
    vector_length
        The number of entries, if the column is a vector.
    n_levels
        The number of levels that are not pooled, or 0 if the column is not nominal.
    n_pooled_rows
        The number of rows whose level is pooled with the missing values.
    n_pooled_levels
        The number of pooled levels, or None if there are none or the number is unknown.
    pooling_reason
        The text that completes "pooled ...", or None if no level is pooled.
    """

    name: str
    type: str
    n_missing: int
    treatment: Treatment
    vector_length: int | None = None
    n_levels: int = 0
    n_pooled_rows: int = 0
    n_pooled_levels: int | None = None
    pooling_reason: str | None = None


def serialize_column_summary(summary: ColumnSummary) -> dict[str, Any]:
    """Return the entry of `Model.summary["columns"]`. Its keys are stored in model files and must not change."""
    entry: dict[str, Any] = {
        "name": summary.name,
        "type": summary.type,
        "nulls": summary.n_missing,
        "treatment": summary.treatment,
    }
    if summary.treatment == "vector":
        entry["length"] = summary.vector_length
    if summary.treatment == "nominal":
        entry["levels"] = summary.n_levels
        entry["pooled_rows"] = summary.n_pooled_rows
    if summary.pooling_reason is not None:
        entry["pooled_levels"] = summary.n_pooled_levels
        entry["pooled"] = summary.pooling_reason
    return entry


def describe_column(summary: ColumnSummary) -> str | None:
    """Return a message for the user if the column is empty or has pooled levels, or else None."""
    if summary.treatment == "empty":
        return f"Column {summary.name!r} has no values in the training rows."
    if summary.pooling_reason is not None:
        return f"Column {summary.name!r}: pooled {summary.pooling_reason}. Rows affected: {summary.n_pooled_rows:,}."
    return None
