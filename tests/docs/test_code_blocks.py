"""Run the code blocks of every page, in order, in a copy of the demo's directory.

The Python blocks of a page share one namespace. A TOML block is written to the file that its first line names. In shell
blocks, `dgbt` commands are run. The other commands install packages or run benchmarks, so they are only checked against
the repository's files. The examples' S3 buckets and Dask scheduler are replaced by servers on the loopback interface.
"""

import logging
import re
import shlex
import tomllib
from pathlib import Path

import fsspec
import pytest
from click.testing import CliRunner

from dgbt.cli.commands import dgbt_command
from tests.docs.pages import PAGES, ROOT, get_page_name, read_code_blocks
from tests.helpers.clusters import start_local_cluster

EXAMPLE_SCHEDULER = "tcp://scheduler:8786"
EXAMPLE_BUCKETS = ("lake", "models")
OPTIONAL_MODULES = {"onnxruntime"}  # not available for every supported version of Python
NON_EXECUTABLE_LANGUAGES = {"text", "{eval-rst}", "{toctree}"}

# The Python blocks of this page modify the package, so test_contributing.py runs them.
CONTRIBUTING = ROOT / "CONTRIBUTING.md"


def is_executable(block):
    return block.language not in NON_EXECUTABLE_LANGUAGES and not block.language.startswith("{include}")


def read_executable_blocks(page):
    blocks = filter(is_executable, read_code_blocks(page))
    return [block for block in blocks if page != CONTRIBUTING or block.language == "sh"]


@pytest.fixture(scope="module")
def scheduler_address():
    """The address of a cluster whose workers run in this process, and therefore share its S3 configuration."""
    with start_local_cluster(2, processes=False, protocol="tcp://", memory_limit="16GB") as cluster:
        yield cluster.scheduler_address


@pytest.fixture
def example_buckets(s3_endpoint, demo_directory, monkeypatch):
    """Direct all `s3://` URLs to the loopback server, which has the demo's data at `s3://lake/loans/`."""
    credentials = {"endpoint_url": s3_endpoint, "key": "dummy-access-key", "secret": "dummy-secret-key"}
    monkeypatch.setitem(fsspec.config.conf, "s3", credentials)
    filesystem = fsspec.filesystem("s3", **credentials)
    for bucket in EXAMPLE_BUCKETS:
        filesystem.mkdir(bucket)
    filesystem.put(str(demo_directory / "loans"), "lake/loans", recursive=True)
    yield
    filesystem.invalidate_cache()
    for bucket in EXAMPLE_BUCKETS:
        filesystem.rm(bucket, recursive=True)


@pytest.fixture
def restore_logger():
    """Undo an example's configuration of the `dgbt` logger."""
    logger = logging.getLogger("dgbt")
    level, handlers = logger.level, set(logger.handlers)
    yield
    logger.setLevel(level)
    for handler in set(logger.handlers) - handlers:
        logger.removeHandler(handler)
        handler.close()


def run_python_block(page, block, namespace):
    padded_source = "\n" * block.line_number + block.text  # so that tracebacks have the page's line numbers
    try:
        exec(compile(padded_source, page, "exec"), namespace)
    except ModuleNotFoundError as error:
        if error.name not in OPTIONAL_MODULES:
            raise


def check_script_arguments(script, arguments):
    source = (ROOT / script).read_text(encoding="utf-8")
    for flag in (argument for argument in arguments if argument.startswith("--")):
        name_pattern = flag.removeprefix("--").replace("-", "[-_]")
        assert re.search(f'"(--)?{name_pattern}"', source), f"{script} has no flag {flag}"


def run_shell_command(words):
    match words:
        case [] | ["dgbt", "demo"] | ["cd", "dgbt-demo"]:
            pass  # the `demo_directory` fixture has done both
        case ["dgbt", *arguments]:
            result = CliRunner().invoke(dgbt_command, arguments, catch_exceptions=False)
            assert result.exit_code == 0, f"{shlex.join(words)}\n{result.output}"
        case ["make", target]:
            assert f"\n{target}:" in (ROOT / "Makefile").read_text(encoding="utf-8")
        case ["pip", "install", requirement]:
            project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
            assert requirement in [f".[{extra}]" for extra in project["optional-dependencies"]]
        case ["python", script, *arguments] | ["DGBT_DATA=DIRECTORY", "python", script, *arguments]:
            check_script_arguments(script, arguments)
        case _:
            pytest.fail(f"There is no rule for checking the command: {shlex.join(words)}")


@pytest.mark.usefixtures("demo_directory", "restore_logger")
@pytest.mark.parametrize("page", [page for page in PAGES if read_executable_blocks(page)], ids=get_page_name)
def test_code_blocks_run(page, request):
    blocks = read_executable_blocks(page)
    all_code = "".join(block.text for block in blocks)
    unknown_urls = re.findall(r"\b(?!s3:)\w+://\S*", all_code.replace(EXAMPLE_SCHEDULER, ""))
    assert unknown_urls == [], "These URLs have no replacement on the loopback interface."
    if "s3://" in all_code:
        request.getfixturevalue("example_buckets")
    if EXAMPLE_SCHEDULER in all_code:
        address = request.getfixturevalue("scheduler_address")
        blocks = [block._replace(text=block.text.replace(EXAMPLE_SCHEDULER, address)) for block in blocks]

    namespace = {"__name__": "__main__"}
    for block in blocks:
        match block.language:
            case "python":
                run_python_block(page, block, namespace)
            case "sh":
                for line in block.text.replace("\\\n", " ").splitlines():
                    run_shell_command(shlex.split(line, comments=True))
            case "toml":
                assert f"dgbt run {block.file_name}" in all_code, "No command runs this job file."
                Path(block.file_name).write_text(block.text, encoding="utf-8")
            case _:
                pytest.fail(f"Line {block.line_number} starts a block in an unknown language: {block.language!r}")
