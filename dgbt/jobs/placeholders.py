"""The placeholders of a job file: `${VARIABLE}` in any string, and `{date}` in paths and filters."""

import os
import re
from collections.abc import Callable
from datetime import date, timedelta
from typing import Any

from dgbt.errors import OptionError

_VARIABLE_PATTERN = re.compile(r"\$\{(\w+)\}")
_PLACEHOLDER_PATTERN = re.compile(r"\{+[^{}]*\}+")
_DATE_PATTERN = re.compile(r"\{\s*date\s*(?:(?P<sign>[+-])\s*(?P<days>\d{1,5})\s*)?(?::(?P<format>[^{}]*%[^{}]*))?\}")


def substitute_variables(value: Any) -> Any:
    """Replace each `${VARIABLE}` in the strings of a TOML value. Raises OptionError if one is unset or empty."""

    def get_variable(match: re.Match[str]) -> str:
        name = match[1]
        if not os.environ.get(name):  # an empty value would turn "${LAKE}/loans" into "/loans"
            raise OptionError(f"The environment variable {name} is not set.")
        return os.environ[name]

    return _map_strings(value, lambda text: _VARIABLE_PATTERN.sub(get_variable, text))


def substitute_date(value: Any, run_date: date) -> Any:
    """Replace each date placeholder in the strings of a TOML value. Raises OptionError for other text in braces."""

    def format_date(placeholder: re.Match[str]) -> str:
        match = _DATE_PATTERN.fullmatch(placeholder[0])
        if not match:
            raise OptionError(f"Unknown placeholder {placeholder[0]}. Write {{date}}, {{date-7}} or {{date:%Y/%m/%d}}.")
        offset_days = int(match["sign"] + match["days"]) if match["days"] else 0
        return format(run_date + timedelta(days=offset_days), match["format"] or "")

    return _map_strings(value, lambda text: _PLACEHOLDER_PATTERN.sub(format_date, text))


def has_date_placeholder(text: str) -> bool:
    """Return whether `text` contains a date placeholder."""
    return _DATE_PATTERN.search(text) is not None


def _map_strings(value: Any, function: Callable[[str], str]) -> Any:
    match value:
        case dict():
            return {key: _map_strings(item, function) for key, item in value.items()}
        case list():
            return [_map_strings(item, function) for item in value]
        case str():
            return function(value)
        case _:
            return value
