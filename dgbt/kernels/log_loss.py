"""Log loss with its gradients and hessians, computed in one pass over the rows.

`y` holds class indices and `losses` is an output, both of shape (rows,). `raw` holds the raw scores, and `gradients`
and `hessians` are outputs, all of shape (outputs, rows). To compute only the losses, pass `gradients` and `hessians`
of length 0. Rows are processed in tiles that fit the L1 cache, by short loops that each vectorize.
"""

from dgbt.kernels.arrays import Array
from dgbt.kernels.jit import jit_kernel, jit_no_alloc
from dgbt.kernels.math import exp, log

_TILE_ROWS = 1024


@jit_no_alloc
def compute_logistic_gradients(y: Array, raw: Array, gradients: Array, hessians: Array, losses: Array) -> None:
    """Write the binary log loss of each row, and its derivatives unless `gradients` has length 0."""
    for start in range(0, len(y), _TILE_ROWS):
        labels = y[start : start + _TILE_ROWS]
        scores = raw[0, start:]
        tile_losses = losses[start:]
        odds = tile_losses  # of the less probable class; the last loop overwrites them
        for i in range(len(labels)):
            odds[i] = exp(-abs(scores[i]))
        if len(gradients):
            tile_gradients = gradients[0, start:]
            tile_hessians = hessians[0, start:]
            for i in range(len(labels)):
                max_probability = 1 / (1 + odds[i])
                min_probability = odds[i] * max_probability  # equals 1 - max_probability, without cancellation
                is_correct = (scores[i] > 0) == (labels[i] != 0)
                error_probability = min_probability if is_correct else max_probability
                tile_gradients[i] = -error_probability if labels[i] else error_probability
                tile_hessians[i] = max_probability * min_probability
        for i in range(len(labels)):
            tile_losses[i] = log(1 + odds[i]) + max(-scores[i] if labels[i] else scores[i], 0.0)


@jit_kernel
def compute_softmax_gradients(y: Array, raw: Array, gradients: Array, hessians: Array, losses: Array) -> None:
    """Write the multiclass log loss of each row, and its derivatives unless `gradients` has length 0."""
    for start in range(0, len(y), _TILE_ROWS):
        stop = min(start + _TILE_ROWS, len(y))
        labels = y[start:stop]
        tile_losses = losses[start:stop]
        max_scores = raw[0, start:stop].copy()
        exp_sums = tile_losses.copy()
        for k in range(1, len(raw)):
            scores = raw[k, start:stop]
            for i in range(len(max_scores)):
                max_scores[i] = max(max_scores[i], scores[i])
        for i in range(len(max_scores)):
            exp_sums[i] = 0
        for k in range(len(raw)):
            scores = raw[k, start:stop]
            exp_scores = gradients[k, start:stop] if len(gradients) else tile_losses  # an output serves as the buffer
            for i in range(len(max_scores)):
                exp_scores[i] = exp(scores[i] - max_scores[i])
                exp_sums[i] += exp_scores[i]
        for k in range(len(gradients)):
            tile_gradients = gradients[k, start:stop]
            tile_hessians = hessians[k, start:stop]
            for i in range(len(max_scores)):
                probability = tile_gradients[i] / exp_sums[i]
                tile_gradients[i] = probability - (labels[i] == k)
                tile_hessians[i] = probability * (1 - probability)
        for i in range(len(max_scores)):
            tile_losses[i] = log(exp_sums[i])
        for i in range(len(max_scores)):
            tile_losses[i] += max_scores[i] - raw[int(labels[i]), start + i]
