"""The `dgbt demo` command: generates a dataset of loans, trains on a local Dask cluster, evaluates and predicts."""

import shlex
import shutil
from datetime import date
from pathlib import Path

import click
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dgbt.errors import ResourceError
from dgbt.utils.arrays import Array

_MARKER_FILE_NAME = ".dgbt-demo"
_MONTHS = [date(2025, month, 1) for month in range(1, 13)]
_LOG_ODDS_BY_PURPOSE = {
    "car": -0.4,
    "debt consolidation": 0.3,
    "education": 0.0,
    "home": -0.5,
    "medical": 0.5,
    "startup": 0.9,
}
_N_BRANCHES = 400


def run_demo(directory: Path, n_rows: int) -> None:
    """Write `n_rows` loans to `directory`, train on the first ten months, and evaluate and score the last two."""
    _prepare_directory(directory)
    loans_path, model_path, scores_path = (str(directory / name) for name in ("loans", "model.json", "scores"))
    click.echo(f"Writing {n_rows:,} synthetic loans to {loans_path}, in one directory per month")
    write_loans(Path(loans_path), n_rows)

    column_flags = ("--target", "defaulted", "--exclude", "loan_id,month")
    training_filter = ("--filters", f"month < {_MONTHS[-2]}")
    test_filter = ("--filters", f"month >= {_MONTHS[-2]}")
    _echo_and_run("train", loans_path, *column_flags, *training_filter, "--workers", "2", "--out", model_path)
    _echo_and_run("evaluate", model_path, loans_path, *test_filter)
    _echo_and_run("predict", model_path, loans_path, *test_filter, "--keep", "loan_id", "--out", scores_path)
    first_scores = pq.read_table(scores_path).slice(0, 5).to_pandas()
    click.echo(f"\n{first_scores.to_string(index=False)}")


def write_loans(directory: Path, n_rows: int) -> None:
    """Write `n_rows` reproducible synthetic loans to `directory`, as Parquet that is Hive-partitioned by month."""
    rng = np.random.default_rng(0)
    branch_log_odds = rng.normal(0, 0.5, _N_BRANCHES)
    for month, loan_numbers in zip(_MONTHS, np.array_split(np.arange(n_rows), len(_MONTHS)), strict=True):
        partition_directory = directory / f"month={month}"
        partition_directory.mkdir(parents=True)
        loans = _generate_loans(rng, loan_numbers, month, branch_log_odds)
        pq.write_table(loans, partition_directory / "part-0.parquet")


def _generate_loans(rng: np.random.Generator, loan_numbers: Array, month: date, branch_log_odds: Array) -> pa.Table:
    """Return a table with realistic columns: IDs, strings, missing values, dates and skewed amounts."""
    n_rows = len(loan_numbers)
    income = rng.lognormal(10.8, 0.5, n_rows).round(-2)
    amount = (income * rng.lognormal(-1.3, 0.6, n_rows)).round(-2)
    credit_score = rng.normal(690, 60, n_rows).clip(300, 850).astype(np.int16)
    is_income_missing = rng.random(n_rows) < 0.12
    is_score_missing = rng.random(n_rows) < 0.05
    owns_home = rng.random(n_rows) < 0.45
    purpose_index = rng.integers(len(_LOG_ODDS_BY_PURPOSE), size=n_rows)
    branch_index = (_N_BRANCHES * rng.random(n_rows) ** 2).astype(int)
    term_months = rng.choice([12, 24, 36, 60], n_rows)
    days_as_customer = rng.exponential(1500, n_rows).astype(int)
    log_odds = (
        -3.0
        + np.where(is_score_missing, 0.8, (690 - credit_score) / 55)
        + 2.2 * np.minimum(amount / income, 1) * np.where(owns_home, 0.5, 1.3)
        + np.array(list(_LOG_ODDS_BY_PURPOSE.values()))[purpose_index] * term_months / 36
        + branch_log_odds[branch_index]
        + 0.6 * is_income_missing
        + 0.7 * (days_as_customer < 180)
    )
    return pa.table(
        {
            "loan_id": [f"L{number:08d}" for number in loan_numbers],
            "amount": amount,
            "term_months": term_months,
            "purpose": np.array(list(_LOG_ODDS_BY_PURPOSE))[purpose_index],
            "income": pa.array(income, mask=is_income_missing),
            "credit_score": pa.array(credit_score, mask=is_score_missing),
            "owns_home": owns_home,
            "branch": [f"B{index:03d}" for index in branch_index],
            "customer_since": np.datetime64(month) - days_as_customer,
            "defaulted": rng.logistic(size=n_rows) < log_odds,
        }
    )


def _prepare_directory(directory: Path) -> None:
    """Mark a new or empty `directory` as the demo's, or delete the output of a previous demo and nothing else."""
    marker_path = directory / _MARKER_FILE_NAME
    try:
        directory.mkdir(parents=True, exist_ok=True)
        if any(directory.iterdir()) and not marker_path.exists():
            raise FileExistsError("it contains files that the demo did not write")
        marker_path.write_text("`dgbt demo` replaces loans/month=*, scores/ and model.json in this directory.\n")
        partition_directories = [directory / "loans" / f"month={month}" for month in _MONTHS]
        for previous_output in [directory / "scores", *partition_directories]:
            if previous_output.exists():
                shutil.rmtree(previous_output)
    except OSError as error:
        message = f"Cannot use {directory} for the demo: {error}. Pass another directory: dgbt demo DIRECTORY"
        raise ResourceError(message) from error


def _echo_and_run(*args: str) -> None:
    """Print a command line that the user can copy, and run exactly that. A failure ends the demo with its status."""
    click.secho(f"\n$ dgbt {shlex.join(args)}", bold=True)
    root_command = click.get_current_context().find_root().command
    if exit_status := root_command.main(args, "dgbt", standalone_mode=False):
        raise click.exceptions.Exit(exit_status)
