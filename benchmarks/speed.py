"""Time dgbt and its peers alternately, each fit in a new process, and print the speedups as a Markdown table.

    python benchmarks/speed.py DIRECTORY [--repeats 3] [--seed 1] [--only plain dask ...]

The workloads are written to DIRECTORY unless they exist. Every peer runs once. The fastest then alternates with dgbt
for the remaining repeats, and the medians are compared. Keep the machine otherwise idle.

Only dgbt's public API is used, so `PYTHONPATH=CHECKOUT` measures another version. The result of each fit, with the path
of the library that it used, is logged to standard error.
"""

import json
import subprocess
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import pandas as pd
from harness import create_parser, print_table_header, print_table_row, time_alternately
from peers import FitConfig, FitResult
from scoring import COMPARISON_TITLES, Comparison, compare_prediction_times, train_lightgbm, train_xgboost
from workloads import WORKLOADS, write_workload

import dgbt

ROW_COUNTS = {"dense": 4_000_000, "mixed": 2_300_000, "wide": 230_000, "multiclass": 600_000, "fingerprint": 240_000}
PEERS = ("xgboost", "lightgbm")

_N_WARM_UP_ROWS = 120_000
_MAX_LOSS_RATIO = 1.003  # a peer whose test loss is at most this multiple of dgbt's counts as equally accurate


class Dataset(NamedTuple):
    """A workload on disk."""

    workload: str
    directory: Path


class TableRow(NamedTuple):
    """A comparison of times, with the loss and the memory where they were measured."""

    comparison: Comparison
    test_loss: str = ""  # relative to the lowest of any peer
    peak_memory: str = ""  # beside the lowest of any peer


class BenchmarkRunner:
    """Generates datasets in `directory` from `seed`, and compares `n_repeats` fits of dgbt and of a peer on them."""

    def __init__(self, directory: Path, seed: int, n_repeats: int) -> None:
        self._directory = directory
        self._seed = seed
        self._n_repeats = n_repeats
        self._first_results: dict[tuple[str, Dataset, tuple[str, ...]], FitResult] = {}

    def get_dataset(self, workload: str, n_rows: int | None = None) -> Dataset:
        """Return the named workload, after writing it if necessary. `n_rows` defaults to its entry in ROW_COUNTS."""
        n_rows = n_rows or ROW_COUNTS[workload]
        directory = self._directory / f"{workload}-{n_rows}-{self._seed}"
        if not directory.exists():
            write_workload(workload, n_rows, directory, self._seed)
        return Dataset(workload, directory)

    def compare_fits(
        self,
        title: str,
        dataset: Dataset,
        *,
        trainer: str = "dgbt",
        peers: Sequence[str] = PEERS,
        flags: tuple[str, ...] = (),
        match_peer_memory: bool = False,
        prefer_accurate_peers: bool = False,
    ) -> TableRow:
        """Compare one of dgbt's trainers with the fastest of `peers`.

        Parameters
        ----------
        title, dataset
            The title of the table row, and the data to train on.
        trainer, peers
            Keys of `peers.TRAINERS`.
        flags
            Command-line flags of peers.py, for every fit.
        match_peer_memory
            Whether to set dgbt's `memory_limit` to the lowest peak memory of any peer.
        prefer_accurate_peers
            Whether to consider only the peers that reach dgbt's test loss, if any does.
        """
        first_results = {peer: self._get_first_result(peer, dataset, flags) for peer in peers}
        min_peer_loss = min(result.test_loss for result in first_results.values())
        min_peer_memory = min(result.peak_memory_mib for result in first_results.values())

        dgbt_flags = (*flags, "--memory", f"{min_peer_memory}MiB") if match_peer_memory else flags
        warm_up_dataset = self.get_dataset(dataset.workload, _N_WARM_UP_ROWS)
        _run_fit(trainer, warm_up_dataset, (*dgbt_flags, "--rounds", "2"))  # compiles the kernels
        dgbt_result = _run_fit(trainer, dataset, dgbt_flags)

        candidates = peers
        if prefer_accurate_peers:
            max_loss = _MAX_LOSS_RATIO * dgbt_result.test_loss
            candidates = [peer for peer in peers if first_results[peer].test_loss <= max_loss] or peers
        fastest_peer = min(candidates, key=lambda peer: first_results[peer].fit_seconds)

        dgbt_durations = [dgbt_result.fit_seconds]
        peer_durations = [first_results[fastest_peer].fit_seconds]
        for _ in range(self._n_repeats - 1):
            peer_durations.append(_run_fit(fastest_peer, dataset, flags).fit_seconds)
            dgbt_durations.append(_run_fit(trainer, dataset, dgbt_flags).fit_seconds)

        comparison = Comparison(title, median(dgbt_durations), fastest_peer, median(peer_durations))
        test_loss = f"{dgbt_result.test_loss / min_peer_loss - 1:+.2%}"
        if trainer.endswith("_dask"):  # the memory of the workers is not measured
            return TableRow(comparison, test_loss)
        return TableRow(comparison, test_loss, f"{dgbt_result.peak_memory_mib:,} of {min_peer_memory:,} MB")

    def _get_first_result(self, peer: str, dataset: Dataset, flags: tuple[str, ...]) -> FitResult:
        """Run a peer's fit, unless an earlier comparison has already run it."""
        key = (peer, dataset, flags)
        if key not in self._first_results:
            self._first_results[key] = _run_fit(peer, dataset, flags)
        return self._first_results[key]


def _run_fit(trainer: str, dataset: Dataset, flags: tuple[str, ...]) -> FitResult:
    """Run peers.py in a new process, which inherits PYTHONPATH."""
    script = Path(__file__).with_name("peers.py")
    command = [sys.executable, script, trainer, dataset.directory, WORKLOADS[dataset.workload].task, *flags]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    result_json = output.splitlines()[-1]
    print(trainer, dataset.directory.name, *flags, result_json, file=sys.stderr, flush=True)
    return FitResult(**json.loads(result_json))


def _compare_plain(runner: BenchmarkRunner) -> Iterator[TableRow]:
    for workload, n_rows in ROW_COUNTS.items():
        yield runner.compare_fits(f"`plain`, `{workload}`, {n_rows:,} rows", runner.get_dataset(workload))


def _compare_on_dask(runner: BenchmarkRunner) -> Iterator[TableRow]:
    for workload in ("dense", "mixed"):
        yield runner.compare_fits(
            f"two Dask workers, `{workload}`",
            runner.get_dataset(workload),
            trainer="dgbt_dask",
            peers=("xgboost_dask", "lightgbm_dask"),
        )


def _compare_gradient_sampling(runner: BenchmarkRunner) -> Iterator[TableRow]:
    for workload in ("dense", "mixed"):
        yield runner.compare_fits(
            f"gradient sampling, `{workload}`",
            runner.get_dataset(workload),
            trainer="dgbt_gradient",
            peers=(*PEERS, "lightgbm_quantized", "lightgbm_goss", "lightgbm_bagged"),
            prefer_accurate_peers=True,
        )


def _compare_deep_trees(runner: BenchmarkRunner) -> Iterator[TableRow]:
    dataset = runner.get_dataset("dense")
    yield runner.compare_fits("depth 10, `dense`", dataset, flags=("--depth", "10"))
    yield runner.compare_fits("255 leaves, `dense`", dataset, flags=("--leaves", "255"))


def _compare_external_memory(runner: BenchmarkRunner) -> Iterator[TableRow]:
    yield runner.compare_fits(
        "`dense`, 20,000,000 rows, limited to the peer's memory",
        runner.get_dataset("dense", 20_000_000),
        peers=("xgboost_extmem",),
        match_peer_memory=True,
    )


def _compare_prediction(runner: BenchmarkRunner) -> Iterator[TableRow]:
    for workload in ROW_COUNTS:
        for comparison in compare_prediction_times(runner.get_dataset(workload, 60_000).directory):
            yield TableRow(comparison)


def _compare_small_fits(runner: BenchmarkRunner) -> Iterator[TableRow]:
    config = FitConfig(runner.get_dataset("dense").directory, "binary")
    for n_rows in (1_000, 20_000):
        frame = pd.read_parquet(config.test_path).head(n_rows)
        x = frame.drop(columns="y")
        fits = {
            "dgbt": partial(dgbt.train, frame, "y", preset="plain", progress=False),
            "lightgbm": partial(train_lightgbm, config, x, frame["y"]),
            "xgboost": partial(train_xgboost, config, x, frame["y"]),
        }
        durations = time_alternately(fits, n_runs=9, pause=0.1)
        yield TableRow(Comparison.from_durations(f"{n_rows:,} rows of `dense`, in a warm process", durations))


SECTIONS = {
    "plain": _compare_plain,
    "dask": _compare_on_dask,
    "gradient": _compare_gradient_sampling,
    "deep": _compare_deep_trees,
    "external": _compare_external_memory,
    "predict": _compare_prediction,
    "small": _compare_small_fits,
}


def main() -> None:
    """Run the sections that the command line selects."""
    parser = create_parser(__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    arguments = parser.parse_args()

    print(f"Measuring dgbt {dgbt.__version__} in {dgbt.__path__[0]}", file=sys.stderr)
    runner = BenchmarkRunner(arguments.directory, arguments.seed, arguments.repeats)
    print_table_header(*COMPARISON_TITLES, "Test loss", "Peak memory")
    for section in arguments.only:
        for row in SECTIONS[section](runner):
            print_table_row(*row.comparison.format_values(), row.test_loss, row.peak_memory)


if __name__ == "__main__":
    main()
