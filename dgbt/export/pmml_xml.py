"""Formatting of XML elements and values for the PMML exporter.

Elements are built as strings. `xml.etree` serializes recursively, which would limit the depth of the trees.
"""

from datetime import date, time
from xml.sax.saxutils import quoteattr

from dgbt.data.schema import Input
from dgbt.export.common import convert_levels_to_doubles

# The PMML data type of each column type that has one. Any other column is a "double" in `EXPORT_UNITS`.
DATA_TYPES = {"text": "string", "boolean": "boolean", "date": "date", "time": "time", "timestamp": "dateTime"}

TRUE_PREDICATE = "<True/>"


def format_value(value: object) -> str:
    """Return `value` in the lexical form of its XML Schema type, without escaping."""
    match value:
        case bool():
            return str(value).lower()
        case float():
            return str(value).replace("inf", "INF")
        case date() | time():
            return value.isoformat()
        case _:
            return str(value)


def format_levels(column: Input) -> list[str] | None:
    """Return the levels of `column` as PMML values, or None if it is not nominal."""
    if column.levels is None:
        return None
    levels = column.levels if column.type in DATA_TYPES else convert_levels_to_doubles(column)
    return [format_value(level) for level in levels]


def format_start_tag(tag: str, /, **attributes: object) -> str:
    """Return the start tag of an element with `attributes`."""
    return f"<{tag}{_format_attributes(attributes)}>"


def format_element(tag: str, /, *children: str, **attributes: object) -> str:
    """Return an element with `attributes`. Its `children` are formatted elements or escaped text."""
    if not children:
        return f"<{tag}{_format_attributes(attributes)}/>"
    return f"{format_start_tag(tag, **attributes)}{''.join(children)}</{tag}>\n"


def _format_attributes(attributes: dict[str, object]) -> str:
    return "".join(f" {name}={quoteattr(format_value(value))}" for name, value in attributes.items())
