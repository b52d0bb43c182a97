"""Training gives the same digest on any cluster, with any memory limit, and after any worker failure."""

import os
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dgbt
from dgbt.shard import requests
from dgbt.shard.cpu.block_store import BlockStore
from dgbt.shard.cpu.shard import HANDLERS, CpuShard
from tests.helpers.clusters import wait_until
from tests.runtime.fake_shard import OneShotFault, kill_process

BASE_OPTIONS = {
    "preset": "plain",
    "n_estimators": 5,
    "subsample": 0.7,
    "max_features": 2,
    "feature_sampling": "node",
    "test_fraction": 0.2,
    "progress": False,
}
# Together, these send every type of request.
OPTION_SETS = {
    "base": BASE_OPTIONS,
    "huber": BASE_OPTIONS | {"loss": "huber"},
    "line_search": BASE_OPTIONS | {"step": "tree"},
    "gradient_sampling": BASE_OPTIONS | {"row_sampling": "gradient"},
    "single_block": BASE_OPTIONS | {"filters": [("row", "<", 2000)]},
}
REQUEST_TYPES = sorted(HANDLERS.keys() - {requests.RequestBatch}, key=lambda request_type: request_type.__name__)
STARTUP_REQUEST_TYPES = {
    requests.GetBinRanges,
    requests.CountStaleBlocks,
    requests.RestoreScores,
    requests.SumTargets,
}


def make_table(n_rows):
    """Return regression data with an interaction, a nominal feature, missing values and a row index."""
    rng = np.random.default_rng(0)
    a, b, c, noise = rng.normal(size=(4, n_rows))
    category = rng.choice(list("pqrst"), n_rows)
    y = a * b + (category == "q") + noise
    b[::7] = np.nan
    return pa.table({"a": a, "b": b, "c": c, "category": category, "y": y, "row": np.arange(n_rows)})


def write_dataset(directory, rows_per_file, rows_per_group):
    """Write the same 90,000 rows to `directory` with these file and row group sizes, and return `directory`."""
    table = make_table(90_000)
    for index, start in enumerate(range(0, len(table), rows_per_file)):
        path = directory / f"{index:02}.parquet"
        pq.write_table(table.slice(start, rows_per_file), path, row_group_size=rows_per_group)
    return directory


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    """Write a dataset of six files."""
    return write_dataset(tmp_path_factory.mktemp("data"), 15_000, 5000)


def get_request_types(request):
    """Return the type of `request`, or the types of its members if it is a batch."""
    return set(map(type, request.requests)) if isinstance(request, requests.RequestBatch) else {type(request)}


@cache
def train_in_process(data_directory, option_set):
    """Train without a cluster, and return the digest and the types of request that were sent."""
    request_types = set()
    handle = CpuShard.handle

    def record_and_handle(shard, request):
        request_types.update(get_request_types(request))
        return handle(shard, request)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(CpuShard, "handle", record_and_handle)
        return dgbt.train(data_directory, "y", **OPTION_SETS[option_set]).digest, request_types


def install_fault(request_type, fault):
    """Make a worker's shard call `fault` just after it handles `request_type`, in a later round if one sends it."""
    handle = getattr(CpuShard.handle, "original", CpuShard.handle)

    def handle_and_fail(shard, request):
        reply = handle(shard, request)
        is_later_round = any(block.score_version and block.score_version.n_rounds > 1 for block in shard._state.blocks)
        if request_type in get_request_types(request) and (is_later_round or request_type in STARTUP_REQUEST_TYPES):
            fault()
        return reply

    handle_and_fail.original = handle
    CpuShard.handle = handle_and_fail


def test_digest_is_independent_of_worker_count_and_file_layout(client, cluster, data_directory, tmp_path):
    expected_digest, _ = train_in_process(data_directory, "base")
    other_directory = write_dataset(tmp_path, 37_001, 11_111)
    for n_workers in (2, 3, 1):
        cluster.scale(n_workers)
        wait_until(lambda n_expected=n_workers: len(client.nthreads()) == n_expected)
        for directory in (data_directory, other_directory):
            assert dgbt.train(directory, "y", client=client, **BASE_OPTIONS).digest == expected_digest


def test_digest_with_target_statistics_matches_in_process(client, tmp_path):
    ids = np.random.default_rng(0).integers(150, size=(3, 6000))
    table = pa.table({"a": ids[0], "b": ids[0] // 2 + ids[1] % 2 * 75, "y": ids.sum(axis=0) / 7})
    for index in range(4):
        pq.write_table(table.slice(1500 * index, 1500), tmp_path / f"{index}.parquet")
    options = BASE_OPTIONS | {"nominal": ["a", "b"], "target_statistics": True}
    model = dgbt.train(table, "y", **options)
    assert len(model.pipeline.derived_columns) == 3
    assert dgbt.train(tmp_path, "y", client=client, **options).digest == model.digest


@pytest.mark.filterwarnings("ignore:This process already holds")
def test_digest_is_independent_of_spilling(monkeypatch):
    table = make_table(300_000)
    spilled_sizes = []
    extend_file = BlockStore._extend_file

    def record_and_extend(store, size):
        spilled_sizes.append(size)
        return extend_file(store, size)

    monkeypatch.setattr(BlockStore, "_extend_file", record_and_extend)
    expected_digest = dgbt.train(table, "y", **BASE_OPTIONS).digest
    assert not spilled_sizes
    assert dgbt.train(table, "y", memory_limit="100MB", **BASE_OPTIONS).digest == expected_digest
    assert spilled_sizes


@pytest.mark.parametrize("request_type", REQUEST_TYPES, ids=lambda request_type: request_type.__name__)
def test_digest_is_unchanged_when_worker_dies_at_request(client, data_directory, tmp_path, request_type):
    option_set = next(name for name in OPTION_SETS if request_type in train_in_process(data_directory, name)[1])
    expected_digest, _ = train_in_process(data_directory, option_set)
    # Alternate between the two workers. With a single block, only the coordinator's worker holds rows.
    on_coordinator = request_type is requests.GrowTreesInSingleBlock or REQUEST_TYPES.index(request_type) % 2 == 0
    fault = OneShotFault(tmp_path / "fault", kill_process, on_coordinator)
    client.run(install_fault, request_type, fault)

    assert dgbt.train(data_directory, "y", client=client, **OPTION_SETS[option_set]).digest == expected_digest
    assert int(fault.pid_file.read_text()) not in client.run(os.getpid).values()
