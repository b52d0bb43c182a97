"""Measure the training time with each option, relative to the `plain` preset at about the same tree size.

    python benchmarks/options.py [--rows 1_000_000] [--rounds 15]

The result is a Markdown table. The time of a round is the mean over all rounds after the first. The time of a fit is
the time until the end of the first round, including reading, plus 99 more rounds. Both are divided by the median of
three runs of `plain`.
"""

import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow.parquet as pq
from harness import create_parser, print_table_header, print_table_row
from workloads import generate_training_tables

import dgbt

_NON_FEATURE_COLUMNS = ("y", "amount", "count", "w", "start")
_TARGETS_BY_LOSS = {"poisson": "count", "tweedie": "count", "gamma": "amount"}  # the other losses use `y`


class LogCosh:
    """A custom loss in NumPy, without a hessian."""

    def loss(self, y: np.ndarray, raw: np.ndarray) -> np.ndarray:
        """Return log(2 cosh(raw - y)) for each row."""
        return np.logaddexp(raw - y, y - raw)

    def gradient(self, y: np.ndarray, raw: np.ndarray) -> np.ndarray:
        """Return the derivative of the loss with respect to `raw`."""
        return np.tanh(raw - y)

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class LogCoshWithHessian(LogCosh):
    """The same loss, with a hessian."""

    def hessian(self, y: np.ndarray, raw: np.ndarray) -> np.ndarray:
        """Return the second derivative of the loss with respect to `raw`."""
        return 1 - np.tanh(raw - y) ** 2


# The options to measure, by workload.
VARIANTS: dict[str, list[dict[str, Any]]] = {
    "dense": [
        {"split_gain": "friedman"},
        {"init": "zero"},
        {"step": "tree"},
        {"class_weight": "balanced"},
        {"max_leaves": 64},
        {"max_nodes": 127},
        {"min_samples_split": 500, "min_gain": 0.5},
        {"max_bins": 1023},
        {"midpoint": False},
        {"monotone": {"x0": 1, "x2": -1}},
        {"interactions": [[f"x{i}" for i in range(20)], [f"x{i}" for i in range(8, 28)]]},
        {"subsample": 0.5},
        {"subsample": 0.5, "bootstrap": True},
        {"subsample": 0.2, "row_sampling": "gradient"},
        {"max_features": 0.5},
        {"max_features": "sqrt", "feature_sampling": "node"},
        {"test_fraction": 0.3},
        {"test_fraction": 0.3, "metric": "auc"},
    ],
    "mixed": [
        {"loss": "absolute_error"},
        {"loss": "huber"},
        {"loss": "quantile", "alpha": 0.9},
        {"loss": "poisson"},
        {"loss": "gamma"},
        {"loss": "tweedie"},
        {"loss": LogCoshWithHessian()},
        {"loss": LogCosh()},
        {"weight": "w"},
        {"offset": "start"},
        {"nominal_splits": "multiway", "max_leaves": 64},
        {"missing": "surrogate"},
    ],
}


class Measurement(NamedTuple):
    """The speed and the tree size of one fit."""

    round_seconds: float
    fit_seconds: float  # extrapolated to 100 rounds
    leaves_per_tree: float


def _write_data(workload: str, n_rows: int, directory: Path) -> Path:
    """Write a workload with additional columns: two targets for the log link, a weight and an offset."""
    directory.mkdir()
    for file_index, table in generate_training_tables(workload, n_rows, seed=0):
        rng = np.random.default_rng(file_index)
        amount = np.exp(np.clip(table["y"].to_numpy() / 3, -3, 3))
        additional_columns = {
            "amount": amount,
            "count": rng.poisson(amount),
            "w": rng.uniform(0.5, 2, len(table)),
            "start": rng.normal(0, 0.1, len(table)),
        }
        for name, values in additional_columns.items():
            table = table.append_column(name, [values])
        pq.write_table(table, directory / f"part-{file_index:05}.parquet")
    return directory


def _measure_fit(data: Path, n_rounds: int, options: dict[str, Any]) -> Measurement:
    target = _TARGETS_BY_LOSS.get(options.get("loss"), "y")
    model = dgbt.train(
        data, target, preset="plain", n_estimators=n_rounds, exclude=_NON_FEATURE_COLUMNS, progress=False, **options
    )
    round_end_times = model.history["seconds"].to_numpy()
    round_seconds = np.diff(round_end_times).mean()
    n_leaves = model.trees()["feature"].isna().sum()
    return Measurement(round_seconds, round_end_times[0] + 99 * round_seconds, n_leaves / n_rounds)


def _measure_variants(workload: str, n_rows: int, n_rounds: int) -> tuple[Measurement, list[Measurement]]:
    """Return the median measurement of `plain`, and the measurement of each of the workload's VARIANTS."""
    variants = VARIANTS[workload]
    with tempfile.TemporaryDirectory() as directory:
        warm_up_data = _write_data(workload, 2000, Path(directory, "warm-up"))
        data = _write_data(workload, n_rows, Path(directory, "data"))
        for options in [{}, *variants]:  # compiles the kernels
            _measure_fit(warm_up_data, 2, options)

        plain_measurements = []
        measurements = []
        for index, options in enumerate(variants):
            # The runs of `plain` are spread out, because the speed of a machine drifts.
            if index in (0, len(variants) // 2, len(variants) - 1):
                plain_measurements.append(_measure_fit(data, n_rounds, {}))
            measurements.append(_measure_fit(data, n_rounds, options))
    return Measurement(*np.median(plain_measurements, axis=0)), measurements


def _format_options(options: dict[str, Any]) -> str:
    texts = [name if isinstance(value, list | dict) else f"{name}={value!r}" for name, value in options.items()]
    return f"`{', '.join(texts)}`"


def main() -> None:
    """Print the relative times of all variants."""
    parser = create_parser(__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=15)
    arguments = parser.parse_args()

    print_table_header("Workload", "Options", "Leaves per tree", "One round", "A fit of 100 rounds")
    for workload, variants in VARIANTS.items():
        plain, measurements = _measure_variants(workload, arguments.rows, arguments.rounds)
        print_table_row(
            f"`{workload}`",
            "`plain`",
            f"{plain.leaves_per_tree:.0f}",
            f"{1000 * plain.round_seconds:.0f} ms",
            f"{plain.fit_seconds:.1f} s",
        )
        for options, measurement in zip(variants, measurements, strict=True):
            print_table_row(
                f"`{workload}`",
                _format_options(options),
                f"{measurement.leaves_per_tree:.0f}",
                f"{measurement.round_seconds / plain.round_seconds:.2f}x",
                f"{measurement.fit_seconds / plain.fit_seconds:.2f}x",
            )


if __name__ == "__main__":
    main()
