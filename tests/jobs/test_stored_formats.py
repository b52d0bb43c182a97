"""The keys of a job's records, and the hashes of its settings, are those of release 0.1.0."""

from dataclasses import replace

import pytest

from dgbt.jobs.config_schema import GateSection
from dgbt.jobs.hashing import hash_settings
from dgbt.jobs.records import EvaluationRecord, InputFiles, LivePointer, RunRecord, ScoringRecord

STORED_KEYS = {
    RunRecord: (
        "id date started settings_hash files_hash previous versions status stage seconds error digest filters options "
        "metrics live_metrics failures changes"
    ),
    InputFiles: "data valid gate init_model",
    EvaluationRecord: "test gate live unmeasured",
    LivePointer: "model run earlier withdrawn",
    ScoringRecord: "out inputs_hash model run is_whole",
}

MINIMAL_JOB = '[output]\npath = "/models"\n[data]\npath = "/lake/{date}"\ntarget = "y"\n'
DAILY_WINDOW = 'filters = "a > 1"\nwindow = { days = 3, lag_days = 2 }\n'
TRAIN_SECTION = '[train]\nmax_depth = "none"\nlearning_rate = "0.5"\ncheckpoint = "/c"\nvalid = "/v"\nthreads = 2\n'
GATE_SECTION = """[gate]
path = "/audit"
filters = [["a", "in", [1, 2]]]
window = { days = 7, column = "day" }
min = { auc = 1 }
max_null_rate = { a = 0 }
max_new_levels = 0
"""
RELEASED_HASHES = {
    "minimal": (MINIMAL_JOB, "f6e9ea60b591b9113e08397915634c6f"),
    "daily_window": (MINIMAL_JOB + DAILY_WINDOW, "dbef01b87e0b2471154e6fe716f6012a"),
    "train_options": (MINIMAL_JOB + TRAIN_SECTION, "2ba0cd2ef1831a523eb3107a56e7335d"),
    "gate_data": (MINIMAL_JOB + GATE_SECTION, "384118a4697c3395f2dfef4515501eb4"),
    "holdout": (MINIMAL_JOB + "[gate]\nmax_worse = { auc = 0.01 }\nholdout = 0.3", "8841c241f36fb992db49653113848e0f"),
}


@pytest.mark.parametrize("record_type", STORED_KEYS, ids=lambda record_type: record_type.__name__)
def test_record_fields_name_their_stored_keys(record_type):
    fields = record_type.model_fields.values()
    assert [field.serialization_alias for field in fields] == STORED_KEYS[record_type].split()


@pytest.mark.parametrize("name", RELEASED_HASHES)
def test_settings_hash_matches_release(parse_job, name):
    text, expected_hash = RELEASED_HASHES[name]
    assert hash_settings(parse_job(text)) == expected_hash


def test_new_gate_key_is_hashed_only_if_set(parse_job):
    class ExtendedGateSection(GateSection):
        max_drift: float | None = None

    job = parse_job(MINIMAL_JOB)
    assert hash_settings(replace(job, gate=ExtendedGateSection())) == hash_settings(job)
    assert hash_settings(replace(job, gate=ExtendedGateSection(max_drift=0.1))) != hash_settings(job)
