"""Reading a job file, and resolving its paths, filters and options for one date."""

import tomllib
import unicodedata
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from dgbt.errors import OptionError
from dgbt.io.listing import is_inside_dataset
from dgbt.jobs.config_schema import ClusterSection, GateSection, JobFile, SourceSection
from dgbt.jobs.placeholders import has_date_placeholder, substitute_date, substitute_variables
from dgbt.options import RunOptions, TrainOptions
from dgbt.options.argument_kinds import ArgumentKind, get_argument_kind
from dgbt.options.parsing import combine_filters, parse_filters, parse_option
from dgbt.options.resolution import parse_options
from dgbt.utils.filesystem import StorageOptions, Url

_PATH_OPTIONS = ("valid", "init_model", "checkpoint", "cache_dir")


class DataSelection(NamedTuple):
    """The absolute paths or URLs, and the filters, that a section selects."""

    paths: list[str]
    filters: list[Any] | None
    is_daily: bool = False  # whether the paths are the days of a window, of which some may not exist


class ScoringConfig(NamedTuple):
    """The resolved [score] section. `keep` and `shap` are the arguments of `dgbt.predict`."""

    data: DataSelection
    output_url: str
    keep: list[str]
    shap: bool


@dataclass(frozen=True, repr=False)  # a repr could show credentials
class JobConfig:
    """A validated job file, resolved for one date."""

    date: date
    target: str
    data: DataSelection
    train_options: dict[str, Any]  # the options that only training takes
    run_options: dict[str, Any]  # the options that evaluation and scoring take too
    cluster: ClusterSection
    gate: GateSection
    gate_data: DataSelection | None
    output_url: str
    scoring: ScoringConfig | None

    @property
    def storage_options(self) -> StorageOptions:
        """The fsspec options for every path of the job."""
        return self.run_options.get("storage_options")


def read_job(job_path: Url, run_date: date | str | None = None) -> JobConfig:
    """Read the job file at `job_path` for `run_date`, which defaults to today in UTC.

    Raises OptionError for every error that can be detected without reading data.
    """
    context = _TemplateContext(Path(job_path).parent.resolve(), _parse_date(run_date))
    try:
        document = substitute_variables(_read_toml(Path(job_path)))
        job = _resolve_job(JobFile.parse(document), context)
        _check_outputs_outside_inputs(job)
    except OptionError as error:
        raise OptionError(f"{job_path}: {error}") from None
    return job


class _TemplateContext(NamedTuple):
    """The values that relative paths and date placeholders refer to."""

    job_directory: Path
    run_date: date

    def resolve_path(self, template: str) -> str:
        """Return `template` as a URL or an absolute path."""
        url: str = substitute_date(template, self.run_date)
        return url if "://" in url else str(self.job_directory / Path(url).expanduser())

    def resolve_filters(self, template: Any) -> list[Any] | None:
        """Convert filters that are written as expressions, or as [column, operator, value] lists, to the option."""
        filters = substitute_date(template, self.run_date)
        items = filters if isinstance(filters, list) else [filters]
        if not all(isinstance(item, str) for item in items):
            return combine_filters(filters)
        is_single_predicate = len(items) == 3 and _is_operator(items[1])
        return combine_filters(filters) if is_single_predicate else parse_filters(items)

    def resolve_selection(self, source: SourceSection) -> DataSelection:
        """Resolve the paths and filters of `source`, and turn its window into further filters or into daily paths."""
        paths = [self.resolve_path(template) for template in source.path]
        filters = self.resolve_filters(source.filters)
        window = source.window
        if window is None:
            return DataSelection(paths, filters)

        end_date = self.run_date - timedelta(days=window.lag_days - 1)  # exclusive
        start_date = end_date - timedelta(days=window.days)
        if window.column:
            window_filters = [(window.column, ">=", str(start_date)), (window.column, "<", str(end_date))]
            return DataSelection(paths, combine_filters(filters, window_filters))

        if not all(map(has_date_placeholder, source.path)):
            raise OptionError("A window needs a `column` of dates, or {date} in each path.")
        contexts = [self._replace(run_date=start_date + timedelta(days=offset)) for offset in range(window.days)]
        daily_paths = [context.resolve_path(template) for context in contexts for template in source.path]
        distinct_paths = list(dict.fromkeys(daily_paths))  # with {date:%Y/%m}, many days have the same path
        return DataSelection(distinct_paths, filters, is_daily=True)


def _is_operator(text: str) -> bool:
    return text.strip(" <>=!").lower() in ("", "in", "not in")


def _parse_date(value: date | str | None) -> date:
    if value is None:
        return datetime.now(UTC).date()
    if isinstance(value, str):
        try:
            return date.fromisoformat(value)
        except ValueError:
            raise OptionError(f"The date {value!r} is not valid. Write it as YYYY-MM-DD.") from None
    return value.date() if isinstance(value, datetime) else value


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        text = path.read_text(encoding="utf-8-sig")
        return tomllib.loads(text)
    except OSError as error:
        raise OptionError(f"Cannot read the job file: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise OptionError("It is not UTF-8 text, as TOML must be. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        # The line may hold a secret, so only one character is quoted. Its Unicode name exposes a look-alike.
        character = error.doc[error.pos : error.pos + 1].strip("\n")
        location = f", at {character!r} ({unicodedata.name(character, 'control').lower()})" if character else ""
        raise OptionError(
            f'It is not valid TOML: {error}{location}. Set each key once, as key = "text in straight quotes", '
            "'C:\\backslashes', 0.5, true, [1, 2] or { auc = 0.8 }."
        ) from None


def _resolve_job(job_file: JobFile, context: _TemplateContext) -> JobConfig:
    options = {name: _resolve_option(name, value, context) for name, value in _collect_options(job_file).items()}
    parse_options(options)
    run_option_names = RunOptions.model_fields.keys() - {"filters"}  # each section has its own filters

    scoring = None
    if score := job_file.score:
        scoring = ScoringConfig(
            context.resolve_selection(score), context.resolve_path(score.out), score.keep, score.shap
        )
    return JobConfig(
        date=context.run_date,
        target=job_file.data.target,
        data=context.resolve_selection(job_file.data.model_copy(update={"filters": options.get("filters")})),
        train_options={name: value for name, value in options.items() if name not in run_option_names},
        run_options={name: value for name, value in options.items() if name in run_option_names},
        cluster=job_file.cluster,
        gate=job_file.gate,
        gate_data=context.resolve_selection(job_file.gate) if job_file.gate.path else None,
        output_url=context.resolve_path(job_file.output.path),
        scoring=scoring,
    )


def _collect_options(job_file: JobFile) -> dict[str, Any]:
    """Return the options in [train], which accepts any option, and those that are set in [data] or [cluster]."""
    other_options = {
        "client": job_file.cluster.scheduler,
        **job_file.data.model_dump(include={"filters", "storage_options"}),
        **job_file.cluster.model_dump(include={"workers", "threads", "memory_limit", "cache_dir"}),
    }
    options = dict(job_file.train)
    for name, value in other_options.items():
        if value is None:
            continue
        if name in options:
            raise OptionError(f"train.{name} is set in another section too. Remove one of the two.")
        options[name] = value
    return options


def _resolve_option(name: str, value: Any, context: _TemplateContext) -> Any:
    if name == "filters":
        return context.resolve_filters(value)
    if name in _PATH_OPTIONS and isinstance(value, str):
        return context.resolve_path(value)
    if name in _PATH_OPTIONS and isinstance(value, list):
        return [context.resolve_path(str(template)) for template in value]
    field = TrainOptions.model_fields.get(name)
    if field and isinstance(value, str) and get_argument_kind(name, field.annotation) is ArgumentKind.SCALAR:
        return parse_option(TrainOptions, name, [value])  # TOML has no None, and environment variables are strings
    return value


def _check_outputs_outside_inputs(job: JobConfig) -> None:
    outputs = {"output.path": job.output_url}
    inputs = {"data.path": job.data}
    if job.gate_data:
        inputs["gate.path"] = job.gate_data
    if job.scoring:
        outputs["score.out"] = job.scoring.output_url
        inputs["score.path"] = job.scoring.data
    for (output_key, output_url), (input_key, selection) in product(outputs.items(), inputs.items()):
        if any(is_inside_dataset(output_url, path) for path in selection.paths):
            raise OptionError(
                f"{output_key} is inside {input_key}, so the next run would read it as data. Choose another directory."
            )
