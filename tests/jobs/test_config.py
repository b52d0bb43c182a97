"""Job files are resolved for a date, and each error in one gets a specific error message."""

import re
import tomllib
from datetime import date
from pathlib import Path

import pytest

from dgbt.errors import OptionError
from dgbt.jobs.config import read_job

REPOSITORY_ROOT = Path(__file__).parents[2]
MINIMAL_JOB = '[output]\npath = "models"\n[data]\npath = "lake"\ntarget = "y"\n'


def test_paths_are_relative_to_job_file_and_placeholders_are_substituted(parse_job, tmp_path, monkeypatch):
    monkeypatch.setenv("BUCKET", "lake")
    job = parse_job(
        MINIMAL_JOB.replace('"lake"', '["s3://${BUCKET}/{date-1:%Y/%m/%d}", "../{date}"]')
        + '[train]\nvalid = "test/{ date + 1 }"\nmax_depth = "none"\nfeature_regex = "x{2}"'
    )
    assert job.data.paths == ["s3://lake/2025/02/28", f"{tmp_path}/../2025-03-01"]
    assert job.output_url == f"{tmp_path}/models"
    assert job.train_options == {"valid": f"{tmp_path}/test/2025-03-02", "max_depth": None, "feature_regex": "x{2}"}


@pytest.mark.parametrize(
    "filters",
    ['"day < {date}"', '["day < {date}"]', '[["day", "<", "{date}"]]', '["day", "<", "{date}"]'],
)
@pytest.mark.parametrize("section", ["", "[train]\n"])
def test_filters_are_parsed_in_every_form(parse_job, filters, section):
    assert parse_job(f"{MINIMAL_JOB}{section}filters = {filters}").data.filters == [("day", "<", "2025-03-01")]


def test_window_becomes_filters_or_daily_paths(parse_job):
    by_column = parse_job(MINIMAL_JOB + 'filters = "a = 1"\nwindow = { column = "day", days = 2, lag_days = 1 }')
    assert by_column.data.filters == [("a", "==", 1), ("day", ">=", "2025-02-27"), ("day", "<", "2025-03-01")]
    by_path = parse_job(MINIMAL_JOB.replace("lake", "/{date}") + "window = { days = 2, lag_days = 1 }")
    assert by_path.data.paths == ["/2025-02-27", "/2025-02-28"]


@pytest.mark.parametrize("output", ["lake/_models", "lake-models"])
def test_output_that_listing_ignores_is_accepted(parse_job, output, tmp_path):
    assert parse_job(MINIMAL_JOB.replace("models", output)).output_url == f"{tmp_path}/{output}"


def test_byte_order_mark_is_accepted_and_utf16_is_rejected(parse_job):
    assert parse_job(MINIMAL_JOB.replace("\n", "\r\n"), "utf-8-sig").target == "y"
    with pytest.raises(OptionError, match="Save it as UTF-8"):
        parse_job(MINIMAL_JOB, "utf-16")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MINIMAL_JOB.replace("target", "traget"), "Unknown key data.traget. Did you mean 'target'?"),
        (MINIMAL_JOB.replace("[data]", "[Data]"), "Unknown key Data. Did you mean 'data'?"),
        (MINIMAL_JOB.replace('target = "y"', ""), "data.target is missing"),
        (MINIMAL_JOB.replace('"y"', "y"), "line 5"),
        (MINIMAL_JOB.replace("lake", "{day}"), "Unknown placeholder {day}"),
        (MINIMAL_JOB.replace("lake", "${NOT_SET_ANYWHERE}"), "NOT_SET_ANYWHERE is not set"),
        (MINIMAL_JOB.replace('= "y"', '=\N{NO-BREAK SPACE}"y"'), "(no-break space)"),
        (MINIMAL_JOB.replace('"y"', '""'), "data.target = '' is not valid"),
        ("", "[data] is missing"),
        (MINIMAL_JOB.replace("models", "x/../lake/models"), "output.path is inside data.path"),
        (MINIMAL_JOB.replace("models", "s3://b/lake/m").replace('"lake"', '"s3://b/lake/"'), "is inside data.path"),
        (MINIMAL_JOB + '[score]\npath = "new"\nout = "lake/scores/{date}"', "score.out is inside data.path"),
        (MINIMAL_JOB + 'exclude = ["id"]', "It belongs under [train]"),
        (MINIMAL_JOB + '[train]\ntarget = "y"', "It belongs under [data]"),
        (MINIMAL_JOB + "[train]\nnum_leaves = 3", "'max_leaves'"),
        (MINIMAL_JOB + '[train]\ntest_fraction = "20%"', "test_fraction='20%'"),
        (MINIMAL_JOB + "[train]\nworkers = 1\n[cluster]\nworkers = 1", "train.workers is set in another section"),
        (MINIMAL_JOB + '[cluster]\nworkers = 2\nscheduler = "tcp://a"', "omit `workers`"),
        (MINIMAL_JOB + "[gate]\nmin = { AUC = 0.8 }", "Unknown metric gate.min.AUC. Did you mean 'auc'?"),
        (MINIMAL_JOB + "[gate]\nmin = 0.8", "gate.min = 0.8 is not valid"),
        (MINIMAL_JOB + "[gate]\nmax_null_rate = 5", "less than or equal to 1"),
        (MINIMAL_JOB + "[gate]\nholdout = 0.1", "only for `max_worse`"),
        (MINIMAL_JOB + "window = 30", "data.window = 30 is not valid: it should be a table"),
        (MINIMAL_JOB + "window = { days = 3 }", "needs a `column`"),
        (MINIMAL_JOB + '[score]\npath = "new"', "score.out is missing"),
    ],
)
def test_invalid_job_file_is_reported(parse_job, text, message):
    with pytest.raises(OptionError, match=re.escape(message)):
        parse_job(text)


def test_error_message_omits_secrets(parse_job):
    with pytest.raises(OptionError, match="storage_options") as raised:
        parse_job(MINIMAL_JOB + 'storage_options = "hunter2"')
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    "path", [*REPOSITORY_ROOT.glob("pipelines/*.toml"), *REPOSITORY_ROOT.glob("cluster/**/*.toml")], ids=str
)
def test_example_job_files_are_valid(path, monkeypatch):
    for variable in re.findall(r"\$\{(\w+)\}", path.read_text()):
        monkeypatch.setenv(variable, variable.lower())
    assert read_job(path, date(2025, 1, 1)).target == tomllib.loads(path.read_text())["data"]["target"]
