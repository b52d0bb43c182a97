"""The handlers that compute a round's gradients and sample its rows."""

import math
from typing import override

import numpy as np

from dgbt.kernels.reductions import get_max_abs
from dgbt.kernels.row_sampling import (
    SAMPLE_PADDING,
    compute_sampling_probabilities,
    copy_rows,
    copy_weighted_values,
    list_sampled_rows,
    sample_rows,
)
from dgbt.shard.cpu.block_store import ArrayGroup
from dgbt.shard.cpu.blocks import EMPTY_ARRAY, BlockView, reset_node_ids, take_rows
from dgbt.shard.cpu.handler import Handler
from dgbt.shard.requests import ComputeGradients, GatherSampleGradients, GradientSums, SampleBounds, SampleRows
from dgbt.utils.arrays import allocate_array
from dgbt.utils.reductions import Max, ReproducibleSum

_CAPACITY_MULTIPLE = 1024  # few distinct sizes let the scratch file's regions be reused


class ComputeGradientsHandler(Handler[ComputeGradients, GradientSums]):
    """Writes each block's gradients and hessians."""

    @override
    def process_binned_block(self, view: BlockView) -> GradientSums:
        request, gradients, hessians = self.request, view.gradients, view.hessians
        view.deviances = request.objective.compute_gradients(view.target, view.scores, gradients, hessians)
        for factor in (view.weight, view.training_mask):
            if factor is not None:
                gradients *= factor
                hessians *= factor
        reset_node_ids(view.node_ids)

        training_rows = view.training_rows
        training_weight = None if view.weight is None else take_rows(view.weight, training_rows)
        squared_gradient, split_hessian = None, None
        if request.needs_gain_scale:
            squares = np.square(gradients, out=allocate_array(gradients.shape))
            squared_gradient = ReproducibleSum.from_values(squares.reshape(-1))
            split_hessians = hessians.reshape(-1) if request.uses_hessians else training_weight
            split_hessian = None if split_hessians is None else ReproducibleSum.from_values(split_hessians)
        return GradientSums(
            n_rows=view.block.n_rows if training_rows is None else len(training_rows),
            n_blocks=1,
            absolute_gradient=ReproducibleSum.from_values(gradients.reshape(-1), absolute=True),
            max_hessian=Max(get_max_abs(hessians.reshape(-1))) if len(hessians) else None,
            max_weight=None if training_weight is None else Max(get_max_abs(training_weight)),
            squared_gradient=squared_gradient,
            split_hessian=split_hessian,
        )


class SampleRowsHandler(Handler[SampleRows, None]):
    """Replaces each block's `RowSample`. A row's random number depends only on the key and its global index."""

    @override
    def process_binned_block(self, view: BlockView) -> None:
        request, block = self.request, view.block
        if block.sample and request.base_probability == 1 and not request.with_replacement:
            return  # the sample is all training rows, in every round

        probabilities = allocate_array((block.n_rows,))
        gradients = view.gradients if request.gradient_factor else view.gradients[:0]
        compute_sampling_probabilities(gradients, request.base_probability, request.gradient_factor, probabilities)
        if view.training_mask is not None:
            probabilities *= view.training_mask
        sample_counts = allocate_array((block.n_rows,), np.uint8)
        poisson_mean = request.base_probability if request.with_replacement else 0.0
        block.n_sampled_rows = sample_rows(request.rng_key, block.first_row, probabilities, poisson_mean, sample_counts)

        list_sampled_rows(sample_counts, self._ensure_capacity(view).open()["row_indices"])
        sample = view.sample
        copy_rows(view.bin_indices, sample.row_indices, sample.bin_indices)
        if request.gradient_factor:
            copy_weighted_values(probabilities[None], sample.row_indices, EMPTY_ARRAY, sample.probabilities[None])

    def _ensure_capacity(self, view: BlockView) -> ArrayGroup:
        """Return the block's sample arrays, reallocated if this round's sample does not fit."""
        block, is_reweighted = view.block, bool(self.request.gradient_factor)
        required_capacity = block.n_sampled_rows + SAMPLE_PADDING
        if block.sample:
            (current_capacity,), _ = block.sample.specs["row_indices"]
            if required_capacity <= current_capacity:
                return block.sample

        headroom = 0.02 * block.n_sampled_rows + 4 * math.sqrt(block.n_sampled_rows)  # the size varies by round
        capacity = _CAPACITY_MULTIPLE * math.ceil((required_capacity + headroom) / _CAPACITY_MULTIPLE)
        n_outputs = len(view.gradients)
        hessians = view.get_hessians_or_weights(self.request.uses_hessians)
        block.sample = None  # frees its memory first
        block.sample = self.shard_state.store.allocate(
            {
                "row_indices": ((capacity,), np.uint32),
                "bin_indices": ((capacity, self.shard_state.spec.layout.row_bytes), np.uint8),
                "gradients": ((n_outputs, capacity), np.float64),
                "node_ids": ((n_outputs, capacity), np.uint32),
                "hessians": ((len(hessians), capacity if is_reweighted or hessians.size else 0), np.float64),
                "probabilities": ((capacity if is_reweighted else 0,), np.float64),
            }
        )
        return block.sample


class GatherSampleGradientsHandler(Handler[GatherSampleGradients, SampleBounds]):
    """Fills each block's `RowSample` with this round's gradients and hessians, and moves its rows to the roots."""

    @override
    def process_binned_block(self, view: BlockView) -> SampleBounds:
        sample = view.sample
        reset_node_ids(sample.node_ids)
        max_gradient = Max(
            copy_weighted_values(view.gradients, sample.row_indices, sample.probabilities, sample.gradients)
        )
        if not sample.hessians.size:
            return SampleBounds(max_gradient, None)
        hessians = view.get_hessians_or_weights(self.request.uses_hessians)
        max_hessian = Max(copy_weighted_values(hessians, sample.row_indices, sample.probabilities, sample.hessians))
        return SampleBounds(max_gradient, max_hessian)
