"""Tests of reading from an S3 server on the loopback interface, including retries."""

import json
import traceback

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dgbt.errors import DataError
from dgbt.utils import filesystem
from tests.helpers.parquet import collect_table, open_data, read_columns


def upload_table(s3, path, columns):
    """Write `columns` as a Parquet file at `path` in the bucket."""
    pq.write_table(pa.table(columns), f"{s3.url}/{path}".removeprefix("s3://"), filesystem=s3.filesystem)


def test_listing_is_not_cached_and_replaced_object_is_named_in_error(s3):
    upload_table(s3, "lake/k=1/a", {"x": [1]})
    s3.filesystem.pipe({f"{s3.url}/lake/_SUCCESS": b"", f"{s3.url}/lake/k=1/": b""})
    assert read_columns(f"{s3.url}/lake", storage_options=s3.options) == {"x": [1], "k": [1]}
    upload_table(s3, "lake/k=2/a", {"x": [2]})
    with open_data(f"{s3.url}/lake/*/a", storage_options=s3.options) as dataset:
        assert collect_table(dataset).to_pydict() == {"x": [1, 2], "k": [1, 2]}
        assert [file["path"] for file in dataset.files] == [f"{s3.url}/lake/k={k}/a" for k in (1, 2)]
        assert "dummy" not in json.dumps(dataset.files) + repr(dataset)
        upload_table(s3, "lake/k=2/a", {"x": [3]})
        with pytest.raises(DataError, match=f"{s3.url}/lake/k=2/a .* during the run"):
            collect_table(dataset)


@pytest.fixture
def read_errors(s3, monkeypatch):
    """Return a list of the errors that the next reads raise, in order. None lets a read succeed."""
    pending_errors = []
    original_cat_file = s3.filesystem.cat_file

    def cat_file(*args, **kwargs):
        if pending_errors and (error := pending_errors.pop(0)):
            raise error
        return original_cat_file(*args, **kwargs)

    monkeypatch.setattr(filesystem, "RETRY_DELAYS", (0, 0))
    monkeypatch.setattr(filesystem, "_resolve_url", lambda url, _: (s3.filesystem, url.removeprefix("s3://")))
    monkeypatch.setattr(s3.filesystem, "cat_file", cat_file)
    return pending_errors


def test_transient_errors_are_retried_within_large_file(s3, read_errors):
    rows = pa.table({"x": np.random.default_rng(0).random(600_000)})
    upload_table(s3, "a", rows)
    read_errors += [OSError("SlowDown"), TimeoutError(), None, None, ConnectionResetError(), None, OSError("503")]
    with open_data(f"{s3.url}/a", threads=2) as dataset:
        assert collect_table(dataset) == rows
    assert not read_errors


def test_persistent_error_names_file_without_credentials(s3, read_errors):
    upload_table(s3, "a", {"x": [1]})
    read_errors += [OSError(f"{s3.options} at https://me:hunter2@store/a?X-Amz-Signature=f00d")] * 3
    with pytest.raises(DataError, match=f"Cannot read {s3.url}/a") as raised:
        read_columns(f"{s3.url}/a")
    formatted = "".join(traceback.format_exception(raised.value))
    assert not any(secret in formatted for secret in ("dummy", "hunter2", "f00d"))


def test_delta_table_and_missing_bucket_are_rejected(s3):
    upload_table(s3, "table/k=1/a", {"x": [1]})
    s3.filesystem.pipe(f"{s3.url}/table/_delta_log/0.json", b"{}")
    for path, message in (
        ("/table", "Delta"),
        ("/table/k=1", "Delta"),
        ("-absent/table", "no file or directory at s3://"),
    ):
        with pytest.raises(DataError, match=message):
            read_columns(s3.url + path, storage_options=s3.options)
