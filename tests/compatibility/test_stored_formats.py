"""Model files, pickles, checkpoints and job directories that release 0.1.0 wrote still work."""

import json
import pickle
import tarfile
from pathlib import Path

import fsspec
import numpy as np
import pytest

import dgbt
from tests.compatibility import cases

ARCHIVE_PATH = Path(__file__).parent / "fixtures" / "0.1.0" / "stored.tar.xz"


@pytest.fixture
def expected(tmp_path, monkeypatch):
    """Extract the fixtures into the working directory, and return what the release computed from them."""
    with tarfile.open(ARCHIVE_PATH) as archive:
        archive.extractall(tmp_path)
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("expected.json").read_text())


def unpickle(name):
    return pickle.loads(Path(f"{name}.pickle").read_bytes())


LOADERS = {
    "model_file": lambda name: dgbt.load(f"{name}.json"),
    "pickle": unpickle,
    "pickled_again": lambda name: pickle.loads(pickle.dumps(unpickle(name))),
}


@pytest.mark.parametrize("loader", LOADERS)
@pytest.mark.parametrize("name", cases.STORED_MODELS)
def test_stored_model_predicts_same_bits(expected, name, loader):
    model, results = LOADERS[loader](name), expected["models"][name]
    frame = cases.make_frame(cases.STORED_MODELS[name]["problem"])[:40]
    assert model.digest == results["digest"]
    assert np.asarray(model.predict_raw(frame)).tolist() == results["raw"]
    np.testing.assert_allclose(model.shap_values(frame[:3]), results["shap"], rtol=1e-12, atol=1e-14)
    for kind, importances in results["importance"].items():
        assert model.importance(kind).to_dict() == pytest.approx(importances, rel=1e-12)
    assert model.digest in model.describe()


@pytest.mark.parametrize("loader", LOADERS)
@pytest.mark.parametrize("name", cases.STORED_MODELS)
def test_stored_model_saves_same_content(expected, name, loader):
    LOADERS[loader](name).save("saved.json")
    assert json.loads(Path("saved.json").read_text()) == json.loads(Path(f"{name}.json").read_text())


@pytest.mark.parametrize("name", cases.STORED_ESTIMATORS)
def test_pickled_estimator_predicts_and_fits_again(expected, name):
    estimator, results = unpickle(name), expected["estimators"][name]
    frame = cases.make_frame(cases.STORED_ESTIMATORS[name])
    features = frame[cases.BASIC_FEATURES]
    assert estimator.predict(features[:40]).tolist() == results["predictions"]
    assert estimator.fit(features, frame.y).model_.digest == results["digest"]


@pytest.mark.parametrize("name", cases.STORED_CHECKPOINTS)
def test_checkpoint_resumes_after_saved_rounds(expected, name):
    history_rows, (_, case) = [], cases.STORED_CHECKPOINTS[name]
    model = cases.train_model(**case, checkpoint=f"checkpoint-{name}", callbacks=[history_rows.append])
    assert model.digest == expected["checkpoints"][name]["digest"]
    assert [row["round"] for row in history_rows] == expected["checkpoints"][name]["remaining_rounds"]


@pytest.fixture
def job_digests(expected):
    """Restore the job's data and scores as they were after its second run, and return each day's model digest."""
    filesystem = fsspec.filesystem("memory")
    filesystem.put("scores", cases.JOB_SCORES_URL, recursive=True)
    for day in (1, 2):
        cases.add_job_partition(day, Path(f"day-{day}.parquet").read_bytes())
    yield expected["job"]
    filesystem.rm([cases.JOB_DATA_URL, cases.JOB_SCORES_URL], recursive=True)


def read_job_files():
    return {path: path.read_bytes() for path in Path("models").rglob("*.json")}


def test_unchanged_job_trains_and_scores_nothing(job_digests):
    files_before = read_job_files()
    dgbt.run_job("job.toml", "2025-01-02")
    assert read_job_files() == files_before
    assert dgbt.load("models").digest == job_digests[1]


def test_job_continues_and_rolls_back(job_digests):
    cases.add_job_partition(3, Path("day-3.parquet").read_bytes())
    dgbt.run_job("job.toml", "2025-01-03")
    assert [run["status"] for run in dgbt.list_runs("job.toml")] == ["published", "published", "live"]
    assert dgbt.load("models").digest == job_digests[2]
    for digest in (job_digests[1], job_digests[0]):
        dgbt.rollback("job.toml")
        assert dgbt.load("models").digest == digest
