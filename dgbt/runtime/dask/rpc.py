"""The encoding of calls to shard servers, and of their results and errors.

Messages hold only bytes, so the scheduler that relays some of them needs no dgbt and cannot log a secret.
"""

import pickle
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypedDict

import cloudpickle
import numpy as np

from dgbt.errors import Error
from dgbt.runtime.dask import compat

OPERATION = "dgbt"  # the name of dgbt's message handler on a worker's Dask port
_MIN_OUT_OF_BAND_BYTES = 1 << 16
_BUFFER_ALIGNMENT = 8


class Message(TypedDict):
    """A pickled value. Its large arrays are sent out of band, so that they are not copied into the pickle."""

    pickle: bytes
    buffers: list[Any]


class RetryableError(Exception):
    """A failure, such as the loss of a worker, after which a new attempt may succeed."""


class ServerAddress(NamedTuple):
    """The location of a shard server. One worker can run the servers of several sessions."""

    worker_address: str
    server_id: str


def encode_message(value: Any) -> Message:
    """Serialize `value` for a call or a reply."""
    buffers = []

    def route_buffer(buffer: pickle.PickleBuffer) -> bool:
        is_in_band = buffer.raw().nbytes < _MIN_OUT_OF_BAND_BYTES
        if not is_in_band:
            buffers.append(compat.wrap_buffer(buffer.raw()))
        return is_in_band

    return {"pickle": cloudpickle.dumps(value, protocol=5, buffer_callback=route_buffer), "buffers": buffers}


def decode_message(message: Message) -> Any:
    """Return the value in a received `message`, or raise it if it is an exception."""
    buffers = [np.frombuffer(buffer, np.uint8) for buffer in message["buffers"]]
    aligned_buffers = [buffer.copy() if buffer.ctypes.data % _BUFFER_ALIGNMENT else buffer for buffer in buffers]
    value = pickle.loads(message["pickle"], buffers=aligned_buffers)
    if isinstance(value, Exception):
        raise value
    return value


def wrap_remote_error(error: Exception, worker_address: str) -> Exception:
    """Return the exception to send to the client for an `error` on a worker.

    A dgbt error is sent unchanged. Any other becomes a `RetryableError` with the worker's address and traceback.
    """
    if isinstance(error, Error | RetryableError):
        return error
    wrapped_error = RetryableError(f"{type(error).__name__} on worker {worker_address}: {error}")
    wrapped_error.add_note("".join(traceback.format_exception(error)))
    return wrapped_error


@contextmanager
def translate_connection_errors(worker_address: str) -> Iterator[None]:
    """Raise any exception of the block as a `RetryableError` that reports the worker as lost."""
    try:
        yield
    except Exception as error:  # a broken connection does not always raise OSError
        raise RetryableError(
            f"worker {worker_address} was lost or cannot be reached ({type(error).__name__})"
        ) from None
