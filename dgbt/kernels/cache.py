"""The disk cache of compiled kernels.

Numba's cache has an index file that concurrent processes can corrupt, ignores edits to imported modules, and fails
where no directory is writable. This cache stores each compiled signature in one file, which is written atomically and
named by a hash of everything that the machine code depends on.
"""

import hashlib
import re
import sys
import uuid
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import llvmlite
import numba
import numpy as np

from dgbt.kernels import numba_compat
from dgbt.kernels.compilation_log import record_compilation

_FROM_IMPORT_PATTERN = re.compile(rb"^from (dgbt\.[\w.]+) import", re.MULTILINE)


class KernelCache(numba_compat.NullCache):  # type: ignore[misc]
    """The cache of one kernel. Numba calls `load_overload` before it compiles a signature and `save_overload` after."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        # Hashed at import, because an upgrade may replace the source files before the kernel's first call.
        self._source_hash = _hash_sources(function.__module__)

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Return the cached compile result for `signature`, or None if its file is missing or corrupt."""
        numba_compat.initialize_runtime(context)
        try:
            pickled = zlib.decompress(self._get_path(signature, context).read_bytes())
        except OSError, zlib.error:
            record_compilation()
            return None
        return numba_compat.deserialize_compile_result(pickled, context)

    def save_overload(self, signature: Any, compile_result: Any) -> None:
        """Store `compile_result` for later processes, unless the cache directory is not writable."""
        if numba_compat.has_process_addresses(compile_result):
            return
        with suppress(OSError):
            path = self._get_path(signature, numba_compat.get_target_context(compile_result))
            temporary_path = path.with_suffix(f".{uuid.uuid4().hex}")
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                # zlib also adds the checksum by which `load_overload` detects corruption.
                temporary_path.write_bytes(zlib.compress(numba_compat.serialize_compile_result(compile_result)))
                temporary_path.replace(path)
            finally:
                temporary_path.unlink(missing_ok=True)

    def _get_path(self, signature: Any, context: Any) -> Path:
        function = self._function
        dependencies = (
            self._source_hash,
            (function.__module__, function.__qualname__, function.__code__.co_firstlineno),
            numba_compat.get_type_names(signature),
            numba_compat.get_compiler_fingerprint(context),
            (sys.implementation.cache_tag, numba.__version__, llvmlite.__version__, np.__version__),
        )
        digest = hashlib.sha256(repr(dependencies).encode()).hexdigest()[:32]
        return _get_cache_directory() / f"{function.__name__}-{digest}.kernel"


def _get_cache_directory() -> Path:
    directory = Path(numba.config.CACHE_DIR or numba_compat.user_cache_dir(), "dgbt")
    if str(directory).startswith("~"):
        raise FileNotFoundError(f"Cannot expand the cache directory {directory}: the user has no home directory.")
    return directory


@cache
def _hash_sources(module_name: str) -> str:
    """Hash a module's source and that of its dgbt imports, whose functions and constants are compiled into kernels."""
    module_names: set[str] = set()
    _collect_imports(module_name, module_names)
    return hashlib.sha256(b"".join(_read_source(name) for name in sorted(module_names))).hexdigest()


def _collect_imports(module_name: str, module_names: set[str]) -> None:
    """Add `module_name`, and every dgbt module that it imports directly or indirectly, to `module_names`."""
    module_names.add(module_name)
    module = sys.modules[module_name]
    imported_names = [name.decode() for name in _FROM_IMPORT_PATTERN.findall(_read_source(module_name))]
    # A package gains an attribute for each submodule that is loaded anywhere, so its attributes are not its imports.
    if not hasattr(module, "__path__"):
        imported_names += [value.__name__ for value in vars(module).values() if isinstance(value, ModuleType)]
    for name in imported_names:
        if name.startswith("dgbt.") and name not in module_names:
            _collect_imports(name, module_names)


@cache
def _read_source(module_name: str) -> bytes:
    module: Any = sys.modules[module_name]
    return bytes(module.__loader__.get_data(module.__file__))
