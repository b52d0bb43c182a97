"""The private names of Numba that `numba_compat` uses. A release that drops one fails the test that names it.

This module does not import `numba_compat`, so that it still runs when that import fails.
"""

import pkgutil
import re
from pathlib import Path

import numba
import pytest

import dgbt

PRIVATE_NAMES = [
    "numba.core.base:BaseContext.make_array",
    "numba.core.caching:NullCache.load_overload",
    "numba.core.caching:NullCache.save_overload",
    "numba.core.cgutils:alloca_once_value",
    "numba.core.cgutils:get_or_insert_function",
    "numba.core.cgutils:memset",
    "numba.core.codegen:CPUCodeLibrary.has_dynamic_globals",
    "numba.core.codegen:CPUCodegen.magic_tuple",
    "numba.core.compiler:CompileResult._rebuild",
    "numba.core.compiler:CompileResult._reduce",
    "numba.core.compiler:CompileResult.library",
    "numba.core.compiler:CompileResult.target_context",
    "numba.core.cpu:CPUContext.codegen",
    "numba.core.cpu:CPUTargetOptions._nrt",
    "numba.core.cpu:CPUTargetOptions.no_cfunc_wrapper",
    "numba.core.cpu:CPUTargetOptions.no_cpython_wrapper",
    "numba.core.runtime:rtsys.initialize",
    "numba.core.serialize:dumps",
    "numba.core.sigutils:normalize_signature",
    "numba.cpython.unsafe.numbers:trailing_zeros",
    "numba.misc.appdirs:user_cache_dir",
    "numba:config.BOUNDSCHECK",
    "numba:config.OPT",
]
PRIVATE_USE_PATTERN = re.compile(
    r"numba\.(core|cpython|misc|np)\b|\b(_nrt|_rebuild|_reduce|make_array|no_cfunc_wrapper|no_cpython_wrapper)\b"
)


@pytest.mark.parametrize("name", PRIVATE_NAMES)
def test_private_name_exists(name):
    pkgutil.resolve_name(name)


def test_dispatcher_has_private_cache_attribute():
    assert hasattr(numba.njit(lambda: 0), "_cache")


def test_private_names_appear_only_in_numba_compat():
    paths = Path(dgbt.__file__).parent.rglob("*.py")
    users = [path.name for path in paths if PRIVATE_USE_PATTERN.search(path.read_text(encoding="utf-8"))]
    assert users == ["numba_compat.py"]
