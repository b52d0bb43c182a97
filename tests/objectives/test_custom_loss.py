"""A user's loss object."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import expit, logit, softmax

import dgbt
from tests.helpers.training import evaluate, make_frame, predict_raw, train_model

LOSS_MEMBERS = {
    "squared_error": {
        "loss": lambda y, raw: (raw - y) ** 2,
        "gradient": lambda y, raw: raw - y,
        "hessian": lambda y, raw: 1,
    },
    "poisson": {
        "link": "log",
        "loss": lambda y, raw: np.exp(raw) - y * raw,
        "gradient": lambda y, raw: np.exp(raw) - y,
        "hessian": lambda y, raw: np.exp(raw),
    },
    "binary": {
        "link": "logit",
        "loss": lambda y, raw: np.logaddexp(0, raw) - y * raw,
        "gradient": lambda y, raw: expit(raw) - y,
        "hessian": lambda y, raw: expit(raw) * expit(-raw),
    },
    "multiclass": {
        "link": "softmax",
        "loss": lambda y, raw: -np.log(softmax(raw, axis=1)[np.arange(len(y)), y.astype(int)]),
        "gradient": lambda y, raw: softmax(raw, axis=1) - (y[:, None] == range(3)),
        "hessian": lambda y, raw: softmax(raw, axis=1) * (1 - softmax(raw, axis=1)),
    },
}
LOG_COSH = {"loss": lambda y, raw: np.logaddexp(raw - y, y - raw), "gradient": lambda y, raw: np.tanh(raw - y)}


def make_loss(problem, **overrides):
    return SimpleNamespace(**LOSS_MEMBERS[problem] | overrides)


@pytest.mark.parametrize("problem", LOSS_MEMBERS)
def test_reimplemented_loss_matches_built_in_loss(problem, tmp_path):
    frame = make_frame(problem, missing_fraction=0.1).assign(w=np.linspace(1, 3, 300))

    model = train_model(frame, loss=make_loss(problem), weight="w", subsample=0.7)
    model.save(tmp_path / "model.json")

    built_in, loaded = train_model(frame, problem, weight="w", subsample=0.7), dgbt.load(tmp_path / "model.json")
    np.testing.assert_allclose(loaded.predict(frame), built_in.predict(frame), atol=1e-7)
    np.testing.assert_allclose(predict_raw(loaded, frame), predict_raw(built_in, frame), atol=1e-7)
    assert "deviance" not in evaluate(loaded, frame)
    losses = LOSS_MEMBERS[problem]["loss"](frame.y.to_numpy(), predict_raw(model, frame))
    assert model.history.train_deviance.iloc[-1] == pytest.approx(np.average(losses, weights=frame.w))


@pytest.mark.parametrize("problem", LOSS_MEMBERS)
def test_step_tree_needs_no_hessian(problem):
    frame, options = make_frame(problem), {"step": "tree", "split_gain": "friedman", "max_depth": 2}
    model = train_model(frame, loss=make_loss(problem, hessian=None), **options)
    np.testing.assert_allclose(
        predict_raw(model, frame), predict_raw(train_model(frame, problem, **options), frame), atol=1e-6
    )


def test_line_search_minimizes_baseline_and_leaves():
    frame = make_frame().assign(y=lambda frame: 5 * frame.y)

    model = train_model(frame, loss=SimpleNamespace(**LOG_COSH), n_estimators=1, learning_rate=1)

    for scores in (predict_raw(model, frame, 0), predict_raw(model, frame)):
        for score, y in frame.y.groupby(scores):
            assert score == pytest.approx(brentq(lambda c, y=y: np.tanh(c - y).sum(), -99, 99), abs=1e-5)


@pytest.mark.parametrize(("problem", "link"), [("poisson", np.log), ("binary", logit)])
def test_line_search_gives_link_of_leaf_mean(problem, link):
    frame = make_frame(problem, 600)
    scores = predict_raw(
        train_model(frame, loss=make_loss(problem, hessian=None), n_estimators=1, learning_rate=1, max_depth=2), frame
    )
    np.testing.assert_allclose(scores, link(frame.y.groupby(scores).transform("mean")), atol=1e-6)


def test_line_search_is_bounded_for_separable_classes():
    frame = make_frame().assign(y=lambda frame: np.digitize(frame.c, [3, 9]))
    model = train_model(frame, loss=make_loss("multiclass", hessian=None))
    assert (model.predict(frame) == frame.y).all()
    assert np.abs(predict_raw(model, frame)).max() < 10


def test_mutating_arguments_does_not_affect_model():
    mutating_loss = make_loss("squared_error", gradient=lambda y, raw: np.subtract(raw, y, out=y))
    assert (
        train_model(make_frame(), loss=mutating_loss).digest
        == train_model(make_frame(), loss=make_loss("squared_error")).digest
    )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"gradient": None}, r"gradient\(y, raw\)"),
        ({"link": "probit"}, "probit"),
        ({"gradient": lambda y, raw: (raw - y)[:, None]}, "gradient returned the shape"),
        ({"loss": lambda y, raw: np.mean(raw - y)}, "loss returned the shape"),
        ({"gradient": lambda y, raw: raw * np.nan}, "gradient returned nan"),
    ],
)
def test_invalid_loss_raises_error(overrides, message):
    with pytest.raises(dgbt.Error, match=message):
        train_model(make_frame(), loss=make_loss("squared_error", **overrides))


def test_init_model_requires_loss_object():
    init_model = train_model(make_frame(), loss=make_loss("squared_error"))
    assert train_model(make_frame(), loss=make_loss("squared_error"), init_model=init_model).n_rounds == 10
    with pytest.raises(dgbt.Error, match="init_model"):
        train_model(make_frame(), init_model=init_model)
