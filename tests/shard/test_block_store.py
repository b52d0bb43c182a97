"""Blocks on the scratch disk."""

import errno
import mmap
import os
from itertools import count

import pytest

import dgbt
from tests.helpers.small_limits import shrink_limits
from tests.helpers.training import make_frame, train_model


@pytest.mark.parametrize("successful_write_count", [0, 3, 7])
def test_full_scratch_disk_raises_error_and_leaves_no_files(successful_write_count, tmp_path, monkeypatch):
    writes, write = count(), os.pwrite

    def write_until_full(*arguments):
        if next(writes) >= successful_write_count:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write(*arguments)

    shrink_limits(monkeypatch, max_block_rows=100)
    monkeypatch.setattr("dgbt.shard.cpu.block_store._HUGE_PAGE_BYTES", mmap.ALLOCATIONGRANULARITY)  # many small writes
    monkeypatch.setattr(os, "pwrite", write_until_full)

    with pytest.raises(dgbt.Error, match=r"No space left.*cache_dir") as error:
        train_model(make_frame(), cache_dir=tmp_path, subsample=0.5)

    assert str(tmp_path) in str(error.value)
    assert list(tmp_path.iterdir()) == []
