"""The data and the small models that the report tests share."""

import numpy as np
import pandas as pd
import pytest

import dgbt

N_ROWS = 1200


@pytest.fixture(scope="package")
def frame():
    """Features of several types, a weight, and a target for each kind of model."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=N_ROWS)
    kind = rng.integers(12, size=N_ROWS)
    value = x + kind / 4 + rng.normal(size=N_ROWS)
    frame = pd.DataFrame(
        {
            "x": np.where(rng.random(N_ROWS) < 0.1, np.nan, x),
            "noisy_x": x + rng.normal(size=N_ROWS) / 3,
            "kind": [f"k{index}" for index in kind],
            "bits": list(np.column_stack([x > 0, rng.random((N_ROWS, 7)) < 0.5])),
            "w": rng.uniform(0.2, 3, N_ROWS),
            "value": value,
            "count": rng.poisson(np.exp(value / 3)),
            "binary": value > 1.5,
        }
    )
    for n_classes in (3, 26, 40):
        labels = [f"c{index:02}" for index in range(n_classes)]
        frame[f"classes_{n_classes}"] = pd.qcut(value, n_classes, labels).astype(str)
    return frame


@pytest.fixture
def train_model():
    """A function that trains a small model. Its options override the defaults here."""

    def train(data, target, **options):
        defaults = {"features": ["x", "noisy_x", "kind"], "n_estimators": 4, "learning_rate": 0.4, "max_depth": 3}
        return dgbt.train(data, target, preset="plain", progress=False, **defaults | options)

    return train
