"""Parses option values from the text of a command line or a job file. The option classes validate the results.

Any list or mapping can also be written as a JSON or Python literal.
"""

import ast
import csv
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from dgbt.errors import OptionError
from dgbt.options.argument_kinds import ArgumentKind, get_argument_kind
from dgbt.options.base import BaseOptions

type Condition = tuple[str, Any, Any]  # column, operator, value
type Disjunction = list[list[Condition]]  # a row passes if it meets all conditions of any inner list

_KEYWORD_VALUES = {"true": True, "false": False, "none": None, "null": None}
_INTEGER_PATTERN = re.compile(r"[+-]?(0|[1-9]\d*(_\d+)*)")  # an identifier with a leading zero, 01234, stays a string
_FLOAT_PATTERN = re.compile(r"[+-]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][+-]?\d+)?")
_QUOTED_STRING = r"""(?:"[^"]*"|'[^']*')"""
_LIST_ITEM_PATTERN = re.compile(rf"\s*{_QUOTED_STRING}|[^,]+")
_CONDITION_PATTERN = re.compile(
    rf"""
    \s* (?P<column> {_QUOTED_STRING} | [^<>=!"']+? )
    (?: # Either a membership test, such as: in (EU, US)
        \s+ (?P<membership> in | not\s+in )
        \s* [(\[] (?P<values> (?: {_QUOTED_STRING} | [^"')\]] )* ) [)\]]
      | # or a comparison, such as: >= 2024
        \s* (?P<comparison> [<>=!]= | [<>=] )
        \s* (?P<value> {_QUOTED_STRING} | [^<>=!"',&|\s] [^<>=!"',&|]*? )
    )
    # Then the end of the text, or the separator from the next condition.
    (?: \s*\Z | \s*, | \s+ (?P<connective> and | or ) \s )
    """,
    re.VERBOSE | re.IGNORECASE,
)


def parse_option(options_class: type[BaseOptions], name: str, texts: Sequence[str]) -> Any:
    """Return the value of the option `name` from `texts`, which has the argument of each of its occurrences.

    Lists, mappings and filters accumulate over the occurrences. For any other value, the last one applies.
    """
    match get_argument_kind(name, options_class.model_fields[name].annotation):
        case ArgumentKind.BOOLEAN | ArgumentKind.SCALAR:
            return _parse_scalar(texts[-1])
        case ArgumentKind.STRING:
            return texts[-1]
        case ArgumentKind.COLUMN_VALUE:
            return _parse_quoted_or_scalar(texts[-1])
        case ArgumentKind.DATA:
            return texts[0] if len(texts) == 1 else list(texts)
        case ArgumentKind.NAMES:
            return parse_names(texts)
        case ArgumentKind.NAME_GROUPS:
            return _parse_name_groups(texts)
        case ArgumentKind.MAPPING:
            return _parse_mapping(texts)
        case ArgumentKind.FILTERS:
            return parse_filters(texts)


def parse_names(texts: Sequence[str]) -> list[str]:
    """Return the names in `texts`. A text is one name, comma-separated names quoted as in CSV, or a list literal."""
    names = []
    for text in texts:
        literal = _parse_collection_literal(text)
        if _is_list_of(literal, str):
            names += literal
        elif "," in text:
            names += _split_csv_fields(text)
        else:
            names.append(text)
    return names


def parse_filters(texts: Sequence[str]) -> list[Any] | None:
    """Return filters in Arrow's format that require all of `texts`. Raises OptionError if one is malformed."""
    return combine_filters(*(_parse_collection_literal(text) or _parse_conditions(text) for text in texts))


def combine_filters(*operands: list[Any] | None) -> list[Any] | None:
    """Return the conjunction of filters in Arrow's format, or None if all `operands` are empty."""
    disjunction: Disjunction = [[]]
    for filters in operands:
        if filters:
            disjunction = [left + right for left in disjunction for right in normalize_filters(filters)]
    if len(disjunction) > 1:
        return disjunction
    return disjunction[0] or None


def normalize_filters(filters: Any) -> Disjunction:
    """Convert one condition, a list of conditions, or a list of such lists to disjunctive normal form.

    Tuples and lists are interchangeable at every level. Raises OptionError if `filters` has any other structure.
    """
    for disjunction in (filters, [filters], [[filters]]):
        if _is_nonempty_sequence(disjunction) and all(map(_is_conjunction, disjunction)):
            return [[tuple(condition) for condition in conjunction] for conjunction in disjunction]
    raise OptionError(f"Option filters={filters!r} is not valid: write each condition as [column, operator, value].")


def _is_conjunction(value: Any) -> bool:
    return _is_nonempty_sequence(value) and all(map(_is_condition, value))


def _is_condition(value: Any) -> bool:
    return _is_nonempty_sequence(value) and len(value) == 3 and isinstance(value[0], str)


def _is_nonempty_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) > 0


def _is_list_of(value: Any, item_type: type) -> bool:
    return isinstance(value, list) and all(isinstance(item, item_type) for item in value)


def _parse_conditions(text: str) -> Disjunction:
    """Parse conditions that are joined by `and`, a comma, or `or`, which has the lowest precedence."""
    disjunction: Disjunction = [[]]
    position = 0
    while match := _CONDITION_PATTERN.match(text, position):
        disjunction[-1].append(_build_condition(match))
        position = match.end()
        if position == len(text):
            return disjunction
        if (match["connective"] or "").lower() == "or":
            disjunction.append([])
    raise OptionError(
        f"Option filters={text!r} is not valid from {text[position:]!r}: write conditions such as "
        "year >= 2024 and region in (EU, US), and quote names and values that contain operators or commas."
    )


def _build_condition(match: re.Match[str]) -> Condition:
    column = match["column"][1:-1] if _is_quoted(match["column"]) else match["column"]
    if match["membership"]:
        operator = " ".join(match["membership"].lower().split())
        items = _LIST_ITEM_PATTERN.findall(match["values"])
        return column, operator, [_parse_quoted_or_scalar(item.strip()) for item in items]
    operator = "==" if match["comparison"] == "=" else match["comparison"]
    return column, operator, _parse_quoted_or_scalar(match["value"])


def _parse_mapping(texts: Sequence[str]) -> Any:
    mapping: dict[Any, Any] = {}
    for text in texts:
        literal = _parse_collection_literal(text)
        if isinstance(literal, dict):
            mapping |= literal
            continue
        for field in _split_csv_fields(text):
            key, separator, value = field.partition("=")
            if not separator:
                return _parse_scalar(text)  # a keyword such as `balanced`, or an error that validation reports
            mapping[key.strip()] = _parse_quoted_or_scalar(value.strip())
    return mapping


def _parse_name_groups(texts: Sequence[str]) -> list[list[str]]:
    groups = []
    for text in texts:
        literal = _parse_collection_literal(text)
        if _is_list_of(literal, list):
            groups += literal
        else:
            groups.append(parse_names([text]))
    return groups


def _parse_scalar(text: str) -> int | float | bool | str | None:
    if _INTEGER_PATTERN.fullmatch(text):
        return int(text)
    if _FLOAT_PATTERN.fullmatch(text):
        return float(text)
    return _KEYWORD_VALUES.get(text.lower(), text)


def _parse_quoted_or_scalar(text: str) -> int | float | bool | str | None:
    return text[1:-1] if _is_quoted(text) else _parse_scalar(text)


def _is_quoted(text: str) -> bool:
    return re.fullmatch(_QUOTED_STRING, text) is not None


def _split_csv_fields(text: str) -> list[str]:
    rows = csv.reader(text.splitlines(), skipinitialspace=True)
    return [field for row in rows for field in row if field]


def _parse_collection_literal(text: str) -> Any:
    """Return the value of a JSON or Python literal that starts with a bracket, or None for any other text."""
    if text.lstrip().startswith(("[", "{", "(")):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError):
                return parse(text.strip())
    return None
