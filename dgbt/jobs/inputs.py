"""Listing and opening the files that a job reads."""

import logging
from collections.abc import Collection, Sequence
from typing import NamedTuple

import dgbt
from dgbt.data.schema import Schema
from dgbt.errors import DataError
from dgbt.io.dataset import Dataset
from dgbt.io.sources import open_dataset
from dgbt.jobs.config import DataSelection, JobConfig
from dgbt.jobs.records import FileEntry, InputFiles
from dgbt.options import RunOptions, TrainOptions
from dgbt.runtime.local import LocalRuntime
from dgbt.utils.filesystem import StorageOptions, StoragePath

logger = logging.getLogger(__name__)

# Parquet metadata is read in this process, so that a rerun with nothing to do starts no cluster. The thread count also
# determines the partition boundaries, and so which rows the gate holds out. It must not depend on the machine.
_N_THREADS = 16


class RunInputs(NamedTuple):
    """The opened training data and gate data of a run, and the versions of all files that it reads."""

    data: Dataset
    gate_data: Dataset | None
    files: InputFiles


def open_run_inputs(job: JobConfig, pinned_files: Sequence[FileEntry] | None = None) -> RunInputs:
    """Open the inputs of `job`. With `pinned_files`, the training data is limited to those files."""

    def open_related(selection: DataSelection) -> Dataset:
        return open_files(drop_missing_paths(selection, job.storage_options), job.storage_options, reference=data)

    options = TrainOptions.parse(job.train_options)
    init_model = dgbt.load(options.init_model, storage_options=job.storage_options) if options.init_model else None
    data = open_files(
        drop_missing_paths(job.data, job.storage_options),
        job.storage_options,
        reference=init_model.schema if init_model else None,
        required_columns=options.get_required_columns(job.target),
        pinned_files=pinned_files,
    )
    gate_data = open_related(job.gate_data) if job.gate_data else None

    files = InputFiles(data=list(data.files), gate=list(gate_data.files) if gate_data else [])
    if options.valid:
        validation_paths = [options.valid] if isinstance(options.valid, str) else options.valid
        files.validation = list(open_related(DataSelection(validation_paths, filters=None)).files)
    if init_model:
        files.init_model = [*init_model.summary["files"], {"path": init_model.digest, "size": 0, "version": ""}]
    return RunInputs(data, gate_data, files)


def drop_missing_paths(selection: DataSelection, storage_options: StorageOptions) -> DataSelection:
    """Remove the days of a window that have no data. Raises DataError if none has any."""
    if not selection.is_daily:
        return selection
    paths = {url: StoragePath.from_url(url, storage_options) for url in selection.paths}
    existing_urls = [url for url, path in paths.items() if _has_match(path)]
    missing_paths = [path for url, path in paths.items() if url not in existing_urls]
    if not existing_urls:
        raise DataError(f"There is no data for any day of the window, from {missing_paths[0]} to {missing_paths[-1]}.")
    if missing_paths:
        logger.warning(
            "There is no data for %d of the window's %d paths, such as %s.",
            len(missing_paths),
            len(paths),
            missing_paths[-1],
        )
    return DataSelection(existing_urls, selection.filters)


def open_files(
    selection: DataSelection,
    storage_options: StorageOptions,
    *,
    reference: Schema | Dataset | None = None,
    required_columns: Collection[str] = (),
    pinned_files: Sequence[FileEntry] | None = None,
) -> Dataset:
    """Open the Parquet files of `selection` without a cluster. The keywords are those of `open_dataset`."""
    options = RunOptions.parse(
        {"filters": selection.filters, "storage_options": storage_options, "threads": _N_THREADS}
    )
    with open_dataset(
        selection.paths,
        options,
        LocalRuntime(options),
        reference=reference,
        required_columns=required_columns,
        pinned_files=pinned_files,
    ) as dataset:
        return dataset  # a dataset of files holds no resources, so it stays usable outside the context


def _has_match(path: StoragePath) -> bool:
    """Return whether `path` exists, or is a glob that matches something."""
    with path.translate_errors("list"):
        path.filesystem.invalidate_cache()
        return path.exists() or bool(path.call_with_retry(path.filesystem.glob))
