"""Level screening disables uninformative high-cardinality columns, and no others."""

import numpy as np
import pandas as pd
import pytest

import dgbt

FAST_OPTIONS = {"n_estimators": 6, "max_depth": 3, "progress": False, "threads": 1}
TARGET_FUNCTIONS = {
    "regression": lambda score: score,
    "binary": lambda score: score > 0,
    "multiclass": lambda score: pd.qcut(score, 5, labels=list("cadeb")).astype(str),
}


def make_visits(target_kind, n_rows=1500, seed=0):
    """Return a frame in which the id column `shop` predicts the target, and the id column `session` does not."""
    shop_effects = np.random.default_rng(99).normal(size=150)
    rng = np.random.default_rng(seed)
    shop = rng.integers(150, size=n_rows)
    x = rng.normal(size=n_rows)
    session = rng.permutation(n_rows) // 5
    y = TARGET_FUNCTIONS[target_kind](shop_effects[shop] + x)
    return pd.DataFrame({"session": session.astype(str), "shop": shop.astype(str), "x": x, "y": y})


@pytest.mark.parametrize("target_kind", TARGET_FUNCTIONS)
def test_random_ids_do_not_change_predictions(target_kind):
    frame, new_frame = make_visits(target_kind), make_visits(target_kind, seed=1)
    model = dgbt.train(frame, "y", **FAST_OPTIONS)
    model_without_ids = dgbt.train(frame, "y", exclude=["session"], **FAST_OPTIONS)
    np.testing.assert_array_equal(model.predict_raw(new_frame), model_without_ids.predict_raw(new_frame))
    assert model.importance()["shop"] > 0
    assert "'session': pooled all levels, because the column alone does not predict the target" in model.describe()
    assert dgbt.train(frame, "y", progress=False, **model.options).digest == model.digest


@pytest.mark.parametrize(
    ("options", "is_screened"),
    [
        ({}, True),
        ({"level_screening": False}, False),
        ({"preset": "plain"}, False),
        ({"preset": "plain", "level_screening": True}, True),
    ],
)
def test_option_and_preset_control_screening(options, is_screened):
    model = dgbt.train(make_visits("multiclass"), "y", **FAST_OPTIONS | options)
    assert model.options["level_screening"] == is_screened
    assert (model.schema.inputs[0].levels == ()) == is_screened


def test_cross_validation_screens_levels():
    frame = make_visits("multiclass")
    pd.testing.assert_frame_equal(
        dgbt.cross_validate(frame, "y", 2, **FAST_OPTIONS),
        dgbt.cross_validate(frame.drop(columns="session"), "y", 2, **FAST_OPTIONS),
    )


def test_continued_model_keeps_screened_levels():
    frame = make_visits("multiclass")
    init_model = dgbt.train(frame, "y", **FAST_OPTIONS)
    shuffled_frame = frame.assign(shop=np.random.default_rng(0).permutation(frame["shop"]))
    model = dgbt.train(shuffled_frame, "y", init_model=init_model, **FAST_OPTIONS)
    assert [column.levels for column in model.schema.inputs] == [column.levels for column in init_model.schema.inputs]


def test_offset_disables_screening():
    frame = make_visits("regression")
    assert not dgbt.train(frame, "y", offset="x", **FAST_OPTIONS).options["level_screening"]
    with pytest.raises(dgbt.Error, match="level_screening cannot be combined with offset='x'"):
        dgbt.train(frame, "y", offset="x", level_screening=True, **FAST_OPTIONS)


@pytest.mark.parametrize("target_kind", TARGET_FUNCTIONS)
def test_one_informative_level_keeps_column(target_kind):
    frame = make_visits("regression")
    is_guest = np.arange(len(frame)) % 3 == 0
    frame = frame.assign(
        session=frame["session"].mask(is_guest, "guest"), y=TARGET_FUNCTIONS[target_kind](frame["y"] + is_guest)
    )
    assert "guest" in dgbt.train(frame, "y", **FAST_OPTIONS).schema.inputs[0].levels
