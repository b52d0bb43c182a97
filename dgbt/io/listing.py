"""Expansion of paths, directories and globs to the data files that they contain."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from glob import has_magic
from itertools import takewhile
from typing import NamedTuple

from dgbt.errors import DataError
from dgbt.utils.filesystem import StorageOptions, StoragePath, Url, get_canonical_prefix, map_paths

_IGNORED_PATH = re.compile(
    r"""
    (^|/) \.                        # A hidden file or directory.
    | (^|/) _ (?![^/]*=[^/]*/)      # _SUCCESS or _temporary, but not a Hive directory such as _source=web.
    | (\.crc|\.md|_\$folder\$|/)$   # A checksum, documentation, or an object store's directory marker.
    """,
    re.VERBOSE,
)


class _TableFormat(NamedTuple):
    """A lakehouse format, recognized by a file that ends in `log_suffix` within its `log_directory`."""

    name: str
    log_directory: str
    log_suffix: str
    reader_example: str


_TABLE_FORMATS = (
    _TableFormat("Delta", "_delta_log", "", "deltalake.DeltaTable(url).to_pyarrow_dataset().scanner().to_reader()"),
    _TableFormat("Hudi", ".hoodie", "", "pyarrow.Table.from_batches(hudi.HudiTable(url).read_snapshot())"),
    _TableFormat("Iceberg", "metadata", ".metadata.json", "catalog.load_table(name).scan().to_arrow_batch_reader()"),
)


class FileListing(NamedTuple):
    """Data files, and the `root`: the deepest directory that contains every path and glob that the user passed."""

    files: list[StoragePath]
    root: str


def list_files(urls: Sequence[Url], storage_options: StorageOptions) -> FileListing:
    """List the data files that `urls` refer to, sorted by path and without duplicates.

    Raises DataError if a URL has no data files, or is a directory or glob within a lakehouse table.
    """
    paths = [StoragePath.from_url(url, storage_options) for url in urls]
    for filesystem in {path.filesystem for path in paths}:
        filesystem.invalidate_cache()
    listings = map_paths(_expand_path, paths)
    files_by_path = {file.path: file for listing in listings for file in listing.files}
    root = _find_common_root([listing.root for listing in listings])
    return FileListing([files_by_path[path] for path in sorted(files_by_path)], root)


def _find_common_root(roots: Sequence[str]) -> str:
    """Return the leading segments that all `roots` share. `commonpath` would normalize them, which changes URLs."""
    segments_by_depth = zip(*(root.split("/") for root in roots), strict=False)
    shared_segments = takewhile(lambda segments: len(set(segments)) == 1, segments_by_depth)
    return "/".join(segments[0] for segments in shared_segments)


def is_ignored(relative_path: str) -> bool:
    """Return whether a listing skips the file at `relative_path` within the listed directory."""
    return bool(_IGNORED_PATH.search(relative_path))


def is_inside_dataset(directory_url: str, dataset_url: str) -> bool:
    """Return whether listing the directory `dataset_url` would include files written to `directory_url`."""
    file_path = f"{get_canonical_prefix(directory_url)}file"
    dataset_prefix = get_canonical_prefix(dataset_url)
    return file_path.startswith(dataset_prefix) and not is_ignored(file_path.removeprefix(dataset_prefix))


def _expand_path(path: StoragePath) -> FileListing:
    """List the data files of one file, directory or glob."""
    stripped_path = path.path.rstrip("/") or "/"
    with path.translate_errors("list"):
        match _get_entry_type(path):
            case "directory":
                root = stripped_path
                _check_no_enclosing_table(path, [posixpath.dirname(root)])
                file_paths = list(_walk_directory(path))
            case None if has_magic(stripped_path):
                root = posixpath.dirname(re.split(r"[*?\[]", stripped_path)[0])
                file_paths = list(_expand_glob(path, root))
            case None:
                raise DataError(f"There is no file or directory at {path}.")
            case _:  # a file that is named explicitly is never ignored
                return FileListing([StoragePath(path.filesystem, stripped_path)], posixpath.dirname(stripped_path))
    files = [StoragePath(path.filesystem, name) for name in file_paths if not is_ignored(name.removeprefix(root))]
    if not files:
        raise DataError(f"There are no data files in {path}.")
    return FileListing(files, root)


def _get_entry_type(path: StoragePath) -> str | None:
    """Return fsspec's type of `path`, such as "file" or "directory", or None if it does not exist."""
    try:
        return str(path.call_with_retry(path.filesystem.info)["type"])
    except FileNotFoundError:
        return None


def _expand_glob(pattern: StoragePath, root: str) -> Iterator[str]:
    """Yield the files that match `pattern`, and those in the directories that match it."""
    entry_types = {
        name: info["type"]
        for name, info in pattern.call_with_retry(pattern.filesystem.glob, detail=True).items()
        if not is_ignored(name.removeprefix(root) + ("/file" if info["type"] == "directory" else ""))
    }
    _check_no_enclosing_table(pattern, {posixpath.dirname(name) for name in entry_types})
    for name, entry_type in entry_types.items():
        if entry_type == "file":
            yield name
        else:
            yield from _walk_directory(StoragePath(pattern.filesystem, name))


def _walk_directory(directory: StoragePath) -> Iterator[str]:
    """Yield the path of every file below `directory`, following symbolic links."""
    # By default, fsspec silently skips a local directory that it has no permission to read.
    find_options = {"on_error": _raise_unless_ignored} if directory.is_local else {}
    for path, info in directory.call_with_retry(directory.filesystem.find, detail=True, **find_options).items():
        _check_not_table_log(StoragePath(directory.filesystem, path))
        if info.get("islink") and directory.filesystem.isdir(path) and path != directory.path:
            yield from _walk_directory(StoragePath(directory.filesystem, path))
        else:
            yield path


def _raise_unless_ignored(error: OSError) -> None:
    if not isinstance(error, NotADirectoryError) and not is_ignored(posixpath.basename(str(error.filename))):
        raise error


def _check_no_enclosing_table(path: StoragePath, directories: Iterable[str]) -> None:
    """Raise DataError if one of `directories`, on the file system of `path`, is or is inside a lakehouse table."""
    ancestors: set[str] = set()
    for directory in directories:
        names = directory.split("/")
        ancestors.update("/".join(names[:depth]) for depth in range(1, len(names) + 1))
    for ancestor in sorted(ancestors):
        if not ancestor.strip("/") or "=" in posixpath.basename(ancestor):  # a Hive directory is not a table's root
            continue
        for table_format in _TABLE_FORMATS:
            with suppress(OSError):  # usually there is no log, or no permission to list above the data
                for log_path in path.filesystem.ls(f"{ancestor}/{table_format.log_directory}", detail=False):
                    _check_not_table_log(StoragePath(path.filesystem, log_path))


def _check_not_table_log(file: StoragePath) -> None:
    for table_format in _TABLE_FORMATS:
        table_path, separator, log_name = file.path.partition(f"/{table_format.log_directory}/")
        if separator and log_name.endswith(table_format.log_suffix):
            raise DataError(
                f"{StoragePath(file.filesystem, table_path)} is a table in {table_format.name} format. Its files also "
                "contain deleted and replaced rows, so they cannot be read as plain Parquet. Pass it as an Arrow "
                f"stream: {table_format.reader_example}"
            )
