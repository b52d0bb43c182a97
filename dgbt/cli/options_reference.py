"""Generates the tables of the options reference. `python -m dgbt.cli.options_reference` prints them."""

from pydantic.fields import FieldInfo

from dgbt.cli.flags import get_flag, group_options
from dgbt.options import TrainOptions
from dgbt.options.argument_kinds import get_choices

_SYMBOL_BY_BOUND = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤"}


def render_options_reference() -> str:
    """Return Markdown with a heading and a table for each group of options."""
    lines = []
    for group, fields in group_options(TrainOptions).items():
        lines += [f"## {group}", "", "| Option | Default | Values | Description |", "|---|---|---|---|"]
        for name, field in fields.items():
            cells = [f"`{name}`", f"`{field.default!r}`", _format_valid_values(field), _format_description(name, field)]
            lines.append(f"| {' | '.join(cells)} |")
        lines.append("")
    return "\n".join(lines)


def _format_valid_values(field: FieldInfo) -> str:
    choices = [f"`{choice}`" for choice in get_choices(field.annotation)]
    bounds = [
        f"{symbol} {getattr(constraint, bound)}"
        for constraint in field.metadata
        for bound, symbol in _SYMBOL_BY_BOUND.items()
        if getattr(constraint, bound, None) is not None
    ]
    return ", ".join(choices + bounds)


def _format_description(name: str, field: FieldInfo) -> str:
    flag = get_flag(name)
    if flag is None:
        return f"{field.description} It is available only in Python."
    if flag.removeprefix("--").replace("-", "_") != name:
        return f"{field.description} The flag is `{flag}`."
    return str(field.description)


if __name__ == "__main__":
    print(render_options_reference(), end="")
