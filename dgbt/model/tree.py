"""The layout of a fitted tree: three structured arrays, of nodes, splits and levels.

A node refers to a range of splits, and a nominal split to a range of levels. To route a row, try the node's splits in
order: the first that can route the row selects a branch, and the row moves to node `first_child + branch`.
"""

from typing import NamedTuple

import numpy as np

from dgbt.utils.arrays import Array

# Node 0 is the root. A node's children are consecutive and come after it.
NODE_DTYPE = np.dtype(
    [
        ("first_child", np.int32),
        ("n_children", np.int32),  # 0 in a leaf
        ("first_split", np.int32),
        ("n_splits", np.int32),  # the primary split, then its surrogates, best first; 0 in a leaf
        ("missing", np.int32),  # the branch of a row that none of the node's splits can route
        ("n_rows", np.int64),  # among the rows that the tree was grown on; children sum to their parent
        ("gain", np.float64),
        ("value", np.float64),  # what a leaf adds to the raw score, shrinkage included; informational in inner nodes
    ],
    align=True,
)

# A split cannot route a missing value, or a level that it does not list.
SPLIT_DTYPE = np.dtype(
    [
        ("feature", np.int32),  # an index into the features of the pipeline's output schema
        ("flipped", np.bool_),  # in an ordered surrogate: `x <= threshold` takes branch 1 instead of branch 0
        ("threshold", np.int64),  # a sort key; that of inf, or MAX_INT64 for integers, splits off the missing values
        ("first_level", np.int32),
        ("n_levels", np.int32),  # 0 in an ordered split
    ],
    align=True,
)

# A level index and the branch that it takes. Levels are ascending within a split.
LEVEL_DTYPE = np.dtype([("level", np.int32), ("branch", np.int32)])


class Tree(NamedTuple):
    """A fitted tree. Pickles of release 0.1.0 refer to this class; see `dgbt.model.migration`."""

    nodes: Array  # of NODE_DTYPE
    splits: Array  # of SPLIT_DTYPE
    levels: Array  # of LEVEL_DTYPE
