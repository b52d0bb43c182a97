"""The generated part of the options page."""

from pathlib import Path

from dgbt.cli.options_reference import render_options_reference


def test_option_tables_match_definitions():
    page = (Path(__file__).parents[2] / "docs" / "reference" / "options.md").read_text(encoding="utf-8")
    assert page.endswith(render_options_reference()), "Run `make docs` to regenerate docs/reference/options.md."
