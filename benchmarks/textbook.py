"""Reproduce the results in chapter 10 of The Elements of Statistical Learning (Hastie, Tibshirani and Friedman).

    DGBT_DATA=DIRECTORY python benchmarks/textbook.py

DIRECTORY/real holds esl_spam.parquet (target `spam`; `test` is 1 in the book's test rows) and esl_california.parquet
(target `value`, in $100,000). Each metric is that of the last round, so the test rows do not influence the model. The
exit status is 1 if a metric exceeds its limit.
"""

import os
import sys
from pathlib import Path
from typing import Any, NamedTuple

from harness import print_table_header, print_table_row

import dgbt

_COMMON_OPTIONS = {"preset": "knime", "learning_rate": 0.1, "n_estimators": 800, "progress": False}


class Experiment(NamedTuple):
    """A fit from the book, with its published test metric and the highest value that passes."""

    title: str
    file_name: str
    target: str
    metric: str
    options: dict[str, Any]
    published_value: float
    max_value: float


EXPERIMENTS = [
    Experiment(
        title="Spam, 5 leaves: test error",
        file_name="esl_spam.parquet",
        target="spam",
        metric="misclassification_rate",
        options={"max_leaves": 5, "sample_column": "test", "analysis_code": 0},
        published_value=0.045,
        max_value=0.055,
    ),
    Experiment(
        title="California housing, Huber, 6 leaves: test mean absolute error",
        file_name="esl_california.parquet",
        target="value",
        metric="mae",
        options={"loss": "huber", "max_leaves": 6, "test_fraction": 0.2},
        published_value=0.31,
        max_value=0.32,
    ),
]


def run_experiment(experiment: Experiment, directory: Path) -> float:
    """Train on the experiment's file in `directory`, and return the test metric of the last round."""
    options = _COMMON_OPTIONS | experiment.options
    model = dgbt.train(directory / experiment.file_name, experiment.target, metric=experiment.metric, **options)
    return model.history[f"test_{experiment.metric}"].iloc[-1]


def main() -> int:
    """Print the results as a Markdown table, and return the exit status."""
    if "DGBT_DATA" not in os.environ:
        sys.exit(__doc__)
    directory = Path(os.environ["DGBT_DATA"], "real")

    exit_status = 0
    print_table_header("Experiment", "dgbt", "Published", "Limit")
    for experiment in EXPERIMENTS:
        value = run_experiment(experiment, directory)
        print_table_row(experiment.title, f"{value:.4f}", str(experiment.published_value), str(experiment.max_value))
        if value > experiment.max_value:
            exit_status = 1
    return exit_status


if __name__ == "__main__":
    sys.exit(main())
