"""Checks of the `--out` flag, which run before any work that a bad destination would waste."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from dgbt.errors import OptionError

_TABLE_FILE_SUFFIXES = (".csv", ".tsv", ".json", ".xlsx")


class PredictionDirectory(click.ParamType[str]):
    """The URL of a directory for predictions. It must not look like the name of a table in another format."""

    name = "directory"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> str:
        """Return `value` unchanged, or fail with a usage error."""
        suffix = Path(value).suffix.lower()
        if suffix in _TABLE_FILE_SUFFIXES:
            self.fail(
                f"{value} looks like a {suffix} file, but predictions are a directory of Parquet files. "
                "Pass a directory, which pandas.read_parquet reads as one frame.",
                param,
                ctx,
            )
        return value


def check_output_file(
    url: str, storage_options: dict[str, Any] | None, data_urls: Sequence[str] = (), model_url: str | None = None
) -> None:
    """Check that the file `url` can be written, and warn if a later read of `data_urls` would include it.

    Raises OptionError if it would overwrite an input or a Parquet file, and ResourceError if it is not writable.
    """
    from dgbt.io.listing import is_inside_dataset
    from dgbt.utils.filesystem import check_writable

    input_paths = {Path(input_url).resolve() for input_url in (*data_urls, model_url) if input_url is not None}
    if url.endswith(".parquet") or Path(url).resolve() in input_paths:
        raise OptionError(f"--out {url} is an input or a Parquet file, which would be overwritten. Pass another path.")
    check_writable(url, storage_options)
    if any(is_inside_dataset(url, data_url) for data_url in data_urls):
        click.echo("Warning: --out is inside the data directory. Move it before the data is read again.", err=True)
