"""The presets: fixed option values that replace all automatic choices."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Preset:
    """The values in which a preset differs from the options' defaults.

    Attributes
    ----------
    values
        The values that always apply.
    values_by_task, values_by_loss
        The values that apply only with the task, or the loss, that is their key.
    """

    values: dict[str, Any] = field(default_factory=dict)
    values_by_task: dict[str, dict[str, Any]] = field(default_factory=dict)
    values_by_loss: dict[str, dict[str, Any]] = field(default_factory=dict)

    @property
    def losses(self) -> list[str]:
        """The losses with which the preset replaces the default loss of a task."""
        return [values["loss"] for values in self.values_by_task.values() if "loss" in values]

    @property
    def selects_loss(self) -> bool:
        """Whether the preset replaces the default loss of any task."""
        return bool(self.losses)


_TREEBOOST_VALUES = {"split_gain": "friedman", "min_samples_leaf": 1, "l2_regularization": 0.0}

PRESETS = {
    "plain": Preset(),
    "knime": Preset(
        values={**_TREEBOOST_VALUES, "max_depth": 4},
        values_by_task={"classification": {"init": "zero"}, "regression": {"loss": "huber"}},
        values_by_loss={"huber": {"alpha": 0.95}},
    ),
    "statistica": Preset(
        values={
            **_TREEBOOST_VALUES,
            "n_estimators": 200,
            "max_depth": None,
            "max_nodes": 3,
            "subsample": 0.5,
            "test_fraction": 0.3,
        },
        values_by_task={"classification": {"metric": "misclassification_rate"}, "regression": {"metric": "rmse"}},
    ),
}


def get_preset(name: str | None) -> Preset:
    """Return the preset `name`, or an empty preset if `name` is None or has not been validated and is unknown."""
    return PRESETS.get(str(name), Preset())
