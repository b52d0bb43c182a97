"""The data and options behind the golden results and the stored fixtures.

This module uses only the public API, so that any release of dgbt can run it. The data comes from integer hashes and
basic arithmetic, which do not vary with the processor or the NumPy version.
"""

import hashlib
import io
import json
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import cache

import fsspec
import numpy as np
import pandas as pd

import dgbt

REGRESSION_LOSSES = ["squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie"]
PROBLEMS = [*REGRESSION_LOSSES, "binary", "multiclass"]
PRESETS = ["plain", "knime", "statistica", None]
BASIC_FEATURES = ["a", "b", "count", "color", "flag"]
ID_FEATURES = ["a", "shop", "item", "noise_id"]
TYPED_FEATURES = ["a", "color", "day", "price", "bits"]


def generate_uniform(stream, row_count):
    """Return `row_count` reproducible values in [0, 1) for the integer `stream`."""
    bits = (np.arange(row_count, dtype=np.uint64) + np.uint64(stream << 32)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return (bits >> np.uint64(11)) / 2.0**53


@cache
def make_frame(problem, row_count=1200):
    """Return a frame with columns of many types, and a target `y` that suits `problem`."""
    a, b, count, color, shop, item, noise_id, noise, missing, weight = (
        generate_uniform(stream, row_count) for stream in range(1, 11)
    )
    count, color, shop, item = (
        (values * size).astype(int) for values, size in [(count, 9), (color, 6), (shop, 120), (item, 110)]
    )
    signal = 2 * a * (1 - b) + count / 9 + color % 3 / 2 + noise
    id_signal = signal / 4 + shop % 2 + item % 3 / 2
    targets = {
        "binary": signal > 2,
        "multiclass": np.array(["low", "middle", "high"])[np.digitize(signal, [1.6, 2.3])],
        "poisson": np.floor(signal * signal),
        "tweedie": np.maximum(signal - 1.5, 0),
        "ids": id_signal + (shop == item) > 1.5,
        "ids_regression": id_signal,
    }
    item = np.where(missing < 0.7, shop % 110, item)  # repeated pairs, which get a statistic of their own
    return pd.DataFrame(
        {
            "a": np.where(missing < 0.1, np.nan, a),
            "b": b.astype(np.float32),
            "count": count,
            "color": np.where(missing > 0.95, None, np.array(list("pqrstu"), object)[color]),
            "flag": a + noise > 1,
            "shop": [f"shop-{index}" for index in shop],
            "item": [f"item-{index}" for index in item],
            "noise_id": [f"id-{index}" for index in (noise_id * 300).astype(int)],
            "day": [date(2025, 1, 1) + timedelta(days=int(days)) for days in b * 90],
            "price": [Decimal(int(cents)) / 100 for cents in count * 101],
            "bits": list(np.column_stack([a > 0.5, b > 0.5, noise > 0.8])),
            "weight": 0.5 + weight,
            "offset": weight / 4,
            "y": targets.get(problem, signal),
        }
    )


class SmoothAbsoluteLoss:
    """A custom loss without a hessian."""

    def loss(self, y, raw):
        return np.sqrt(1 + (raw - y) ** 2)

    def gradient(self, y, raw):
        return (raw - y) / self.loss(y, raw)


class SmoothAbsoluteLossWithHessian(SmoothAbsoluteLoss):
    def hessian(self, y, raw):
        return 1 / (1 + (raw - y) ** 2) / self.loss(y, raw)


def make_options(problem, **options):
    loss = {"loss": problem} if problem in REGRESSION_LOSSES else {}
    rounds = {"n_estimators": 8} if options.get("preset") else {}
    return {"features": BASIC_FEATURES, "progress": False} | loss | rounds | options


def train_model(problem, row_count=1200, **options):
    return dgbt.train(make_frame(problem, row_count), "y", **make_options(problem, **options))


_PLAIN_VARIANTS = {
    "validation": {"test_fraction": 0.25, "early_stopping": 3, "learning_rate": 0.8},
    "surrogates": {"weight": "weight", "bootstrap": True, "missing": "surrogate", "max_leaves": 9},
    "line_search": {"step": "tree", "max_features": 2, "feature_sampling": "node", "l1_regularization": 0.1},
    "gradient_sampling": {"row_sampling": "gradient", "subsample": 0.4},
    "constraints": {"offset": "offset", "monotone": {"a": 1}, "nominal_splits": "multiway", "max_bins": 600},
}

# Each case is the keyword arguments of `train_model`.
GOLDEN_CASES = {
    **{f"{preset}-{problem}": {"problem": problem, "preset": preset} for preset in PRESETS[:3] for problem in PROBLEMS},
    **{f"default-{problem}": {"problem": problem, "row_count": 400, "learning_rate": 0.5} for problem in PROBLEMS},
    **{
        f"{name}-{problem}": {"problem": problem, "preset": "plain", **options}
        for name, options in _PLAIN_VARIANTS.items()
        for problem in PROBLEMS
        if (name, problem) != ("constraints", "multiclass")
    },
    "no_options-binary": {"problem": "binary"},
    "no_options-regression": {"problem": "regression"},
    "no_options-tiny": {"problem": "multiclass", "row_count": 150},
    "no_options-ids": {"problem": "ids", "features": ID_FEATURES},
    "default-large": {"problem": "binary", "row_count": 110_000, "learning_rate": 0.9},
    "default-validation": {"problem": "binary", "test_fraction": 0.2, "metric": "auc", "learning_rate": 0.5},
    "default-groups": {"problem": "huber", "test_group": "shop", "learning_rate": 0.5},
    "default-latest": {"problem": "regression", "test_latest": "day", "metric": "r2", "learning_rate": 0.5},
    "default-fixed_rounds": {"problem": "ids_regression", "features": ID_FEATURES, "n_estimators": 10},
    "knime-default_loss": {"problem": "regression", "preset": "knime"},
    "plain-large": {"problem": "binary", "row_count": 110_000, "preset": "plain"},
    "plain-types": {"problem": "binary", "preset": "plain", "features": TYPED_FEATURES},
    "plain-class_weight": {"problem": "multiclass", "preset": "plain", "class_weight": "balanced"},
    "plain-interactions": {
        "problem": "ids",
        "preset": "plain",
        "features": ID_FEATURES,
        "target_statistics": True,
        "interactions": [["a", "shop"], ["shop", "item"]],
    },
    "plain-custom_loss": {"problem": "regression", "preset": "plain", "loss": SmoothAbsoluteLoss()},
    "plain-custom_hessian": {"problem": "regression", "preset": "plain", "loss": SmoothAbsoluteLossWithHessian()},
}


def hash_json(value):
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def select_released_metrics(values):
    """Drop the metrics that later releases have added."""
    released = ("log_loss", "misclassification_rate", "auc", "rmse", "mae", "r2", "deviance")
    return {name: value for name, value in values.items() if name in released}


def summarize_golden_case(name):
    """Return the digest of the case's model, and hashes of the exact metrics and options that come with it."""
    case = GOLDEN_CASES[name]
    model, frame = train_model(**case), make_frame(case["problem"], case.get("row_count", 1200))
    continued = train_model(**case | {"init_model": model, "n_estimators": 3, "test_group": None, "test_latest": None})
    summary = {key: model.summary.get(key) for key in ("n_train", "n_test", "automatic", "search", "huber_delta")}
    summary["test_metrics"] = select_released_metrics(model.summary.get("test_metrics", {})) or None
    return {
        "digest": model.digest,
        "continued_digest": continued.digest,
        "history": hash_json(model.history.drop(columns="seconds").to_dict("list")),
        "evaluate": hash_json(select_released_metrics(dgbt.evaluate(model, frame, progress=False))),
        "options": hash_json(model.options),
        "summary": hash_json(summary),
    }


CROSS_VALIDATION_CASES = {
    "folds-binary": {"problem": "binary", "learning_rate": 0.5},
    "folds-groups": {"problem": "huber", "preset": "plain", "test_group": "shop"},
    "folds-latest": {"problem": "poisson", "preset": "statistica", "test_latest": "day"},
}


def summarize_cross_validation_case(name):
    case = CROSS_VALIDATION_CASES[name]
    folds = dgbt.cross_validate(make_frame(case["problem"]), "y", 3, **make_options(**case))
    counts = folds[["fold", "n_train", "n_test", "best_round"]].to_dict("list")
    return {"folds": hash_json(counts | select_released_metrics(folds.to_dict("list")))}


STORED_MODELS = {
    "statistics": {"problem": "ids", "features": ID_FEATURES, "n_estimators": 5, "max_depth": 3},
    "types": {"problem": "multiclass", "preset": "plain", "features": TYPED_FEATURES, "class_weight": {"low": 2}}
    | {"missing": "surrogate", "n_estimators": 3, "max_depth": 3},
    "huber": {"problem": "huber", "preset": "knime", "offset": "offset", "weight": "weight", "n_estimators": 4},
}
STORED_ESTIMATORS = {"GBTClassifier": "binary", "GBTRegressor": "regression"}

# The round count after which each run was interrupted, and the keyword arguments of `train_model`.
STORED_CHECKPOINTS = {
    "plain": (4, {"problem": "huber", "preset": "plain", "max_depth": 2, "test_fraction": 0.2}),
    "search": (4, {"problem": "ids", "features": ID_FEATURES, "learning_rate": 0.5, "max_depth": 2}),
    "refit": (20, {"problem": "binary", "learning_rate": 0.9, "max_depth": 2, "early_stopping": 2}),
    "custom_loss": (4, {"problem": "regression", "preset": "plain", "max_depth": 2, "loss": SmoothAbsoluteLoss()}),
}

JOB_DATA_URL = "memory://dgbt-fixture-loans"
JOB_SCORES_URL = "memory://dgbt-fixture-scores"
JOB_FILE = f"""
[data]
path = "{JOB_DATA_URL}"
target = "y"

[train]
preset = "plain"
n_estimators = 4
max_depth = 2
test_fraction = 0.2
exclude = ["day"]
progress = false

[gate]
min = {{ auc = 0.5 }}
max_worse = {{ auc = 0.2 }}

[output]
path = "models"

[score]
path = "{JOB_DATA_URL}"
out = "{JOB_SCORES_URL}"
"""


def make_job_partition(day):
    """Return the Parquet file of one day of the job's data."""
    buffer = io.BytesIO()
    make_frame("binary")[300 * (day - 1) : 300 * day][["a", "b", "count", "y"]].to_parquet(buffer, index=False)
    return buffer.getvalue()


def add_job_partition(day, content):
    """Store a day's file in memory, where its path and version, which a job records, are the same on any machine."""
    filesystem, url = fsspec.filesystem("memory"), f"{JOB_DATA_URL}/day=2025-01-{day:02}/part.parquet"
    filesystem.pipe_file(url, content)
    with filesystem.open(url) as file:
        stored = filesystem.store[file.path]
    stored.created = stored.modified = datetime(2025, 1, day, tzinfo=UTC)
