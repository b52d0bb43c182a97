"""The built-in objectives, by the name that the `loss` option gives them.

To add an objective, subclass `Objective` and list the class in `OBJECTIVES`. Classes are imported on first use, so
that the command line can list their names without loading Numba.
"""

from collections.abc import Sequence
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dgbt.objectives.base import Objective

OBJECTIVES = {
    "log_loss": "dgbt.objectives.classification:LogLoss",
    "squared_error": "dgbt.objectives.regression:SquaredError",
    "absolute_error": "dgbt.objectives.robust:AbsoluteError",
    "huber": "dgbt.objectives.robust:HuberLoss",
    "quantile": "dgbt.objectives.robust:QuantileLoss",
    "poisson": "dgbt.objectives.tweedie:PoissonLoss",
    "gamma": "dgbt.objectives.tweedie:GammaLoss",
    "tweedie": "dgbt.objectives.tweedie:TweedieLoss",
}
DEFAULT_LOSS_BY_TASK = {"classification": "log_loss", "regression": "squared_error"}
_CUSTOM_OBJECTIVE = "dgbt.objectives.custom:CustomLoss"


def get_objective_class(loss: Any) -> type[Objective]:
    """Return the class for `loss`, which is a name in `OBJECTIVES` or a user's loss object."""
    objective_class: type[Objective] = resolve_name(OBJECTIVES[loss] if isinstance(loss, str) else _CUSTOM_OBJECTIVE)
    return objective_class


def create_objective(
    loss: Any,
    *,
    alpha: float | None = None,
    power: float | None = None,
    classes: Sequence[Any] | None = None,
    scale: float | None = None,
) -> Objective:
    """Create the objective that the options describe.

    Parameters
    ----------
    loss
        A name in `OBJECTIVES`, or a user's loss object.
    alpha, power
        The options of those names. None selects the objective's default, and an unused one is ignored.
    classes
        The class labels, or None in regression.
    scale
        The `Objective.scale` that a previous fit estimated.
    """
    objective_class = get_objective_class(loss)
    options = {"alpha": alpha, "power": power}
    arguments: dict[str, Any] = {
        name: default if options[name] is None else options[name]
        for name, default in objective_class.option_defaults.items()
    }
    if not isinstance(loss, str):
        arguments["user_loss"] = loss
    return objective_class(n_classes=len(classes or ()), scale=scale, **arguments)


def count_outputs(classes: Sequence[Any] | None) -> int:
    """Return the number of raw scores per row, and of trees per round: one per class from three classes, else one."""
    return len(classes) if classes and len(classes) > 2 else 1
