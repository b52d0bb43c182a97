"""The `Node` elements and predicates of a PMML `TreeModel`.

In PMML a row goes to the first child whose predicate is true, and a predicate on a missing value is unknown. So the
child for missing values comes last, with a predicate that is always true.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple
from xml.sax.saxutils import escape

from dgbt.data.scalars import decode_threshold
from dgbt.data.schema import Input
from dgbt.export.common import convert_threshold_to_double, get_branch_levels
from dgbt.export.pmml_xml import DATA_TYPES, TRUE_PREDICATE, format_element, format_start_tag
from dgbt.model.tree import Tree
from dgbt.utils.arrays import Array

# In the text of an `Array`, evaluators disagree on backslashes, and XML parsers normalize carriage returns.
_UNSAFE_IN_ARRAY = re.compile(r"[\\\r]")


class TreeField(NamedTuple):
    """A feature that trees can split on."""

    column: Input
    levels: list[str] | None  # the result of `format_levels`


class _PendingNode(NamedTuple):
    node_index: int
    predicate: str


def format_nodes(tree: Tree, fields: Sequence[TreeField]) -> Iterator[str]:
    """Yield the text of the nested `Node` elements of `tree`, in depth-first order. `fields` is indexed by feature."""
    stack: list[_PendingNode | None] = [_PendingNode(0, TRUE_PREDICATE)]  # None stands for an end tag
    while stack:
        pending = stack.pop()
        if pending is None:
            yield "</Node>"
            continue
        node = tree.nodes[pending.node_index]
        start_tag = format_start_tag(
            "Node", id=pending.node_index, score=float(node["value"]), recordCount=node["n_rows"]
        )
        yield f"\n{start_tag}{pending.predicate}"
        stack.append(None)
        if node["n_children"] == 0:
            continue
        children = [
            _PendingNode(node["first_child"] + branch, _format_branch_predicate(tree, node, branch, fields))
            for branch in range(node["n_children"])
            if branch != node["missing"]
        ]
        children.append(_PendingNode(node["first_child"] + node["missing"], TRUE_PREDICATE))
        stack.extend(reversed(children))


def _format_branch_predicate(tree: Tree, node: Array, branch: int, fields: Sequence[TreeField]) -> str:
    """Return the predicate that is true if the first split of `node` that can route a row selects `branch`."""
    splits = tree.splits[node["first_split"] : node["first_split"] + node["n_splits"]]
    predicate = ""
    for split in splits[::-1]:
        predicate = _format_split_predicate(tree, split, branch, fields[split["feature"]], fallback=predicate)
    return predicate


def _format_split_predicate(tree: Tree, split: Array, branch: int, field: TreeField, fallback: str) -> str:
    """Return the predicate that `split` selects `branch`, or that it cannot route the row and `fallback` is true.

    `fallback` is empty for the last split of a node.
    """
    column, levels = field
    if levels is None:
        is_greater = bool((branch == 1) != split["flipped"])
        comparison = _format_comparison(column, int(split["threshold"]), is_greater)
        return _combine_predicates("surrogate", comparison, fallback) if fallback else comparison

    branch_levels = [levels[index] for index in get_branch_levels(tree, split, branch)]
    in_branch = _format_membership(column.name, branch_levels, is_in=True)
    if not fallback:
        return in_branch
    # To PMML a level that the split does not list is not missing, so the surrogate operator alone would not fall back.
    other_levels = [levels[index] for index in get_branch_levels(tree, split, 1 - branch)]
    not_in_other = _format_membership(column.name, other_levels, is_in=False)
    missing_or_not_in_other = _combine_predicates("surrogate", not_in_other, TRUE_PREDICATE)
    return _combine_predicates("or", in_branch, _combine_predicates("and", missing_or_not_in_other, fallback))


def _combine_predicates(operator: str, *predicates: str) -> str:
    if len(predicates) == 1:
        return predicates[0]
    return format_element("CompoundPredicate", *predicates, booleanOperator=operator)


def _format_comparison(column: Input, sort_key: int, is_greater: bool) -> str:
    """Return the predicate `column > threshold` if `is_greater`, and otherwise `column <= threshold`."""
    if column.type == "boolean":  # a categorical field, which PMML cannot order
        lower_values = ["false", "true"] if sort_key else ["false"]
        return _format_membership(column.name, lower_values, is_in=not is_greater)
    if column.type in DATA_TYPES:
        threshold = decode_threshold(column, sort_key)
    else:
        threshold = convert_threshold_to_double(column, sort_key)
    operator = "greaterThan" if is_greater else "lessOrEqual"
    return format_element("SimplePredicate", field=column.name, operator=operator, value=threshold)


def _format_membership(field_name: str, levels: list[str], is_in: bool) -> str:
    """Return the predicate that the field is one of `levels` if `is_in`, and otherwise that it is none of them."""
    predicates = []
    array_items = []
    for level in levels:
        if _UNSAFE_IN_ARRAY.search(level):
            operator = "equal" if is_in else "notEqual"
            predicates.append(format_element("SimplePredicate", field=field_name, operator=operator, value=level))
        else:
            array_items.append('"' + level.replace('"', '\\"') + '"')
    if array_items or not predicates:
        array = format_element("Array", escape(" ".join(array_items)), type="string")
        operator = "isIn" if is_in else "isNotIn"
        predicates.append(format_element("SimpleSetPredicate", array, field=field_name, booleanOperator=operator))
    return _combine_predicates("or" if is_in else "and", *predicates)
