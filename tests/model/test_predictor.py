"""The traversal and bitvector kernels against each other and against a reference implementation."""

import numpy as np
import pytest

from dgbt.data.decoding import decode_batch
from dgbt.data.schema import ColumnArray
from dgbt.model import bitvector_predictor, predictor
from dgbt.model.predictor import Predictor
from tests.helpers.random_models import (
    INPUTS,
    compute_reference_scores,
    make_random_model,
    make_random_table,
    replace_model_fields,
)

TREE_SHAPES = {
    "binary": {},
    "single leaves": {"depth": 0},
    "multiway": {"multiway": True},
    "surrogates": {"surrogates": True},
    "deep and mixed": {"depth": 11, "multiway": True, "surrogates": True, "n_rounds": 1},
}


def compute_scores_with_kernel(kernel, model, columns, monkeypatch):
    """Return raw scores of shape (rows, outputs), computed by the kernel "bitvector" or "traversal"."""
    monkeypatch.setattr(predictor, "_MIN_BITVECTOR_ROW_TREE_PAIRS", {"bitvector": 0, "traversal": 10**9}[kernel])
    return model.compute_raw_scores(columns).T


@pytest.mark.parametrize("tree_shape", TREE_SHAPES.values(), ids=TREE_SHAPES)
def test_both_kernels_match_reference_traversal(tree_shape, monkeypatch):
    model = make_random_model(classes=(1, 2, 3), **{"n_rounds": 4} | tree_shape)
    table = make_random_table(1100)
    columns = decode_batch(table, INPUTS)

    traversal_scores = compute_scores_with_kernel("traversal", model, columns, monkeypatch)
    bitvector_scores = compute_scores_with_kernel("bitvector", model, columns, monkeypatch)

    assert np.array_equal(traversal_scores[-100:], compute_reference_scores(model, table[-100:]))
    assert np.array_equal(bitvector_scores, traversal_scores)


@pytest.mark.parametrize("seed", range(8))
def test_mixed_stages_add_trees_in_order(seed, monkeypatch):
    monkeypatch.setattr(bitvector_predictor, "_MAX_TRANSITIONS_PER_TREE", 60)
    monkeypatch.setattr(bitvector_predictor, "_MAX_TRANSITIONS_PER_STAGE", 100)
    model = make_random_model(seed, classes=(1, 2, 3), n_rounds=12, multiway=True, surrogates=True)
    columns = decode_batch(make_random_table(600, seed), INPUTS)

    staged_scores = compute_scores_with_kernel("bitvector", model, columns, monkeypatch)

    assert {stage.program is None for stage in model.get_predictor()._stages} == {True, False}
    assert np.array_equal(staged_scores, compute_scores_with_kernel("traversal", model, columns, monkeypatch))


def test_adding_each_round_to_noncontiguous_scores_matches_single_call():
    model = make_random_model(classes=(1, 2, 3))
    columns = decode_batch(make_random_table(2000), INPUTS)
    scores = np.repeat(model.baseline[:, None], 3000, axis=1)[:, :2000]

    for start in range(0, len(model.all_trees), 3):
        Predictor(model.pipeline, model.all_trees[start : start + 3], 3).add_predictions(scores, columns)

    assert np.array_equal(scores, model.compute_raw_scores(columns))


def test_zero_trees_give_baseline():
    model = replace_model_fields(make_random_model(), best_round=0)
    columns = decode_batch(make_random_table(5), INPUTS)
    assert np.all(model.compute_raw_scores(columns) == model.baseline)


def test_zero_rows_give_empty_scores():
    columns = decode_batch(make_random_table(0), INPUTS)
    assert make_random_model().compute_raw_scores(columns).shape == (1, 0)


def test_column_with_wrong_dtype_is_rejected_before_kernel_call():
    columns = [ColumnArray(np.zeros(9, np.int8))] * len(INPUTS)
    with pytest.raises(ValueError, match="expected a contiguous"):
        make_random_model().compute_raw_scores(columns)
