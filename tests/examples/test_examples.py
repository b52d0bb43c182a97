"""Run each script in examples/, and check the metrics that it prints."""

import re
import runpy
from pathlib import Path

import pytest

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples"
SCRIPT_NAMES = sorted(path.name for path in EXAMPLES_DIRECTORY.glob("*.py"))

# For each script, the label of each printed metric, and the range that a correct model reaches on the script's data.
EXPECTED_RANGES = {
    "first_model.py": {"AUC on test rows": (0.72, 0.85)},
    "large_lake.py": {"R² in the last month": (0.85, 0.96)},
    "fingerprints.py": {"AUC on new scaffolds": (0.8, 0.95)},
    "insurance_counts.py": {"Ratio of predicted to actual claims": (0.88, 1.12)},
    "from_knime_or_xgboost.py": {"R² with KNIME's settings": (0.85, 0.97), "R² with XGBoost's settings": (0.85, 0.97)},
    "tuning.py": {"Best cross-validated RMSE": (0.3, 0.7)},
}


@pytest.mark.parametrize("script_name", SCRIPT_NAMES)
def test_example_prints_metrics_in_expected_range(script_name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", [script_name])
    runpy.run_path(str(EXAMPLES_DIRECTORY / script_name), run_name="__main__")
    output = capsys.readouterr().out
    for label, (lower_bound, upper_bound) in EXPECTED_RANGES[script_name].items():
        assert lower_bound < float(re.search(f"{label}: (.*)", output)[1]) < upper_bound


@pytest.mark.parametrize("script_name", SCRIPT_NAMES)
def test_example_is_listed_in_readme(script_name):
    assert f"({script_name})" in (EXAMPLES_DIRECTORY / "README.md").read_text(encoding="utf-8")
