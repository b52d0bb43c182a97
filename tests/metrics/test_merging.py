"""Statistics that give the same bits in any order and grouping."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from dgbt.metrics.auc import MAX_SCORES, ScoreHistogram
from dgbt.metrics.base import ScoredRows
from dgbt.metrics.collection import MetricCollection
from dgbt.metrics.registry import list_task_metrics
from dgbt.objectives.registry import count_outputs, create_objective
from dgbt.utils.reductions import ReproducibleSum, merge_results
from tests.helpers.training import get_loss_name, make_frame


def merge_in_random_order(accumulate, n_rows, rng):
    """Shuffle the rows, split them into batches, and merge the batches' states in a random tree."""
    boundaries = np.unique(rng.integers(1, max(n_rows, 2), 6))
    states = [accumulate(rows) for rows in np.split(rng.permutation(n_rows), boundaries) if len(rows)]
    while len(states) > 1:
        states.append(merge_results(states.pop(rng.integers(len(states))), states.pop(rng.integers(len(states)))))
    return states[0]


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.lists(st.floats(-1e300, 1e300) | st.floats(-1e9, 1e9), min_size=1, max_size=30), st.integers(0, 99))
def test_reproducible_sum_is_order_independent(numbers, seed):
    rng = np.random.default_rng(seed)
    values = np.array(numbers)
    groups = np.arange(len(numbers), dtype=np.uint32) % 3

    def sum_rows(rows):
        return ReproducibleSum.from_values(values[rows])

    def sum_rows_by_group(rows):
        return ReproducibleSum.from_groups(values[rows], groups[rows], 3)

    unsplit = ReproducibleSum.from_values(values).value
    by_group = ReproducibleSum.from_groups(values, groups, 3).value
    assert merge_in_random_order(sum_rows, len(values), rng).value == unsplit
    assert (merge_in_random_order(sum_rows_by_group, len(values), rng).value == by_group).all()
    bound = len(values) * 2.0**-52 * max(np.abs(values).max(), 1e-280)
    assert unsplit == pytest.approx(math.fsum(values), rel=1e-15, abs=bound)
    assert by_group[0] == pytest.approx(math.fsum(values[::3]), rel=1e-15, abs=bound)


@pytest.mark.parametrize("non_finite", [np.nan, np.inf, -np.inf])
def test_non_finite_term_gives_nan(non_finite):
    finite_sum = ReproducibleSum.from_values(np.array([1.0, 1e200]))
    non_finite_sum = ReproducibleSum.from_values(np.array([2.0, non_finite]))
    assert np.isnan(
        [non_finite_sum.value, (finite_sum + non_finite_sum).value, (non_finite_sum + finite_sum).value]
    ).all()


@pytest.mark.parametrize(
    ("n_rows", "transform"),
    [
        (500, np.round),
        (MAX_SCORES, np.positive),
        (MAX_SCORES + 1, np.positive),
        (120_000, np.positive),
        (120_000, lambda scores: -7 + scores * 1e-6),
        (120_000, lambda scores: 1 / (1 + np.exp(-3 * scores))),
    ],
)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_score_histogram_is_order_independent_and_accurate(n_rows, transform, is_weighted):
    rng = np.random.default_rng(0)
    is_positive = rng.random(n_rows) < 0.3
    scores = transform(rng.normal(is_positive))
    weight = rng.lognormal(0, 2, n_rows) if is_weighted else None

    def accumulate(rows):
        return ScoreHistogram.from_scores(scores[rows], is_positive[rows], weight[rows] if is_weighted else None)

    unsplit = accumulate(np.arange(n_rows))
    assert merge_in_random_order(accumulate, n_rows, rng).auc == unsplit.auc
    negative, positive = unsplit.negative.value, unsplit.positive.value
    tied_pairs = negative @ positive / (negative.sum() * positive.sum()) if n_rows > MAX_SCORES else 0
    assert tied_pairs < 0.002
    assert unsplit.auc == pytest.approx(
        roc_auc_score(is_positive, scores, sample_weight=weight), abs=tied_pairs / 2 + 1e-13
    )


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(
    ("problem", "classes"), [("huber", None), ("gamma", None), ("binary", (0, 1)), ("multiclass", (0, 1, 2))]
)
def test_every_registered_metric_is_order_independent(problem, classes, is_weighted):
    rng = np.random.default_rng(0)
    y = np.array(make_frame(problem).y, float)
    raw = rng.normal(size=(count_outputs(classes), len(y)))
    weight = rng.lognormal(size=len(y)) if is_weighted else None
    objective = create_objective(get_loss_name(problem), classes=classes, scale=0.8)
    metrics = MetricCollection(list_task_metrics(objective.task), objective.link, objective, target_mean=0.5)

    def accumulate(row_indices):
        return metrics.accumulate(ScoredRows(y, raw, weight, row_indices=row_indices))

    expected = metrics.finalize(accumulate(None))
    assert np.isfinite(list(expected.values())).all()
    assert metrics.finalize(merge_in_random_order(accumulate, len(y), rng)) == expected
