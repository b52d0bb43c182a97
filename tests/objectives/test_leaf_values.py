"""Baselines, quantile leaves and line searches, against NumPy and SciPy."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import expit

import dgbt
from tests.helpers.small_limits import shrink_limits
from tests.helpers.training import evaluate, make_frame, predict_raw, train_model

RNG = np.random.default_rng(0)
TARGET_DISTRIBUTIONS = {
    "normal": RNG.normal(size=3001),
    "ties": RNG.integers(0, 4, 3001) + 0.5,
    "adjacent_floats": 1 + RNG.integers(0, 50, 3001) * 2.0**-52,
    "magnitudes": RNG.choice([-1, 1], 3001) * 10 ** RNG.uniform(-300, 60, 3001),
    "subnormal": RNG.integers(-99, 99, 3001) * 5e-324,
}


@pytest.mark.parametrize("distribution", TARGET_DISTRIBUTIONS)
@pytest.mark.parametrize("alpha", [0.001, 0.25, 0.5, 0.9])
@pytest.mark.parametrize("weighting", [{}, {"weight": "w"}], ids=str)
def test_quantile_leaves_are_exact(distribution, alpha, weighting, monkeypatch):
    y, weights = TARGET_DISTRIBUTIONS[distribution], np.arange(3001) % 5 + 1
    frame = pd.DataFrame({"x": np.arange(3001) % 7, "w": weights, "y": y})
    shrink_limits(monkeypatch, max_block_rows=1100, spill=False, minimize_histogram_cache=False)

    model = train_model(
        frame,
        "quantile",
        features=["x"],
        alpha=alpha,
        n_estimators=1,
        learning_rate=1,
        init="zero",
        l2_regularization=0,
        **weighting,
    )

    for value, leaf in frame.groupby(predict_raw(model, frame)):
        assert value == np.quantile(leaf.y, alpha, method="inverted_cdf", weights=leaf.w if weighting else None)


@pytest.mark.parametrize(
    ("problem", "options", "prior"),
    [
        ("squared_error", {}, np.mean),
        ("absolute_error", {}, np.median),
        ("huber", {}, np.median),
        ("quantile", {"alpha": 0.83}, lambda y: np.quantile(y, 0.83)),
        ("gamma", {}, lambda y: np.log(y.mean())),
        ("binary", {}, lambda y: np.log(y.mean() / (1 - y.mean()))),
        ("binary", {"init": "zero"}, lambda y: 0),
    ],
)
def test_baseline_matches_prior(problem, options, prior):
    frame = make_frame(problem)
    assert predict_raw(train_model(frame, problem, n_estimators=1, **options), frame, 0) == pytest.approx(
        prior(frame.y), rel=1e-12
    )


@pytest.mark.parametrize("origin", [0, 12, -30])
@pytest.mark.parametrize("problem", ["binary", "poisson", "gamma"])
def test_baseline_with_offset_minimizes_loss(problem, origin):
    frame = make_frame(problem).assign(offset=origin + np.linspace(-2, 2, 300))
    initial_scores = predict_raw(train_model(frame, problem, offset="offset", n_estimators=1), frame, 0)
    residuals = {
        "binary": frame.y - expit(initial_scores),
        "poisson": frame.y - np.exp(initial_scores),
        "gamma": frame.y / np.exp(initial_scores) - 1,
    }
    assert residuals[problem].mean() == pytest.approx(0, abs=1e-7)


@pytest.mark.parametrize("loss", ["absolute_error", "quantile"])
@pytest.mark.parametrize("min_target", [0.0, 1.0])
def test_target_mostly_at_minimum_is_learned(loss, min_target):
    frame = make_frame().assign(y=lambda frame: min_target + 5 * (frame.c > 9))
    assert evaluate(train_model(frame, loss=loss, learning_rate=0.5, n_estimators=20), frame)["mae"] < 0.01


LOSSES = {
    "squared_error": lambda y, raw: (y - raw) ** 2,
    "absolute_error": lambda y, raw: np.abs(y - raw),
    "poisson": lambda y, raw: np.exp(raw) - y * raw,
    "gamma": lambda y, raw: y * np.exp(-raw) + raw,
    "binary": lambda y, raw: np.logaddexp(0, raw) - y * raw,
    "multiclass": lambda y, raw: np.logaddexp.reduce(raw, axis=1) - raw[np.arange(len(y)), y],
}


@pytest.mark.parametrize("problem", LOSSES)
def test_step_tree_scales_least_squares_tree_to_minimum(problem):
    frame = make_frame(problem, 500).assign(w=np.linspace(0.5, 2, 500))
    y, w, loss = frame.y.to_numpy(), frame.w.to_numpy(), LOSSES[problem]
    model = train_model(
        frame, problem, preset="knime", step="tree", weight="w", n_estimators=2, learning_rate=0.25, max_depth=2
    )
    previous_scores = predict_raw(model, frame, 1)
    step = (predict_raw(model, frame) - previous_scores) / 0.25

    best = minimize_scalar(
        lambda scale: w @ loss(y, previous_scores + scale * step), bounds=(0, 3), options={"xatol": 1e-9}
    )

    assert best.x == pytest.approx(1, abs=1e-5)
    if previous_scores.ndim == 1:
        negative_gradients = pd.Series(w * (loss(y, previous_scores - 1e-7) - loss(y, previous_scores + 1e-7)))
        leaf_keys = step.round(9)
        means = negative_gradients.groupby(leaf_keys).transform("sum") / frame.w.groupby(leaf_keys).transform("sum")
        np.testing.assert_allclose(step / step[0], means / means[0], rtol=1e-5)


@pytest.mark.parametrize("problem", ["poisson", "gamma"])
def test_step_tree_never_increases_steep_loss(problem):
    frame = make_frame(problem).assign(y=lambda frame: (frame.y + 0.1) * np.where(frame.c > 14, 1e6, 1))
    deviances = train_model(frame, problem, step="tree", learning_rate=1, n_estimators=25).history.train_deviance
    assert (deviances.diff()[1:] < 0).all()
    assert deviances.iloc[-1] < deviances[0] / 3


@pytest.mark.parametrize(("loss", "value"), [("poisson", -1), ("tweedie", -1), ("gamma", 0)])
def test_invalid_target_raises_error(loss, value):
    frame = make_frame("gamma")
    invalid = frame.assign(y=frame.y.mask(frame.index == 7, value))
    for run_with_invalid_target in (
        lambda: train_model(invalid, loss=loss),
        lambda: train_model(frame, loss=loss, valid=invalid),
        lambda: evaluate(train_model(frame, loss=loss), invalid),
    ):
        with pytest.raises(dgbt.Error, match=f"'y'.* {value}"):
            run_with_invalid_target()


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "huber"])
def test_overflowing_residuals_raise_error(loss):
    with pytest.raises(dgbt.Error, match="rescale"):
        train_model(make_frame().assign(y=lambda frame: np.sign(frame.y) * 1.7e308), loss=loss)
