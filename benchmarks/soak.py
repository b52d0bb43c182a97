"""Train repeatedly while workers are killed, frozen, added and retired at seeded random times.

    python benchmarks/soak.py [--runs 50] [--first 1] [--seed 0] [--workers 2] [--faults 3]

Every run must produce the digest of a fit in one process. `--runs 1 --faults 0 --workers 12` checks a large cluster
instead. In the output, `kill@12` is a kill after 12 rounds. A run that hangs ends the script, which then prints the
stack of every thread.
"""

import faulthandler
import os
import random
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import suppress
from multiprocessing import forkserver
from pathlib import Path
from queue import SimpleQueue
from typing import NamedTuple, Self

import dask
from digest_check import TRAINING_OPTIONS, write_training_files
from distributed import Client, LocalCluster, Nanny
from harness import create_parser
from local_cluster import start_local_cluster

import dgbt

WORKER_TIMEOUT = 4  # seconds
RUN_TIMEOUT = 300  # seconds

_POLL_INTERVAL = 0.1  # seconds


class ScheduledFault(NamedTuple):
    """A fault to inject `delay` seconds after round `after_round` has ended. Round 0 is the start of the fit."""

    after_round: int
    delay: float
    kind: str


class InjectedFault(NamedTuple):
    """A fault that was injected after `n_rounds` rounds."""

    kind: str
    n_rounds: int


class FaultInjector:
    """A context manager that injects `n_faults` faults into `cluster`, like those of spot instances and autoscaling.

    It runs a background thread, which learns of the fit's progress through `record_round`. `rng` determines the faults,
    their times and the affected workers. Faults that are scheduled after the end of the fit are skipped.
    """

    def __init__(self, cluster: LocalCluster, rng: random.Random, n_faults: int) -> None:
        self.injected_faults: list[InjectedFault] = []
        self._cluster = cluster
        self._rng = rng
        self._frozen_pids: list[int] = []
        self._completed_rounds: SimpleQueue[int | None] = SimpleQueue()  # None marks the end of the fit
        self._actions = {
            "kill": self._kill_worker,
            "kill_all": self._kill_all_workers,
            "freeze": self._freeze_worker,
            "join": self._add_worker,
            "retire": self._retire_worker,
        }
        self._thread = threading.Thread(target=self._inject_faults, args=[self._schedule_faults(n_faults)])

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._completed_rounds.put(None)
        self._thread.join()
        self._resume_all_workers()

    def record_round(self, record: dict) -> None:
        """Record the end of a round. This is a callback for `dgbt.train`."""
        self._completed_rounds.put(record["round"])

    def _schedule_faults(self, n_faults: int) -> list[ScheduledFault]:
        # Clipping at 0 puts about 40% of the faults before the first round, during preprocessing and binning.
        round_numbers = sorted(max(0, self._rng.randint(-20, 30)) for _ in range(n_faults))
        schedule = []
        for round_number in round_numbers:
            delay = self._rng.uniform(0, 0.1 if round_number else 1)
            schedule.append(ScheduledFault(round_number, delay, self._rng.choice(list(self._actions))))
        return schedule

    def _inject_faults(self, schedule: list[ScheduledFault]) -> None:
        last_round: int | None = 0
        for fault in schedule:
            while last_round is not None and last_round < fault.after_round:
                last_round = self._completed_rounds.get()
            time.sleep(fault.delay)
            while not self._completed_rounds.empty():
                last_round = self._completed_rounds.get()
            if last_round is None:
                return
            self._actions[fault.kind]()
            self.injected_faults.append(InjectedFault(fault.kind, last_round))

    def _kill_worker(self) -> None:
        _send_signal(self._choose_nanny().pid, signal.SIGKILL)

    def _kill_all_workers(self) -> None:
        for nanny in list(self._cluster.workers.values()):
            _send_signal(nanny.pid, signal.SIGKILL)

    def _freeze_worker(self) -> None:
        """Stop a worker for less or more than WORKER_TIMEOUT, or for the whole fit if another worker is running."""
        pid = self._choose_nanny().pid
        _send_signal(pid, signal.SIGSTOP)
        self._frozen_pids.append(pid)
        durations = [1, WORKER_TIMEOUT + 2]
        if any(nanny.pid not in self._frozen_pids for nanny in list(self._cluster.workers.values())):
            durations.append(RUN_TIMEOUT)
        timer = threading.Timer(self._rng.choice(durations), self._resume_worker, [pid])
        timer.daemon = True
        timer.start()

    def _add_worker(self) -> None:
        self._cluster.scale(len(self._cluster.worker_spec) + 1)

    def _retire_worker(self) -> None:
        self._resume_all_workers()
        self._cluster.sync(self._cluster.scale_down, [self._choose_nanny().name])
        if not self._cluster.worker_spec:
            self._add_worker()

    def _resume_worker(self, pid: int) -> None:
        if pid in self._frozen_pids:
            _send_signal(pid, signal.SIGCONT)

    def _resume_all_workers(self) -> None:
        while self._frozen_pids:
            _send_signal(self._frozen_pids.pop(), signal.SIGCONT)

    def _choose_nanny(self) -> Nanny:
        """Return a random nanny whose worker process is running, after waiting for one if necessary."""
        while True:
            nannies = [nanny for nanny in list(self._cluster.workers.values()) if nanny.pid]
            if nannies:
                return self._rng.choice(nannies)
            time.sleep(_POLL_INTERVAL)


def _send_signal(pid: int | None, signal_number: int) -> None:
    """Signal a worker process, unless it has exited. `pid` is None while a nanny restarts its worker."""
    if pid:
        with suppress(ProcessLookupError):
            os.kill(pid, signal_number)


def _reset_cluster(cluster: LocalCluster, client: Client, n_workers: int) -> None:
    """Wait until the cluster has `n_workers` workers again, and no task of the previous run."""
    cluster.scale(n_workers)
    while len(client.nthreads()) != n_workers or cluster.scheduler.tasks:
        time.sleep(_POLL_INTERVAL)


def run_soak_test(data: Path, run_numbers: range, seed: int, n_workers: int, n_faults: int) -> bool:
    """Train once for each of `run_numbers` with injected faults, and return whether every digest was as expected."""
    expected_digest = dgbt.train(data, "y", **TRAINING_OPTIONS).digest
    options = TRAINING_OPTIONS | ({"worker_timeout": WORKER_TIMEOUT} if n_faults else {})
    n_matches = 0
    fault_counts: Counter[str] = Counter()
    with start_local_cluster(n_workers, 1, "1GB") as cluster, Client(cluster, set_as_default=False) as client:
        for run_number in run_numbers:
            faulthandler.dump_traceback_later(RUN_TIMEOUT, exit=True)
            with FaultInjector(cluster, random.Random(f"{seed}/{run_number}"), n_faults) as injector:
                start_time = time.monotonic()
                model = dgbt.train(data, "y", client=client, callbacks=[injector.record_round], **options)
                seconds = time.monotonic() - start_time
            _reset_cluster(cluster, client, n_workers)

            is_match = model.digest == expected_digest
            n_matches += is_match
            fault_counts.update(fault.kind for fault in injector.injected_faults)
            fault_text = " ".join(f"{fault.kind}@{fault.n_rounds}" for fault in injector.injected_faults)
            print(f"{run_number:3} {'same' if is_match else 'DIFFERENT'} {seconds:5.1f} s  {fault_text}", flush=True)
        faulthandler.cancel_dump_traceback_later()
    print(
        f"{n_matches} of {len(run_numbers)} runs on {n_workers} workers produced digest {expected_digest[:16]}. "
        f"Faults: {dict(fault_counts)}"
    )
    return n_matches == len(run_numbers)


def _configure_worker_restarts() -> None:
    # New workers are forked from a process that has finished its imports, so that they start quickly.
    dask.config.set({"distributed.worker.multiprocessing-method": "forkserver"})
    forkserver.set_forkserver_preload(["distributed", "pandas", "dgbt.api.train", "dgbt.runtime.dask.runtime"])
    forkserver.ensure_running()
    # Otherwise the cluster closes a nanny while it is restarting its worker.
    dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"})


def main() -> int:
    """Run the soak test that the command line describes, and return the exit status."""
    parser = create_parser(__doc__)
    parser.add_argument("--runs", type=int, default=50)
    parser.add_argument("--first", type=int, default=1, help="the number of the first run, to repeat a failed one")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--faults", type=int, default=3, help="the number of faults in each run")
    arguments = parser.parse_args()

    _configure_worker_restarts()
    run_numbers = range(arguments.first, arguments.first + arguments.runs)
    with tempfile.TemporaryDirectory() as directory:
        write_training_files(Path(directory))
        has_passed = run_soak_test(Path(directory), run_numbers, arguments.seed, arguments.workers, arguments.faults)
    return 0 if has_passed else 1


if __name__ == "__main__":
    sys.exit(main())
