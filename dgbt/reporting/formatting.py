"""Formatting of numbers and names for the report. The template does the HTML escaping."""

import math
from datetime import datetime


def format_number(value: float | None, digits: int = 4) -> str:
    """Return `value` to `digits` significant digits, but a large one in full, and "n/a" if it is None or not finite."""
    if value is None or not math.isfinite(value):
        return "n/a"
    if min(10**digits, 1000) <= abs(value) < 1e12:
        return f"{value:,.0f}"
    return f"{value:z.{digits}g}"


def format_text(value: object, max_length: int | None = None) -> str:
    """Return a name, level or threshold as text, truncated with an ellipsis to `max_length` characters.

    Text that is empty, has outer whitespace, or has control characters (which can reorder the surrounding text) is
    shown as its `repr`.
    """
    text = str(value)
    if isinstance(value, datetime):
        text = text.removesuffix(" 00:00:00")
    if not text or not text.isprintable() or text != text.strip():
        text = repr(text)
    if max_length is not None and len(text) > max_length:
        return f"{text[: max_length - 1]}…"
    return text
