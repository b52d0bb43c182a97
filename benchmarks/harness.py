"""What the benchmark scripts have in common: argument parsing, timing, memory measurement and Markdown output."""

import argparse
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from statistics import median

type Call = Callable[[], object]


def create_parser(docstring: str) -> argparse.ArgumentParser:
    """Return an argument parser whose help text is `docstring`, with its line breaks preserved."""
    return argparse.ArgumentParser(description=docstring, formatter_class=argparse.RawDescriptionHelpFormatter)


def time_call(call: Call, n_calls: int = 1) -> float:
    """Return the mean duration in seconds of `n_calls` consecutive calls."""
    start_time = time.perf_counter()
    for _ in range(n_calls):
        call()
    return (time.perf_counter() - start_time) / n_calls


def time_alternately(calls: Mapping[str, Call], n_runs: int, pause: float, n_calls: int = 1) -> dict[str, float]:
    """Return the median duration in seconds of each of `calls`, over `n_runs` alternating runs after a warm-up run.

    A run makes `n_calls` consecutive calls. It starts after `pause` seconds, because OpenMP threads keep spinning for
    a while after a call to XGBoost or LightGBM.
    """
    durations: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(n_runs + 1):
        for name, call in calls.items():
            time.sleep(pause)
            durations[name].append(time_call(call, n_calls))
    return {name: median(seconds[1:]) for name, seconds in durations.items()}


def get_peak_memory(pid: int) -> int:
    """Return the peak resident memory of a process in bytes. This works only on Linux.

    `resource.getrusage` is not suitable, because it includes the peak of the parent process.
    """
    status = Path(f"/proc/{pid}/status").read_text()
    kibibytes = status.split("VmHWM:")[1].split()[0]
    return 1024 * int(kibibytes)


def print_table_header(*titles: str) -> None:
    """Print the header of a Markdown table."""
    print_table_row(*titles)
    print("|" + "---|" * len(titles))


def print_table_row(*values: str) -> None:
    """Print one row of a Markdown table without buffering, since the next row can take minutes."""
    print(f"| {' | '.join(values)} |", flush=True)
