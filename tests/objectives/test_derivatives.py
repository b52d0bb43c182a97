"""The derivatives of every registered objective, against finite differences."""

import numpy as np
import pytest

from dgbt.objectives.registry import OBJECTIVES, count_outputs, create_objective, get_objective_class
from tests.helpers.training import make_frame

CLASSES = {"binary": (0, 1), "multiclass": (0, 1, 2)}


def list_problems(loss):
    """Return the problems that the objective of `loss` supports."""
    objective_class = get_objective_class(loss)
    if objective_class.task != "classification":
        return [loss]
    return [problem for problem, classes in CLASSES.items() if len(classes) <= (objective_class.max_classes or np.inf)]


CASES = [(loss, problem) for loss in OBJECTIVES for problem in list_problems(loss)]


def compute_derivatives(objective, y, raw):
    gradients, hessians = np.empty((2, *raw.shape))
    objective.compute_gradients(y, raw, gradients, hessians)
    return gradients, hessians


@pytest.mark.parametrize(("loss", "problem"), CASES)
def test_derivatives_match_finite_differences(loss, problem):
    classes = CLASSES.get(problem)
    objective = create_objective(loss, alpha=0.3, power=1.3, classes=classes, scale=0.8)
    y = np.array(make_frame(problem, 1100).y, float)
    y = y[objective.target_interval.contains(y)]
    assert len(y) > 0
    raw, step = np.random.default_rng(0).normal(0, 2, (count_outputs(classes), len(y))), 1e-6

    gradients, hessians = compute_derivatives(objective, y, raw)

    for output, shift in enumerate(step * np.eye(len(raw))[:, :, None]):
        differences = objective.compute_deviances(y, raw + shift) - objective.compute_deviances(y, raw - shift)
        slopes = differences / (2 * step)
        np.testing.assert_allclose(gradients[output] * objective.deviance_factor, slopes, rtol=1e-6, atol=1e-7)
        if objective.has_hessian:
            above, below = (compute_derivatives(objective, y, scores)[0] for scores in (raw + shift, raw - shift))
            np.testing.assert_allclose(hessians[output], (above - below)[output] / (2 * step), rtol=1e-6, atol=1e-7)


def test_log_loss_is_finite_at_extreme_scores():
    raw, y = np.array([[-1e6, -800, -40, 40, 800, 1e6] * 2]), np.repeat([0.0, 1.0], 6)
    expected = np.logaddexp(0, np.where(y, -raw[0], raw[0]))
    for classes, scores in [((0, 1), raw), ((0, 1, 2), np.vstack([0 * raw, raw, 0 * raw - 1e9]))]:
        objective = create_objective("log_loss", classes=classes)
        np.testing.assert_allclose(objective.compute_deviances(y, scores), expected, atol=1e-15)
        assert np.isfinite(compute_derivatives(objective, y, scores)).all()
