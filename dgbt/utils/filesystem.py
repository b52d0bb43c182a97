"""Access to files on any fsspec file system, with retries, atomic writes, and no credentials in error messages."""

import os
import posixpath
import re
import shutil
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from fsspec import AbstractFileSystem
from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

from dgbt.errors import DataError, Error, ResourceError
from dgbt.utils.thread_pool import map_in_threads

type Url = str | os.PathLike[str]
type StorageOptions = dict[str, Any] | None

RETRY_DELAYS = (0.2, 1.0, 4.0)  # seconds before each retry of a remote operation
N_REMOTE_THREADS = 16  # concurrent remote operations, which mostly wait for the network

_PERMANENT_ERRORS = (FileNotFoundError, FileExistsError, PermissionError, NotADirectoryError, ValueError, TypeError)
_VERSION_KEYS = ("ETag", "etag", "generation", "mtime", "LastModified", "last_modified", "created")  # by preference
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s]*@|(?<=\S)\?[^\s'\"/]*=[^\s'\"]*")  # user information, or a query
_SECRET_OPTION_NAME = re.compile("key|secret|token|pass|credential|auth|sas|connection", re.IGNORECASE)


@dataclass(frozen=True, repr=False)
class StoragePath:
    """A file or directory on an fsspec file system. `str` gives its local path, or its URL without credentials.

    Methods retry transient errors, and otherwise raise the file system's exception. Call them within
    `translate_errors` to raise a dgbt error instead.
    """

    filesystem: AbstractFileSystem
    path: str

    @classmethod
    def from_url(cls, url: Url, storage_options: StorageOptions) -> Self:
        """Resolve a URL or local path. Raises DataError if its file system cannot be created."""
        try:
            return cls(*_resolve_url(url, storage_options))
        except Exception as error:  # each file system has its own exception types
            hint = " It needs dgbt's `s3` extra: pip install s3fs" if "s3fs" in str(error) else ""
            raise DataError(redact_secrets(f"Cannot open {os.fspath(url)}: {error}.{hint}", storage_options)) from None

    def __repr__(self) -> str:
        return self.path if self.is_local else redact_secrets(self.filesystem.unstrip_protocol(self.path))

    def __truediv__(self, name: str) -> StoragePath:
        return StoragePath(self.filesystem, f"{self.path.rstrip('/')}/{name}")

    @property
    def is_local(self) -> bool:
        """Whether the path is on the local file system."""
        return isinstance(self.filesystem, LocalFileSystem)

    @property
    def is_object_store(self) -> bool:
        """Whether the path is on an object store, which has atomic uploads and no real directories."""
        return bool(self.filesystem.async_impl)

    def call_with_retry[R](self, operation: Callable[..., R], *args: Any, **kwargs: Any) -> R:
        """Return `operation(self.path, *args, **kwargs)`, retrying transient errors if the path is remote."""
        for delay in () if self.is_local else RETRY_DELAYS:
            try:
                return operation(self.path, *args, **kwargs)
            except _PERMANENT_ERRORS:
                raise
            except Exception:
                time.sleep(delay)
        return operation(self.path, *args, **kwargs)

    @contextmanager
    def translate_errors(self, action: str, error_type: type[Error] = DataError) -> Iterator[None]:
        """Raise exceptions of the block as `error_type`, with the message "Cannot `action` <path>: <reason>".

        dgbt errors and `MemoryError` propagate unchanged.
        """
        try:
            yield
        except Error, MemoryError:
            raise
        except Exception as error:
            reason = redact_secrets(str(error).strip() or type(error).__name__, self.filesystem.storage_options)
            raise error_type(f"Cannot {action} {self}: {reason}") from None

    def exists(self) -> bool:
        """Return whether a file or directory exists at the path."""
        return bool(self.call_with_retry(self.filesystem.exists))

    def is_file(self) -> bool:
        """Return whether the path is a file."""
        return bool(self.call_with_retry(self.filesystem.isfile))

    def is_directory(self) -> bool:
        """Return whether the path is a directory."""
        return bool(self.call_with_retry(self.filesystem.isdir))

    def list_names(self) -> list[str]:
        """Return the sorted names of the directory's entries, bypassing fsspec's cache. A missing one has none."""
        self.filesystem.invalidate_cache()
        try:
            paths = self.call_with_retry(self.filesystem.ls, detail=False)
        except FileNotFoundError:
            return []
        directory = self.path.rstrip("/")
        # An object store can list the marker object of the directory itself. A file lists itself too.
        return sorted(posixpath.basename(path.rstrip("/")) for path in paths if path.rstrip("/") != directory)

    def get_version(self) -> tuple[int, str]:
        """Return the file's current size and version. The version is an ETag, a modification time or ""."""
        self.filesystem.invalidate_cache(self.path)
        info = self.call_with_retry(self.filesystem.info)
        versions = (str(info[key]).strip('"') for key in _VERSION_KEYS if info.get(key))
        return info["size"], next(versions, "")

    def read_bytes(self) -> bytes:
        """Return the content of the file."""
        return bytes(self.call_with_retry(self.filesystem.cat_file))

    def read_range(self, start: int, stop: int) -> bytes:
        """Return the bytes of the file from offset `start` up to, but excluding, `stop`."""
        return bytes(self.call_with_retry(self.filesystem.cat_file, start=start, end=stop))


def map_paths[R](function: Callable[[StoragePath], R], paths: Sequence[StoragePath]) -> list[R]:
    """Return the result of `function` for each path, in order. The calls are concurrent if any path is remote."""
    n_threads = 1 if all(path.is_local for path in paths) else N_REMOTE_THREADS
    return map_in_threads(function, paths, n_threads)


def get_canonical_prefix(url: str) -> str:
    """Return a canonical form of `url` that ends in "/", so that it is a prefix of that of every path inside it.

    Symbolic links in local paths are resolved. Remote file systems are not accessed.
    """
    path = posixpath.normpath(url) if "://" in url else os.path.realpath(url)
    return f"{path.rstrip('/')}/"


def write_atomically(url: Url, content: bytes, storage_options: StorageOptions = None) -> None:
    """Create or replace the file at `url`, so that a reader sees either the old content or all of `content`.

    Missing directories are created. Raises ResourceError if the write fails, which leaves the old file unchanged.
    """
    with _prepare_destination(url, storage_options) as destination:
        if destination.is_local:
            _replace_local_file(Path(destination.path).resolve(), content)
        elif destination.is_object_store:
            destination.filesystem.pipe_file(destination.path, content)
        else:
            with _reserve_temporary_path(destination) as temporary_path:
                destination.filesystem.pipe_file(temporary_path, content)
                destination.filesystem.mv(temporary_path, destination.path)


def check_writable(url: Url, storage_options: StorageOptions = None) -> None:
    """Raise now the ResourceError that `write_atomically` would raise after a long run. `url` is not modified."""
    with (
        _prepare_destination(url, storage_options) as destination,
        _reserve_temporary_path(destination) as temporary_path,
    ):
        destination.filesystem.pipe_file(temporary_path, b"")


def redact_secrets(text: str, storage_options: StorageOptions = None) -> str:
    """Return `text` without the credentials in its URLs, and with the secret values of `storage_options` masked."""
    for secret in _find_secrets(storage_options):
        text = text.replace(secret, "***")
    return _URL_CREDENTIALS.sub("", text)


def _find_secrets(option: object, is_secret: bool = False) -> Iterator[str]:
    """Yield the strings in a nested mapping that are below a key whose name suggests a credential."""
    if isinstance(option, Mapping):
        for name, value in option.items():
            yield from _find_secrets(value, is_secret or bool(_SECRET_OPTION_NAME.search(str(name))))
    elif is_secret and isinstance(option, str) and option:
        yield option


def _resolve_url(url: Url, storage_options: StorageOptions) -> tuple[AbstractFileSystem, str]:
    filesystem, path = url_to_fs(os.fspath(url), **(storage_options or {}))
    return filesystem, path


@contextmanager
def _prepare_destination(url: Url, storage_options: StorageOptions) -> Iterator[StoragePath]:
    """Create the parent directory of `url`, and raise any exception of the block as `ResourceError`."""
    try:
        filesystem, path = _resolve_url(url, storage_options)
        destination = StoragePath(filesystem, path)
        if not destination.is_object_store:
            if filesystem.exists(path) and not filesystem.isfile(path):
                raise IsADirectoryError("it is a directory or a device; pass the path of a file")
            filesystem.makedirs(filesystem._parent(path), exist_ok=True)
        yield destination
    except Exception as error:  # each file system has its own exception types
        raise ResourceError(redact_secrets(f"Cannot write {url}: {error}", storage_options)) from None


@contextmanager
def _reserve_temporary_path(destination: StoragePath) -> Iterator[str]:
    """Yield a unique hidden path in the directory of `destination`, and delete any file there on exit."""
    temporary_path = f"{destination.filesystem._parent(destination.path)}/.dgbt-{uuid.uuid4().hex}.tmp"
    try:
        yield temporary_path
    finally:
        with suppress(OSError):
            destination.filesystem.rm_file(temporary_path)


def _replace_local_file(path: Path, content: bytes) -> None:
    """Replace `path` by renaming a temporary file, preserving the permissions of an existing file."""
    with _reserve_temporary_path(StoragePath(LocalFileSystem(), str(path))) as temporary_name:
        temporary_path = Path(temporary_name)
        with temporary_path.open("xb") as file:
            with suppress(FileNotFoundError):
                shutil.copymode(path, temporary_path)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())  # otherwise a power failure could leave an empty file under the new name
        temporary_path.replace(path)
