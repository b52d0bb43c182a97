"""The adapter for a user's loss object."""

from dataclasses import dataclass
from typing import Any, override

import numpy as np

from dgbt.errors import OptionError
from dgbt.objectives.base import Objective
from dgbt.objectives.links import Link, get_classification_link
from dgbt.utils.arrays import Array


@dataclass(frozen=True)
class CustomLoss(Objective):
    """Wraps an object with `loss(y, raw)` and `gradient(y, raw)`, and optionally `hessian(y, raw)` and `link`."""

    user_loss: Any

    task = None

    @property
    @override
    def link(self) -> Link:
        if self.n_classes:
            return get_classification_link(self.n_classes)
        return getattr(self.user_loss, "link", "identity")

    @property
    @override
    def has_hessian(self) -> bool:
        return callable(getattr(self.user_loss, "hessian", None))

    @override
    def compute_gradients(self, y: Array, raw: Array, gradients: Array, hessians: Array) -> None:
        gradients[:] = self._call_user_method("gradient", y, raw)
        if self.has_hessian:
            hessians[:] = self._call_user_method("hessian", y, raw)

    @override
    def compute_deviances(self, y: Array, raw: Array) -> Array:
        return self._call_user_method("loss", y, raw).copy()

    def _call_user_method(self, method_name: str, y: Array, raw: Array) -> Array:
        """Call a method in the documented layout, which has rows first, and validate its result."""
        scores = raw.T if len(raw) > 1 else raw[0]
        method = getattr(self.user_loss, method_name)
        result = np.asarray(method(y.copy(), scores.copy()), np.float64)  # the method may write into its arguments

        qualified_name = f"{type(self.user_loss).__name__}.{method_name}"
        expected_shape = y.shape if method_name == "loss" else scores.shape
        is_constant_hessian = method_name == "hessian" and result.ndim == 0
        if result.shape != expected_shape and not is_constant_hessian:
            raise OptionError(
                f"Option loss: {qualified_name} returned the shape {result.shape}, where {expected_shape} was expected."
            )
        is_finite = np.isfinite(result)
        if not is_finite.all():
            raise OptionError(f"Option loss: {qualified_name} returned {result[~is_finite].flat[0]}.")
        return result.T
