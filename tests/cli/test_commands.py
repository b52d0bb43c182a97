"""The commands' results, exit statuses and signal handling."""

import json
import os
import shlex
import signal
import subprocess
import sys

import pyarrow.parquet as pq
import pytest

import dgbt
from dgbt.cli.demo import write_loans
from dgbt.metrics.registry import METRICS
from dgbt.objectives.registry import OBJECTIVES
from tests.helpers.cli import run_command

TRAIN_FLAGS = "--target defaulted --exclude loan_id --preset plain --n-estimators 3"


@pytest.fixture(autouse=True)
def loans_in_working_directory(tmp_path, monkeypatch):
    """Change to a temporary directory that contains the dataset `loans`."""
    write_loans(tmp_path / "loans", 1200)
    monkeypatch.chdir(tmp_path)


def test_commands_match_python_api(tmp_path):
    options = {"exclude": ["loan_id"], "preset": "plain", "n_estimators": 3}
    model = dgbt.train("loans", "defaulted", **options)
    assert "1,200" in run_command(f"train loans {TRAIN_FLAGS} --dry-run").stdout
    run_command(f"train loans {TRAIN_FLAGS} --out new/model.json")
    assert dgbt.load("new/model.json").digest == model.digest
    assert run_command("describe new/model.json").stdout.strip() == dgbt.load("new/model.json").describe().strip()
    assert json.loads(run_command("evaluate new/model.json loans --json").stdout) == dgbt.evaluate(model, "loans")
    assert "log_loss" in run_command("evaluate new/model.json loans").stdout
    first_round_metrics = json.loads(run_command("evaluate new/model.json loans --json --n-rounds 1").stdout)
    assert first_round_metrics == dgbt.evaluate(model, "loans", n_rounds=1) != dgbt.evaluate(model, "loans")
    assert len(json.loads(run_command(f"cv loans {TRAIN_FLAGS} --folds 2 --json").stdout)) == 2

    run_command("predict new/model.json loans --out scores")
    assert "overwrite" in run_command("predict new/model.json loans --out scores", expected_status=2).stderr
    run_command("predict new/model.json loans --out scores --overwrite --keep loan_id,month --n-rounds 2 --shap")
    scores = pq.read_table("scores")
    assert scores.column_names[:3] == ["loan_id", "month", "prediction"]
    assert scores["probability_True"].to_pylist() == list(model.predict_proba("loans", n_rounds=2)[:, 1])
    assert any("shap" in name for name in scores.column_names)

    run_command("train loans --target defaulted --features amount,purpose --n-estimators 2 --out two.json")
    run_command("export two.json --format pmml --out model.pmml")
    assert "<PMML" in (tmp_path / "model.pmml").read_text()
    run_command("report two.json --out report.html")
    assert "purpose" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("line", "expected_message"),
    [
        ("train nowhere --target defaulted --out m.json", "nowhere"),
        ("train loans --target default --out m.json", "'defaulted'"),
        ("train loans --target defaulted", "--out"),
        ("train nowhere --target defaulted --out m.json --max-depth 0", "max_depth=0"),
        ("train nowhere --target defaulted --out loans", "Cannot write loans"),
        ("train nowhere --target defaulted --out loans/month=2025-01-01/part-0.parquet", "would be overwritten"),
        ("export model.json --format onnx --out ./model.json", "would be overwritten"),
        ("predict model.json loans --out scores.csv", "directory of Parquet files"),
        ("describe loans", "loans"),
        ("run job.toml", "job.toml"),
        ("run job.toml --date 1/2/2025", "YYYY-MM-DD"),
        ("rollback nowhere", "nowhere"),
        ("demo loans", "did not write"),
    ],
)
def test_invalid_input_exits_with_status_2(line, expected_message):
    assert expected_message in run_command(line, expected_status=2).stderr


@pytest.mark.parametrize(
    ("out", "expects_warning"), [("loans/m.json", True), ("loans/_m.json", False), ("loans.json", False)]
)
def test_output_inside_data_directory_warns(out, expects_warning):
    result = run_command(f"train loans/ {TRAIN_FLAGS} --out {out}")
    assert ("inside the data directory" in result.stderr) == expects_warning
    run_command(f"evaluate {out} loans", expected_status=2 if expects_warning else 0)


def test_demo_replaces_only_its_own_files(tmp_path):
    write_loans(tmp_path / "output/loans", 24)
    for name in (".dgbt-demo", "notes.txt"):
        (tmp_path / "output" / name).write_text("user content")
    assert "auc" in run_command("demo output --rows 2400").stdout
    assert pq.read_table("output/scores").num_rows == 400
    assert (tmp_path / "output/notes.txt").read_text() == "user content"


def start_python(*args, **popen_options):
    """Start an interpreter with the import path of this one, and capture its standard error."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    return subprocess.Popen(
        [sys.executable, *args], env=environment, text=True, stderr=subprocess.PIPE, **popen_options
    )


def get_help_and_imports(*command):
    """Return the output of `--help` in a new process, and the names of the modules that it imported."""
    with start_python("-X", "importtime", "-m", "dgbt", *command, "--help", stdout=subprocess.PIPE) as process:
        help_text, import_times = process.communicate()
    return help_text, {line.split()[-1] for line in import_times.splitlines()}


def test_help_imports_no_slow_packages():
    help_text, imported = get_help_and_imports()
    assert "train" in help_text
    assert "click" in imported
    assert imported.isdisjoint({"numpy", "pydantic", "pyarrow", "rich", "fsspec"})


def test_train_help_lists_losses_without_importing_numba_or_arrow():
    help_text, imported = get_help_and_imports("train")
    assert all(name in help_text for name in [*OBJECTIVES, *METRICS])
    assert imported.isdisjoint({"numba", "pyarrow"})


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT])
def test_signal_stops_training_without_traceback(signal_number, tmp_path):
    line = f"train loans {TRAIN_FLAGS} --n-estimators 1000000 --out model.json"
    with start_python("-m", "dgbt", *shlex.split(line), preexec_fn=restore_sigint_handler) as process:
        process.stderr.readline()
        process.send_signal(signal_number)
        stderr = process.stderr.read()
    assert process.returncode == 1
    assert "Aborted" in stderr
    assert "Traceback" not in stderr
    assert not (tmp_path / "model.json").exists()


def restore_sigint_handler():
    """Restore the default action of SIGINT, which a shell sets to be ignored in its background jobs."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
