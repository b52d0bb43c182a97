"""The check stage, which decides from a job's inputs whether to start a run, resume one, or reuse a finished one."""

import platform
from datetime import UTC, datetime
from importlib.metadata import version
from typing import NamedTuple

import dgbt
from dgbt.jobs.config import JobConfig
from dgbt.jobs.hashing import hash_input_files, hash_settings
from dgbt.jobs.inputs import RunInputs, open_run_inputs
from dgbt.jobs.records import InputFiles, RunId, RunRecord
from dgbt.jobs.registry import LockedRegistry
from dgbt.utils.progress import Progress

_RECORDED_LIBRARIES = ("dask", "distributed", "numba", "numpy", "pyarrow")


class RunPlan(NamedTuple):
    """The run that corresponds to a job's current settings and files, and its opened inputs."""

    run: RunRecord
    inputs: RunInputs


def plan_run(job: JobConfig, registry: LockedRegistry) -> RunPlan:
    """Return an existing run that `job` can reuse or resume, or else create a new run and record its input files."""
    inputs = open_run_inputs(job)
    settings_hash = hash_settings(job)
    files_hash = hash_input_files(job, inputs.files)
    pointer = registry.read_pointer()
    live_run_id = pointer.run_id if pointer else None
    run_ids = [RunId.parse(text) for text in registry.list_run_ids()]

    # Older runs are not candidates, so a job file that is changed and then changed back trains again.
    latest_run = _find_latest_run(job, registry, run_ids)
    live_run = registry.read_run(live_run_id) if live_run_id else None
    for run in (latest_run, live_run):
        if run is None or run.settings_hash != settings_hash:
            continue
        was_live = pointer is not None and pointer.was_live(run.id)
        is_resumable = _is_resumable(run, job, live_run_id)
        if run.files_hash == files_hash and (run.is_finished or was_live or is_resumable):
            return RunPlan(run, inputs)
        if is_resumable and run.status == "unfinished":
            # A killed run keeps its original files. Otherwise it could never resume on data that grows continuously.
            original_files = registry.read_input_files(run.id)
            if original_files and _has_only_added_data(original_files, inputs.files):
                with Progress(enabled=False):  # the warnings about missing days have been displayed already
                    return RunPlan(run, open_run_inputs(job, pinned_files=original_files.data))

    last_number = max((run_id.number for run_id in run_ids if run_id.date == job.date), default=0)
    run = RunRecord(
        id=str(RunId(job.date, last_number + 1)),
        date=job.date,
        start_time=datetime.now(UTC),
        settings_hash=settings_hash,
        files_hash=files_hash,
        previous_run_id=live_run_id,
        versions=_get_versions(),
        filters=job.data.filters,
    )
    registry.write_input_files(run.id, inputs.files)
    return RunPlan(run, inputs)


def _find_latest_run(job: JobConfig, registry: LockedRegistry, run_ids: list[RunId]) -> RunRecord | None:
    """Return the last run that has a record and is not for a later date than `job`."""
    for run_id in reversed(run_ids):
        if run_id.date <= job.date and (run := registry.read_run(str(run_id))):
            return run
    return None


def _is_resumable(run: RunRecord, job: JobConfig, live_run_id: str | None) -> bool:
    # Its gate rows were chosen for the model that was live when it started.
    if run.is_finished or run.date != job.date or run.previous_run_id != live_run_id:
        return False
    # A killed run resumes after an upgrade. If it then fails, this release may be rejecting its checkpoint, which
    # resuming it again would not fix.
    return run.status == "unfinished" or run.versions["dgbt"] == dgbt.__version__


def _has_only_added_data(original: InputFiles, current: InputFiles) -> bool:
    """Return whether `current` differs from `original` by nothing but additional training data files."""
    if original.model_copy(update={"data": current.data}).model_dump() != current.model_dump():
        return False
    current_files = {file["path"]: file for file in current.data}
    return all(current_files.get(file["path"]) == file for file in original.data)


def _get_versions() -> dict[str, str]:
    library_versions = {name: version(name) for name in _RECORDED_LIBRARIES}
    return {"dgbt": dgbt.__version__, "python": platform.python_version(), **library_versions}
