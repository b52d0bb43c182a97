"""Optimistic concurrency for small files: a write succeeds only if the file is unchanged since it was read."""

from typing import NamedTuple

from dgbt.errors import ResourceError
from dgbt.utils.filesystem import StoragePath, write_atomically


class VersionedContent(NamedTuple):
    """The content of a file and its version, such as an ETag. Both are None if the file does not exist."""

    content: bytes | None
    version: str | None


def read_versioned(path: StoragePath) -> VersionedContent:
    """Read the file at `path`, which need not exist. Raises ResourceError if it cannot be read."""
    with path.translate_errors("read", ResourceError):
        try:
            _, version = path.get_version()  # first, so that the version is never newer than the content
            return VersionedContent(path.read_bytes(), version)
        except FileNotFoundError:
            return VersionedContent(None, None)


def compare_and_swap(path: StoragePath, expected: VersionedContent, content: bytes) -> bool:
    """Write `content` to `path` if the file still has the `expected` version, and return whether it did.

    A local file is written unconditionally, since the lock on its directory excludes other writers. Raises
    `ResourceError` if the write fails for another reason.
    """
    if path.is_local:
        write_atomically(path.path, content)
        return True
    condition = {"IfNoneMatch": "*"} if expected.version is None else {"IfMatch": f'"{expected.version}"'}

    def write_conditionally(key: str) -> bool:
        try:
            path.filesystem.pipe_file(key, content, **condition)
        except Exception:
            # Stores report a failed condition in different ways, so the file is read again. The condition also fails
            # when a successful write is retried because its response was lost, which counts as success.
            current = read_versioned(path)
            if current.version == expected.version:
                raise
            return current.content == content
        return True

    with path.translate_errors("write", ResourceError):
        return path.call_with_retry(write_conditionally)
