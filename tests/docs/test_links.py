"""Check that the pages can be navigated as Markdown, and that they agree with the names in the package."""

import re

import pytest

import dgbt
from tests.docs.pages import PAGES, ROOT, get_page_name, read_prose

SPHINX_ONLY_PAGES = {"docs/index.md", "docs/changelog.md", "docs/contributing.md"}


def get_heading_anchors(page):
    headings = re.findall(r"^#+ (.*)$", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    page_names = {get_page_name(page) for page in PAGES} - SPHINX_ONLY_PAGES - {"README.md"}
    assert [name for name in sorted(page_names) if f"({name})" not in readme] == []


@pytest.mark.parametrize("page", PAGES, ids=get_page_name)
def test_relative_links_resolve(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", read_prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in get_heading_anchors(target), f"{path}#{anchor}"


def test_pages_named_in_source_files_exist():
    source_files = (ROOT / "dgbt").rglob("*.py")
    page_names = {name for path in source_files for name in re.findall(r"docs/[\w/-]+\.md", path.read_text("utf-8"))}
    assert [name for name in sorted(page_names) if not (ROOT / name).exists()] == []


@pytest.mark.parametrize("page_name", ["docs/architecture.md", "CONTRIBUTING.md"])
def test_developer_pages_name_existing_code(page_name):
    prose = read_prose(ROOT / page_name)
    paths = re.findall(r"`(\w+/[\w/]+(?:\.py)?)`", prose)
    assert [path for path in paths if not (ROOT / path).exists() and not (ROOT / "dgbt" / path).exists()] == []

    source = "\n".join(path.read_text("utf-8") for path in (ROOT / "dgbt").rglob("*.py"))
    source_words = set(re.findall(r"\w+", source))
    assert [name for name in re.findall(r"`(\w+)`", prose) if name not in source_words] == []


def test_api_reference_lists_every_exported_name():
    reference = (ROOT / "docs/reference/api.md").read_text(encoding="utf-8")
    exported_names = [name for name in dir(dgbt) if getattr(getattr(dgbt, name), "__module__", "").startswith("dgbt.")]
    assert "train" in exported_names
    assert [name for name in exported_names if not re.search(rf"\bdgbt\.{name}\b", reference)] == []
