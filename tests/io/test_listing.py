"""Tests of listing Parquet files, and of files that are invalid or change during a run."""

import os

import pytest

from dgbt.errors import DataError
from dgbt.io.listing import is_inside_dataset
from tests.helpers.parquet import collect_table, open_data, read_columns, write_files

THREE_FILES = {"b.parquet": {"x": [2]}, "a.parquet": {"x": [1]}, "sub/000000_0": {"x": [3]}}


def test_files_are_sorted_by_path_for_every_form_of_input(tmp_path):
    write_files(tmp_path, THREE_FILES)
    as_list = [tmp_path / "sub", tmp_path / "b.parquet", str(tmp_path / "a.parquet"), tmp_path / "*.parquet"]
    for data in (tmp_path, f"{tmp_path}/", f"file://{tmp_path}", f"{tmp_path}/*", f"{tmp_path}/**", as_list):
        assert read_columns(data) == {"x": [1, 2, 3]}
    assert read_columns(tmp_path / "*.parquet") == {"x": [1, 2]}
    assert read_columns(tmp_path / "b.parquet") == {"x": [2]}


def test_relative_path_and_path_with_brackets_are_read(tmp_path, monkeypatch):
    write_files(tmp_path, {"data [old]/a[1].parquet": {"x": [1]}})
    monkeypatch.chdir(tmp_path)
    assert read_columns("data [old]") == read_columns("data [old]/a[1].parquet") == read_columns(".") == {"x": [1]}


def test_marker_and_temporary_files_are_ignored(tmp_path):
    root = write_files(tmp_path / "_lake", {"k=1/a": {"x": [1]}, "_temporary/0/b": {"x": [9]}, "_metadata": {"x": [9]}})
    write_files(root, {".spark-staging/k=2/c": {"x": [9]}, "k=1/_temporary/k=1/d": {"x": [9]}})
    for name in ("_SUCCESS", "k=1/.a.crc", "k=1/a.crc", "k=1_$folder$", "README.md"):
        (root / name).write_text("")
    assert read_columns(root) == read_columns(root / "**") == read_columns(root / "*") == {"x": [1], "k": [1]}


def test_symbolic_links_are_followed(tmp_path):
    write_files(tmp_path / "real", THREE_FILES)
    (tmp_path / "lake").mkdir()
    (tmp_path / "lake/a").symlink_to(tmp_path / "real/a.parquet")
    (tmp_path / "lake/sub").symlink_to(tmp_path / "real/sub")
    (tmp_path / "latest").symlink_to(tmp_path / "lake")
    assert (
        read_columns(tmp_path / "lake")
        == read_columns(tmp_path / "latest")
        == read_columns(tmp_path / "lake/*")
        == {"x": [1, 3]}
    )


@pytest.mark.skipif(os.geteuid() == 0, reason="root can read any directory")
def test_unreadable_directory_raises(tmp_path):
    write_files(tmp_path, THREE_FILES)
    (tmp_path / "sub").chmod(0)
    try:
        with pytest.raises(DataError, match=r"Permission denied.*sub"):
            read_columns(tmp_path)
    finally:
        (tmp_path / "sub").chmod(0o700)


@pytest.mark.parametrize(
    ("name", "message"), [("absent", "no file or directory"), ("", "no data"), ("*.pq", "no data")]
)
def test_path_without_data_is_named_in_error(tmp_path, name, message):
    with pytest.raises(DataError, match=f"{message}.*{tmp_path.name}"):
        read_columns(tmp_path / name)


@pytest.mark.parametrize("data", [[], None, 3, {"x": [1]}])
def test_unsupported_data_type_is_rejected(data):
    with pytest.raises(DataError, match=f"type {type(data).__name__}.*path to Parquet"):
        read_columns(data)


@pytest.mark.parametrize("path", ["", "table", "table/data", "table/data/k=1", "table/data/*/*", "*/data/k=1/a"])
@pytest.mark.parametrize(
    ("table_format", "log_file"),
    [("Delta", "_delta_log/0.json"), ("Hudi", ".hoodie/hoodie.properties"), ("Iceberg", "metadata/v1.metadata.json")],
)
def test_lakehouse_table_is_not_read_as_plain_parquet(tmp_path, table_format, log_file, path):
    table = write_files(tmp_path / "table", {"data/k=1/a": {"x": [1]}, log_file: {"x": [0]}})
    with pytest.raises(DataError, match=f"{table} is a table in {table_format} .*Arrow stream"):
        read_columns(tmp_path / path)
    assert read_columns([table / "data/k=1/a"]) == {"x": [1]}


@pytest.mark.parametrize(
    ("name", "corrupt", "message"),
    [
        ("c.csv", lambda _: b"x\n1\n", "dask.dataframe.read_csv"),
        ("c.json", lambda _: b"{}", "not a Parquet file"),
        ("c.parquet", lambda _: b"", "truncated"),
        ("c.parquet", lambda content: content[:-9], "truncated"),
        ("c.parquet", lambda content: content[:-60] + b"\xff" * 52 + content[-8:], ""),
        ("c.parquet", lambda content: content[:4] + b"\xff" * 20 + content[24:], ""),
    ],
)
def test_invalid_parquet_file_is_named_in_error(tmp_path, name, corrupt, message):
    write_files(tmp_path, THREE_FILES)
    (tmp_path / name).write_bytes(corrupt((tmp_path / "a.parquet").read_bytes()))
    with pytest.raises(DataError, match=f"{name}.*{message}"):
        read_columns(tmp_path)


@pytest.mark.parametrize("change", ["grown", "same size", "same size and time", "touched", "removed"])
def test_file_changed_during_run_is_named_in_error(tmp_path, change):
    path = write_files(tmp_path, THREE_FILES) / "b.parquet"
    original_stat = path.stat()
    with open_data(tmp_path) as dataset:
        if change == "removed":
            path.unlink()
        else:
            write_files(tmp_path, {path.name: {"x": {"grown": [2, 3], "touched": [2]}.get(change, [5])}})
            os.utime(path, ns=(0, original_stat.st_mtime_ns + (change != "same size and time") * 10**9))
        with pytest.raises(DataError, match=r"b\.parquet .* during the run"):
            collect_table(dataset)


def test_pinned_files_exclude_new_files_and_reject_changed_files(tmp_path):
    write_files(tmp_path, {"k=1/a": {"x": [1]}, "k=2/a": {"x": [2]}})
    with open_data(tmp_path) as first:
        pinned_files = first.files
    write_files(tmp_path, {"k=new/a": {"x": ["text"]}})
    with open_data(tmp_path, pinned_files=pinned_files) as second:
        assert (second.files, second.new_files) == (pinned_files, [f"{tmp_path}/k=new/a"])
        assert collect_table(second).to_pydict() == {"x": [1, 2], "k": [1, 2]}
    write_files(tmp_path, {"k=2/a": {"x": [3]}})
    with pytest.raises(DataError, match="k=2/a has changed"):
        read_columns(tmp_path, pinned_files=pinned_files)
    (tmp_path / "k=1/a").unlink()
    with pytest.raises(DataError, match="k=1/a is no longer"):
        read_columns(tmp_path, pinned_files=pinned_files)


@pytest.mark.parametrize(
    ("directory", "dataset", "expected"),
    [
        ("data", "data/", True),
        ("data/scores", "data", True),
        ("data/_day=1", "data", True),
        ("link/scores", "data", True),
        ("data/_scores", "data", False),
        ("data/.scores/new", "data", False),
        ("data-scores", "data", False),
        ("data", "data/day=1", False),
        ("s3://bucket/data/scores", "s3://bucket/data/", True),
        ("gs://bucket/data/scores", "s3://bucket/data", False),
    ],
)
def test_is_inside_dataset_matches_listing_rules(tmp_path, monkeypatch, directory, dataset, expected):
    (tmp_path / "link").symlink_to(tmp_path / "data")
    monkeypatch.chdir(tmp_path)
    assert is_inside_dataset(directory, dataset) == expected
