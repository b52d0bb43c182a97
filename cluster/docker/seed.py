"""Create the bucket `lake`, and upload the demo's synthetic loans to s3://lake/loans/."""

from pathlib import Path
from tempfile import TemporaryDirectory

import fsspec

from dgbt.cli.demo import write_loans

s3 = fsspec.filesystem("s3")
s3.makedirs("lake", exist_ok=True)
with TemporaryDirectory() as directory:
    write_loans(Path(directory), n_rows=50_000)
    s3.put(f"{directory}/", "lake/loans/", recursive=True)
