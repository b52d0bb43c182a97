"""The array type of kernel signatures, and read-only views that minimize the number of compiled signatures."""

from typing import Any

from numpy.typing import NDArray

type Array = NDArray[Any]


def as_read_only(array: Array) -> Array:
    """Return a read-only view of `array`.

    Numba compiles read-only and writable arrays separately. Arrow's arrays are read-only, so passing all others as
    read-only too avoids a second compilation.
    """
    view = array.view()
    view.flags.writeable = False
    return view
