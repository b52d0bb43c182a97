"""Apply the walkthroughs of CONTRIBUTING.md to a copy of the package, and run their usage examples against it."""

import os
import shutil
import subprocess
import sys

from tests.docs.pages import ROOT, read_code_blocks


def apply_diff(project_directory, diff):
    """Apply a diff that consists of a `--- path` line, context lines and added lines."""
    header, *lines = diff.splitlines(keepends=True)
    path = project_directory / header.removeprefix("--- ").strip()
    old_text = "".join(line[1:] for line in lines if line.startswith(" "))
    new_text = "".join(line[1:] for line in lines)
    source = path.read_text(encoding="utf-8")
    assert source.count(old_text) == 1, f"{path.name} does not contain this text exactly once:\n{old_text}"
    path.write_text(source.replace(old_text, new_text), encoding="utf-8")


def test_walkthroughs_extend_the_package(demo_directory, tmp_path):
    project_directory = tmp_path / "project"
    shutil.copytree(ROOT / "dgbt", project_directory / "dgbt")
    usage_examples = []
    for block in read_code_blocks(ROOT / "CONTRIBUTING.md"):
        if block.language == "diff":
            apply_diff(project_directory, block.text)
        elif block.file_name:
            (project_directory / block.file_name).write_text(block.text, encoding="utf-8")
        elif block.language == "python":
            usage_examples.append(block.text)

    assert usage_examples
    environment = os.environ | {"PYTHONPATH": str(project_directory)}
    subprocess.run([sys.executable, "-c", "\n".join(usage_examples)], cwd=demo_directory, env=environment, check=True)
