"""Runs of a job on the local disk: the gate, scoring, rollbacks, and reruns after a kill."""

import json
from contextlib import nullcontext
from itertools import count
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dgbt
from dgbt.errors import DataError, Error, GateError, ResourceError
from dgbt.jobs import registry

COMPARISON_GATE = {"max_worse": {"auc": 0.1}}
SCORE_SECTION = {"path": "lake", "filters": "day = {date}", "out": "scores/{date}", "keep": ["id"]}


class SimulatedKill(BaseException):
    """Ends a run like SIGKILL: no handler for `Exception` catches it."""


@pytest.fixture(autouse=True)
def _skip_report(monkeypatch):
    """Rendering the report takes most of a small run's time. test_consecutive_runs.py renders it."""
    monkeypatch.setitem(vars(dgbt), "report", lambda *_, **__: None)


@pytest.fixture
def kill_before_write(monkeypatch):
    """Return a function that schedules a kill before the registry's write `write_number`, counted from 1."""

    def schedule_kill(write_number):
        write_numbers = count(1)

        def check_lock():  # the registry calls this before each write
            if next(write_numbers) == write_number:
                raise SimulatedKill

        monkeypatch.setattr(registry, "acquire_lock", lambda directory: nullcontext(check_lock))

    return schedule_kill


@pytest.fixture
def killed_run(job, kill_before_write):
    """Run `job` for day 1, and kill it when its model is trained and checkpointed, but not saved."""
    job.add_partition(1)
    job.write_config()
    kill_before_write(3)
    with pytest.raises(SimulatedKill):
        job.run(1)


def record_row_ids(monkeypatch, function_name, dataset_position):
    """Wrap a dgbt function, and return a list that receives the row IDs of the dataset in each call."""
    function = getattr(dgbt, function_name)
    row_id_sets = []

    def record_and_call(*arguments, **options):
        batches = (batch for partition in arguments[dataset_position].partitions for batch in partition.read(["id"]))
        row_id_sets.append({row_id for batch in batches for row_id in batch["id"].to_pylist()})
        return function(*arguments, **options)

    monkeypatch.setitem(vars(dgbt), function_name, record_and_call)
    return row_id_sets


def test_model_matches_train_and_rerun_writes_nothing(job):
    job.add_partition(1)
    job.write_config(gate={"min": {"auc": 0.8}}, score=SCORE_SECTION)
    assert not job.run(1).is_unchanged
    options = {"preset": "plain", "n_estimators": 4, "max_depth": 2, "exclude": ["id"], "test_fraction": 0.2}
    assert job.get_live_digest() == dgbt.train(f"{job.url}/lake", "y", **options).digest
    file_versions = job.get_file_versions()
    assert "inputs are unchanged" in str(job.run(1))
    assert job.get_file_versions() == file_versions


def test_reverted_job_file_trains_again(job):
    job.add_partition(1)
    digests = []
    for depth in (2, 3, 2):
        job.write_config(train={"max_depth": depth})
        job.run(1)
        digests.append(job.get_live_digest())
    assert digests[0] == digests[2] != digests[1]


def test_models_are_compared_on_rows_that_neither_was_trained_on(job, monkeypatch):
    train_ids = record_row_ids(monkeypatch, "train", dataset_position=0)
    gate_ids = record_row_ids(monkeypatch, "evaluate", dataset_position=1)
    job.write_config(data={"window": {"column": "day", "days": 2}}, gate=COMPARISON_GATE)
    for day in (1, 2, 3):
        job.add_partition(day)
        job.run(day)
    assert gate_ids[2] == gate_ids[3]
    assert 80 < len(gate_ids[2]) < 160
    assert gate_ids[2].isdisjoint(train_ids[1] | train_ids[2])
    assert gate_ids[2] | train_ids[2] == {*range(2000, 2600), *range(3000, 3600)}


def test_gate_path_rejects_worse_model_on_run_and_rerun(job):
    job.add_partition(1)
    job.add_partition(1, dataset="audit")
    job.write_config(
        data={"window": {"column": "day", "days": 1}}, gate={"path": "audit", **COMPARISON_GATE}, score=SCORE_SECTION
    )
    job.run(1)
    first_digest = job.get_live_digest()
    job.add_partition(2, shuffle_labels=True)
    with pytest.raises(GateError, match="against the live model's"):
        job.run(2)
    with pytest.raises(GateError, match="inputs are unchanged"):
        job.run(2)
    assert (job.get_live_digest(), job.get_statuses()) == (first_digest, ["live", "rejected"])
    scores = pq.read_table(f"{job.url}/scores/2025-01-02")["prediction"].to_pylist()
    assert scores == list(dgbt.load(job.output_url).predict(f"{job.url}/lake/day=2025-01-02"))


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"gate": {"min": {"auc": 0.5}}, "train": {"test_fraction": None}}, "no rows to evaluate"),
        ({"gate": {"min": {"auc": 0.5}, "path": "lake"}}, "no rows to evaluate"),
        ({"gate": COMPARISON_GATE}, "no rows to compare"),
        ({"gate": {"min": {"r2": 0.5}}}, "names r2, which is not defined on these rows"),
        ({"gate": {"max": {"log_loss": 0.01}}}, "gate.max is 0.01"),
        ({"gate": {"min_rows": 601}}, "600 usable rows"),
        ({"gate": {"max_rows": 599}}, "600 usable rows"),
        ({"gate": {"max_null_rate": {"colr": 0.5}}}, "Did you mean 'color'"),
    ],
)
def test_violated_gate_rejects_run(job, sections, message):
    job.add_partition(1)
    job.write_config()
    job.run(1)
    job.write_config(**sections)
    with pytest.raises(GateError, match=message):
        job.run(1)
    assert job.get_statuses() == ["live", "rejected"]


def test_null_rates_and_new_levels_are_reported_and_bounded(job):
    job.add_partition(1)
    job.write_config(gate={"max_null_rate": 0.3, "max_new_levels": 0})
    job.run(1)
    job.add_partition(2, colors=("red", "blue"), size=pa.array([1.0] * 600))
    with pytest.raises(GateError) as raised:
        job.run(2)
    for expected in ("'size' has a null rate of 0.", "'color' has new levels 'blue'", "New columns: 'size'."):
        assert expected in str(raised.value)


def test_backfill_does_not_replace_newer_model(job):
    job.add_partition(1)
    job.add_partition(3)
    job.write_config(data={"path": "lake/day={date}", "window": {"days": 3}}, gate=COMPARISON_GATE)
    newer_digest = job.run(3).run.digest
    assert job.run(2).run.digest != newer_digest
    assert (job.get_live_digest(), job.get_statuses()) == (newer_digest, ["backfill", "live"])


def test_rollback_persists_and_rescores_only_rolled_back_run(job):
    job.write_config(data={"filters": "day <= {date}"}, score=SCORE_SECTION)
    digests = {}
    for day in (1, 2, 3):
        job.add_partition(day)
        digests[day] = job.run(day).run.digest
    assert dgbt.rollback(job.path) == "2025-01-02.1"
    assert "Scored with the model of run 2025-01-02.1" in str(job.run(3))
    assert "up to date, from the model of run 2025-01-01.1" in str(job.run(1))
    assert (job.get_live_digest(), job.get_statuses()) == (digests[2], ["published", "live", "rolled back"])
    assert dgbt.rollback(job.output_url) == "2025-01-01.1"
    with pytest.raises(DataError, match="no previous live model"):
        dgbt.rollback(job.path)
    dgbt.rollback(job.path, to="2025-01-03.1")
    assert (job.get_live_digest(), job.get_statuses()) == (digests[3], ["published", "rolled back", "live"])


def test_scoring_does_not_overwrite_unrelated_directory(job):
    job.add_partition(1)
    job.add_partition(1, dataset="other-data")
    job.write_config(score=SCORE_SECTION | {"out": "other-data"})
    for _ in range(2):
        with pytest.raises(ResourceError, match="did not write"):
            job.run(1)
    assert pq.read_table(f"{job.url}/other-data").num_rows == 600


def test_rerun_recovers_from_kill_before_any_write(job, kill_before_write):
    job.add_partition(1)
    job.add_partition(2)
    outcomes = set()
    for write_number in count(1):
        job.output_url = f"{job.url}/models-{write_number}"
        scores_url = f"{job.url}/scores-{write_number}"
        job.write_config(
            data={"filters": "day <= {date}"}, gate=COMPARISON_GATE, score=SCORE_SECTION | {"out": scores_url}
        )
        kill_before_write(None)
        first_digest = job.run(1).run.digest
        kill_before_write(write_number)
        try:
            job.run(2)
            break
        except SimulatedKill:
            digest_after_kill = job.get_live_digest()
        second_digest = job.run(2).run.digest
        assert digest_after_kill in (first_digest, second_digest)
        assert job.get_statuses() == ["published", "live"]
        outcomes.add((second_digest, json.dumps(pq.read_table(scores_url).to_pydict())))
    assert write_number > 10
    assert outcomes == {(job.get_live_digest(), json.dumps(pq.read_table(scores_url).to_pydict()))}


@pytest.mark.usefixtures("killed_run")
def test_killed_run_resumes_on_its_original_files(job):
    assert any(Path(job.output_url, "runs/2025-01-01.1/checkpoint").iterdir())
    job.add_partition(2)
    assert "left for the next run" in str(job.run(1))
    assert len(dgbt.load(job.output_url).summary["files"]) == 1
    assert job.run(1).run.id == "2025-01-01.2"
    assert len(dgbt.load(job.output_url).summary["files"]) == 2


@pytest.mark.usefixtures("killed_run")
def test_killed_run_resumes_after_upgrade(job, monkeypatch):
    monkeypatch.setattr(dgbt, "__version__", "99")
    assert job.run(1).run.id == "2025-01-01.1"
    assert job.get_statuses() == ["live"]


@pytest.mark.usefixtures("killed_run")
def test_run_with_unreadable_checkpoint_is_replaced_after_upgrade(job, monkeypatch):
    Path(job.output_url, "runs/2025-01-01.1/checkpoint/checkpoint-000000.json.gz").write_bytes(b"another format")
    monkeypatch.setattr(dgbt, "__version__", "99")
    with pytest.raises(Error, match="checkpoint"):
        job.run(1)
    job.run(1)
    assert job.get_statuses() == ["failed", "live"]


def test_scoring_does_not_overwrite_file(job):
    job.add_partition(1)
    path = Path(job.url, "notes.txt")
    path.write_text("content")
    job.write_config(score=SCORE_SECTION | {"out": path.name})
    for _ in range(2):
        with pytest.raises(ResourceError, match=path.name):
            job.run(1)
    assert path.read_text() == "content"


def test_job_continues_from_its_live_model(job):
    job.add_partition(1)
    job.write_config()
    job.run(1)
    job.add_partition(2)
    job.write_config(train={"init_model": "models"})
    job.run(2)
    assert dgbt.load(job.output_url).n_rounds > 4
    assert job.run(2).is_unchanged
