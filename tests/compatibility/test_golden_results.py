"""Training gives the same bits as release 0.1.0, for each preset and loss."""

import json
from pathlib import Path

import pytest

from tests.compatibility import cases

GOLDEN_RESULTS = json.loads((Path(__file__).parent / "fixtures" / "0.1.0" / "golden.json").read_text())


@pytest.mark.parametrize("name", cases.GOLDEN_CASES)
def test_training_matches_golden_result(name):
    assert cases.summarize_golden_case(name) == GOLDEN_RESULTS[name]


@pytest.mark.parametrize("name", cases.CROSS_VALIDATION_CASES)
def test_cross_validation_matches_golden_result(name):
    assert cases.summarize_cross_validation_case(name) == GOLDEN_RESULTS[name]
