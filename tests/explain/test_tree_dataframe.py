"""The frame of nodes that `Model.trees` returns."""

from datetime import date

import numpy as np
import pytest

from dgbt.data.schema import Input
from tests.explain.reference import SMALL_INPUTS
from tests.helpers.random_models import INPUTS, make_random_model, make_random_table


def find_leaf_value(nodes, node, row):
    """Route `row` from `node` to a leaf, using only `nodes`: one tree's rows of the frame, as dicts."""
    children = [child for child in nodes if child["parent"] == node["node"]]
    if not children:
        return node["value"]
    assert {child["depth"] for child in children} == {node["depth"] + 1}
    first_child = node["first_child"]
    # The children that the node's splits select, in order of precedence.
    destinations = [child["node"] for child in children if row[node["feature"]] in (child["levels"] or ())]
    for name, operator, operand in [(node["feature"], "<=", node["threshold"]), *(node["surrogates"] or ())]:
        value = row[name]
        if operator == "levels":
            destinations += [first_child + branch for branch in (0, 1) if value in operand[branch]]
        elif operand is not None and value is not None and value == value:
            destinations.append(first_child + ((value > operand) == (operator == "<=")))
    destinations.append(node["missing_child"])
    return find_leaf_value(nodes, nodes[destinations[0]], row)


def test_frame_reproduces_predictions():
    inputs = (*SMALL_INPUTS, INPUTS[4])
    model = make_random_model(2, inputs=inputs, multiway=True, surrogates=True)
    table = make_random_table(40, inputs=inputs)
    trees = [tree.to_dict("records") for _, tree in model.trees().groupby("tree")]
    expected = [
        model.baseline[0] + sum(find_leaf_value(nodes, nodes[0], row) for nodes in trees) for row in table.to_pylist()
    ]
    assert model.predict(table) == pytest.approx(expected)


def test_thresholds_have_column_type():
    day_numbers = {"int64": np.array([19_000])}
    model = make_random_model(
        inputs=(Input("day", "date", "int64"),), values=day_numbers, classes=(1, 2, 3), n_rounds=2
    )
    assert set(model.trees()["threshold"].dropna()) == {date(2022, 1, 8)}
    assert model.trees().query("node == 0")["class"].tolist() == [1, 2, 3, 1, 2, 3]
    assert model.partial_dependence("day")["day"].tolist() == [date(2022, 1, 8), date(2022, 1, 9)]
