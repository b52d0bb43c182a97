"""Sphinx configuration. The build uses no network, so it has no intersphinx mapping."""

from pathlib import Path

import dgbt
from dgbt.cli.options_reference import render_options_reference

project = "dgbt"
release = dgbt.__version__

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_title = f"dgbt {release}"
html_show_copyright = False
default_role = "code"  # docstrings put names in single backticks
nitpicky = True

myst_heading_anchors = 3

autodoc_member_order = "bysource"
autodoc_typehints = "none"  # annotations name internal aliases, and the docstrings describe the accepted values
napoleon_google_docstring = False
napoleon_use_param = False
napoleon_use_rtype = False

# Without intersphinx, the types of other packages cannot be resolved.
nitpick_ignore_regex = [("py:.*", r"(?!dgbt\.).*")]

# The generated tables are written into the page, so that it is complete when read in the repository too.
options_page = Path(__file__).parent / "reference" / "options.md"
introduction = options_page.read_text(encoding="utf-8").partition("\n## ")[0]
options_page.write_text(f"{introduction}\n{render_options_reference()}", encoding="utf-8")
