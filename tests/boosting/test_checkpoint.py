"""Saving a fit to a checkpoint, and resuming it."""

import gzip
import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

import dgbt
from dgbt.errors import DataError, ModelError, OptionError, ResourceError

OPTIONS = {"preset": "plain", "n_estimators": 12, "subsample": 0.7, "max_features": 2, "test_fraction": 0.2}


def make_frame(seed, n_rows=1500):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(n_rows, 3)), columns=["a", "b", "c"])
    frame["kind"] = rng.choice(list("pqrst"), n_rows)
    frame["y"] = frame.a * frame.b + (frame.kind == "q") + rng.normal(size=n_rows)
    frame.loc[::7, "b"] = np.nan
    return frame


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data").mkdir()
    for index in range(3):
        make_frame(index).to_parquet(tmp_path / f"data/{index}.parquet")
    return tmp_path / "data"


class RunResult(NamedTuple):
    model: dgbt.Model
    rounds: list[int]  # the rounds that the run computed, as opposed to those that it resumed from


@pytest.fixture
def train(tmp_path):
    """Return a function that trains with a checkpoint, and optionally stops after the round `stop_round`."""

    def train(data, stop_round=None, target="y", **options):
        rounds = []

        def record_round(record):
            rounds.append(record["round"])
            return record["round"] == stop_round

        options = OPTIONS | {"checkpoint": tmp_path / "checkpoint"} | options
        return RunResult(dgbt.train(data, target, callbacks=[record_round], **options), rounds)

    return train


def train_uninterrupted(data, **options):
    return dgbt.train(data, "y", **OPTIONS | options)


@pytest.mark.parametrize("options", [{}, {"loss": "huber"}, {"early_stopping": 3, "learning_rate": 1.0}])
def test_resumed_fit_equals_uninterrupted_fit(data, train, options):
    expected = train_uninterrupted(data, **options)
    train(data, stop_round=3, **options)
    model, rounds = train(data, threads=1, **options)
    assert rounds == list(range(4, expected.n_rounds + 1))
    assert model.digest == expected.digest
    assert model.history.drop(columns="seconds").equals(expected.history.drop(columns="seconds"))
    assert model.history.seconds.is_monotonic_increasing


def test_search_and_refit_resume(data, tmp_path):
    def train_rounds(max_rounds=None, checkpoint=tmp_path / "checkpoint"):
        rounds = []

        def record_round(record):
            rounds.append(record["round"])
            return len(rounds) == max_rounds

        return RunResult(dgbt.train(data, "y", callbacks=[record_round], checkpoint=checkpoint), rounds)

    expected = train_rounds(checkpoint=None)
    n_rounds = len(expected.rounds)  # of the search and the refit together
    assert len(train_rounds(5).rounds) == 5
    assert len(train_rounds(n_rounds - 7).rounds) == n_rounds - 7
    model, rounds = train_rounds()
    assert (model.digest, len(rounds)) == (expected.model.digest, 2)


def test_resumed_fit_accepts_other_n_estimators(data, train):
    train(data)
    for n_estimators, expected_rounds in ((15, [13, 14, 15]), (5, []), (16, [16])):
        model, rounds = train(data, n_estimators=n_estimators)
        assert model.digest == train_uninterrupted(data, n_estimators=n_estimators).digest
        assert rounds == expected_rounds
        assert "stopped" not in model.summary


@pytest.mark.parametrize(
    ("signal_number", "exit_status", "min_saved_rounds"), [(signal.SIGKILL, -9, 1), (signal.SIGTERM, 143, 6)]
)
def test_killed_fit_resumes_on_saved_file_list(
    data, train, tmp_path, capsys, signal_number, exit_status, min_saved_rounds
):
    expected = train_uninterrupted(data)
    script = f"""
import os, dgbt
kill = lambda row: row["round"] == 6 and os.kill(os.getpid(), {signal_number})
dgbt.train("data", "y", checkpoint="checkpoint", callbacks=[kill], **{OPTIONS})
"""
    environment = os.environ | {"PYTHONPATH": str(Path(dgbt.__file__).parents[1])}
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment).returncode == exit_status

    make_frame(9).to_parquet(data / "00-newer.parquet")
    model, rounds = train(data)
    assert min_saved_rounds < rounds[0] <= 7
    assert model.digest == expected.digest
    assert "00-newer.parquet" in capsys.readouterr().err


def test_generated_seed_is_reused(data, train):
    first, _ = train(data, stop_round=3, seed=None)
    assert train(data, seed=None).model.digest == train_uninterrupted(data, seed=first.options["seed"]).digest


def test_changed_options_or_files_raise_and_preserve_checkpoint(data, train):
    train(data, stop_round=3, min_gain=0.1)
    with pytest.raises(OptionError, match=r"max_depth=6, not 3"):
        train(data, min_gain=0.1, max_depth=3)
    with pytest.raises(OptionError, match=r"min_gain=0\.1, not 0"):
        train(data)
    with pytest.raises(OptionError, match="target='y', not 'a'"):
        train(data, target="a", min_gain=0.1)
    with pytest.raises(DataError, match="differs from the data of the checkpoint"):
        train(pd.read_parquet(data), min_gain=0.1)
    assert train(data, stop_round=4, min_gain=0.1).rounds == [4]

    make_frame(9).to_parquet(data / "1.parquet")
    with pytest.raises(DataError, match=r"1\.parquet has changed"):
        train(data, min_gain=0.1)


def test_failure_before_first_round_saves_nothing(data, train):
    with pytest.raises(DataError):
        train(data, target="absent")
    assert train(data).rounds[0] == 1


def test_frame_is_identified_by_content(train):
    frame = make_frame(0, 40_000)
    train(frame, stop_round=2, threads=2)
    changed = frame.copy()
    changed.loc[[5, 6], "y"] = frame.y[[6, 5]].to_numpy()
    with pytest.raises(DataError, match="differs from the data of the checkpoint"):
        train(changed)
    assert train(frame.copy(), stop_round=3, threads=1).rounds == [3]


def test_rounds_are_written_once_and_corruption_is_reported(data, train, tmp_path):
    for stop_round in (2, 5, 9):
        train(data, stop_round=stop_round)
    files = sorted((tmp_path / "checkpoint").iterdir())
    assert sum(gzip.decompress(file.read_bytes()).count(b'"trees"') for file in files) == 9

    files[-1].write_bytes(files[-1].read_bytes()[:-9])
    with pytest.raises(ModelError, match=f"{files[-1].name} is corrupt"):
        train(data)
    files[-1].unlink()
    assert train(data).model.digest == train_uninterrupted(data).digest


def test_unwritable_directory_raises_before_data_is_opened(train, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ResourceError, match="Cannot write"):
        train(tmp_path / "no data", checkpoint=tmp_path / "file/checkpoint")


def test_object_store_checkpoint_has_no_credentials(train, s3):
    s3.filesystem.pipe_file(f"{s3.url}/data.parquet", make_frame(0).to_parquet())
    options = {"checkpoint": f"{s3.url}/checkpoint/", "storage_options": s3.options}
    train(f"{s3.url}/data.parquet", stop_round=3, **options)
    assert train(f"{s3.url}/data.parquet", **options).rounds[0] == 4
    s3.filesystem.invalidate_cache()
    content = b"".join(map(gzip.decompress, s3.filesystem.cat(f"{s3.url}/checkpoint/*").values()))
    assert b"data.parquet" in content
    assert s3.options["secret"].encode() not in content


def test_file_has_stored_keys_and_dgbt_version(data, train, tmp_path):
    train(data, stop_round=1)
    entry = json.loads(gzip.decompress((tmp_path / "checkpoint/checkpoint-000000.json.gz").read_bytes()))
    fit_started, first_round = entry["events"]
    assert entry["dgbt_version"] == dgbt.__version__
    assert entry.keys() == {"format", "version", "dgbt_version", "start", "events", "seconds", "notes"}
    assert " ".join(entry["notes"]) == "target init_model data valid survey content options n_estimators"
    assert " ".join(fit_started["opening"]) == "baseline n_rounds n_rows greatest_weight centre delta"
    assert first_round.keys() == {"trees", "figures"}


def test_unsupported_format_error_names_dgbt_version(data, train, tmp_path):
    entry = {"format": "dgbt-checkpoint", "version": 2, "dgbt_version": "9.1.0"}
    (tmp_path / "checkpoint").mkdir()
    (tmp_path / "checkpoint/checkpoint-000000.json.gz").write_bytes(gzip.compress(json.dumps(entry).encode()))
    with pytest.raises(ModelError, match=r"format version 2.*Use dgbt 9\.1\.0"):
        train(data)


def test_failed_save_warns_and_training_completes(data, train, monkeypatch):
    def fail_to_write(*args):
        raise ResourceError("No space left.")

    monkeypatch.setattr("dgbt.boosting.checkpoint.log.write_atomically", fail_to_write)
    with pytest.warns(RuntimeWarning, match="not saved. No space left"):
        model, _ = train(data)
    assert model.digest == train_uninterrupted(data).digest
