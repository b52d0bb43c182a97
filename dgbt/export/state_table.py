"""Trees as a finite state machine, which the ONNX graph executes with array lookups.

There is one state for each split, primary or surrogate, and one for each leaf. In each step a row reads the feature
of its state and gets an *outcome*:

- 0 if the value is missing;
- 1 or 2 if an ordered value is at most the threshold, or above it;
- the level index plus 1 for a nominal value.

The next state is `transitions[first_transitions[state] + outcome]`. Every outcome of a leaf leads back to the leaf, so
all rows can take the same number of steps.
"""

from typing import NamedTuple

import numpy as np

from dgbt.data.schema import Input
from dgbt.export.common import UnsupportedExportError, convert_threshold_to_double
from dgbt.model.ensemble import TreeEnsemble, compute_offsets, concatenate_ranges
from dgbt.utils.arrays import Array

_N_ORDERED_OUTCOMES = 3
_MAX_TRANSITIONS = 400_000_000  # of 4 bytes each; an ONNX file is limited to 2 GB


class StateTable(NamedTuple):
    """The state machine of an ensemble. The first four arrays have an item for each state."""

    features: Array
    thresholds: Array  # NaN unless the state is an ordered split, so that no value is above it
    values: Array  # the leaf value, in a leaf state
    first_transitions: Array
    transitions: Array
    root_states: Array  # the initial state of each tree
    padding_state: int  # an extra leaf with the value 0
    max_steps: int  # after this many steps every row is in a leaf


def build_state_table(ensemble: TreeEnsemble, columns: list[Input]) -> StateTable:
    """Return the state machine of `ensemble`. `columns` describes each feature that trees can refer to.

    Raises UnsupportedExportError if a threshold has no exact double, or if the table is too large for an ONNX file.
    """
    nodes = ensemble.nodes
    n_splits = nodes["n_splits"]
    states_per_node = n_splits.clip(1)
    entry_states = compute_offsets(states_per_node)  # each node's first state
    padding_state = int(states_per_node.sum())
    n_states = padding_state + 1

    # These arrays have an item for each split.
    splits = ensemble.splits[concatenate_ranges(nodes["first_split"], n_splits)]
    split_states = concatenate_ranges(entry_states, n_splits)
    split_nodes = np.repeat(np.arange(len(nodes)), n_splits)
    first_children = nodes["first_child"][split_nodes]
    is_ordered = splits["n_levels"] == 0
    ordered_states = split_states[is_ordered]

    outcome_counts = np.array(
        [_N_ORDERED_OUTCOMES if column.levels is None else len(column.levels) + 1 for column in columns]
    )
    features = np.full(n_states, outcome_counts.argmin(), np.int32)  # a leaf reads the feature with the fewest outcomes
    features[split_states] = ensemble.features[splits["feature"]]
    thresholds = np.full(n_states, np.nan)
    thresholds[ordered_states] = [
        convert_threshold_to_double(columns[feature], sort_key)
        for feature, sort_key in zip(features[ordered_states], splits["threshold"][is_ordered], strict=True)
    ]
    values = np.zeros(n_states)
    values[entry_states] = nodes["value"]

    transition_counts = outcome_counts[features]
    if transition_counts.sum() > _MAX_TRANSITIONS:
        raise UnsupportedExportError("its level sets would exceed the file size limit of 2 GB")
    first_transitions = compute_offsets(transition_counts)

    # By default a leaf stays, and a split defers to the next surrogate or, if it is the last, to the missing branch.
    default_states = np.arange(n_states, dtype=np.int32)
    is_last_split = split_states + 1 == (entry_states + states_per_node)[split_nodes]
    missing_states = entry_states[first_children + nodes["missing"][split_nodes]]
    default_states[split_states] = np.where(is_last_split, missing_states, split_states + 1)
    transitions = np.repeat(default_states, transition_counts)

    for side in (0, 1):
        children = first_children + (side ^ splits["flipped"])
        transitions[first_transitions[ordered_states] + 1 + side] = entry_states[children[is_ordered]]

    level_entries = ensemble.levels[concatenate_ranges(splits["first_level"], splits["n_levels"])]
    level_splits = np.repeat(np.arange(len(splits)), splits["n_levels"])
    level_transitions = first_transitions[split_states[level_splits]] + 1 + level_entries["level"]
    transitions[level_transitions] = entry_states[first_children[level_splits] + level_entries["branch"]]

    return StateTable(
        features=features,
        thresholds=thresholds,
        values=values,
        first_transitions=first_transitions.astype(np.int32),
        transitions=transitions,
        root_states=entry_states[ensemble.roots],
        padding_state=padding_state,
        max_steps=_count_max_steps(ensemble),
    )


def _count_max_steps(ensemble: TreeEnsemble) -> int:
    """Return the maximum number of splits, surrogates included, on a path from a root to a leaf."""
    path_splits = ensemble.nodes["n_splits"].copy()
    for nodes in ensemble.nodes_by_depth[1:]:
        path_splits[nodes] += path_splits[ensemble.parents[nodes]]
    return int(path_splits.max())
