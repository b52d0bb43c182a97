"""SIMD intrinsics for masks: bitvectors with one bit for each row of a 512-row tile.

A mask is a value that kernels keep in vector registers. LLVM lowers its operations to the widest vectors that the
processor has. In memory, masks are the rows of a C-contiguous uint64 array of shape (masks, MASK_WORDS), and row `r`
of the tile is bit `r % 64` of word `r // 64`.

A `tile` argument is a contiguous integer array of TILE_ROWS items. All of them are accessed, even in a partial tile.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import models, register_model

from dgbt.kernels.numba_compat import get_array_data, intrinsic

_WORD_BITS = 64
TILE_ROWS = 512
MASK_WORDS = TILE_ROWS // _WORD_BITS

_LLVM_WORD = ir.IntType(_WORD_BITS)
_LLVM_MASK = ir.VectorType(_LLVM_WORD, MASK_WORDS)
_LLVM_FLAGS = ir.VectorType(ir.IntType(1), _WORD_BITS)  # one word of a mask as 64 booleans


class _MaskType(types.Type):  # type: ignore[misc]
    """The Numba type of a mask in registers."""


_MASK_TYPE = _MaskType("Mask")
register_model(_MaskType)(lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, _LLVM_MASK))


def _emit_vector_pointer(context: Any, builder: Any, array_type: Any, array: Any, n_lanes: int) -> Any:
    """Emit a pointer that addresses a contiguous array as vectors of `n_lanes` items."""
    vector_type = ir.VectorType(context.get_data_type(array_type.dtype), n_lanes)
    return builder.bitcast(get_array_data(context, builder, array_type, array), vector_type.as_pointer())


def _emit_broadcast(builder: Any, scalar: Any) -> Any:
    """Emit a vector that has `scalar` in each of 64 lanes."""
    zeros = ir.VectorType(scalar.type, _WORD_BITS)(None)
    first_lane = builder.insert_element(zeros, scalar, _LLVM_WORD(0))
    lane_zero_indices = ir.VectorType(ir.IntType(32), _WORD_BITS)(None)
    return builder.shuffle_vector(first_lane, zeros, lane_zero_indices)


def _make_predicate_generator(emit_predicate: Callable[[Any, Any, Any], Any]) -> Callable[..., Any]:
    """Return the code generator of an intrinsic `(tile, scalar) -> mask` that applies a predicate to every row.

    `emit_predicate(builder, items, operand)` emits 64 booleans from 64 items and the broadcast scalar.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        tile, scalar = arguments
        vectors = _emit_vector_pointer(context, builder, signature.args[0], tile, _WORD_BITS)
        operand = _emit_broadcast(builder, scalar)
        mask = _LLVM_MASK(None)
        for word_index in map(_LLVM_WORD, range(MASK_WORDS)):
            items = builder.load(builder.gep(vectors, [word_index]), align=1)
            flags = emit_predicate(builder, items, operand)
            mask = builder.insert_element(mask, builder.bitcast(flags, _LLVM_WORD), word_index)
        return mask

    return generate_code


@intrinsic
def compare_le(_typing_context: Any, tile: Any, threshold: Any) -> Any:
    """Return the mask of the rows in which `tile[row] <= threshold`, compared as signed integers."""

    def emit_predicate(builder: Any, items: Any, thresholds: Any) -> Any:
        return builder.icmp_signed("<=", items, thresholds)

    return _MASK_TYPE(tile, tile.dtype), _make_predicate_generator(emit_predicate)


@intrinsic
def match_bits(_typing_context: Any, tile: Any, bits: Any) -> Any:
    """Return the mask of the rows in which `tile[row] & bits` is nonzero."""

    def emit_predicate(builder: Any, items: Any, operand: Any) -> Any:
        return builder.icmp_unsigned("!=", builder.and_(items, operand), items.type(None))

    return _MASK_TYPE(tile, tile.dtype), _make_predicate_generator(emit_predicate)


@intrinsic
def set_bits(_typing_context: Any, tile: Any, mask: Any, bits: Any) -> Any:
    """Apply `tile[row] |= bits` to each row that is set in `mask`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        tile_value, mask_value, bits_value = arguments
        vectors = _emit_vector_pointer(context, builder, signature.args[0], tile_value, _WORD_BITS)
        operand = _emit_broadcast(builder, bits_value)
        for word_index in map(_LLVM_WORD, range(MASK_WORDS)):
            flags = builder.bitcast(builder.extract_element(mask_value, word_index), _LLVM_FLAGS)
            pointer = builder.gep(vectors, [word_index])
            items = builder.or_(builder.load(pointer, align=1), builder.select(flags, operand, operand.type(None)))
            builder.store(items, pointer, align=1)

    return types.void(tile, _MASK_TYPE, tile.dtype), generate_code


@intrinsic
def load_mask(_typing_context: Any, masks: Any, index: Any) -> Any:
    """Return `masks[index]`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array, mask_index = arguments
        vectors = _emit_vector_pointer(context, builder, signature.args[0], array, MASK_WORDS)
        return builder.load(builder.gep(vectors, [mask_index]), align=1)

    return _MASK_TYPE(masks, types.intp), generate_code


@intrinsic
def store_mask(_typing_context: Any, masks: Any, index: Any, mask: Any) -> Any:
    """Write `mask` to `masks[index]`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        array, mask_index, mask_value = arguments
        vectors = _emit_vector_pointer(context, builder, signature.args[0], array, MASK_WORDS)
        builder.store(mask_value, builder.gep(vectors, [mask_index]), align=1)

    return types.void(masks, types.intp, _MASK_TYPE), generate_code


@intrinsic
def make_constant_mask(_typing_context: Any, value: Any) -> Any:
    """Return the mask of all rows if `value` is true, and of no rows otherwise."""

    def generate_code(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.select(arguments[0], _LLVM_MASK([-1] * MASK_WORDS), _LLVM_MASK(None))

    return _MASK_TYPE(types.boolean), generate_code


@intrinsic
def mask_and(_typing_context: Any, first: Any, second: Any) -> Any:
    """Return `first & second`."""

    def generate_code(_context: Any, builder: Any, _signature: Any, masks: Any) -> Any:
        return builder.and_(*masks)

    return _MASK_TYPE(_MASK_TYPE, _MASK_TYPE), generate_code


@intrinsic
def mask_or(_typing_context: Any, first: Any, second: Any) -> Any:
    """Return `first | second`."""

    def generate_code(_context: Any, builder: Any, _signature: Any, masks: Any) -> Any:
        return builder.or_(*masks)

    return _MASK_TYPE(_MASK_TYPE, _MASK_TYPE), generate_code


@intrinsic
def mask_and_not(_typing_context: Any, first: Any, second: Any) -> Any:
    """Return `first & ~second`."""

    def generate_code(_context: Any, builder: Any, _signature: Any, masks: Any) -> Any:
        return builder.and_(masks[0], builder.not_(masks[1]))

    return _MASK_TYPE(_MASK_TYPE, _MASK_TYPE), generate_code
