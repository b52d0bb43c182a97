"""Memory operations that Numba does not provide, written as LLVM IR.

An intrinsic receives the Numba types of its arguments, and returns its signature and a code generator. Every index is
an unchecked offset in items from the start of an array's data, whatever the array's shape.
"""

from typing import Any

from llvmlite import ir
from numba import types

from dgbt.kernels.numba_compat import get_array_data, get_array_nbytes, get_or_insert_function, intrinsic, memset

I8 = ir.IntType(8)
I16 = ir.IntType(16)
I32 = ir.IntType(32)
I64 = ir.IntType(64)


def emit_item_pointer(
    context: Any, builder: Any, signature: Any, arguments: Any, position: int = 0, item_type: Any = None
) -> Any:
    """Emit the address of `array[index]`, where `array` is the argument at `position` and `index` the next one.

    With `item_type`, the array is reinterpreted as an array of that LLVM type.
    """
    data = get_array_data(context, builder, signature.args[position], arguments[position])
    if item_type:
        data = builder.bitcast(data, item_type.as_pointer())
    return builder.gep(data, [arguments[position + 1]])


def emit_unaligned_load(builder: Any, byte_pointer: Any, byte_offset: Any, integer_type: Any) -> Any:
    """Emit a load of an unsigned `integer_type` at `byte_pointer + byte_offset`, extended to 64 bits."""
    pointer = builder.bitcast(builder.gep(byte_pointer, [byte_offset]), integer_type.as_pointer())
    return builder.zext(builder.load(pointer, align=1), I64)


@intrinsic
def prefetch(_typing_context: Any, array: Any, index: Any) -> Any:
    """Start loading `array[index]` into the cache. An index that is out of bounds is harmless."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        function_type = ir.FunctionType(ir.VoidType(), [I8.as_pointer(), I32, I32, I32])
        function = get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        address = builder.bitcast(emit_item_pointer(context, builder, signature, arguments), I8.as_pointer())
        for_reading, max_locality, data_cache = I32(0), I32(3), I32(1)
        builder.call(function, [address, for_reading, max_locality, data_cache])

    return types.void(array, types.uint64), generate_code


@intrinsic
def load_uint16(_typing_context: Any, array: Any, index: Any) -> Any:
    """Return the little-endian uint16 that starts at byte `index` of a uint8 `array`, at any alignment."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return emit_unaligned_load(builder, emit_item_pointer(context, builder, signature, arguments), I64(0), I16)

    return types.uint64(array, types.uint64), generate_code


@intrinsic
def copy_word(_typing_context: Any, destination: Any, destination_index: Any, source: Any, source_index: Any) -> Any:
    """Copy 8 bytes from `source[source_index]` to `destination[destination_index]`, at any alignment."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        destination_pointer = emit_item_pointer(context, builder, signature, arguments, 0)
        source_pointer = emit_item_pointer(context, builder, signature, arguments, 2)
        word = builder.load(builder.bitcast(source_pointer, I64.as_pointer()), align=1)
        builder.store(word, builder.bitcast(destination_pointer, I64.as_pointer()), align=1)

    return types.void(destination, types.uint64, source, types.uint64), generate_code


@intrinsic
def fill_zeros(_typing_context: Any, array: Any) -> Any:
    """Set a C-contiguous `array` to zero with `memset`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = get_array_data(context, builder, array, arguments[0])
        memset(builder, data, get_array_nbytes(context, builder, array, arguments[0]), 0)

    return (types.void(array), generate_code) if array.layout == "C" else None


@intrinsic
def exchange_atomic(_typing_context: Any, array: Any, index: Any, value: Any) -> Any:
    """Atomically replace the int32 `array[index]` with `value` and return the old value. This acquires a spin lock."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = emit_item_pointer(context, builder, signature, arguments)
        return builder.atomic_rmw("xchg", pointer, arguments[2], "acq_rel")

    return types.int32(array, types.uint64, types.int32), generate_code


@intrinsic
def store_atomic(_typing_context: Any, array: Any, index: Any, value: Any) -> Any:
    """Store `value` in the int32 `array[index]` with release ordering. This releases a spin lock.

    Unlike `exchange_atomic`, it does not stall until the preceding stores are complete.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store_atomic(arguments[2], emit_item_pointer(context, builder, signature, arguments), "release", 4)

    return types.void(array, types.uint64, types.int32), generate_code
