"""Plain-text formatting of tables and lists, for messages and descriptions."""

from collections.abc import Iterable, Sequence


def format_table(rows: Iterable[Sequence[object]]) -> str:
    """Format rows of equal length as left-aligned columns. Floats have six significant digits."""
    text_rows = [[f"{value:.6g}" if isinstance(value, float) else str(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*text_rows, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths, strict=True)) for row in text_rows)
    return "\n".join(line.rstrip() for line in lines)


def truncate_list(texts: Sequence[str], max_items: int, suffix: str = "more") -> list[str]:
    """Return the first `max_items` texts, followed by "and N `suffix`" if N texts were omitted."""
    n_omitted = len(texts) - max_items
    return [*texts[:max_items], f"and {n_omitted:,} {suffix}"] if n_omitted > 0 else list(texts)


def format_list(values: Iterable[object], max_items: int = 10) -> str:
    """Format the first `max_items` values for a message, with strings quoted: "'a', 'b' and 3 more"."""
    texts = [repr(value) if isinstance(value, str | bytes) else str(value) for value in values]
    truncated = truncate_list(texts, max_items)
    return " ".join([", ".join(truncated[:max_items]), *truncated[max_items:]])
