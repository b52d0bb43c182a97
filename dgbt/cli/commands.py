"""The commands. Each checks its output path, calls the Python API and prints the result.

A command's docstring is its `--help` text.
"""

import json
import math
from collections.abc import Mapping, Sequence
from enum import IntEnum
from pathlib import Path
from typing import Any

import click

import dgbt
from dgbt.cli.flags import CommandWithOptions
from dgbt.cli.outputs import PredictionDirectory, check_output_file
from dgbt.errors import Error, GateError, JobBusyError
from dgbt.utils.formatting import format_table

type OptionValues = dict[str, Any]

_SHORT_DIGEST_LENGTH = 12


class ExitStatus(IntEnum):
    """The exit statuses of errors that a user can fix. Any other failure exits with 1."""

    USER_ERROR = 2
    GATE_FAILED = 3
    JOB_BUSY = 4


class _ErrorReportingGroup(click.Group):
    """Reports a `dgbt.Error` by its message and an exit status, without a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        """Run the selected command, and convert a `dgbt.Error` to its exit status."""
        try:
            return super().invoke(ctx)
        except Error as error:
            click.echo(f"Error: {error}", err=True)
            ctx.exit(ExitStatus.JOB_BUSY if isinstance(error, JobBusyError) else ExitStatus.USER_ERROR)


@click.group(
    cls=_ErrorReportingGroup,
    context_settings={
        "help_option_names": ["-h", "--help"],
        "token_normalize_func": lambda token: token.replace("_", "-"),
    },
)
@click.version_option(dgbt.__version__, message="dgbt %(version)s")
def dgbt_command() -> None:
    """Gradient boosted trees for Parquet data larger than memory, on Dask.

    DATA is one or more Parquet files, directories or globs, at any fsspec URL. Start with `dgbt demo`.
    """


_command_with_train_options = dgbt_command.command(cls=CommandWithOptions, options_class_name="TrainOptions")
_command_with_run_options = dgbt_command.command(cls=CommandWithOptions, options_class_name="RunOptions")
_command_with_storage_options = dgbt_command.command(
    cls=CommandWithOptions, options_class_name="RunOptions", option_names=["storage_options"]
)
_model_argument = click.argument("model_url", metavar="MODEL")
_data_argument = click.argument("data_urls", metavar="DATA...", nargs=-1, required=True)
_target_flag = click.option("--target", required=True, metavar="COLUMN", help="The column to predict.")
_json_flag = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
_n_rounds_flag = click.option("--n-rounds", type=int, help="Use this many rounds. The default is the best round.")


@dgbt_command.command()
@click.argument("directory", default="dgbt-demo", type=click.Path(path_type=Path))
@click.option(
    "--rows", "n_rows", default=300_000, type=click.IntRange(min=2_000), show_default=True, help="The number of loans."
)
def demo(directory: Path, n_rows: int) -> None:
    """Train, evaluate and predict on synthetic data.

    All files are written to DIRECTORY (default: dgbt-demo), which must be new, empty or from a previous demo.
    """
    from dgbt.cli.demo import run_demo

    run_demo(directory, n_rows)


@_command_with_train_options
@_data_argument
@_target_flag
@click.option("--out", metavar="MODEL", help="The path of the model file.")
@click.option("--dry-run", is_flag=True, help="Only print the size of the data, and the memory and disk it needs.")
def train(data_urls: Sequence[str], target: str, out: str | None, dry_run: bool, options: OptionValues) -> None:
    """Train a model."""
    storage_options = options.get("storage_options")
    if out is not None:
        valid = options.get("valid", [])
        validation_urls = [valid] if isinstance(valid, str) else valid
        check_output_file(out, storage_options, [*data_urls, *validation_urls])
    if dry_run:
        from dgbt.api.dry_run import estimate_training_resources

        click.echo(estimate_training_resources(data_urls, target, **options))
        return
    if out is None:
        raise click.UsageError("Missing option '--out'.")
    model = dgbt.train(data_urls, target, **options)
    model.save(out, storage_options=storage_options)
    click.echo(model.describe())
    click.echo(f"Saved to {out}")


@_command_with_run_options
@_model_argument
@_data_argument
@click.option("--out", required=True, type=PredictionDirectory(), help="The directory for the Parquet files.")
@click.option("--keep", multiple=True, metavar="NAME,...", help="Columns to copy to the output.")
@click.option("--overwrite", is_flag=True, help="Replace existing predictions in the directory.")
@click.option("--shap", is_flag=True, help="Add each feature's SHAP value.")
@_n_rounds_flag
def predict(
    model_url: str, data_urls: Sequence[str], keep: Sequence[str], options: OptionValues, **output_flags: Any
) -> None:
    """Write predictions to a directory of Parquet files."""
    from dgbt.options.parsing import parse_names

    model = _load_model(model_url, options)
    click.echo(dgbt.predict(model, data_urls, keep=parse_names(keep), **output_flags, **options))


@_command_with_run_options
@_model_argument
@_data_argument
@_n_rounds_flag
@_json_flag
def evaluate(
    model_url: str, data_urls: Sequence[str], n_rounds: int | None, as_json: bool, options: OptionValues
) -> None:
    """Compute a model's metrics on labeled data."""
    metrics = dgbt.evaluate(_load_model(model_url, options), data_urls, n_rounds=n_rounds, **options)
    click.echo(json.dumps(_replace_non_finite(metrics)) if as_json else format_table(metrics.items()))


@_command_with_train_options
@_data_argument
@_target_flag
@click.option("--folds", default=5, show_default=True, help="The number of folds.")
@_json_flag
def cv(data_urls: Sequence[str], target: str, folds: int, as_json: bool, options: OptionValues) -> None:
    """Cross-validate a set of options."""
    results = dgbt.cross_validate(data_urls, target, folds=folds, **options)
    if as_json:
        click.echo(json.dumps([_replace_non_finite(fold) for fold in results.to_dict("records")]))
    else:
        click.echo(results.to_string(index=False))


@_command_with_storage_options
@_model_argument
def describe(model_url: str, options: OptionValues) -> None:
    """Summarize a model."""
    click.echo(_load_model(model_url, options).describe())


@_command_with_run_options
@_model_argument
@click.argument("data_urls", metavar="[DATA]...", nargs=-1)
@click.option("--out", required=True, metavar="FILE", help="The path of the HTML page.")
def report(model_url: str, data_urls: Sequence[str], out: str, options: OptionValues) -> None:
    """Write an HTML report on a model, with its metrics on DATA."""
    check_output_file(out, options.get("storage_options"), data_urls, model_url)
    dgbt.report(_load_model(model_url, options), data_urls or None, out=out, **options)
    click.echo(f"Saved to {out}")


@_command_with_storage_options
@_model_argument
@click.option(
    "--format",
    "format_name",
    required=True,
    type=click.Choice(["onnx", "pmml", "lightgbm"], case_sensitive=False),  # `export.FORMATS` is slow to import
    help="The format to write.",
)
@click.option("--out", required=True, metavar="FILE", help="The path of the exported file.")
def export(model_url: str, format_name: str, out: str, options: OptionValues) -> None:
    """Export a model to another library's format."""
    check_output_file(out, options.get("storage_options"), model_url=model_url)
    _load_model(model_url, options).export(out, format=format_name, **options)
    click.echo(f"Saved to {out}")


@dgbt_command.command()
@click.argument("job")
@click.option("--date", metavar="YYYY-MM-DD", help="The value of {date}. The default is today in UTC.")
def run(job: str, date: str | None) -> None:
    """Run a job file: train, gate, publish and score."""
    try:
        click.echo(dgbt.run_job(job, date))
    except GateError as error:
        click.echo(error)  # the message is the run's result, so it goes to standard output
        click.echo("Error: The gate failed.", err=True)
        raise click.exceptions.Exit(ExitStatus.GATE_FAILED) from None


@_command_with_storage_options
@click.argument("job")
@_json_flag
def runs(job: str, as_json: bool, options: OptionValues) -> None:
    """List a job's runs.

    JOB is a job file, or a job's output directory.
    """
    records = dgbt.list_runs(job, **options)
    click.echo(json.dumps(records) if as_json else _format_runs(records))


@_command_with_storage_options
@click.argument("job")
@click.option("--to", "run_id", metavar="RUN", help="The run to make live. The default is the previous live run.")
def rollback(job: str, run_id: str | None, options: OptionValues) -> None:
    """Make a previous model of a job live.

    JOB is a job file, or a job's output directory.
    """
    click.echo(f"Live model: {dgbt.rollback(job, run_id, **options)}")


def _load_model(url: str, options: OptionValues) -> dgbt.Model:
    return dgbt.load(url, storage_options=options.get("storage_options"))


def _format_runs(records: Sequence[Mapping[str, Any]]) -> str:
    metric_names = dict.fromkeys(name for record in records for name in record["metrics"])
    rows = [["run", "status", "last stage", "digest", *metric_names]]
    for record in records:
        short_digest = (record["digest"] or "")[:_SHORT_DIGEST_LENGTH]
        metric_values = [record["metrics"].get(name, "") for name in metric_names]
        rows.append([record["id"], record["status"], record["stage"], short_digest, *metric_values])
    return format_table(rows)


def _replace_non_finite(values: Mapping[str, Any]) -> dict[str, Any]:
    """Replace NaN and infinity, which JSON cannot represent, by None."""
    return {
        name: None if isinstance(value, float) and not math.isfinite(value) else value for name, value in values.items()
    }
