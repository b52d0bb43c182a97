"""Logging of kernel compilation, which tells the user why a first fit is slow."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

logger = logging.getLogger(__name__)

_compilation_count = 0
_unlogged_scopes: set[object] = set()  # one token for each active `log_first_compilation` that has not logged yet


@contextmanager
def log_first_compilation() -> Iterator[None]:
    """Log one INFO record if any kernel is compiled inside the `with` block."""
    token = object()
    _unlogged_scopes.add(token)
    try:
        yield
    finally:
        _unlogged_scopes.discard(token)


def record_compilation() -> None:
    """Count a compilation in this process, or one that a worker has reported, and log it if it is the first."""
    global _compilation_count
    _compilation_count += 1
    if _unlogged_scopes:
        _unlogged_scopes.clear()
        logger.info("Compiling kernels for this processor. Later runs reuse them.")


def get_compilation_count() -> int:
    """Return the number of compilations that this process has recorded."""
    return _compilation_count
