"""The innermost loop of histogram building, as LLVM IR: add one row's packed gradient to a bin of each bundle.

The three `add_to_*` intrinsics differ only in how they read a bundle's value. They have these parameters in common:

- `packed_bins`, `first_bin`: the bins to update, and the index at which those of the first bundle start.
- `packed_gradients`, `index`: `packed_gradients[index]` is the value to add. It is one int64, or a vector of two.
- `bin_indices`, `row_offset`: the block's bytes, and the offset of the row in them.
- `n_bundles`: the number of bundles to update, at most BUNDLES_PER_PASS.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types

from dgbt.kernels.intrinsics import I8, I16, I32, I64, emit_item_pointer, emit_unaligned_load
from dgbt.kernels.numba_compat import alloca_once_value, get_array_data, intrinsic

BUNDLES_PER_PASS = 32
HISTOGRAM_STRIDE = 264  # packed bins per one-byte bundle; with 256, bin 0 of every bundle would map to one cache set

_INDEX = types.uint64
# The positions of the array arguments. The first three are each followed by an index.
_PACKED_BINS, _PACKED_GRADIENTS, _BIN_INDICES, _BYTE_OFFSETS, _BIN_OFFSETS = 0, 2, 4, 6, 7


def _emit_item_load(builder: Any, pointer: Any, index: int) -> Any:
    """Emit a load of `pointer[index]`."""
    return builder.load(builder.gep(pointer, [I64(index)]))


def _emit_narrow_bin_pointer(builder: Any, first_bin_pointer: Any, k: int, value: Any) -> Any:
    """Emit the address of the packed bin for `value` in one-byte bundle number `k` of a pass."""
    return builder.gep(builder.gep(first_bin_pointer, [value]), [I64(k * HISTOGRAM_STRIDE)])


def _emit_unrolled_additions(
    context: Any, builder: Any, signature: Any, arguments: Any, emit_bin_pointer: Callable[[Any, int], Any]
) -> None:
    """Emit `*emit_bin_pointer(first_bin_pointer, k) += packed_gradient` for k from `n_bundles - 1` down to 0.

    A switch jumps into the fully unrolled sequence, because a loop's counter and loads would slow every addition.
    """
    is_one_word = signature.args[_PACKED_GRADIENTS].ndim == 1
    packed_type = I64 if is_one_word else ir.VectorType(I64, 2)
    first_bin_pointer = emit_item_pointer(context, builder, signature, arguments, _PACKED_BINS, packed_type)
    gradient_pointer = emit_item_pointer(context, builder, signature, arguments, _PACKED_GRADIENTS, packed_type)
    packed_gradient = builder.load(gradient_pointer, align=8)

    blocks = [builder.append_basic_block() for _ in range(BUNDLES_PER_PASS + 1)]  # blocks[n] has n additions left
    switch = builder.switch(arguments[-1], blocks[0])
    for k in reversed(range(BUNDLES_PER_PASS)):
        switch.add_case(I64(k + 1), blocks[k + 1])
        builder.position_at_end(blocks[k + 1])
        bin_pointer = emit_bin_pointer(first_bin_pointer, k)
        builder.store(builder.add(builder.load(bin_pointer, align=8), packed_gradient), bin_pointer, align=8)
        builder.branch(blocks[k])
    builder.position_at_end(blocks[0])


@intrinsic
def add_to_adjacent_bundles(
    _typing_context: Any,
    packed_bins: Any,
    first_bin: Any,
    packed_gradients: Any,
    index: Any,
    bin_indices: Any,
    row_offset: Any,
    n_bundles: Any,
) -> Any:
    """Add to `packed_bins[first_bin + k * HISTOGRAM_STRIDE + bin_indices[row_offset + k]]` for each bundle k.

    Loads are the bottleneck, so it loads four bundles at a time. It may read up to 4 bytes past the last one.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        row_pointer = emit_item_pointer(context, builder, signature, arguments, _BIN_INDICES)
        # The switch may enter in the middle of the last group of four, so that group is loaded before it.
        last_group_offset = builder.and_(arguments[-1], I64(-4))
        four_values = alloca_once_value(builder, emit_unaligned_load(builder, row_pointer, last_group_offset, I32))

        def emit_bin_pointer(first_bin_pointer: Any, k: int) -> Any:
            if k % 4 == 3:
                builder.store(emit_unaligned_load(builder, row_pointer, I64(k - 3), I32), four_values)
            value = builder.and_(builder.lshr(builder.load(four_values), I64(8 * (k % 4))), I64(0xFF))
            return _emit_narrow_bin_pointer(builder, first_bin_pointer, k, value)

        _emit_unrolled_additions(context, builder, signature, arguments, emit_bin_pointer)

    return types.void(packed_bins, _INDEX, packed_gradients, _INDEX, bin_indices, _INDEX, _INDEX), generate_code


@intrinsic
def add_to_scattered_bundles(
    _typing_context: Any,
    packed_bins: Any,
    first_bin: Any,
    packed_gradients: Any,
    index: Any,
    bin_indices: Any,
    row_offset: Any,
    byte_offsets: Any,
    n_bundles: Any,
) -> Any:
    """Add to `packed_bins[first_bin + k * HISTOGRAM_STRIDE + bin_indices[row_offset + byte_offsets[k]]]` for each k."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        row_pointer = emit_item_pointer(context, builder, signature, arguments, _BIN_INDICES)
        byte_offsets_pointer = get_array_data(context, builder, byte_offsets, arguments[_BYTE_OFFSETS])

        def emit_bin_pointer(first_bin_pointer: Any, k: int) -> Any:
            byte_offset = _emit_item_load(builder, byte_offsets_pointer, k)
            value = emit_unaligned_load(builder, row_pointer, byte_offset, I8)
            return _emit_narrow_bin_pointer(builder, first_bin_pointer, k, value)

        _emit_unrolled_additions(context, builder, signature, arguments, emit_bin_pointer)

    argument_types = packed_bins, _INDEX, packed_gradients, _INDEX, bin_indices, _INDEX, byte_offsets, _INDEX
    return types.void(*argument_types), generate_code


@intrinsic
def add_to_wide_bundles(
    _typing_context: Any,
    packed_bins: Any,
    first_bin: Any,
    packed_gradients: Any,
    index: Any,
    bin_indices: Any,
    row_offset: Any,
    byte_offsets: Any,
    bin_offsets: Any,
    n_bundles: Any,
) -> Any:
    """Add to `packed_bins[first_bin + bin_offsets[k] + value]` for each bundle k.

    `value` is the uint16 at `bin_indices[row_offset + byte_offsets[k]]`.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        row_pointer = emit_item_pointer(context, builder, signature, arguments, _BIN_INDICES)
        byte_offsets_pointer = get_array_data(context, builder, byte_offsets, arguments[_BYTE_OFFSETS])
        bin_offsets_pointer = get_array_data(context, builder, bin_offsets, arguments[_BIN_OFFSETS])

        def emit_bin_pointer(first_bin_pointer: Any, k: int) -> Any:
            byte_offset = _emit_item_load(builder, byte_offsets_pointer, k)
            bin_offset = _emit_item_load(builder, bin_offsets_pointer, k)
            value = emit_unaligned_load(builder, row_pointer, byte_offset, I16)
            return builder.gep(first_bin_pointer, [builder.add(bin_offset, value)])

        _emit_unrolled_additions(context, builder, signature, arguments, emit_bin_pointer)

    argument_types = packed_bins, _INDEX, packed_gradients, _INDEX, bin_indices, _INDEX, byte_offsets, bin_offsets
    return types.void(*argument_types, _INDEX), generate_code


@intrinsic
def load_packed_word(_typing_context: Any, packed_bins: Any, index: Any, word: Any) -> Any:
    """Return int64 number `word` of `packed_bins[index]`, whether bins have one word or two.

    Unlike with ordinary indexing the stride is a compile-time constant, without which no loop over bins vectorizes.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bin_type = ir.ArrayType(I64, packed_bins.ndim)
        bin_pointer = emit_item_pointer(context, builder, signature, arguments, item_type=bin_type)
        return builder.load(builder.gep(bin_pointer, [I64(0), arguments[2]]))

    return types.int64(packed_bins, types.int64, types.int64), generate_code
