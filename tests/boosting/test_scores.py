"""Training scores against predictions, and their invariance to weights, offsets and units."""

import numpy as np
import pandas as pd
import pytest

import dgbt
from tests.helpers.training import PROBLEMS, evaluate, get_leaves, get_splits, make_frame, predict_raw, train_model


class ScoreRecordingLoss:
    """A squared error that records the latest training score of each target value."""

    def __init__(self):
        self.scores = {}

    def loss(self, y, raw):
        self.scores |= zip(y, raw, strict=True)
        return (raw - y) ** 2 / 2

    def gradient(self, y, raw):
        return raw - y

    def hessian(self, y, raw):
        return 1.0


def make_high_cardinality_frame(problem="squared_error", n_rows=700):
    """Return a frame whose columns have several types, and more distinct values than bins."""
    rng = np.random.default_rng(1)
    frame = make_frame(problem, n_rows, missing_fraction=0.1, n_levels=9)
    return frame.assign(
        a=(frame.a + rng.normal(0, 0.2, n_rows)).astype("float32"),
        b=frame.b * rng.lognormal(size=n_rows),
        c=(frame.c * 1000).astype(int) + rng.integers(0, 999, n_rows) + 2**53,
        offset=rng.normal(0, 0.3, n_rows),
        w=rng.uniform(0.2, 4, n_rows),
    )


@pytest.mark.parametrize(
    "variant",
    [
        {},
        {"max_bins": 7, "subsample": 0.3},
        {"max_bins": 300, "midpoint": False, "bootstrap": True},
        {"max_bins": 16, "missing": "surrogate", "max_leaves": 12},
        {"missing": "surrogate", "row_sampling": "gradient", "subsample": 0.4},
        {"nominal_splits": "multiway", "subsample": 0.5, "max_nodes": 40},
        {"offset": "offset", "weight": "w", "test_fraction": 0.3},
    ],
    ids=lambda variant: "+".join(variant),
)
def test_predict_raw_equals_final_training_scores(variant, tmp_path):
    frame, loss = make_high_cardinality_frame(), ScoreRecordingLoss()

    model = train_model(frame, loss=loss, n_estimators=8, min_samples_leaf=2, **variant)
    model.save(tmp_path / "model.json")

    training_scores = [loss.scores[y] for y in frame.y]
    assert predict_raw(model, frame, 8).tolist() == training_scores
    assert predict_raw(dgbt.load(tmp_path / "model.json"), frame, 8).tolist() == training_scores


@pytest.mark.parametrize(
    ("problem", "metric"),
    [
        *((problem, "deviance") for problem in ("huber", "quantile", "poisson", "gamma", "tweedie")),
        *(("squared_error", metric) for metric in ("rmse", "mae", "r2")),
        *(
            (problem, metric)
            for problem in ("binary", "multiclass")
            for metric in ("log_loss", "misclassification_rate", "auc")
        ),
    ],
)
def test_history_matches_evaluate(problem, metric):
    frame = make_high_cardinality_frame(problem)
    options = {"class_weight": "balanced"} if problem == "multiclass" else {"offset": "offset"}

    model = train_model(
        frame[:500], problem, valid=frame[500:], metric=metric, weight="w", n_estimators=3, learning_rate=0.9, **options
    )

    history = model.history.set_index("round")
    for rows, name in [(frame[:500], "train"), (frame[500:], "test")]:
        assert history.loc[2, f"{name}_{metric}"] == pytest.approx(evaluate(model, rows, n_rounds=2)[metric], rel=1e-12)
    assert model.best_round == (history[f"test_{metric}"] * (-1 if metric in ("auc", "r2") else 1)).idxmin()
    assert model.summary["test_metrics"] == pytest.approx(evaluate(model, frame[500:]), rel=1e-12)


@pytest.mark.parametrize("split_gain", ["newton", "friedman"])
@pytest.mark.parametrize("problem", PROBLEMS)
def test_weights_equal_repeated_rows(problem, split_gain):
    frame = make_frame(problem, 900, n_levels=4)
    repeat_counts = np.random.default_rng(0).integers(0, 4, len(frame))
    options = {"min_samples_leaf": 1, "max_depth": 2, "split_gain": split_gain}

    weighted = train_model(frame.assign(w=repeat_counts), problem, weight="w", **options)
    repeated = train_model(frame.loc[frame.index.repeat(repeat_counts)], problem, **options)

    np.testing.assert_allclose(predict_raw(weighted, frame), predict_raw(repeated, frame), atol=1e-9)
    np.testing.assert_allclose(weighted.history.iloc[:, 1], repeated.history.iloc[:, 1])


@pytest.mark.parametrize("problem", ["squared_error", "huber", "quantile", "binary"])
@pytest.mark.parametrize("unit", [2.0**-60, 2.0**60])
def test_model_is_invariant_to_weight_scale(problem, unit):
    frame = make_high_cardinality_frame(problem)
    options = {"weight": "w", "l2_regularization": 0, "init": "zero", "max_depth": 3}
    scaled = train_model(frame.assign(w=frame.w * unit), problem, **options)
    np.testing.assert_allclose(
        predict_raw(scaled, frame), predict_raw(train_model(frame, problem, **options), frame), atol=1e-9
    )


def test_zero_weight_and_missing_target_rows_are_ignored():
    frame = make_high_cardinality_frame()
    ignored_rows = pd.concat([frame[:90].assign(w=0.0, y=1e9), frame[:90].assign(y=np.nan)]).assign(
        b=lambda rows: rows.b + 0.1, kind="other"
    )
    options = {"weight": "w", "subsample": 0.5, "max_bins": 16}
    model = train_model(pd.concat([frame[:300], ignored_rows, frame[300:]]), **options)
    assert model.digest == train_model(frame, **options).digest


@pytest.mark.parametrize("class_weight", ["balanced", {0: 3, 2: 0.5}])
def test_class_weights_multiply_row_weights(class_weight):
    frame = make_high_cardinality_frame("multiclass")
    weight_by_class = len(frame) / 3 / frame.y.value_counts() if class_weight == "balanced" else {1: 1} | class_weight

    model = train_model(frame, "multiclass", weight="w", class_weight=class_weight)

    manually_weighted = train_model(frame.assign(w=frame.w * frame.y.map(weight_by_class)), "multiclass", weight="w")
    np.testing.assert_allclose(predict_raw(model, frame), predict_raw(manually_weighted, frame), atol=1e-9)


@pytest.mark.parametrize("problem", ["squared_error", "absolute_error", "huber"])
def test_offset_equals_target_shift(problem):
    frame = make_high_cardinality_frame()
    shifted = train_model(frame.assign(y=frame.y - frame.offset), problem, exclude=["offset"])
    np.testing.assert_allclose(
        predict_raw(train_model(frame, problem, offset="offset"), frame),
        predict_raw(shifted, frame) + frame.offset,
        atol=1e-9,
    )


@pytest.mark.parametrize("log_unit", [0, -25, 25, 300])
def test_log_exposure_offset_equals_weighted_rates(log_unit):
    frame = make_frame("poisson", 800).assign(w=np.random.default_rng(0).uniform(0.1, 2, 800))
    counts = frame.drop(columns="w").assign(offset=np.log(frame.w) + log_unit)

    rates = train_model(frame.assign(y=frame.y / frame.w), "poisson", weight="w")

    np.testing.assert_allclose(
        train_model(counts, "poisson", offset="offset").predict(counts), rates.predict(frame) * frame.w, rtol=1e-5
    )


@pytest.mark.parametrize("problem", ["squared_error", "huber"])
@pytest.mark.parametrize(("unit", "origin"), [(2.0**-200, 0), (2.0**200, 0), (1, 1e9)])
def test_model_is_equivariant_to_target_scale_and_origin(problem, unit, origin):
    frame = make_frame(n_rows=1000)
    transformed = train_model(frame.assign(y=frame.y * unit + origin), problem, metric="r2")
    original = train_model(frame, problem, metric="r2")
    np.testing.assert_allclose(
        (predict_raw(transformed, frame) - origin) / unit, predict_raw(original, frame), atol=1e-5
    )
    np.testing.assert_allclose(transformed.history.train_r2, original.history.train_r2, atol=1e-5)


@pytest.mark.parametrize(("outlier", "tolerance"), [(1e6, 1e-9), (1e9, 1e-6), (1e12, 1e-3)])
def test_outlier_preserves_precision_of_other_rows(outlier, tolerance):
    frame = make_frame(n_rows=20_000).assign(is_outlier=np.arange(20_000) == 0)
    options = {"init": "zero", "min_samples_leaf": 1, "l2_regularization": 0}

    model = train_model(frame.assign(y=frame.y.mask(frame.is_outlier, outlier)), max_depth=3, **options)

    np.testing.assert_allclose(
        predict_raw(model, frame)[1:],
        predict_raw(train_model(frame[1:], max_depth=2, **options), frame)[1:],
        atol=tolerance,
    )


@pytest.mark.parametrize("problem", ["binary", "multiclass"])
@pytest.mark.parametrize("preset", ["plain", "knime"])
def test_separable_classes_stay_correct_over_many_rounds(problem, preset):
    frame = make_frame(n_rows=200).assign(y=lambda frame: np.digitize(frame.c, [3] if problem == "binary" else [3, 9]))
    model = train_model(
        frame, problem, preset=preset, learning_rate=1, n_estimators=90, l2_regularization=0, max_depth=2
    )
    assert (model.predict(frame) == frame.y).all()
    assert model.history.train_log_loss.iloc[-1] < 1e-12


@pytest.mark.parametrize("problem", ["poisson", "gamma", "tweedie"])
def test_log_link_fits_targets_over_many_orders_of_magnitude(problem):
    frame = pd.DataFrame({"x": np.arange(400) % 4}).assign(y=lambda frame: 100.0**frame.x)
    np.testing.assert_allclose(
        train_model(frame, problem, n_estimators=60, learning_rate=0.5).predict(frame), frame.y, rtol=1e-3
    )


@pytest.mark.parametrize("problem", PROBLEMS[:-2])
def test_constant_target_or_single_row_gives_no_splits(problem):
    for frame in (make_frame(n_rows=50).assign(y=2.5), make_frame(n_rows=1).assign(y=2.5)):
        model = train_model(frame, problem, min_samples_leaf=1, l2_regularization=0)
        assert len(get_splits(model)) == 0
        np.testing.assert_allclose(model.predict(frame), 2.5)


def test_coarse_quantization_keeps_exact_newton_steps():
    """From 100,000 rows, log loss chooses its splits on coarser gradients."""
    frame = make_frame("binary", 100_000, missing_fraction=0.05, n_levels=5)

    model = train_model(frame, n_estimators=2, max_depth=4)

    previous_scores = predict_raw(model, frame, 1)
    probabilities = 1 / (1 + np.exp(-previous_scores))
    steps = predict_raw(model, frame) - previous_scores
    sums = (
        pd.DataFrame({"g": frame.y - probabilities, "h": probabilities * (1 - probabilities)})
        .groupby(steps.round(12))
        .transform("sum")
    )
    np.testing.assert_allclose(steps, 0.1 * sums.g / (sums.h + 1), atol=1e-10)
    assert sorted(get_leaves(model).query("tree == 1").n_rows) == sorted(
        np.unique(steps.round(12), return_counts=True)[1]
    )
