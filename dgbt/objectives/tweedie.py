"""Regression objectives of the Tweedie family, which predict a positive mean through a log link."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, override

import numpy as np

from dgbt.kernels.math import compute_exp, compute_log
from dgbt.objectives.base import Objective
from dgbt.objectives.targets import Interval
from dgbt.utils.arrays import Array

_POISSON_POWER = 1.0
_GAMMA_POWER = 2.0


@dataclass(frozen=True)
class TweedieLoss(Objective):
    """The unit deviance of a distribution whose variance is proportional to `mean ** power`, for powers 1 to 2."""

    power: float

    option_defaults: ClassVar[Mapping[str, float]] = {"power": 1.5}
    link = "log"
    has_hessian = True
    deviance_factor = 2.0
    is_minimized_by_mean = True
    max_leaf_value = 2.0  # far from the optimum, a Newton step on the log scale overshoots by a huge factor

    @property
    @override
    def target_interval(self) -> Interval:
        return Interval(low=0.0, includes_low=self.power != _GAMMA_POWER)

    @override
    def compute_gradients(self, y: Array, raw: Array, gradients: Array, hessians: Array) -> None:
        # At either end of the family, one exponent is zero.
        target_term = y if self.power == _POISSON_POWER else y * compute_exp((1 - self.power) * raw)
        mean_term = 1.0 if self.power == _GAMMA_POWER else compute_exp((2 - self.power) * raw)
        np.subtract(mean_term, target_term, out=gradients)
        np.add((2 - self.power) * mean_term, (self.power - 1) * target_term, out=hessians)

    @override
    def compute_deviances(self, y: Array, raw: Array) -> Array:
        log_y, log_mean = compute_log(y), raw[0]
        if self.power == _POISSON_POWER:
            half_deviances = y * (log_y - log_mean - 1) + compute_exp(log_mean)
        elif self.power == _GAMMA_POWER:
            half_deviances = log_mean - log_y + y * compute_exp(-log_mean) - 1
        else:
            target_exponent, mean_exponent = 1 - self.power, 2 - self.power
            half_deviances = (
                (y > 0) * compute_exp(mean_exponent * log_y) / (target_exponent * mean_exponent)
                - y * compute_exp(target_exponent * log_mean) / target_exponent
                + compute_exp(mean_exponent * log_mean) / mean_exponent
            )
        return np.asarray(2 * half_deviances)


@dataclass(frozen=True)
class PoissonLoss(TweedieLoss):
    """The Poisson deviance, for counts."""

    power: float = _POISSON_POWER

    option_defaults: ClassVar[Mapping[str, float]] = {}


@dataclass(frozen=True)
class GammaLoss(TweedieLoss):
    """The gamma deviance, for positive amounts."""

    power: float = _GAMMA_POWER

    option_defaults: ClassVar[Mapping[str, float]] = {}
