"""Train on `dense` data many times larger than memory, and measure the quantities in docs/reference/sizing.md.

    python benchmarks/scale.py DIRECTORY --rows 40_000_000 --workers 2 --threads 1 --memory-limit 700MB
    python benchmarks/scale.py DIRECTORY --rows 90_000_000 --workers 1 --threads 2 --memory-limit 1GB

This needs Linux. The data is written if DIRECTORY does not exist. Each of the --runs starts a new cluster:

    limited    with the memory limit, followed by a prediction of every row
    unlimited  with no limit, for the reference digest and the in-memory time
    cold       with the limit, and with the scratch file evicted from the page cache after each request
    loss       with the limit, and with one worker killed halfway and not replaced

The exit status is 1 if the digests differ or a worker was restarted.
"""

import math
import os
import signal
import sys
import tempfile
import time
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import psutil
from distributed import Client, Worker
from distributed.core import Status
from harness import create_parser, get_peak_memory, print_table_header, print_table_row
from local_cluster import start_local_cluster
from workloads import write_workload

import dgbt
from dgbt.runtime.dask import shard_server
from dgbt.shard.cpu.shard import CpuShard
from dgbt.shard.requests import RestoreScores

_DEFAULT_RUNS = ("limited", "unlimited", "cold")
_N_COLD_ROUNDS = 3


@dataclass
class WorkerCounters:
    """What the shard on one worker has done."""

    n_requests: int = 0
    sent_bytes: int = 0
    scratch_bytes: int = 0
    last_load_rows: int = 0
    last_load_seconds: float = 0.0
    last_replay_seconds: float = 0.0


@dataclass
class RunResult:
    """The measurements of one run."""

    n_rows: int
    digest: str
    round_end_times: np.ndarray  # seconds since the start of the fit
    workers: list[WorkerCounters]  # of those that are still running
    n_restarted_workers: int
    peak_worker_bytes: int
    additional_values: dict[str, float | int] = field(default_factory=dict)  # of this kind of run only, by title

    @property
    def n_rounds(self) -> int:
        """The number of rounds."""
        return len(self.round_end_times)

    @property
    def round_seconds(self) -> float:
        """The mean duration of the rounds after the first."""
        return np.diff(self.round_end_times).mean()

    @property
    def preprocessing_seconds(self) -> float:
        """The duration of preprocessing and binning."""
        return self.round_end_times[0] - self.round_seconds

    @property
    def requests_per_round(self) -> float:
        """The mean number of requests that a worker handles in a round."""
        return self.workers[0].n_requests / self.n_rounds

    @property
    def sent_bytes_per_round(self) -> float:
        """The mean number of bytes that the busiest worker sends in a round."""
        return max(worker.sent_bytes for worker in self.workers) / self.n_rounds

    def get_table_values(self) -> dict[str, object]:
        """Return the values of this run's table column, by row title."""
        return {
            "Rows": self.n_rows,
            "Rounds": self.n_rounds,
            "Digest": self.digest[:16],
            "Total time (s)": self.round_end_times[-1],
            "Preprocessing and binning (s)": self.preprocessing_seconds,
            "Time per row and tree (ns)": 1e9 * self.round_seconds / self.n_rows,
            "Scratch disk (MB)": sum(worker.scratch_bytes for worker in self.workers) / 1e6,
            "Requests per round": self.requests_per_round,
            "Data sent by the busiest worker per round (MB)": self.sent_bytes_per_round / 1e6,
            "Worker restarts": self.n_restarted_workers,
            "Peak memory of a worker (MB)": self.peak_worker_bytes / 1e6,
            **self.additional_values,
        }


def _instrument_worker(evict_page_cache: bool, dask_worker: Worker) -> None:
    """Patch dgbt in a worker's process, so that it updates `dask_worker.dgbt_counters`."""
    counters = WorkerCounters()
    dask_worker.dgbt_counters = counters
    original_load = CpuShard.load
    original_handle = CpuShard.handle
    original_encode_message = shard_server.encode_message

    def load(shard, partitions):
        start_time = time.monotonic()
        original_load(shard, partitions)
        counters.last_load_seconds = time.monotonic() - start_time
        counters.last_load_rows = sum(partition.n_train for partition in partitions.values())

    def handle(shard, batch):
        start_time = time.monotonic()
        reply = original_handle(shard, batch)
        if any(isinstance(request, RestoreScores) for request in batch.requests):
            counters.last_replay_seconds = time.monotonic() - start_time
        store = shard._state.store
        counters.n_requests += 1
        counters.scratch_bytes = store._file_size
        if evict_page_cache and store._file:
            os.fdatasync(store._file.fileno())
            os.posix_fadvise(store._file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return reply

    def encode_message(value):
        message = original_encode_message(value)
        counters.sent_bytes += len(message["pickle"]) + sum(buffer.data.nbytes for buffer in message["buffers"])
        return message

    CpuShard.load = load
    CpuShard.handle = handle
    shard_server.encode_message = encode_message


def _get_disk_traffic(pids: list[int]) -> np.ndarray:
    """Return the total bytes that the processes have read from and written to disk."""
    io_counters = [psutil.Process(pid).io_counters() for pid in pids]
    return np.sum([(counters.read_bytes, counters.write_bytes) for counters in io_counters], axis=0)


def _time_prediction(model: dgbt.Model, directory: Path, client: Client) -> float:
    with tempfile.TemporaryDirectory(dir=directory) as output_directory:
        start_time = time.monotonic()
        result = dgbt.predict(model, directory / "train", out=output_directory, client=client)
        assert result.n_rows == model.summary["n_train"]
        return time.monotonic() - start_time


def _summarize_recovery(result: RunResult) -> dict[str, float | int]:
    round_durations = np.diff(result.round_end_times)
    return {
        "Longest round (s)": round_durations.max(),
        "Median round after the recovery (s)": np.median(round_durations[result.n_rounds // 2 + 1 :]),
        "Binning during the recovery (s)": max(worker.last_load_seconds for worker in result.workers),
        "Replay during the recovery (s)": max(worker.last_replay_seconds for worker in result.workers),
        "Rows binned again": sum(worker.last_load_rows for worker in result.workers),
    }


def measure_run(
    kind: str, directory: Path, n_workers: int, n_threads: int, memory_limit: str, n_rounds: int
) -> RunResult:
    """Train on the workload in `directory` on a new cluster. `kind` is one of the values of --runs."""
    if kind == "cold":
        n_rounds = _N_COLD_ROUNDS
    with (
        start_local_cluster(n_workers, n_threads, None if kind == "unlimited" else memory_limit) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        train = partial(dgbt.train, target="y", client=client, preset="plain")
        train(directory / "test.parquet", n_estimators=2, progress=False)  # compiles the kernels
        client.run(_instrument_worker, kind == "cold")
        nannies = list(cluster.workers.values())
        initial_pids = [nanny.pid for nanny in nannies]
        disk_traffic_by_round = []

        def handle_round_end(record: dict) -> None:
            if kind == "cold":
                disk_traffic_by_round.append(_get_disk_traffic(initial_pids))
            if kind == "loss" and record["round"] == n_rounds // 2:
                nannies.pop().status = Status.closing_gracefully  # so that it does not restart the worker
                os.kill(initial_pids.pop(), signal.SIGKILL)

        model = train(directory / "train", n_estimators=n_rounds, callbacks=[handle_round_end])
        worker_counters = list(client.run(lambda dask_worker: dask_worker.dgbt_counters).values())
        # Prediction comes first, so that the restart count and the peak memory include it.
        prediction_seconds = _time_prediction(model, directory, client) if kind == "limited" else None
        result = RunResult(
            n_rows=model.summary["n_train"],
            digest=model.digest,
            round_end_times=model.history["seconds"].to_numpy(),
            workers=worker_counters,
            n_restarted_workers=sum(nanny.pid != pid for nanny, pid in zip(nannies, initial_pids, strict=True)),
            peak_worker_bytes=max(get_peak_memory(nanny.pid) for nanny in nannies),
        )

    match kind:
        case "limited":
            result.additional_values = {"Predicting all rows (s)": prediction_seconds}
        case "cold":
            bytes_read, bytes_written = np.diff(disk_traffic_by_round, axis=0).mean(axis=0) / result.n_rows
            result.additional_values = {
                "Bytes read per row and tree": bytes_read,
                "Bytes written per row and tree": bytes_written,
            }
        case "loss":
            result.additional_values = _summarize_recovery(result)
    return result


def format_projection(result: RunResult, n_measured_threads: int) -> str:
    """Extrapolate an in-memory run to a billion rows on a large cluster, assuming that its threads are as fast."""
    n_rows = 10**9
    n_workers = 64
    n_threads = 8
    link_bytes_per_second = 10e9 / 8
    hop_seconds = 1e-3

    time_ratio = (n_rows / result.n_rows) * n_measured_threads / (n_workers * n_threads)
    preprocessing_seconds = result.preprocessing_seconds * time_ratio
    computation_seconds = result.round_seconds * time_ratio
    # Replies are merged along a binary tree, in which a worker receives from two children.
    transfer_seconds = 2 * result.sent_bytes_per_round / link_bytes_per_second
    communication_seconds = math.log2(n_workers) * (transfer_seconds + result.requests_per_round * hop_seconds)
    total_seconds = preprocessing_seconds + 100 * (computation_seconds + communication_seconds)
    return (
        f"A projection, not a measurement, for {n_rows:,} rows on {n_workers} workers with {n_threads} threads each, "
        "10 Gbit/s and 1 ms per hop:\n"
        f"- Preprocessing and binning: {preprocessing_seconds:.0f} s, if the store delivers the data that fast\n"
        f"- Computation per round: {computation_seconds:.2f} s\n"
        f"- Communication per round: {communication_seconds:.2f} s\n"
        f"- 100 rounds: {total_seconds:.0f} s in total"
    )


def _print_results(results: dict[str, RunResult]) -> None:
    columns = [result.get_table_values() for result in results.values()]
    print_table_header("Measurement", *results)
    for title in dict.fromkeys(title for column in columns for title in column):
        values = [column.get(title, "") for column in columns]
        print_table_row(title, *(f"{value:.6g}" if isinstance(value, float) else str(value) for value in values))


def main() -> int:
    """Measure the runs that the command line selects, and return the exit status."""
    parser = create_parser(__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--rows", type=int, default=40_000_000)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--memory-limit", default="700MB")
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--runs", nargs="+", choices=[*_DEFAULT_RUNS, "loss"], default=_DEFAULT_RUNS)
    arguments = parser.parse_args()
    if not arguments.directory.exists():
        write_workload("dense", arguments.rows, arguments.directory)

    results = {
        kind: measure_run(
            kind, arguments.directory, arguments.workers, arguments.threads, arguments.memory_limit, arguments.rounds
        )
        for kind in arguments.runs
    }
    _print_results(results)
    if "unlimited" in results and arguments.workers > 1:
        print(f"\n{format_projection(results['unlimited'], arguments.workers * arguments.threads)}")

    digests = {result.digest for kind, result in results.items() if kind != "cold"}  # `cold` has fewer rounds
    has_restarts = any(result.n_restarted_workers for result in results.values())
    return 1 if len(digests) > 1 or has_restarts else 0


if __name__ == "__main__":
    sys.exit(main())
