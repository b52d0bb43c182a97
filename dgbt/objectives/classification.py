"""Objectives for classification."""

from dataclasses import dataclass
from typing import override

from dgbt.kernels.log_loss import compute_logistic_gradients, compute_softmax_gradients
from dgbt.objectives.base import Objective
from dgbt.objectives.links import Link, get_classification_link
from dgbt.utils.arrays import Array, allocate_array


@dataclass(frozen=True)
class LogLoss(Objective):
    """The negative log-likelihood of the true class: logistic for two classes, and multinomial for more."""

    task = "classification"
    is_minimized_by_mean = True
    default_metric = "log_loss"
    reports_deviance = False
    has_bounded_gradients = True
    has_hessian = True

    @property
    @override
    def link(self) -> Link:
        return get_classification_link(self.n_classes)

    @override
    def compute_gradients(self, y: Array, raw: Array, gradients: Array, hessians: Array) -> Array:
        deviances = allocate_array(y.shape)
        kernel = compute_logistic_gradients if len(raw) == 1 else compute_softmax_gradients
        kernel(y, raw, gradients, hessians, deviances)
        return deviances

    @override
    def compute_deviances(self, y: Array, raw: Array) -> Array:
        no_outputs = raw[:0]  # makes the kernel skip the derivatives
        return self.compute_gradients(y, raw, no_outputs, no_outputs)
