"""Every private or undocumented name of Numba that dgbt uses.

No other module imports from `numba.core`, `numba.cpython` or `numba.misc`, or uses a private attribute or option of
Numba. `tests/kernels/test_numba_compat.py` checks each name, so a Numba release that drops one fails there by name.
"""

import pickle
from collections.abc import Callable
from typing import Any

import numba
from numba import extending
from numba.core import compiler, serialize, sigutils
from numba.core.caching import NullCache
from numba.core.cgutils import alloca_once_value, get_or_insert_function, memset
from numba.core.runtime import rtsys
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.misc.appdirs import user_cache_dir

__all__ = [
    "NullCache",
    "alloca_once_value",
    "deserialize_compile_result",
    "get_array_data",
    "get_array_nbytes",
    "get_compiler_fingerprint",
    "get_or_insert_function",
    "get_target_context",
    "get_type_names",
    "has_process_addresses",
    "initialize_runtime",
    "intrinsic",
    "make_jit_options",
    "memset",
    "serialize_compile_result",
    "set_dispatcher_cache",
    "trailing_zeros",
    "user_cache_dir",
]

# This decorator is public. It is here for its annotation, without which mypy rejects every function that it decorates.
intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = extending.intrinsic


def make_jit_options(*, counts_references: bool, is_callable_from_python: bool) -> dict[str, bool]:
    """Return the undocumented `njit` options that omit code which a function does not need.

    Without `counts_references` the function cannot allocate arrays. The C callback wrapper is always omitted.
    """
    return {"_nrt": counts_references, "no_cpython_wrapper": not is_callable_from_python, "no_cfunc_wrapper": True}


def set_dispatcher_cache(dispatcher: Any, cache: NullCache) -> None:
    """Make the `njit` function `dispatcher` load and save its machine code through `cache`."""
    dispatcher._cache = cache


def initialize_runtime(context: Any) -> None:
    """Initialize Numba's memory allocator, which is all that cached machine code needs.

    Numba's cache refreshes the whole target `context` instead, which imports the compiler.
    """
    rtsys.initialize(context)


def serialize_compile_result(compile_result: Any) -> bytes:
    """Return the machine code and metadata of one compiled signature as a pickle."""
    return bytes(serialize.dumps(compile_result._reduce()))


def deserialize_compile_result(pickled: bytes, context: Any) -> Any:
    """Load the output of `serialize_compile_result` into the target `context`."""
    return compiler.CompileResult._rebuild(context, *pickle.loads(pickled))


def has_process_addresses(compile_result: Any) -> bool:
    """Return whether the machine code contains addresses that are valid only in this process."""
    return bool(compile_result.library.has_dynamic_globals)


def get_target_context(compile_result: Any) -> Any:
    """Return the target context that `compile_result` was compiled in."""
    return compile_result.target_context


def get_type_names(signature: Any) -> list[str]:
    """Return the names of the argument types in `signature`."""
    argument_types, _ = sigutils.normalize_signature(signature)
    return [str(argument_type) for argument_type in argument_types]


def get_compiler_fingerprint(context: Any) -> tuple[Any, ...]:
    """Return the target triple, CPU name and CPU features of `context`, and the settings that affect machine code."""
    return *context.codegen().magic_tuple(), int(numba.config.OPT), bool(numba.config.BOUNDSCHECK)


def get_array_data(context: Any, builder: Any, array_type: Any, array: Any) -> Any:
    """Return the LLVM pointer to the first item of `array`, in an intrinsic's code generator."""
    return context.make_array(array_type)(context, builder, array).data


def get_array_nbytes(context: Any, builder: Any, array_type: Any, array: Any) -> Any:
    """Return the size of `array` in bytes as an LLVM value, in an intrinsic's code generator."""
    fields = context.make_array(array_type)(context, builder, array)
    return builder.mul(fields.nitems, fields.itemsize)
