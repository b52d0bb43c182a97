"""Training and evaluation enforce the targets, classes and link that an objective declares."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pytest

from dgbt.errors import DataError, OptionError
from dgbt.objectives.classification import LogLoss
from dgbt.objectives.registry import OBJECTIVES
from dgbt.objectives.regression import SquaredError
from dgbt.objectives.targets import Interval
from tests.helpers.training import evaluate, make_frame, train_model


@dataclass(frozen=True)
class BoundedLoss(SquaredError):
    target_interval = Interval(0, 1, includes_low=True, includes_high=True)


@dataclass(frozen=True)
class AlphaBoundedLoss(SquaredError):
    alpha: float = 1.0
    option_defaults: ClassVar = {"alpha": 1.0}

    @property
    def target_interval(self):
        return Interval(high=self.alpha)


@dataclass(frozen=True)
class LogitRegressionLoss(SquaredError):
    link = "logit"


@dataclass(frozen=True)
class BinaryOnlyLoss(LogLoss):
    max_classes = 2


@pytest.fixture(autouse=True)
def register_losses(monkeypatch):
    monkeypatch.setitem(OBJECTIVES, "bounded", f"{__name__}:BoundedLoss")
    monkeypatch.setitem(OBJECTIVES, "alpha_bounded", f"{__name__}:AlphaBoundedLoss")
    monkeypatch.setitem(OBJECTIVES, "logit_regression", f"{__name__}:LogitRegressionLoss")
    monkeypatch.setitem(OBJECTIVES, "binary_only", f"{__name__}:BinaryOnlyLoss")


@pytest.mark.parametrize(
    ("interval", "text", "expected_index"),
    [
        (Interval(), "(-inf, inf)", None),
        (Interval(low=0), "(0, inf)", 1),
        (Interval(0, 1, includes_low=True), "[0, 1)", 2),
        (Interval(0, 1, includes_low=True, includes_high=True), "[0, 1]", None),
    ],
)
def test_interval_finds_first_value_outside(interval, text, expected_index):
    assert interval.find_first_outside(np.array([0.5, 0.0, 1.0])) == expected_index
    assert str(interval) == text


def test_upper_bound_is_enforced_in_training_and_evaluation():
    frame = make_frame().assign(y=np.linspace(0, 1, 300))
    model = train_model(frame, loss="bounded")
    assert np.isfinite(evaluate(model, frame)["rmse"])

    invalid_frame = frame.assign(y=frame.y.mask(frame.index == 7, 1.5))
    message = r"'y'.* holds 1\.5, but loss='bounded' requires values in \[0, 1\]"
    with pytest.raises(DataError, match=message):
        train_model(invalid_frame, loss="bounded")
    with pytest.raises(DataError, match=message):
        evaluate(model, invalid_frame)


def test_interval_follows_option_value():
    frame = make_frame().assign(y=np.linspace(0, 5, 300))
    assert np.isfinite(evaluate(train_model(frame, loss="alpha_bounded", alpha=10), frame)["rmse"])
    with pytest.raises(DataError, match=r"requires values in \(-inf, 2\)"):
        train_model(frame, loss="alpha_bounded", alpha=2)


@pytest.mark.parametrize("loss", ["poisson", "tweedie"])
def test_all_zero_target_is_rejected_with_log_link(loss):
    with pytest.raises(DataError, match="'y' is 0 in every row"):
        train_model(make_frame().assign(y=0.0), loss=loss)


def test_classification_link_is_rejected_in_regression():
    with pytest.raises(OptionError, match="logit link, but regression requires the identity or log link"):
        train_model(make_frame(), loss="logit_regression")


def test_class_count_above_max_classes_is_rejected():
    assert train_model(make_frame("binary"), loss="binary_only").classes == [0, 1]
    with pytest.raises(OptionError, match="at most 2 classes, but target 'y' has 3"):
        train_model(make_frame("multiclass"), loss="binary_only")
