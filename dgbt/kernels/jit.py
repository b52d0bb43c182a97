"""The decorators that compile kernels.

Every kernel follows these rules:

- It checks neither array bounds nor division by zero. Its docstring states what the caller must guarantee.
- It returns no array to Python, and writes to arrays that the caller passes instead. Numba runs Python code to box an
  array, and a KeyboardInterrupt in that code crashes the process.
- It uses no `fastmath`, so its floating-point results are the same on every processor.

Hot loops index with unsigned integers, because Numba adds a wraparound test to every index that might be negative.
They use explicit loops, because array expressions allocate temporaries and compile slowly.
"""

from collections.abc import Callable
from typing import Any, cast

from numba import njit
from numba.extending import register_jitable

from dgbt.kernels.cache import KernelCache
from dgbt.kernels.numba_compat import make_jit_options, set_dispatcher_cache


def jit_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` on its first call, release the GIL while it runs, and cache its machine code on disk."""
    return _make_cached_dispatcher(function, counts_references=True)


def jit_no_alloc[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a kernel that allocates no arrays, like `jit_kernel` but without reference counting.

    Reference counting costs two atomic operations for each slice.
    """
    return _make_cached_dispatcher(function, counts_references=False)


def jit_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only kernels call. LLVM inlines it, and it cannot allocate arrays."""
    options = make_jit_options(counts_references=False, is_callable_from_python=False)
    return cast(Function, njit(error_model="numpy", forceinline=True, **options)(function))


def jit_allocating[Function: Callable[..., Any]](function: Function) -> Function:
    """Register a function that allocates arrays, has kernels fill them, and returns them.

    It is compiled only where a kernel calls it. Called from Python it is interpreted, so Numba boxes no array.
    """
    options = make_jit_options(counts_references=True, is_callable_from_python=False)
    return cast(Function, register_jitable(error_model="numpy", **options)(function))


def _make_cached_dispatcher[Function: Callable[..., Any]](function: Function, *, counts_references: bool) -> Function:
    options = make_jit_options(counts_references=counts_references, is_callable_from_python=True)
    dispatcher = njit(nogil=True, error_model="numpy", **options)(function)
    set_dispatcher_cache(dispatcher, KernelCache(function))
    return cast(Function, dispatcher)
