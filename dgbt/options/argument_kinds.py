"""The text syntax of each option's value, derived from the option's type annotation."""

from collections.abc import Iterator
from enum import Enum
from pathlib import Path
from types import NoneType
from typing import Annotated, Any, Literal, Union, get_args, get_origin


class ArgumentKind(Enum):
    """A syntax that `dgbt.options.parsing` implements. Each value is the placeholder that `--help` shows."""

    BOOLEAN = "[true|false]"
    SCALAR = "VALUE"  # a number, `none` or a keyword
    STRING = "TEXT"  # never converted
    COLUMN_VALUE = "CODE"  # a scalar, or a string in quotes
    DATA = "DATA"  # a URL per occurrence
    NAMES = "NAME,..."
    NAME_GROUPS = "NAME,NAME,..."  # a list of names per occurrence
    MAPPING = "KEY=VALUE,..."
    FILTERS = "CONDITIONS"


# These options are annotated with `Any`, which does not determine their syntax.
_KIND_BY_OPTION = {
    "filters": ArgumentKind.FILTERS,
    "valid": ArgumentKind.DATA,
    "analysis_code": ArgumentKind.COLUMN_VALUE,
}


def get_argument_kind(name: str, annotation: Any) -> ArgumentKind:
    """Return the syntax of the option `name`, whose type is `annotation`."""
    if name in _KIND_BY_OPTION:
        return _KIND_BY_OPTION[name]
    for member in _iterate_union_members(annotation):
        if get_origin(member) is dict:
            return ArgumentKind.MAPPING
        if get_origin(member) is list:
            (item_type,) = get_args(member)
            return ArgumentKind.NAME_GROUPS if get_origin(item_type) is list else ArgumentKind.NAMES
        if member is bool:
            return ArgumentKind.BOOLEAN
        if member in (str, Path, Any):
            return ArgumentKind.STRING
    return ArgumentKind.SCALAR


def get_choices(annotation: Any) -> list[str]:
    """Return the values of `annotation` if it allows only literals and None, or else an empty list."""
    members = [member for member in _iterate_union_members(annotation) if member is not NoneType]
    if any(get_origin(member) is not Literal for member in members):
        return []
    return [str(choice) for member in members for choice in get_args(member)]


def _iterate_union_members(annotation: Any) -> Iterator[Any]:
    """Yield the types of a union, or the type itself, without `Annotated` wrappers."""
    if get_origin(annotation) is Annotated:
        yield from _iterate_union_members(get_args(annotation)[0])
    elif get_origin(annotation) is Union:
        for member in get_args(annotation):
            yield from _iterate_union_members(member)
    else:
        yield annotation
