"""The JSON files of a job's output directory.

Each field names its stored key explicitly, so that renaming the field cannot change the format.
"""

import datetime
from typing import Any, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field

type RunStatus = Literal["unfinished", "failed", "rejected", "backfill", "published"]
type FileEntry = dict[str, Any]  # the "path", "size" and "version" of a file, as in `Dataset.files`


def _store_as(key: str, default: Any = ...) -> Any:
    """Return a field that is read and written under `key`. It is required unless it has a `default`."""
    return Field(default, validation_alias=key, serialization_alias=key)


class Record(BaseModel):
    """The content of one JSON file."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)


class RunId(NamedTuple):
    """The components of a run ID such as "2025-03-02.1". They compare in chronological order."""

    date: datetime.date
    number: int  # counts the runs for that date, from 1

    @classmethod
    def parse(cls, text: str) -> Self:
        """Split a run ID into its components."""
        date, number = text.split(".")
        return cls(datetime.date.fromisoformat(date), int(number))

    def __str__(self) -> str:
        return f"{self.date}.{self.number}"


class RunRecord(Record):
    """The state and outcome of one run, stored as `run.json`. `dgbt.list_runs` describes the stored keys."""

    id: str = _store_as("id")
    date: datetime.date = _store_as("date")
    start_time: datetime.datetime = _store_as("started")
    settings_hash: str = _store_as("settings_hash")
    files_hash: str = _store_as("files_hash")
    previous_run_id: str | None = _store_as("previous")  # the run that was live when this one started
    versions: dict[str, str] = _store_as("versions")  # when this run started
    status: RunStatus = _store_as("status", "unfinished")
    stage: str = _store_as("stage", "check")  # the last stage that was started
    stage_seconds: dict[str, float] = _store_as("seconds", {})
    error: str | None = _store_as("error", None)
    digest: str | None = _store_as("digest", None)
    filters: Any = _store_as("filters", None)
    options: dict[str, Any] = _store_as("options", {})
    metrics: dict[str, float | None] = _store_as("metrics", {})
    live_metrics: dict[str, float | None] = _store_as("live_metrics", {})  # of the previous model, on the same rows
    gate_failures: list[str] = _store_as("failures", [])
    schema_changes: list[str] = _store_as("changes", [])  # since the previous model

    @property
    def is_finished(self) -> bool:
        """Whether the run has a final outcome, so that there is nothing to resume."""
        return self.status not in ("unfinished", "failed")

    def set_stage_seconds(self, stage: str, seconds: float) -> None:
        """Record the duration of `stage`, rounded to milliseconds."""
        self.stage_seconds[stage] = round(seconds, 3)


class InputFiles(Record):
    """The files that a run reads, stored as `inputs.json`."""

    data: list[FileEntry] = _store_as("data", [])
    validation: list[FileEntry] = _store_as("valid", [])
    gate: list[FileEntry] = _store_as("gate", [])
    init_model: list[FileEntry] = _store_as("init_model", [])  # its training files, then an entry with its digest

    @property
    def training_files(self) -> list[FileEntry]:
        """The files that the run's model was trained on or stopped early on."""
        return [*self.data, *self.validation, *self.init_model]


class EvaluationRecord(Record):
    """The metrics of a run, stored as `metrics.json`. A field is None if there was no such evaluation."""

    validation_metrics: dict[str, Any] | None = _store_as("test", None)  # the new model, on its validation rows
    gate_metrics: dict[str, Any] | None = _store_as("gate", None)  # the new model, on the gate's rows
    live_metrics: dict[str, Any] | None = _store_as("live", None)  # the live model, on the gate's rows
    error: str | None = _store_as("unmeasured", None)  # why a model could not be evaluated on the gate's rows


class LivePointer(Record):
    """The live model, stored as `live.json`. It includes the history, so that one write publishes or rolls back."""

    model_path: str = _store_as("model")  # relative to the output directory
    run_id: str = _store_as("run")
    previous_run_ids: list[str] = _store_as("earlier", [])  # the runs that were live before, oldest first
    rolled_back_run_ids: list[str] = _store_as("withdrawn", [])

    @property
    def published_run_ids(self) -> list[str]:
        """The runs that were published and not rolled back, ending with the live one."""
        return [*self.previous_run_ids, self.run_id]

    def was_live(self, run_id: str) -> bool:
        """Return whether the run `run_id` is live or has ever been."""
        return run_id in self.published_run_ids or run_id in self.rolled_back_run_ids


class ScoringRecord(Record):
    """The provenance of one directory of scores, stored under `scored/`."""

    output_url: str = _store_as("out")
    inputs_hash: str = _store_as("inputs_hash")
    model_run_id: str = _store_as("model")  # the run that trained the model
    scoring_run_id: str = _store_as("run")  # the run that wrote the scores
    is_complete: bool = _store_as("is_whole", False)

    def is_up_to_date(self, expected: ScoringRecord, pointer: LivePointer) -> bool:
        """Return whether these scores make it unnecessary to write the `expected` ones.

        A rerun of an old date keeps the scores that it wrote, unless their model has been rolled back.
        """
        if not self.is_complete or self.inputs_hash != expected.inputs_hash:
            return False
        if self.model_run_id == expected.model_run_id:
            return True
        return self.scoring_run_id == expected.scoring_run_id and self.model_run_id not in pointer.rolled_back_run_ids
