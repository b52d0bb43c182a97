"""Tests of atomic writes, directory listings and the redaction of credentials."""

import os

import fsspec
import pytest

from dgbt.errors import ResourceError
from dgbt.utils.filesystem import StoragePath, check_writable, write_atomically


@pytest.mark.parametrize("scheme", ["", "memory://"])
def test_write_creates_directories_and_leaves_no_temporary_file(tmp_path, scheme):
    url = f"{scheme}{tmp_path}/new/file"
    write_atomically(url, b"old")
    check_writable(url)
    write_atomically(url, b"new")
    filesystem, path = fsspec.url_to_fs(url)
    assert filesystem.cat_file(path) == b"new"
    assert filesystem.find(str(tmp_path)) == [path]


def test_failed_write_preserves_old_file(tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError("No space left on device")

    (tmp_path / "file").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(ResourceError, match="file: No space left"):
        write_atomically(tmp_path / "file", b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_write_follows_link_and_preserves_permissions(tmp_path):
    (tmp_path / "file").touch(mode=0o600)
    (tmp_path / "link").symlink_to(tmp_path / "file")
    write_atomically(tmp_path / "link", b"new")
    assert (tmp_path / "file").read_bytes() == b"new"
    assert (tmp_path / "file").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("name", ["", "file/below"])
def test_unwritable_path_is_named_in_error(tmp_path, name):
    (tmp_path / "file").touch()
    with pytest.raises(ResourceError, match=tmp_path.name):
        check_writable(tmp_path / name)


def test_error_message_omits_credentials():
    with pytest.raises(ResourceError, match="Cannot write unknown://host/file") as raised:
        write_atomically("unknown://user:hunter2@host/file", b"")
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("scheme", ["", "memory://"])
def test_list_names_is_sorted_and_empty_for_missing_directory(tmp_path, scheme):
    directory = StoragePath.from_url(f"{scheme}{tmp_path}/new", None)
    assert directory.list_names() == []
    for name in ("b/file", "a"):
        write_atomically(str(directory / name), b"")
    assert directory.list_names() == ["a", "b"]
