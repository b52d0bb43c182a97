"""Workers read frames and streams, which are in no file, and recover them after the loss of a worker."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dgbt
from dgbt.errors import DataError
from dgbt.io.sources import open_dataset
from dgbt.options import RunOptions
from dgbt.runtime import open_runtime
from tests.helpers.clusters import start_local_cluster
from tests.helpers.random_models import make_random_model, make_random_table

FRAME = pd.DataFrame({"x": np.arange(200_000), "text": ["a", "b"] * 100_000})
EXPECTED_VALUES = list(range(len(FRAME)))


@pytest.fixture(scope="module")
def cluster():
    """Start two spawned workers, which have imported neither dgbt nor pandas."""
    with start_local_cluster(2) as cluster:
        yield cluster


def read_values(runtime, dataset):
    """Read the column "x" on the workers, both in a task and in a non-Dask thread like those of a shard."""

    def read_partition(partition):
        task_batches = list(partition.read(["x"]))
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(list, partition.read(["x"])).result() == task_batches
        return pa.Table.from_batches(task_batches)["x"].to_pylist()

    return [value for values in runtime.map(read_partition, dataset.partitions) for value in values]


@pytest.mark.parametrize("source", ["frame", "stream", "dask", "persisted", "shuffled"])
def test_workers_read_frames_and_streams(client, source):
    dask_frame = dd.from_pandas(FRAME, 5)
    data = {
        "frame": lambda: FRAME,
        "stream": lambda: pa.table(FRAME).to_reader(),
        "dask": lambda: dask_frame,
        "persisted": lambda: client.persist(dask_frame),
        "shuffled": lambda: dask_frame.shuffle("x", shuffle_method="p2p"),
    }[source]()
    options = RunOptions(client=client)
    with open_runtime(options) as runtime, open_dataset(data, options, runtime) as dataset:
        values = read_values(runtime, dataset)
    assert (sorted(values) if source == "shuffled" else values) == EXPECTED_VALUES


def test_lost_partitions_are_recomputed_and_verified(client):
    dask_frame = dd.from_pandas(FRAME, 6)
    deterministic_frame = dask_frame.map_partitions(lambda partition: time.sleep(0.1) or partition)
    nondeterministic_frame = dask_frame.map_partitions(lambda partition: partition.assign(pid=os.getpid()))
    options = RunOptions(client=client)
    with (
        open_runtime(options) as runtime,
        open_dataset(deterministic_frame, options, runtime) as deterministic_dataset,
        open_dataset(nondeterministic_frame, options, runtime) as nondeterministic_dataset,
        open_dataset(pa.table(FRAME).to_reader(), options, runtime) as stream_dataset,
    ):
        client.restart_workers(list(client.nthreads()))
        assert read_values(runtime, deterministic_dataset) == EXPECTED_VALUES
        assert read_values(runtime, stream_dataset) == EXPECTED_VALUES
        with pytest.raises(DataError, match="different content when it was recomputed"):
            read_values(runtime, nondeterministic_dataset)


def test_exception_in_dask_frame_raises_data_error(client):
    failing_frame = dd.from_pandas(FRAME, 2).map_partitions(lambda _: 1 / 0, meta=FRAME)
    options = RunOptions(client=client)
    with (
        open_runtime(options) as runtime,
        pytest.raises(DataError, match="ZeroDivisionError"),
        open_dataset(failing_frame, options, runtime),
    ):
        pass


def test_predictions_are_complete_after_worker_dies(client, tmp_path):
    trigger_file = tmp_path / "trigger"

    def install_fault():
        """Make the first worker that computes scores exit, in the middle of a partition."""
        compute_raw_scores = dgbt.Model.compute_raw_scores

        def exit_or_compute(*arguments, **keywords):
            with suppress(FileNotFoundError):
                trigger_file.unlink()
                os._exit(1)
            return compute_raw_scores(*arguments, **keywords)

        dgbt.Model.compute_raw_scores = exit_or_compute

    model = make_random_model()
    table = make_random_table(40_000)
    (tmp_path / "data").mkdir()
    for index in range(2):
        pq.write_table(table.slice(index * 20_000, 20_000), tmp_path / "data" / f"{index}.parquet")
    trigger_file.touch()
    client.run(install_fault)

    dgbt.predict(model, tmp_path / "data", tmp_path / "output", client=client)
    assert not trigger_file.exists()
    assert np.array_equal(pq.read_table(tmp_path / "output")["prediction"], model.predict(table))
    assert len(list((tmp_path / "output").iterdir())) == 3
