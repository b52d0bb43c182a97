"""Global statistics of a round's gradients, and the row sample and quantization that follow from them."""

from dataclasses import dataclass
from typing import Self

from dgbt.boosting.config import BoosterConfig
from dgbt.errors import OptionError
from dgbt.kernels.random import RandomStream, derive_rng_key
from dgbt.shard.quantization import GradientQuantization, choose_quantization
from dgbt.shard.requests import GradientSums, SampleBounds, SampleRows

_MAX_MAGNITUDE = 1e80  # a split's gain multiplies three sums, which must not overflow
_MIN_MAGNITUDE = 1 / _MAX_MAGNITUDE

# The fraction of a gradient sample that is uniform. It bounds the sampling weights, and keeps one outlier from taking
# all the probability.
_UNIFORM_FRACTION = 0.2

# Limits on the ratio of the maximum gradient to the mean. Up to the first, a coarse quantization still distinguishes
# typical rows. Beyond the second, gradients need a separate 64-bit word.
_MAX_COARSE_RATIO = 64
_MIN_OUTLIER_RATIO = 1024


@dataclass(frozen=True)
class GradientStatistics:
    """Statistics of a round's weighted gradients and hessians, over all training rows.

    Attributes
    ----------
    n_blocks
        The number of binned blocks on all shards.
    max_gradient
        The maximum absolute gradient.
    mean_absolute_gradient
        The mean over rows of the absolute gradients, summed over the outputs.
    max_hessian
        The maximum hessian, or None if the objective has none.
    max_weight
        The maximum row weight, or None if the rows are unweighted.
    mean_hessian
        The mean of the hessians that splits are chosen by. It is 1 unless the fit `needs_gain_scale`.
    null_split_gain
        The sum of squared gradients over the sum of those hessians, which is about the gain of a random split. It is
        0 unless the fit `needs_gain_scale`.
    """

    n_blocks: int
    max_gradient: float
    mean_absolute_gradient: float
    max_hessian: float | None
    max_weight: float | None
    mean_hessian: float
    null_split_gain: float

    @classmethod
    def from_sums(cls, sums: GradientSums, config: BoosterConfig, round_number: int) -> Self:
        """Create the statistics from the shards' reply. Raises `OptionError` if the fit has diverged."""
        max_gradient = sums.absolute_gradient.max_magnitude
        max_hessian = None if sums.max_hessian is None else max(sums.max_hessian.value, _MIN_MAGNITUDE)
        if not max_gradient < _MAX_MAGNITUDE or not (max_hessian or 0) < _MAX_MAGNITUDE:  # true for NaN too
            raise OptionError(
                f"Gradients reached {max_gradient:g} in round {round_number}. "
                "Lower learning_rate, or rescale the target."
            )

        mean_hessian, null_split_gain = 1.0, 0.0
        if sums.split_hessian is not None:
            hessians_per_row = config.n_outputs if config.splits_use_hessians else 1
            mean_hessian = max(sums.split_hessian.value / sums.n_rows / hessians_per_row, _MIN_MAGNITUDE)
        if sums.squared_gradient is not None:
            null_split_gain = sums.squared_gradient.value / sums.n_rows / config.n_outputs / mean_hessian
        return cls(
            n_blocks=sums.n_blocks,
            max_gradient=max_gradient,
            mean_absolute_gradient=float(sums.absolute_gradient.value) / sums.n_rows,
            max_hessian=max_hessian,
            max_weight=None if sums.max_weight is None else sums.max_weight.value,
            mean_hessian=mean_hessian,
            null_split_gain=null_split_gain,
        )

    def get_max_hessian_or_weight(self, uses_hessians: bool) -> float | None:
        """Return the maximum hessian if `uses_hessians`, or else the maximum weight. None means that all are 1."""
        return self.max_hessian if uses_hessians else self.max_weight


def make_sample_request(
    config: BoosterConfig, gradient_statistics: GradientStatistics, round_number: int
) -> SampleRows:
    """Return the request that samples the fraction `subsample` of the rows for round `round_number`."""
    fraction = config.options.subsample
    base_probability, gradient_factor = fraction, 0.0
    if config.samples_by_gradient:
        base_probability = _UNIFORM_FRACTION * fraction
        gradient_factor = (fraction - base_probability) / max(
            gradient_statistics.mean_absolute_gradient, _MIN_MAGNITUDE
        )
    rng_key = derive_rng_key(config.options.seed, RandomStream.ROW_SAMPLE, round_number)
    return SampleRows(rng_key, base_probability, gradient_factor, config.options.bootstrap, config.splits_use_hessians)


def choose_round_quantization(
    config: BoosterConfig, gradient_statistics: GradientStatistics, sample_bounds: SampleBounds | None
) -> GradientQuantization:
    """Return the quantization of a round's histograms. `sample_bounds` is None unless rows were reweighted."""
    max_gradient = gradient_statistics.max_gradient
    mean_absolute_gradient = gradient_statistics.mean_absolute_gradient / config.n_outputs
    max_hessian = gradient_statistics.get_max_hessian_or_weight(config.splits_use_hessians)
    if sample_bounds is not None:
        assert sample_bounds.max_hessian is not None  # reweighted hessians are never all 1
        max_gradient = sample_bounds.max_gradient.value
        mean_absolute_gradient /= config.options.subsample
        max_hessian = max(sample_bounds.max_hessian.value, _MIN_MAGNITUDE)
    allows_coarse = (
        config.objective.has_bounded_gradients and max_gradient <= _MAX_COARSE_RATIO * mean_absolute_gradient
    )
    has_outliers = max_gradient > _MIN_OUTLIER_RATIO * mean_absolute_gradient
    return choose_quantization(config.max_row_count, max_gradient, max_hessian, allows_coarse, has_outliers)
