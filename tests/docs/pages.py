"""Find the Markdown pages of the repository and parse their code blocks."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/*.md")])

_CODE_BLOCK = re.compile(r"^```(?P<language>[^\n]*)\n(?P<text>.*?)^```$", re.MULTILINE | re.DOTALL)
_FILE_NAME_COMMENT = re.compile(r"# ([\w/-]+\.(?:py|toml))\n")


class CodeBlock(NamedTuple):
    """A fenced code block. `line_number` is that of its opening fence."""

    language: str
    text: str
    line_number: int

    @property
    def file_name(self):
        """The path in a first line such as `# job.toml`, which marks the block as a file's content, or None."""
        match = _FILE_NAME_COMMENT.match(self.text)
        return match[1] if match else None


def get_page_name(page):
    """Return the path of `page` relative to the repository's root."""
    return page.relative_to(ROOT).as_posix()


def read_code_blocks(page):
    """Return the fenced code blocks of `page`, in order."""
    text = page.read_text(encoding="utf-8")
    return [
        CodeBlock(match["language"], match["text"], text.count("\n", 0, match.start()) + 1)
        for match in _CODE_BLOCK.finditer(text)
    ]


def read_prose(page):
    """Return the text of `page` without its code blocks."""
    return _CODE_BLOCK.sub("", page.read_text(encoding="utf-8"))
