"""Partial dependence by Friedman's weighted traversal, which uses the trees' row counts instead of data."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from dgbt.data.decoding import decode_array
from dgbt.data.scalars import to_scalars
from dgbt.data.schema import ColumnArray, Input
from dgbt.data.sort_keys import from_sort_keys
from dgbt.errors import OptionError, suggest_name
from dgbt.features.base import FeatureTransform
from dgbt.kernels.column_access import COLUMN_POINTER_DTYPE, StorageType
from dgbt.kernels.partial_dependence import add_partial_dependence
from dgbt.model.ensemble import TreeEnsemble, concatenate_ranges, make_records
from dgbt.model.predictor import Predictor
from dgbt.utils.arrays import Array


class _Axis(NamedTuple):
    """The values at which one feature is evaluated."""

    scalars: list[Any]  # as the user would write them
    decoded: ColumnArray


def compute_partial_dependence(
    predictor: Predictor, baseline: Array, names: Sequence[str], grid: Mapping[str, Any], max_points: int
) -> tuple[pd.DataFrame, Array]:
    """Compute the partial dependence on the features `names`. See `Model.partial_dependence` for the arguments.

    Returns
    -------
    points : DataFrame
        A row for each combination of the features' values.
    scores : Array
        The mean raw scores at those points, of shape (outputs, points).
    """
    _check_arguments(predictor, names, grid, max_points)
    pipeline, ensemble = predictor.pipeline, predictor.ensemble
    schema = pipeline.input_schema
    # Map the trees' features to input features. A derived one never maps to `names`, which were checked above.
    source_features = pipeline.attribution.source_features[ensemble.features, 0]
    feature_indices = {feature.name: index for index, feature in enumerate(schema.features)}
    axes, feature_masks = [], []
    for name in names:
        column = replace(schema.get_feature_column(feature_indices[name]), name=name, length=None)
        feature_mask = source_features == feature_indices[name]
        if name in grid:
            axes.append(_decode_axis(column, grid[name]))
        else:
            splits = ensemble.primary_splits[feature_mask[ensemble.primary_splits["feature"]]]
            axes.append(_choose_axis(column, ensemble, splits, max_points))
        feature_masks.append(feature_mask)

    indices_by_axis = [indices.ravel() for indices in np.indices([len(axis.scalars) for axis in axes])]
    point_columns, point_scalars = [], {}
    for name, axis, indices in zip(names, axes, indices_by_axis, strict=True):
        values, missing = axis.decoded
        missing_mask = np.zeros(len(indices), bool) if missing is None else missing[indices]
        point_columns.append((values[indices], missing_mask))
        point_scalars[name] = pd.Index(axis.scalars).take(indices)
    return pd.DataFrame(point_scalars), _compute_mean_scores(ensemble, baseline, point_columns, feature_masks)


def get_transformed_column_names(predictor: Predictor) -> set[str]:
    """Return the names of the input columns that the trees read through a transform.

    These have no partial dependence, because the traversal fixes only features that the trees split on directly.
    """
    return set(_get_transforms_by_source(predictor))


def _get_transforms_by_source(predictor: Predictor) -> dict[str, FeatureTransform]:
    inputs = predictor.pipeline.input_schema.inputs
    return {
        inputs[source].name: derived.transform
        for derived in predictor.used_derived_columns.values()
        for source in derived.sources
    }


def _check_arguments(predictor: Predictor, names: Sequence[str], grid: Mapping[str, Any], max_points: int) -> None:
    feature_names = [feature.name for feature in predictor.pipeline.input_schema.features]
    for name in names:
        if name not in feature_names:
            raise OptionError(f"The model has no feature {name!r}.{suggest_name(str(name), feature_names)}")
    if len(names) not in (1, 2) or len(set(names)) < len(names):
        raise OptionError(f"Partial dependence takes one feature or two different ones, not features={list(names)}.")
    if not isinstance(grid, Mapping) or not set(grid) <= set(names):
        raise OptionError(f"grid={grid!r:.80} must map some of {list(names)} to lists of values.")
    if max_points < 2:
        raise OptionError(f"max_points={max_points!r} must be 2 or more.")
    transforms_by_source = _get_transforms_by_source(predictor)
    for name in sorted(names):
        if (transform := transforms_by_source.get(name)) is not None:
            raise OptionError(
                f"Column {name!r} is read through {transform.title}, so the trees cannot give its partial dependence. "
                f"Use shap_values, or train with {transform.disabling_option}."
            )


def _compute_mean_scores(
    ensemble: TreeEnsemble, baseline: Array, point_columns: list[tuple[Array, Array]], feature_masks: list[Array]
) -> Array:
    """Return the mean raw scores, of shape (outputs, points).

    For each fixed feature, `point_columns` has its values and missing mask at all points, and `feature_masks` has a
    mask over `ensemble.features` that selects it.
    """
    # Every other feature points to one missing value with stride 0, so that no surrogate on it can route a point.
    missing_level = np.array([-1], np.int32)
    pointers = make_records(
        COLUMN_POINTER_DTYPE, len(ensemble.features), values=missing_level.ctypes.data, storage=StorageType.INT32
    )
    for (values, missing_mask), feature_mask in zip(point_columns, feature_masks, strict=True):
        pointers[feature_mask] = make_records(
            COLUMN_POINTER_DTYPE,
            1,
            values=values.ctypes.data,
            missing=missing_mask.ctypes.data,
            stride=1,
            storage=StorageType.from_dtype(values.dtype),
        )
    n_points = len(point_columns[0][0])
    scores = np.repeat(baseline[:, None], n_points, axis=1)
    add_partial_dependence(ensemble.roots, ensemble.kernel_arrays, pointers, np.any(feature_masks, axis=0), scores)
    return scores


def _decode_axis(column: Input, values: Any) -> _Axis:
    try:
        scalars = list(values)
        array = pa.array(scalars)
    except (pa.ArrowException, TypeError, OverflowError) as error:
        raise OptionError(f"The grid of {column.name!r} is not a list of values of one type: {error}") from None
    return _Axis(scalars, decode_array(array, column, "the grid"))


def _choose_axis(column: Input, ensemble: TreeEnsemble, splits: Array, max_points: int) -> _Axis:
    """Choose up to `max_points` values of `column` between which the score changes, given its primary `splits`."""
    if column.levels:
        listed_levels = ensemble.levels["level"][concatenate_ranges(splits["first_level"], splits["n_levels"])]
        split_counts = np.bincount(listed_levels, minlength=len(column.levels))
        top_levels = np.sort(np.argsort(-split_counts, kind="stable")[:max_points]).astype(np.int32)
        return _Axis([column.levels[level] for level in top_levels], ColumnArray(top_levels))
    if not len(splits):
        return _decode_axis(column, [None])
    thresholds = from_sort_keys(np.unique(splits["threshold"]), column.storage)
    values = _append_value_above(thresholds[np.isfinite(thresholds)], column)
    evenly_spaced = np.linspace(0, len(values) - 1, min(max_points, len(values))).round().astype(int)
    values = values[evenly_spaced]
    return _Axis(to_scalars(column, values), ColumnArray(values))


def _append_value_above(thresholds: Array, column: Input) -> Array:
    """Return the ascending finite `thresholds` followed by one value above them, so that every interval has a point."""
    if thresholds.dtype.kind == "f":
        if not len(thresholds):
            thresholds = np.zeros(1, thresholds.dtype)
        last = thresholds[-1]
        with np.errstate(over="ignore"):
            step = (last - thresholds[0]) / len(thresholds) or max(abs(last), 1)
            value_above = max(last + step, np.nextafter(last, np.inf))
    else:
        # A threshold at the type's maximum only separates present values from missing ones.
        max_value = 1 if column.type == "boolean" else np.iinfo(thresholds.dtype).max
        thresholds = thresholds[thresholds < max_value]
        value_above = thresholds[-1] + 1 if len(thresholds) else 0
    return np.append(thresholds, np.array([value_above], thresholds.dtype))
