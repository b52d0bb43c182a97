"""`dgbt.list_runs` and `dgbt.rollback`, which read and change the history of a job's models."""

import os
from pathlib import Path
from typing import Any

from dgbt.errors import DataError, OptionError, suggest_name
from dgbt.jobs.config import read_job
from dgbt.jobs.registry import ModelRegistry
from dgbt.utils.filesystem import StorageOptions, Url
from dgbt.utils.progress import Progress


def list_runs(job: Url, storage_options: StorageOptions = None) -> list[dict[str, Any]]:
    """List the runs of a job, oldest date first.

    Parameters
    ----------
    job : str or path-like
        The job file, or the path or URL of the job's output directory.
    storage_options : dict, optional
        The fsspec options for the output directory. The default is those in the job file.

    Returns
    -------
    list of dict
        One JSON-compatible record for each run, with these keys:

        - `id`, `date`, `started`: the run ID, the date that it ran for, and its start time.
        - `status`: "live", "published" (previously live), "rolled back", "rejected", "backfill", "failed" or
          "unfinished".
        - `stage`, `seconds`, `error`: the last stage that started, the duration of each, and the error of a failed
          run.
        - `digest`, `options`, `filters`: the model's digest, and what it was trained with.
        - `previous`: the run that was live when this one started.
        - `metrics`, `live_metrics`: the metrics of the model, and of the previous one if they were compared.
        - `failures`, `changes`: the gate's failures, and the changes to columns and levels since the previous model.
        - `versions`: the versions of dgbt, Python and the main libraries when the run started.
        - `settings_hash`, `files_hash`: the hashes by which a rerun detects unchanged inputs.

    Raises
    ------
    OptionError
        If the job file is not valid.
    DataError
        If `job` is neither a job file nor a directory with runs, or if a record is invalid.
    """
    registry = _open_registry(job, storage_options)
    current_statuses: dict[str, str] = {}
    if pointer := registry.read_pointer():
        current_statuses |= dict.fromkeys(pointer.previous_run_ids, "published")
        current_statuses |= dict.fromkeys(pointer.rolled_back_run_ids, "rolled back")
        current_statuses[pointer.run_id] = "live"
    runs = filter(None, map(registry.read_run, registry.list_run_ids()))
    return [run.model_dump(mode="json") | {"status": current_statuses.get(run.id, run.status)} for run in runs]


def rollback(job: Url, to: str | None = None, storage_options: StorageOptions = None) -> str:
    """Make a previous model of a job live.

    The change is atomic, so a concurrent `dgbt.load` gets one complete model or the other. Rerunning the job on
    unchanged inputs does not publish a rolled-back model again.

    Parameters
    ----------
    job : str or path-like
        The job file, or the path or URL of the job's output directory.
    to : str, optional
        The ID of the run to make live, as `list_runs` gives it. That can be any run with a model, even a rejected
        one. The default is the run that was live before the current one.
    storage_options : dict, optional
        The fsspec options for the output directory. The default is those in the job file.

    Returns
    -------
    str
        The ID of the run that is now live.

    Raises
    ------
    OptionError
        If the job file is not valid, or there is no run `to`.
    DataError
        If `job` is neither a job file nor a directory with runs, or if `to` is None and no model was previously live.
    ModelError
        If the run's model is missing or cannot be loaded.
    JobBusyError
        If another run holds the lock on the output directory.
    """
    with Progress(), _open_registry(job, storage_options).acquire_lock() as registry:
        pointer = registry.read_pointer()
        if to is None:
            if pointer is None or not pointer.previous_run_ids:
                raise DataError(f"{registry.directory} has no previous live model to roll back to.")
            to = pointer.previous_run_ids[-1]
        run_ids = registry.list_run_ids()
        if to not in run_ids:
            raise OptionError(
                f"{registry.directory} has no run {to!r}.{suggest_name(to, run_ids)} `dgbt runs` lists the runs."
            )
        registry.load_model(to)  # a model that cannot be loaded must never become live

        # The runs that were published after `to` are rolled back. If `to` is not in the history, it is appended.
        published_ids = pointer.published_run_ids if pointer else []
        position = published_ids.index(to) if to in published_ids else len(published_ids)
        already_rolled_back_ids = pointer.rolled_back_run_ids if pointer else []
        rolled_back_ids = [run_id for run_id in already_rolled_back_ids + published_ids[position:] if run_id != to]
        registry.set_live_run(to, published_ids[:position], rolled_back_ids)
        return to


def _open_registry(job: Url, storage_options: StorageOptions) -> ModelRegistry:
    if Path(job).is_file() or os.fspath(job).endswith(".toml"):
        config = read_job(job)
        return ModelRegistry(config.output_url, storage_options or config.storage_options)
    registry = ModelRegistry(job, storage_options)
    if not registry.list_run_ids():
        raise DataError(f"There is no job file or output directory at {registry.directory}.")
    return registry
