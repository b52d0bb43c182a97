"""A job's output directory as a model registry: one subdirectory for each run, and a pointer to the live model."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from pydantic_core import to_json

from dgbt.errors import OptionError, ResourceError
from dgbt.jobs.compare_and_swap import VersionedContent, compare_and_swap, read_versioned
from dgbt.jobs.hashing import hash_json
from dgbt.jobs.lock import LockCheck, acquire_lock
from dgbt.jobs.records import EvaluationRecord, InputFiles, LivePointer, Record, RunId, RunRecord, ScoringRecord
from dgbt.model.loading import LIVE_POINTER_NAME
from dgbt.model.model import Model, load
from dgbt.utils.filesystem import StorageOptions, StoragePath, Url, write_atomically

_RUN_ID_PATTERN = re.compile(r"\d{4}-\d\d-\d\d\.\d+")
_RUNS_DIRECTORY_NAME = "runs"
_SCORING_DIRECTORY_NAME = "scored"
_MODEL_FILE_NAME = "model.json"
_RUN_FILE_NAME = "run.json"
_INPUTS_FILE_NAME = "inputs.json"
_METRICS_FILE_NAME = "metrics.json"


class ModelRegistry:
    """Read access to the output directory at `url`. Raises OptionError unless that is local or on S3."""

    def __init__(self, url: Url, storage_options: StorageOptions) -> None:
        self.directory = StoragePath.from_url(url, storage_options)
        self._storage_options = storage_options
        self._pointer_path = self.directory / LIVE_POINTER_NAME
        if not self.directory.is_local and "s3" not in self.directory.filesystem.protocol:
            raise OptionError(
                f"output.path must be a local directory or on S3, where it can be locked; {self.directory} is neither."
            )

    def get_run_directory(self, run_id: str) -> StoragePath:
        """Return the directory of the run `run_id`."""
        return self.directory / _RUNS_DIRECTORY_NAME / run_id

    def list_run_ids(self) -> list[str]:
        """Return the ID of each run, oldest date first."""
        runs_directory = self.directory / _RUNS_DIRECTORY_NAME
        with runs_directory.translate_errors("list"):
            return sorted(filter(_RUN_ID_PATTERN.fullmatch, runs_directory.list_names()), key=RunId.parse)

    def read_run(self, run_id: str) -> RunRecord | None:
        """Return the record of a run, or None if it was deleted or the run was killed before writing it."""
        return _read_record(self.get_run_directory(run_id) / _RUN_FILE_NAME, RunRecord)

    def read_input_files(self, run_id: str) -> InputFiles | None:
        """Return the input files of a run, or None if that record was deleted."""
        return _read_record(self.get_run_directory(run_id) / _INPUTS_FILE_NAME, InputFiles)

    def read_scoring_record(self, output_url: str) -> ScoringRecord | None:
        """Return the record of the scores in `output_url`, or None if this job has never written there."""
        return _read_record(self._get_scoring_record_path(output_url), ScoringRecord)

    def read_pointer(self) -> LivePointer | None:
        """Return the live pointer, or None if no model has been published."""
        return _read_record(self._pointer_path, LivePointer)

    def has_model(self, run_id: str) -> bool:
        """Return whether a run has saved its model."""
        return self._get_model_path(run_id).exists()

    def load_model(self, run_id: str) -> Model:
        """Load the model of a run. Raises ModelError if it is missing or invalid."""
        return load(str(self._get_model_path(run_id)), storage_options=self._storage_options)

    @contextmanager
    def acquire_lock(self) -> Iterator[LockedRegistry]:
        """Lock the directory, and yield write access to it. Raises JobBusyError if another run holds the lock."""
        with acquire_lock(self.directory) as check_lock:
            yield LockedRegistry(str(self.directory), self._storage_options, check_lock)

    def _get_model_path(self, run_id: str) -> StoragePath:
        return self.get_run_directory(run_id) / _MODEL_FILE_NAME

    def _get_scoring_record_path(self, output_url: str) -> StoragePath:
        return self.directory / _SCORING_DIRECTORY_NAME / f"{hash_json(output_url)}.json"


class LockedRegistry(ModelRegistry):
    """Write access to a locked output directory. Writes are atomic, and raise JobBusyError if the lock is lost."""

    def __init__(self, url: Url, storage_options: StorageOptions, check_lock: LockCheck) -> None:
        super().__init__(url, storage_options)
        self._check_lock = check_lock
        self._pointer_file = read_versioned(self._pointer_path)

    def read_pointer(self) -> LivePointer | None:
        """Return the live pointer as it was when the lock was acquired, or as this object has since set it."""
        return _parse_record(self._pointer_path, self._pointer_file, LivePointer)

    def write_run(self, run: RunRecord) -> None:
        """Create or replace the record of `run`."""
        self._write_record(self.get_run_directory(run.id) / _RUN_FILE_NAME, run)

    def write_input_files(self, run_id: str, files: InputFiles) -> None:
        """Record the input files of a run."""
        self._write_record(self.get_run_directory(run_id) / _INPUTS_FILE_NAME, files)

    def write_evaluation(self, run_id: str, evaluation: EvaluationRecord) -> None:
        """Record the metrics of a run."""
        self._write_record(self.get_run_directory(run_id) / _METRICS_FILE_NAME, evaluation)

    def write_scoring_record(self, record: ScoringRecord) -> None:
        """Create or replace the record of a directory of scores."""
        self._write_record(self._get_scoring_record_path(record.output_url), record)

    def save_model(self, run_id: str, model: Model) -> None:
        """Save the model of a run, without publishing it."""
        self._check_lock()
        model.save(str(self._get_model_path(run_id)), storage_options=self._storage_options)

    def set_live_run(self, run_id: str, previous_run_ids: list[str], rolled_back_run_ids: list[str]) -> None:
        """Make the model of a run live. Raises ResourceError if another writer has changed the pointer."""
        pointer = LivePointer(
            model_path=f"{_RUNS_DIRECTORY_NAME}/{run_id}/{_MODEL_FILE_NAME}",
            run_id=run_id,
            previous_run_ids=previous_run_ids,
            rolled_back_run_ids=rolled_back_run_ids,
        )
        self._check_lock()
        if not compare_and_swap(self._pointer_path, self._pointer_file, _serialize_record(pointer)):
            raise ResourceError(
                f"{self._pointer_path} was changed by another writer during this run, and has not been overwritten."
            )
        self._pointer_file = read_versioned(self._pointer_path)

    def _write_record(self, path: StoragePath, record: Record) -> None:
        self._check_lock()
        write_atomically(str(path), _serialize_record(record), self._storage_options)


def _serialize_record(record: Record) -> bytes:
    return to_json(record, by_alias=True, indent=1, inf_nan_mode="null", fallback=str)


def _read_record[R: Record](path: StoragePath, record_type: type[R]) -> R | None:
    return _parse_record(path, read_versioned(path), record_type)


def _parse_record[R: Record](path: StoragePath, file: VersionedContent, record_type: type[R]) -> R | None:
    """Return the record in `file`, or None if it does not exist. Raises DataError if it is invalid."""
    with path.translate_errors("read"):
        return None if file.content is None else record_type.model_validate_json(file.content)
