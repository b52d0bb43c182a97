"""Trees as JSON, for model files and checkpoints, and as plain arrays, for pickles.

Both are stored formats, and docs/reference/model-file.md specifies the first.
"""

import base64
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dgbt.data.limits import MAX_LEVELS
from dgbt.model.ensemble import compute_offsets, concatenate_records, get_splits_in_node_order, make_records
from dgbt.model.tree import LEVEL_DTYPE, NODE_DTYPE, SPLIT_DTYPE, Tree
from dgbt.model.validation import check_tree, require
from dgbt.utils.arrays import Array

# Each of these maps a stored key, which must never change, to the dtype field that holds its values.
_NODE_KEYS = {"n_children": "n_children", "n_rows": "n_rows", "value": "value"}
_INNER_NODE_KEYS = {"first_child": "first_child", "n_splits": "n_splits", "missing": "missing", "gain": "gain"}
_SPLIT_KEYS = {"feature": "feature", "flipped": "flipped", "threshold": "threshold", "n_levels": "n_levels"}
# A pickle holds every field of every record, so that reading it needs no reordering.
_PICKLED_NODE_KEYS = _NODE_KEYS | _INNER_NODE_KEYS | {"first_split": "first_split"}
_PICKLED_SPLIT_KEYS = _SPLIT_KEYS | {"first_level": "first_level"}
_PICKLED_LEVEL_KEYS = {"level": "level", "branch": "branch"}

_STORED_LEVEL_BYTES = 4  # an int16 level delta and an int16 branch
_COMPRESSION_LEVEL = 3


def tree_to_json(tree: Tree) -> dict[str, Any]:
    """Convert `tree` to an object of parallel lists."""
    inner_nodes, splits, levels = get_splits_in_node_order(tree)
    content = {key: tree.nodes[field].tolist() for key, field in _NODE_KEYS.items()}
    # A gain can overflow, and JSON has no infinity.
    content |= {key: np.nan_to_num(inner_nodes[field]).tolist() for key, field in _INNER_NODE_KEYS.items()}
    content |= {key: splits[field].astype(np.int64).tolist() for key, field in _SPLIT_KEYS.items()}
    if len(levels):
        level_deltas = np.diff(levels["level"], prepend=0)
        data = np.stack([level_deltas, levels["branch"]]).astype("<i2").tobytes()
        content["levels"] = base64.b64encode(zlib.compress(data, _COMPRESSION_LEVEL)).decode()
    return content


def tree_from_json(content: dict[str, Any]) -> Tree:
    """Read the result of `tree_to_json`. Raises ValueError if `content` is not a valid tree."""
    try:
        nodes = _read_records(content, NODE_DTYPE, _NODE_KEYS)
        inner_nodes = _read_records(content, NODE_DTYPE, _INNER_NODE_KEYS)
        splits = _read_records(content, SPLIT_DTYPE, _SPLIT_KEYS)
        levels = _read_levels(content, splits["n_levels"])
    except KeyError as error:
        raise ValueError(f"{error} is missing") from None
    except (TypeError, OverflowError, zlib.error) as error:
        raise ValueError(str(error)) from None
    is_inner = nodes["n_children"] != 0
    require(len(inner_nodes) == np.count_nonzero(is_inner), "the number of inner nodes does not match 'n_children'")
    for field in _INNER_NODE_KEYS.values():
        nodes[field][is_inner] = inner_nodes[field]
    nodes["first_split"] = compute_offsets(nodes["n_splits"])
    splits["first_level"] = compute_offsets(splits["n_levels"])
    tree = Tree(nodes, splits, levels)
    check_tree(tree)
    return tree


def _read_records(content: dict[str, Any], dtype: np.dtype[np.void], fields_by_key: Mapping[str, str]) -> Array:
    """Return a structured array with the parallel lists at these keys in their fields, and zeros in other fields."""
    first_key = next(iter(fields_by_key))
    records = np.zeros(len(content[first_key]), dtype)
    for key, field in fields_by_key.items():
        values = np.array(content[key])
        require(values.shape == records.shape, f"{key!r} has the wrong length")
        require(not len(values) or values.dtype.kind in ("i", dtype[field].kind), f"{key!r} has the wrong type")
        records[field] = values
        require(records[field] == values, f"{key!r} is out of range")
    return records


def _read_levels(content: dict[str, Any], counts_by_split: Array) -> Array:
    require((counts_by_split >= 0) & (counts_by_split <= MAX_LEVELS), "'n_levels' is out of range")
    n_levels = int(counts_by_split.sum())
    if not n_levels:
        return np.zeros(0, LEVEL_DTYPE)
    expected_bytes = _STORED_LEVEL_BYTES * n_levels
    compressed = base64.b64decode(content["levels"], validate=True)
    data = zlib.decompressobj().decompress(compressed, max_length=expected_bytes + 1)
    require(len(data) == expected_bytes, "'levels' has the wrong length")
    level_deltas, branches = np.frombuffer(data, "<i2").reshape(2, n_levels)
    return make_records(LEVEL_DTYPE, n_levels, level=np.cumsum(level_deltas), branch=branches)


def trees_to_arrays(trees: Sequence[Tree]) -> dict[str, dict[str, Array]]:
    """Convert `trees` to one plain array for each field, concatenated over the trees.

    This is much faster than JSON, and it keeps values that are not finite.
    """
    return {
        "nodes": _records_to_arrays([tree.nodes for tree in trees], NODE_DTYPE, _PICKLED_NODE_KEYS),
        "splits": _records_to_arrays([tree.splits for tree in trees], SPLIT_DTYPE, _PICKLED_SPLIT_KEYS),
        "levels": _records_to_arrays([tree.levels for tree in trees], LEVEL_DTYPE, _PICKLED_LEVEL_KEYS),
    }


def trees_from_arrays(content: dict[str, dict[str, Array]]) -> list[Tree]:
    """Read the result of `trees_to_arrays`, without validation."""
    nodes = _records_from_arrays(content["nodes"], NODE_DTYPE, _PICKLED_NODE_KEYS)
    splits = _records_from_arrays(content["splits"], SPLIT_DTYPE, _PICKLED_SPLIT_KEYS)
    levels = _records_from_arrays(content["levels"], LEVEL_DTYPE, _PICKLED_LEVEL_KEYS)
    return list(map(Tree, nodes, splits, levels, strict=True))


def _records_to_arrays(
    records_by_tree: list[Array], dtype: np.dtype[np.void], fields_by_key: Mapping[str, str]
) -> dict[str, Array]:
    records, counts = concatenate_records(records_by_tree, dtype)
    return {"counts": counts} | {key: np.ascontiguousarray(records[field]) for key, field in fields_by_key.items()}


def _records_from_arrays(
    arrays: dict[str, Array], dtype: np.dtype[np.void], fields_by_key: Mapping[str, str]
) -> list[Array]:
    counts = arrays["counts"]
    records = make_records(dtype, int(counts.sum()), **{field: arrays[key] for key, field in fields_by_key.items()})
    ranges = zip(compute_offsets(counts).tolist(), counts.tolist(), strict=True)
    return [records[start : start + count] for start, count in ranges]
