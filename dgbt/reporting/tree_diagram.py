"""The top of a model's first tree, as nested nodes for the template."""

import math
from typing import Any, NamedTuple

from dgbt.explain.tree_dataframe import build_tree_dataframe
from dgbt.model.ensemble import TreeEnsemble
from dgbt.model.model import Model
from dgbt.reporting.formatting import format_text

type _NodeRecord = dict[str, Any]  # a row of `Model.trees()`

_MAX_DEPTH = 3
_MAX_CHILDREN = 6
_MAX_NODES_PER_DEPTH = 24  # the diagram ends above the first depth that would have more
_MAX_LISTED_LEVELS = 4

# The maximum of each storage type. As a threshold, it separates present from missing values.
_MAX_THRESHOLDS = (math.inf, 2**63 - 1, 2**64 - 1)


class TreeDiagramNode(NamedTuple):
    """A node of the diagram. `feature` and `condition` describe the branch that leads to it."""

    feature: str | None  # None in the root
    condition: str
    surrogate_features: list[str]  # of the split at this node
    n_rows: int
    value: float
    children: list[TreeDiagramNode]
    n_hidden_children: int


def build_tree_diagram(model: Model) -> TreeDiagramNode:
    """Return the root of the diagram of the first tree of `model`, which must have a tree."""
    ensemble = TreeEnsemble.from_trees(model.all_trees[:1])
    nodes: list[_NodeRecord] = build_tree_dataframe(model.pipeline.output_schema, ensemble, 1).to_dict("records")
    root = nodes[0]
    children: dict[int, list[_NodeRecord]] = {node["node"]: [] for node in nodes}
    for node in nodes[1:]:
        children[node["parent"]].append(node)
    max_depth = _choose_depth(root, children)

    def build_node(node: _NodeRecord, feature: str | None, condition: str) -> TreeDiagramNode:
        all_children = children[node["node"]]
        visible_children = _select_largest_nodes(all_children) if node["depth"] < max_depth else []
        return TreeDiagramNode(
            feature=feature,
            condition=condition,
            surrogate_features=[surrogate[0] for surrogate in node["surrogates"] or ()],
            n_rows=node["n_rows"],
            value=node["value"],
            children=[build_node(child, node["feature"], _format_condition(node, child)) for child in visible_children],
            n_hidden_children=len(all_children) - len(visible_children),
        )

    return build_node(root, feature=None, condition="")


def _select_largest_nodes(siblings: list[_NodeRecord]) -> list[_NodeRecord]:
    """Return the _MAX_CHILDREN of `siblings` with the most rows, in tree order."""
    largest = sorted(siblings, key=lambda node: -node["n_rows"])[:_MAX_CHILDREN]
    return sorted(largest, key=lambda node: node["node"])


def _choose_depth(root: _NodeRecord, children: dict[int, list[_NodeRecord]]) -> int:
    """Return the depth of the deepest nodes to draw."""
    frontier = [root]
    for depth in range(_MAX_DEPTH):
        frontier = [child for node in frontier for child in _select_largest_nodes(children[node["node"]])]
        if len(frontier) > _MAX_NODES_PER_DEPTH:
            return depth
    return _MAX_DEPTH


def _format_condition(parent: _NodeRecord, child: _NodeRecord) -> str:
    """Return the text, to follow the feature's name, that says which rows go from `parent` to `child`."""
    is_first_child = child["node"] == parent["first_child"]
    threshold = parent["threshold"]
    levels = child["levels"]
    if levels:
        condition = "is " + ", ".join(format_text(level, 24) for level in levels[:_MAX_LISTED_LEVELS])
        if len(levels) > _MAX_LISTED_LEVELS:
            condition += f" or {len(levels) - _MAX_LISTED_LEVELS:,} more"
    elif threshold is None or threshold != threshold:  # a nominal split has None or NaN; this branch lists no level
        condition = "is any other level"
    elif threshold is False:
        condition = f"is {not is_first_child}"
    elif threshold is True or threshold in _MAX_THRESHOLDS:
        return "is present" if is_first_child else "is missing"
    else:
        threshold_text = f"{threshold:,.7g}" if type(threshold) is float else format_text(threshold)
        condition = f"≤ {threshold_text}" if is_first_child else f"> {threshold_text}"
    receives_missing = child["node"] == parent["missing_child"] and not parent["surrogates"]
    return f"{condition}, or missing" if receives_missing else condition
