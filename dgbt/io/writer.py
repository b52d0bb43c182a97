"""Writing a directory of predictions.

Tasks write their files into a staging directory that readers ignore. Only when all files are complete do they
replace the previous predictions, and `_SUCCESS` is written last.
"""

import re
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from dgbt.errors import OptionError, ResourceError
from dgbt.io.listing import is_ignored, is_inside_dataset
from dgbt.utils.filesystem import N_REMOTE_THREADS, StorageOptions, StoragePath, Url, get_canonical_prefix
from dgbt.utils.thread_pool import map_in_threads

SUCCESS_FILE_NAME = "_SUCCESS"

_PROBE_FILE_NAME = "_probe"  # this empty file tests the write permission, and is finally renamed to _SUCCESS
_STAGING_PREFIX = "_temporary-dgbt-"
_OUTPUT_FILE_NAME = re.compile(r"predictions-\d+\.parquet")


class StagedFile(NamedTuple):
    """A complete file in the staging directory."""

    name: str
    n_rows: int


@dataclass(frozen=True)
class StagingDirectory:
    """The directory in which tasks write. Each attempt uses a unique name, so a failed or repeated one is harmless."""

    path: StoragePath

    def write_file(self, batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> StagedFile:
        """Write `batches` to a new Parquet file. Raises ResourceError if that fails."""
        if self.path.is_local and not self.path.is_directory():
            raise ResourceError(
                f"The staging directory {self.path} does not exist. On a cluster, every worker must be able to write "
                "to `out`, so use a shared disk or an object store. Concurrent runs cannot use the same `out`."
            )
        name = f"{uuid.uuid4().hex}.part"
        destination = self.path / name
        dictionary_columns = [field.name for field in schema if not pa.types.is_floating(field.type)]
        n_rows = 0
        with (
            destination.translate_errors("write", ResourceError),
            _write_through_local_file(destination) as local_path,
            pq.ParquetWriter(local_path, schema, use_dictionary=dictionary_columns) as writer,
        ):
            for batch in batches:
                writer.write_batch(batch)
                n_rows += len(batch)
        return StagedFile(name, n_rows)


class OutputCommitter:
    """The client's side of writing the directory `out`: call `commit_files` within `stage_output`.

    Parameters
    ----------
    out
        The path or URL of the output directory.
    overwrite
        Whether existing predictions may be replaced. Other files never are.
    storage_options
        The options of the fsspec file system.
    """

    def __init__(self, out: Url, overwrite: bool, storage_options: StorageOptions) -> None:
        self.directory = StoragePath.from_url(out, storage_options)
        self.staging = StagingDirectory(self.directory / f"{_STAGING_PREFIX}{uuid.uuid4().hex[:12]}")
        self._overwrite = overwrite

    def check_outside_datasets(self, dataset_urls: Iterable[str]) -> None:
        """Raise OptionError if reading one of `dataset_urls` would include the output."""
        for url in dataset_urls:
            if is_inside_dataset(str(self.directory), url):
                raise self._make_overlap_error(url)

    def check_contains_no_input(self, input_urls: Iterable[str]) -> None:
        """Raise OptionError if one of `input_urls` is inside the output directory."""
        output_prefix = get_canonical_prefix(str(self.directory))
        for url in input_urls:
            if get_canonical_prefix(url).startswith(output_prefix):
                raise self._make_overlap_error(url)

    @contextmanager
    def stage_output(self) -> Iterator[None]:
        """Create the staging directory, and remove it on exit. Without a commit, `out` is left unchanged.

        Raises OptionError if `out` contains files that may not be replaced, and `ResourceError` if it is not
        writable, before the block runs.
        """
        filesystem = self.directory.filesystem
        is_new_directory = False
        try:
            with self.directory.translate_errors("write to", ResourceError):
                self._list_existing_outputs()
                is_new_directory = not self.directory.exists()
                if not self.directory.is_object_store:  # there, `makedirs` would create the bucket
                    filesystem.makedirs(self.staging.path.path)
                (self.staging.path / _PROBE_FILE_NAME).call_with_retry(filesystem.pipe_file, b"")
            yield
        finally:
            _remove_staging_directory(self.staging.path)
            if is_new_directory and self.directory.is_local:
                with suppress(OSError):  # it is not empty after a commit
                    filesystem.rmdir(self.directory.path)

    def commit_files(self, files: Sequence[StagedFile]) -> None:
        """Replace the existing predictions with `files`, which are numbered in order. A failure is rolled back."""
        directory = self.directory
        staging = self.staging.path
        n_digits = max(6, len(str(len(files))))
        with directory.translate_errors("write to", ResourceError):
            # Remove the staging directories of killed runs. A concurrent run loses its files too, so it cannot mix
            # them with these.
            for name in directory.list_names():
                if name.startswith(_STAGING_PREFIX) and directory / name != staging:
                    _remove_staging_directory(directory / name)
            existing_names = self._list_existing_outputs()
            # `_SUCCESS` is removed first and added last, so that it exists only while the directory is complete.
            _move_with_rollback(
                [_Move(directory / name, staging / name) for name in existing_names if name == SUCCESS_FILE_NAME],
                [_Move(directory / name, staging / name) for name in existing_names if name != SUCCESS_FILE_NAME],
                [
                    _Move(staging / file.name, directory / f"predictions-{index:0{n_digits}}.parquet")
                    for index, file in enumerate(files)
                ],
                [_Move(staging / _PROBE_FILE_NAME, directory / SUCCESS_FILE_NAME)],
            )

    def _make_overlap_error(self, url: str) -> OptionError:
        return OptionError(f"out={str(self.directory)!r} overlaps the data in {url}. Use a directory outside it.")

    def _list_existing_outputs(self) -> list[str]:
        """Return the names of the files to replace. Raises OptionError if they may not be replaced."""
        out = str(self.directory)
        self.directory.filesystem.invalidate_cache()
        if self.directory.is_file():
            raise OptionError(f"out={out!r} is a file, but predictions are written to a directory.")
        names = [name for name in self.directory.list_names() if name == SUCCESS_FILE_NAME or not is_ignored(name)]
        for name in names:
            if name != SUCCESS_FILE_NAME and not _OUTPUT_FILE_NAME.fullmatch(name):
                raise OptionError(
                    f"out={out!r} contains {name!r}, which is not a prediction file, so not even overwrite=True "
                    "replaces it. Use a new or empty directory."
                )
        if names and not self._overwrite:
            raise OptionError(
                f"out={out!r} contains previous predictions. Use another directory, or replace them with "
                "overwrite=True (--overwrite)."
            )
        return names


class _Move(NamedTuple):
    source: StoragePath
    target: StoragePath


@contextmanager
def _write_through_local_file(destination: StoragePath) -> Iterator[str]:
    """Yield a local path to write. A remote file is uploaded from it on exit, so that the upload can be retried."""
    if destination.is_local:
        yield destination.path
        return
    with tempfile.NamedTemporaryFile() as file:
        yield file.name
        destination.call_with_retry(lambda path: destination.filesystem.put_file(file.name, path))


def _remove_staging_directory(directory: StoragePath) -> None:
    with suppress(Exception):  # readers ignore the directory, and the next run tries again
        directory.filesystem.invalidate_cache()
        directory.filesystem.rm(directory.path, recursive=True)


def _move_with_rollback(*steps: Sequence[_Move]) -> None:
    """Run the steps in order, and the moves of each step concurrently. Undo all moves after an error or Ctrl-C."""
    started_moves: list[_Move] = []

    def record_and_move(move: _Move) -> None:
        started_moves.append(move)  # recorded first, because Ctrl-C can interrupt this thread at any point
        _move_file(move.source, move.target)

    try:
        for moves in steps:
            map_in_threads(record_and_move, moves, N_REMOTE_THREADS)
    except BaseException:
        for move in reversed(started_moves):
            _undo_move(move)
        raise


def _undo_move(move: _Move) -> None:
    """Undo a move that is complete, or that failed at any point."""
    move.source.filesystem.invalidate_cache()
    if not move.target.exists():
        return
    if move.source.exists():  # a remote move was interrupted after it copied the file
        move.target.call_with_retry(move.target.filesystem.rm_file)
    else:
        _move_file(move.target, move.source)


def _move_file(source: StoragePath, target: StoragePath) -> None:
    if source.is_local:
        Path(source.path).rename(target.path)
    else:
        source.call_with_retry(source.filesystem.cp_file, target.path)
        source.call_with_retry(source.filesystem.rm_file)
