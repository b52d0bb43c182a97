"""The geometry of chart axes."""

import numpy as np
import pytest

from dgbt.reporting.chart import Axis


@pytest.mark.parametrize(
    "values", [[0, 1], [5, 5], [0, 0], [1e-9, 3e-9], [1e15, 1e15 + 1e5], [-1e299, 1e299], [np.nan]]
)
def test_axis_ticks_are_distinct_and_in_range(values):
    axis = Axis.from_values("", values)
    assert 2 <= len({tick.label for tick in axis.ticks}) == len(axis.ticks) <= 7
    assert all(axis.start <= tick.position <= axis.end for tick in axis.ticks)


def test_category_axis_runs_from_top_to_bottom():
    assert Axis.from_categories(["first", "second"]).normalize([0, 1]).tolist() == [0.75, 0.25]
