"""Boosting by the documented rules, in plain NumPy: the slow reference that the fast implementation must match."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import expit, softmax

from tests.reference.reference_tree import ReferenceGrower, read_hints

MAX_LOG_LINK_STEP = 2


def get_feature_arrays(frame):
    """Convert `frame` to the dict of arrays that the reference trees take."""
    return {
        name: column.to_numpy(float)
        if pd.api.types.is_numeric_dtype(column)
        else column.to_numpy(object, na_value=None)
        for name, column in frame.items()
    }


def compute_lower_quantile(values, alpha, weights):
    """Return the smallest of `values` at which the cumulative weight reaches the fraction `alpha`."""
    order = np.argsort(values)
    cumulative_weights = np.cumsum(weights[order])
    return values[order][np.argmax(cumulative_weights >= alpha * cumulative_weights[-1])]


class ReferenceBooster:
    """A model that is trained on construction.

    Parameters
    ----------
    frame, y, weight, offset
        The features, and the target, weight and offset of each row.
    options
        The resolved options of the model under test.
    tree_frame
        The result of that model's `trees()`, which is used only to break ties.
    sample_counts
        The number of times that each round samples each row, of shape (rounds, rows).
    """

    def __init__(self, frame, y, weight, offset, options, tree_frame, sample_counts):
        self.options = SimpleNamespace(**options)
        self.y = y
        self.weight = weight
        n_classes = len(set(y))
        self.n_outputs = n_classes if self.options.loss == "log_loss" and n_classes > 2 else 1
        self.tweedie_power = {"poisson": 1, "gamma": 2, "tweedie": self.options.power}.get(self.options.loss)
        self.huber_delta = None
        self.baseline = self._compute_baseline(offset) if self.options.init == "prior" else np.zeros(self.n_outputs)
        self.trees = []

        x, hints = get_feature_arrays(frame), iter(read_hints(tree_frame))
        scores = self.baseline + offset[:, None]
        for round_counts in sample_counts:
            self._add_round(x, scores, np.repeat(np.arange(len(y)), round_counts), hints)

    def predict_raw(self, frame, offset):
        """Return the raw scores of the rows of `frame`."""
        x = get_feature_arrays(frame)
        scores = self.baseline + offset[:, None]
        for index, tree in enumerate(self.trees):
            scores[:, index % self.n_outputs] += tree.predict(x)
        return scores if self.n_outputs > 1 else scores[:, 0]

    def _add_round(self, x, scores, sampled_rows, hints):
        """Grow a tree for each output on `sampled_rows`, and add its predictions to `scores`."""
        options, weight = self.options, self.weight
        residuals = self.y - scores[:, 0]
        if options.loss == "huber":
            self.huber_delta = compute_lower_quantile(np.abs(residuals), options.alpha, weight)
        all_gradients, all_hessians = self._compute_derivatives(scores)
        for output in range(self.n_outputs):
            gradients, hessians = weight * all_gradients[:, output], weight * all_hessians[:, output]
            split_hessians = hessians if options.split_gain == "newton" else weight
            tree = ReferenceGrower(x, gradients, split_hessians, options).grow(sampled_rows, next(hints))
            for leaf in tree.get_leaves():
                rows = leaf.rows
                step = self._compute_leaf_step(gradients[rows], hessians[rows], residuals[rows], weight[rows])
                leaf.value = options.learning_rate * step
                if self.tweedie_power:
                    leaf.value = np.clip(leaf.value, -MAX_LOG_LINK_STEP, MAX_LOG_LINK_STEP)
            self.trees.append(tree)
            scores[:, output] += tree.predict(x)

    def _compute_baseline(self, offset):
        options, y, weight = self.options, self.y, self.weight
        if self.n_outputs > 1:
            log_class_weights = np.log(np.bincount(y, weight))
            return log_class_weights - log_class_weights.mean()
        if options.loss in ("absolute_error", "huber", "quantile"):
            repeated_residuals = np.repeat(y - offset, weight.astype(int))
            return np.array([np.quantile(repeated_residuals, options.alpha if options.loss == "quantile" else 0.5)])

        def sum_gradients(baseline):
            gradients, _ = self._compute_derivatives(baseline + offset[:, None])
            return weight @ gradients[:, 0]

        return np.array([brentq(sum_gradients, -30, 30, xtol=1e-14)])

    def _compute_derivatives(self, scores):
        """Return the unweighted gradients and hessians, which like `scores` have shape (rows, outputs)."""
        y, ones = self.y[:, None], np.ones_like(scores)
        match self.options.loss:
            case "log_loss" if self.n_outputs > 1:
                probabilities = softmax(scores, axis=1)
                return probabilities - (y == np.arange(self.n_outputs)), probabilities * (1 - probabilities)
            case "log_loss":
                probabilities = expit(scores)
                return probabilities - y, probabilities * (1 - probabilities)
            case "poisson" | "gamma" | "tweedie":
                mean, power = np.exp(scores), self.tweedie_power
                return (mean - y) * mean ** (1 - power), ((2 - power) * mean + (power - 1) * y) * mean ** (1 - power)
            case "absolute_error":
                return np.where(scores > y, 1.0, -1.0), ones
            case "quantile":
                return np.where(scores > y, 1 - self.options.alpha, -self.options.alpha), ones
            case "huber":
                return np.clip(scores - y, -self.huber_delta, self.huber_delta), ones
            case "squared_error":
                return scores - y, ones

    def _compute_leaf_step(self, gradients, hessians, residuals, weight):
        """Return the value of a leaf with these rows, before shrinkage."""
        options = self.options
        if len(gradients) == 0:
            return 0.0
        if options.loss in ("absolute_error", "quantile"):
            return compute_lower_quantile(residuals, options.alpha or 0.5, weight)
        if options.loss == "huber":
            median = compute_lower_quantile(residuals, 0.5, weight)
            return median + np.average(np.clip(residuals - median, -self.huber_delta, self.huber_delta), weights=weight)
        shrunk_gradient = np.sign(gradients.sum()) * max(abs(gradients.sum()) - options.l1_regularization, 0)
        step = -shrunk_gradient / (hessians.sum() + options.l2_regularization)
        return step * (self.n_outputs - 1) / self.n_outputs if self.n_outputs > 1 else step
