"""Exact path-dependent TreeSHAP values for the user's features."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from dgbt.data.schema import ColumnArray, Schema, make_unique_name
from dgbt.features.pipeline import FeaturePipeline
from dgbt.kernels.tree_shap import add_shap_values
from dgbt.model.predictor import Predictor
from dgbt.utils.arrays import Array


def get_shap_names(schema: Schema) -> list[str]:
    """Return the names of the features, followed by a name for the base value that differs from all of them."""
    names = [feature.name for feature in schema.features]
    return [*names, make_unique_name("base_value", names)]


def compute_shap_values(
    predictor: Predictor, baseline: Array, columns: Sequence[ColumnArray], offset: Array | None
) -> Array:
    """Compute the SHAP values of one batch of rows.

    Parameters
    ----------
    predictor
        The trees to explain.
    baseline
        The initial raw score of each output.
    columns
        The decoded input columns.
    offset
        Each row's offset, which becomes part of its base value.

    Returns
    -------
    Array
        float64 of shape (outputs, input features + 1, rows). The base value is last on the second axis.
    """
    pipeline, ensemble = predictor.pipeline, predictor.ensemble
    n_rows, n_outputs = len(columns[0].values), len(baseline)
    output_columns = predictor.transform_columns(columns)  # must outlive the pointers into it
    pointers = predictor.get_column_pointers(output_columns, n_rows)
    features = ensemble.features.astype(np.int64)
    max_levels = int(predictor.level_counts.max(initial=0))
    # The kernel integrates a polynomial whose degree is less than the number of distinct features on a path.
    max_path_features = min(ensemble.max_depth, len(features))
    quadrature = _compute_quadrature(max(1, (max_path_features + 1) // 2))

    values = np.zeros((n_outputs, len(pipeline.output_schema.features) + 1, n_rows))
    for output in range(n_outputs):
        roots = ensemble.roots[output::n_outputs].copy()
        add_shap_values(
            roots,
            ensemble.kernel_arrays,
            ensemble.max_depth,
            max_levels,
            quadrature,
            pointers,
            features,
            values[output],
        )
        values[output, -1] = baseline[output] + ensemble.expected_values[output::n_outputs].sum()
    if offset is not None:
        values[:, -1] += offset
    return _credit_input_features(pipeline, values) if pipeline.transforms else values


def _credit_input_features(pipeline: FeaturePipeline, values: Array) -> Array:
    """Convert the SHAP values of the output features to those of the input features, keeping the base value last."""
    n_outputs, _, n_rows = values.shape
    input_values = np.zeros((n_outputs, len(pipeline.input_schema.features) + 1, n_rows))
    source_features, credit_fractions, is_derived = pipeline.attribution
    direct_features = np.flatnonzero(~is_derived)
    input_values[:, source_features[direct_features, 0]] = values[:, direct_features]
    for feature, slot in np.argwhere((credit_fractions > 0) & is_derived[:, None]):
        input_values[:, source_features[feature, slot]] += credit_fractions[feature, slot] * values[:, feature]
    input_values[:, -1] = values[:, -1]
    return input_values


@cache
def _compute_quadrature(n_points: int) -> Array:
    """Return the Gauss-Legendre points and weights on [0, 1], as an array of shape (n_points, 2)."""
    points, weights = np.polynomial.legendre.leggauss(n_points)
    return np.column_stack([(points + 1) / 2, weights / 2])
