"""Row sampling, feature sampling and seeds."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from dgbt.shard.cpu.shard import CpuShard
from dgbt.shard.requests import AssignLeaves, SampleRows
from tests.helpers.training import (
    evaluate,
    get_leaves,
    get_sample_counts,
    get_splits,
    make_frame,
    predict_raw,
    train_model,
)


def make_additive_frame(n_features, n_rows=400):
    """Return a frame in which every column matters, so that a deep tree uses all sampled features."""
    x = np.random.default_rng(0).integers(0, 4, (n_rows, n_features))
    return pd.DataFrame(x).add_prefix("x").assign(y=x.sum(axis=1) + 0.5)


def test_subsample_is_independent_across_rows_and_rounds():
    sample_counts = get_sample_counts(200, n_estimators=40, subsample=0.3)
    assert set(sample_counts.flat) == {0, 1}
    assert sample_counts.mean() == pytest.approx(0.3, abs=0.02)
    assert (sample_counts[1:] * sample_counts[:-1]).mean() == pytest.approx(0.09, abs=0.015)
    assert (sample_counts[:, 1:] * sample_counts[:, :-1]).mean() == pytest.approx(0.09, abs=0.015)


@pytest.mark.parametrize("fraction", [0.5, 1.0])
def test_bootstrap_counts_are_poisson(fraction):
    sample_counts = get_sample_counts(200, n_estimators=40, subsample=fraction, bootstrap=True)
    np.testing.assert_allclose(
        np.bincount(sample_counts.ravel())[:4] / sample_counts.size, stats.poisson.pmf(range(4), fraction), atol=0.02
    )


@pytest.mark.parametrize("problem", ["squared_error", "huber", "quantile", "multiclass"])
@pytest.mark.parametrize(
    "variant", [{}, {"step": "tree"}, {"row_sampling": "gradient"}, {"missing": "surrogate"}], ids=str
)
def test_empty_sample_gives_single_leaf(problem, variant):
    frame = make_frame(problem, 30)
    model = train_model(frame, problem, subsample=1e-9, **variant)
    assert len(get_splits(model)) == 0
    assert np.isfinite(predict_raw(model, frame)).all()


def test_gradient_sampling_takes_leaf_values_from_all_rows():
    frame = make_frame(n_rows=2000)

    model = train_model(
        frame, row_sampling="gradient", subsample=0.2, n_estimators=1, learning_rate=1, l2_regularization=0
    )

    scores = predict_raw(model, frame)
    assert 8 < len(get_leaves(model)) <= 0.25 * 2000 / 20
    assert get_leaves(model).n_rows.sum() == 2000
    np.testing.assert_allclose(scores, frame.y.groupby(scores).transform("mean"), atol=1e-9)


def test_gradient_sampling_estimates_full_gain():
    frame = make_frame(n_rows=20_000)
    unsampled, sampled = (
        train_model(frame, max_depth=1, n_estimators=1, **options)
        for options in ({}, {"row_sampling": "gradient", "subsample": 0.2})
    )
    assert get_splits(sampled).gain[0] == pytest.approx(get_splits(unsampled).gain[0], rel=0.1)


@pytest.mark.parametrize("problem", ["binary", "multiclass"])
def test_gradient_sampling_reaches_similar_loss(problem):
    frame = make_frame(problem, 6000)
    unsampled, sampled = (
        evaluate(train_model(frame, problem, n_estimators=25, max_depth=3, **options), frame)["log_loss"]
        for options in ({}, {"row_sampling": "gradient", "subsample": 0.25})
    )
    assert unsampled != sampled == pytest.approx(unsampled, rel=0.01)


@pytest.mark.parametrize(
    ("max_features", "count"),
    [(None, 10), ("sqrt", 3), (0.25, 3), (0.24, 2), (0.35, 4), (0.01, 1), (1.0, 10), (1, 1), (4, 4), (99, 10)],
)
def test_max_features_limits_features_per_tree(max_features, count):
    model = train_model(
        make_additive_frame(10),
        max_features=max_features,
        max_depth=None,
        min_samples_leaf=1,
        l2_regularization=0,
        n_estimators=4,
    )
    assert get_splits(model).groupby("tree").feature.nunique().tolist() == [count] * 4


def test_node_feature_sampling_is_uniform():
    frame = make_additive_frame(5).assign(y=lambda frame: frame.y + 9 * frame.x0)

    nodes = get_splits(
        train_model(frame, max_features=2, feature_sampling="node", max_depth=3, n_estimators=150, learning_rate=1e-6)
    )

    assert (nodes.query("depth == 0").feature == "x0").mean() == pytest.approx(2 / 5, abs=0.1)
    assert nodes.groupby("tree").feature.nunique().max() > 2


@pytest.mark.parametrize("sampling", [{"subsample": 0.5}, {"max_features": 1}, {"test_fraction": 0.3}], ids=str)
def test_seed_determines_model(sampling):
    frame = make_frame()
    default_digest = train_model(frame, **sampling).digest
    assert train_model(frame, seed=0, **sampling).digest == default_digest
    assert train_model(frame, seed=1, **sampling).digest != default_digest

    random_seed_model = train_model(frame, seed=None, **sampling)
    assert random_seed_model.options["seed"] != train_model(frame, seed=None, **sampling).options["seed"]
    assert train_model(frame, seed=random_seed_model.options["seed"], **sampling).digest == random_seed_model.digest


def test_gradient_sampling_continues_from_one_round():
    frame, options = make_frame("binary"), {"row_sampling": "gradient", "subsample": 0.5}
    continued = train_model(
        frame, init_model=train_model(frame, "binary", n_estimators=1, **options), n_estimators=2, **options
    )
    assert continued.digest == train_model(frame, "binary", n_estimators=3, **options).digest


def test_gradient_sampling_reads_bin_indices_once_per_round(monkeypatch):
    binned_row_readers = []
    handle = CpuShard.handle

    def record_and_handle(shard, request):
        binned_row_readers.append({type(member) for member in request.requests} & {SampleRows, AssignLeaves})
        return handle(shard, request)

    monkeypatch.setattr(CpuShard, "handle", record_and_handle)
    train_model(make_frame(), row_sampling="gradient", subsample=0.5, n_estimators=5)
    expected = [{SampleRows}] + 5 * [{SampleRows, AssignLeaves}]
    assert [request_types for request_types in binned_row_readers if request_types] == expected
