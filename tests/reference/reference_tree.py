"""Tree growth by the documented rules, in plain NumPy on raw values, without bins, histograms or fixed point.

Where the rules allow several results, as with tied gains, the grower follows a *hint*: the corresponding node of the
model under test. It does so only among its own best candidates, so a wrong tree still gives a different result.

`x` is a dict from feature name to values: floats with NaN for an ordered feature, objects with None for a nominal one.
"""

from dataclasses import dataclass, field
from itertools import pairwise
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

TIE_TOLERANCE = 1e-9
MAX_SURROGATES = 5


@dataclass
class Split:
    """A primary or surrogate split. It has a `threshold` if its feature is ordered, and `branch_by_level` otherwise."""

    feature: str
    threshold: float | None = None
    branch_by_level: dict | None = None
    is_flipped: bool = False

    def get_branches(self, x):
        """Return the branch of each row, or -1 for a missing value or an unlisted level."""
        values = x[self.feature]
        if self.branch_by_level is not None:
            return np.array([self.branch_by_level.get(value, -1) for value in values], int)
        return np.where(np.isnan(values), -1, (values > self.threshold) != self.is_flipped)


@dataclass
class Node:
    """A node with its subtree. It is a leaf if it has no `children`, even if it has `splits`."""

    rows: np.ndarray  # a row that is sampled twice is listed twice
    hint: SimpleNamespace | None
    path_features: tuple = ()  # the split features of its ancestors
    gain: float = 0.0
    splits: list = field(default_factory=list)  # the primary split, then its surrogates
    missing_branch: int = 0
    children: list = field(default_factory=list)
    value: float = 0.0

    def get_branches(self, x):
        """Return the branch of each row, from the first split that applies to it."""
        branches = self.splits[0].get_branches(x)
        for surrogate in self.splits[1:]:
            branches = np.where(branches < 0, surrogate.get_branches(x), branches)
        return np.where(branches < 0, self.missing_branch, branches)

    def predict(self, x):
        """Return the value of each row's leaf."""
        if not self.children:
            n_rows = len(next(iter(x.values())))
            return np.full(n_rows, self.value)
        return np.choose(self.get_branches(x), [child.predict(x) for child in self.children])

    def get_leaves(self):
        """Return the leaves of this subtree."""
        return [leaf for child in self.children for leaf in child.get_leaves()] or [self]


class Candidate(NamedTuple):
    """A valid split of a node."""

    gain: float
    split: Split
    missing_branch: int
    n_children: int


class Proposal(NamedTuple):
    """A leaf, and the children that its best split would create. There are none if it cannot split."""

    node: Node
    children: list


def read_hints(tree_frame):
    """Convert the result of `Model.trees()` to nested nodes, and return the roots."""
    nodes = {(row["tree"], row["node"]): SimpleNamespace(**row, children=[]) for row in tree_frame.to_dict("records")}
    for node in nodes.values():
        if node.parent >= 0:
            nodes[node.tree, node.parent].children.append(node)
    return [node for node in nodes.values() if node.parent < 0]


class ReferenceGrower:
    """Grows one tree best first, by evaluating every candidate split on the rows themselves."""

    def __init__(self, x, gradients, hessians, options):
        self.x = x
        self.gradients = gradients
        self.hessians = hessians
        self.options = options
        is_newton = options.split_gain == "newton"
        self.l1 = options.l1_regularization if is_newton else 0
        self.l2 = options.l2_regularization if is_newton else 0
        self.max_leaves = options.max_leaves or np.inf
        self.max_nodes = options.max_nodes or np.inf

    def grow(self, rows, hint):
        """Grow a tree on `rows`, and return its root. The leaves have no values yet."""
        root = Node(rows, hint)
        proposals = [self._propose_split(root)]
        n_leaves, n_nodes = 1, 1
        while True:
            proposals = [proposal for proposal in proposals if self._fits_limits(proposal, n_leaves, n_nodes)]
            if not proposals:
                return root
            best_gain = max(proposal.node.gain for proposal in proposals)
            tied = [i for i, proposal in enumerate(proposals) if proposal.node.gain >= best_gain - TIE_TOLERANCE]
            node, children = proposals.pop(max(tied, key=lambda i: _has_split(proposals[i].node.hint)))
            node.children = children
            n_leaves += len(children) - 1
            n_nodes += len(children)
            proposals += [self._propose_split(child) for child in children]

    def _fits_limits(self, proposal, n_leaves, n_nodes):
        n_children = len(proposal.children)
        return (
            n_children > 0 and n_leaves + n_children - 1 <= self.max_leaves and n_nodes + n_children <= self.max_nodes
        )

    def _propose_split(self, node):
        """Store the best split in `node`, and return the children that it would create."""
        options = self.options
        if len(node.path_features) == options.max_depth or len(node.rows) < options.min_samples_split:
            return Proposal(node, [])
        x = {name: values[node.rows] for name, values in self.x.items()}
        features = self._list_allowed_features(node.path_features)
        candidates = [candidate for name in features for candidate in self._generate_candidates(node, name, x)]
        best_gain = max((candidate.gain for candidate in candidates), default=-np.inf)
        if best_gain <= options.min_gain + (-TIE_TOLERANCE if _has_split(node.hint) else TIE_TOLERANCE):
            return Proposal(node, [])

        tied = [candidate for candidate in candidates if candidate.gain >= best_gain - TIE_TOLERANCE]
        best = max(tied, key=lambda candidate: _matches_hint(candidate, node.hint))
        node.gain = best.gain
        node.missing_branch = best.missing_branch
        node.splits = [best.split]
        if options.missing == "surrogate":
            node.splits += self._find_surrogates(best.split, best.missing_branch, x)

        child_hints = dict(enumerate(node.hint.children)) if _has_split(node.hint) else {}
        branches = node.get_branches(x)
        path_features = (*node.path_features, best.split.feature)
        children = [
            Node(node.rows[branches == branch], child_hints.get(branch), path_features)
            for branch in range(best.n_children)
        ]
        return Proposal(node, children)

    def _list_allowed_features(self, path_features):
        """Return the features that are in an interaction group together with all of `path_features`."""
        groups = self.options.interactions or []
        unlisted_features = [name for name in self.x if not any(name in group for group in groups)]
        groups = [*groups, unlisted_features]
        return [name for name in self.x if any({name, *path_features} <= set(group) for group in groups)]

    def _generate_candidates(self, node, name, x):
        """Yield each valid split of `node` on the feature `name`, with each branch that missing rows may take."""
        if x[name].dtype == object:
            splits = self._generate_nominal_splits(node, name, x[name])
        else:
            splits = self._generate_ordered_splits(name, x[name])
        for split, n_children in splits:
            present_branches = split.get_branches(x)
            is_missing = present_branches < 0
            searches_missing = self.options.missing == "direction" and is_missing.any()
            child_sizes = np.bincount(present_branches[~is_missing], minlength=n_children)
            largest_branches = np.flatnonzero(child_sizes == child_sizes.max())
            for missing_branch in range(n_children) if searches_missing else largest_branches:
                branches = np.where(is_missing & searches_missing, missing_branch, present_branches)
                child_rows = [node.rows[branches == branch] for branch in range(n_children)]
                if all(map(self._is_valid_leaf, child_rows)):
                    gain = sum(map(self._compute_score, child_rows)) - self._compute_score(node.rows[branches >= 0])
                    yield Candidate(gain, split, missing_branch, n_children)

    def _is_valid_leaf(self, rows):
        options = self.options
        return len(rows) >= options.min_samples_leaf and self.hessians[rows].sum() >= options.min_hessian_leaf

    def _compute_score(self, rows):
        return max(abs(self.gradients[rows].sum()) - self.l1, 0) ** 2 / (self.hessians[rows].sum() + self.l2)

    def _compute_threshold(self, low, high):
        return (low + high) / 2 if self.options.midpoint else low

    def _generate_ordered_splits(self, name, values):
        """Yield each split with its number of children."""
        for low, high in pairwise(np.unique(values[~np.isnan(values)])):
            yield Split(name, self._compute_threshold(low, high)), 2
        yield Split(name, np.inf), 2  # present against missing

    def _generate_nominal_splits(self, node, name, values):
        """Yield each split with its number of children."""
        levels = sorted(set(values) - {None})
        yield Split(name, branch_by_level=dict.fromkeys(levels, 0)), 2  # present against missing
        if self.options.nominal_splits == "multiway":
            if 2 <= len(levels) <= min(self.max_leaves, self.max_nodes - 1):
                yield Split(name, branch_by_level={level: branch for branch, level in enumerate(levels)}), len(levels)
            return

        rows_by_level = {level: node.rows[values == level] for level in levels}
        ratios = {
            level: self.gradients[rows].sum() / self.hessians[rows].sum() for level, rows in rows_by_level.items()
        }
        left_sets = [{level for level in levels if ratios[level] <= limit + TIE_TOLERANCE} for limit in ratios.values()]
        # Levels with equal ratios may be in any order, so the hint's set is a candidate if it respects the order.
        hinted_left = _get_hinted_left_levels(node.hint, name, levels)
        hinted_right = set(levels) - hinted_left
        if all(ratios[left] <= ratios[right] + TIE_TOLERANCE for left in hinted_left for right in hinted_right):
            left_sets.append(hinted_left)
        for left_levels in left_sets:
            if 0 < len(left_levels) < len(levels):
                yield Split(name, branch_by_level={level: int(level not in left_levels) for level in levels}), 2

    def _find_surrogates(self, primary, larger_branch, x):
        """Return the best split of each other feature that beats the majority rule, by descending agreement."""
        primary_branches = primary.get_branches(x)

        def count_agreement(split):
            return (split.get_branches(x) == primary_branches)[primary_branches >= 0].sum()

        best_splits = []
        for name in x:
            splits = list(self._generate_surrogate_splits(name, x[name], primary_branches, larger_branch))
            if splits and name != primary.feature:
                best_splits.append(max(splits, key=count_agreement))
        best_splits.sort(key=lambda split: -count_agreement(split))
        majority_agreement = (primary_branches == larger_branch).sum()
        return [split for split in best_splits if count_agreement(split) > majority_agreement][:MAX_SURROGATES]

    def _generate_surrogate_splits(self, name, values, primary_branches, larger_branch):
        has_primary = primary_branches >= 0
        if values.dtype == object:
            branch_by_level = {}
            for level in set(values[has_primary]) - {None}:
                n_left, n_right = np.bincount(primary_branches[(values == level) & has_primary], minlength=2)
                branch_by_level[level] = larger_branch if n_left == n_right else int(n_right > n_left)
            yield Split(name, branch_by_level=branch_by_level)
            return
        for low, high in pairwise(np.unique(values[~np.isnan(values)])):
            if min((values[has_primary] <= low).sum(), (values[has_primary] > low).sum()) >= 2:  # as in rpart
                yield Split(name, self._compute_threshold(low, high))
                yield Split(name, self._compute_threshold(low, high), is_flipped=True)


def _has_split(hint):
    return bool(hint and hint.children)


def _get_hinted_left_levels(hint, name, levels):
    if not _has_split(hint) or hint.feature != name:
        return set()
    return {level for level in levels if _get_hinted_branch(hint, level) == 0}


def _get_hinted_branch(hint, level):
    for branch, child in enumerate(hint.children):
        if isinstance(child.levels, tuple) and level in child.levels:
            return branch
    return hint.missing_child - hint.first_child


def _matches_hint(candidate, hint):
    split = candidate.split
    if not _has_split(hint) or hint.feature != split.feature or len(hint.children) != candidate.n_children:
        return False
    if split.branch_by_level is None:
        is_same_split = hint.threshold == split.threshold
    else:
        is_same_split = all(
            _get_hinted_branch(hint, level) == branch for level, branch in split.branch_by_level.items()
        )
    return is_same_split and hint.missing_child - hint.first_child == candidate.missing_branch
