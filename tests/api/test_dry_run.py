"""The resource estimate of `dgbt train --dry-run`."""

import numpy as np
import pandas as pd

from dgbt.api.dry_run import estimate_training_resources


def test_dry_run_reads_only_parquet_footers(tmp_path):
    rng = np.random.default_rng(0)
    for index in range(3):
        frame = pd.DataFrame(rng.normal(size=(1500, 4)), columns=["a", "b", "c", "y"])
        content = bytearray(frame.assign(kind=rng.choice(list("pqrst"), 1500)).to_parquet())
        content[4:20_000] = bytes(19_996)  # corrupts the first data pages
        (tmp_path / f"{index}.parquet").write_bytes(content)

    estimate = estimate_training_resources(tmp_path, "y", preset="plain", workers=3, memory_limit="1GB", exclude=["c"])

    assert (estimate.n_rows, estimate.n_files, estimate.n_features) == (4500, 3, 3)
    assert [requirement.scratch_bytes for requirement in estimate.workers] == [0] * 3
    assert "each of 3 workers" in str(estimate)
