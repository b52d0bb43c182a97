"""Minimization of a convex loss along a line, from its slope alone."""

from collections.abc import Callable

import numpy as np

from dgbt.utils.arrays import Array

_SLOPE_TOLERANCE = 1e-7  # relative to the initial slope
_LOSS_TOLERANCE = 1e-12  # the remaining loss reduction, relative to the reduction so far
_MAX_ITERATIONS = 100


def find_line_minimum(compute_slopes: Callable[[Array], Array], initial_slopes: Array, max_step: float) -> Array:
    """Return the step at which the slope crosses zero, for several independent lines at once.

    The step grows from 1 until the slope changes sign, which brackets the minimum. Regula falsi with the Illinois
    rule then narrows the bracket. Where that makes little progress, as on a steep or non-smooth loss, it bisects.

    Parameters
    ----------
    compute_slopes
        Maps a step for each line to the slope there. Each call is a pass over the training rows.
    initial_slopes
        Each line's slope at step 0.
    max_step
        The maximum magnitude of a step.
    """
    # Each line is mirrored so that its search starts with a negative slope and takes positive steps.
    direction = -np.sign(initial_slopes)
    start_slope = -np.abs(initial_slopes)
    low, low_slope = np.zeros_like(start_slope), start_slope
    high, high_slope = np.full_like(start_slope, np.inf), np.ones_like(start_slope)
    step = np.full_like(start_slope, min(1.0, max_step))
    previous_slope, previously_overshot = start_slope, np.zeros(len(start_slope), bool)
    is_done = direction == 0

    for _ in range(_MAX_ITERATIONS):
        if is_done.all():
            break
        slope = direction * compute_slopes(direction * step)
        overshot = ~(slope < 0)  # NaN counts as an overshoot
        moves_same_end = overshot == previously_overshot
        with np.errstate(all="ignore"):
            secant_distance = np.where(slope > low_slope, slope / (low_slope - slope) * (step - low), np.inf)
            extrapolated = step + np.minimum(1.5 * secant_distance, 16 * step)

            # The Illinois rule halves the slope at an end of the bracket that stays twice in a row.
            damping = np.where(moves_same_end, 0.5, 1.0)
            low, low_slope = np.where(overshot, low, step), np.where(overshot, low_slope * damping, slope)
            high, high_slope = np.where(overshot, step, high), np.where(overshot, slope, high_slope * damping)
            interpolated = low + (high - low) * low_slope / (low_slope - high_slope)

            is_flat = np.abs(slope) <= _SLOPE_TOLERANCE * -start_slope
            is_stalled = moves_same_end & (np.abs(slope) > np.abs(previous_slope) / 2) & ~is_flat
            is_usable = (low <= interpolated) & (interpolated <= high) & ~is_stalled
            bracketed = np.where(is_usable, interpolated, low + (high - low) / 2)
            next_step = np.minimum(np.where(np.isinf(high), extrapolated, bracketed), max_step)

            is_bracket_tight = np.abs(slope) * (high - low) <= _LOSS_TOLERANCE * -start_slope * step
            has_converged = is_flat | (low == max_step) | is_bracket_tight
        step = np.where(is_done, step, next_step)
        previous_slope, previously_overshot = slope, overshot
        is_done = is_done | has_converged
    return np.asarray(direction * step)
