"""Fixtures that several test directories use: a local S3 server, and a bucket on it."""

import uuid
from types import SimpleNamespace

import pytest


@pytest.fixture(scope="session")
def s3_endpoint():
    """Start an S3-compatible server on the loopback interface, and return its URL."""
    from moto.server import ThreadedMotoServer

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
        server.start()
        yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        server.stop()


@pytest.fixture
def s3(s3_endpoint):
    """Create an empty bucket. Return its `url`, the storage `options` that reach it, and its file `system`."""
    import fsspec

    options = {"endpoint_url": s3_endpoint, "key": "dummy-access-key", "secret": "dummy-secret-key"}
    filesystem = fsspec.filesystem("s3", **options)
    bucket = f"bucket-{uuid.uuid4().hex[:12]}"
    filesystem.mkdir(bucket)
    return SimpleNamespace(url=f"s3://{bucket}", options=options, filesystem=filesystem)
