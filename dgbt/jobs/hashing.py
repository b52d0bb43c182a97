"""The stored hashes by which a rerun detects that a job's settings and inputs are unchanged.

If the hashed content changed between releases, an upgrade would retrain and rescore every job. Each function therefore
lists that content explicitly, and a key that a later release adds is hashed only if the job file sets it.
"""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

from dgbt.jobs.config import DataSelection, JobConfig, ScoringConfig
from dgbt.jobs.config_schema import GateSection
from dgbt.jobs.records import FileEntry, InputFiles

_HASH_LENGTH = 32

# Release 0.1.0 hashed these keys even if they were unset. Never add to them.
_HASHED_GATE_DEFAULTS: dict[str, Any] = {
    "path": [],
    "filters": None,
    "window": None,
    "min": {},
    "max": {},
    "max_worse": {},
    "holdout": 0.2,
    "min_rows": None,
    "max_rows": None,
    "max_null_rate": None,
    "max_new_levels": None,
}
_HASHED_WINDOW_DEFAULTS = {"lag_days": 0, "column": None}


def hash_json(content: Any) -> str:
    """Return a hexadecimal hash of `content` as JSON with sorted keys."""
    text = json.dumps(content, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:_HASH_LENGTH]


def hash_settings(job: JobConfig) -> str:
    """Hash the settings that affect the model or the gate. The cluster and the checkpoint directory do not."""
    model_options = {name: value for name, value in job.train_options.items() if name != "checkpoint"}
    gate_data = _serialize_selection(job.gate_data) if job.gate_data else None
    return hash_json([job.target, _serialize_selection(job.data), model_options, gate_data, _serialize_gate(job.gate)])


def hash_input_files(job: JobConfig, files: InputFiles) -> str:
    """Hash the path, size and version of each file that a run reads."""
    # A job that continues from its live model changes `init_model` by running, which must not trigger another run.
    continues_live_model = job.train_options.get("init_model") == job.output_url
    init_model_files = [] if continues_live_model else files.init_model
    return hash_json(
        {"data": files.data, "valid": files.validation, "gate": files.gate, "init_model": init_model_files}
    )


def hash_scoring_inputs(scoring: ScoringConfig, files: Sequence[FileEntry]) -> str:
    """Hash the `files` to score, and the settings other than the model that affect the scores."""
    return hash_json([files, scoring.data.filters, scoring.keep, scoring.shap])


def _serialize_selection(selection: DataSelection) -> list[Any]:
    return [selection.paths, selection.filters, selection.is_daily]


def _serialize_gate(gate: GateSection) -> dict[str, Any]:
    content = _HASHED_GATE_DEFAULTS | gate.model_dump(by_alias=True, exclude_unset=True)
    if content["window"] is not None:
        content["window"] = _HASHED_WINDOW_DEFAULTS | content["window"]
    return content
