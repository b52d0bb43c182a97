"""Finds and reads a model file, given its URL or that of a job's output directory."""

import os
from typing import Any

from pydantic_core import from_json

from dgbt.errors import ModelError
from dgbt.model.serialization import ModelContent, model_from_json
from dgbt.utils.filesystem import StorageOptions, StoragePath, Url

LIVE_POINTER_NAME = "live.json"  # in a job's output directory; its key "model" is the live model's relative path


def read_model(url: Url, storage_options: StorageOptions) -> ModelContent:
    """Read and validate the model at `url`. Raises ModelError if there is none, or if it is invalid."""
    if not isinstance(url, str | os.PathLike):
        url_type = type(url)
        hint = " For an estimator, pass its model_." if url_type.__module__.startswith("dgbt.estimators") else ""
        raise ModelError(f"Expected a dgbt model or the path of its file, but got a {url_type.__name__}.{hint}")
    model_path = _resolve_model_path(StoragePath.from_url(url, storage_options))
    return model_from_json(_read_json(model_path), str(model_path))


def _resolve_model_path(path: StoragePath) -> StoragePath:
    """Return `path` itself, or the path of the live model if `path` is a job's output directory."""
    pointer_path = path / LIVE_POINTER_NAME
    with path.translate_errors("read a model from", ModelError):
        path.filesystem.invalidate_cache()  # a long-lived server must see a newly published model
        if path.is_file() or not path.is_directory():
            return path
        if not pointer_path.exists():
            raise ValueError("it is a directory, but not that of a job that has published a model")
    pointer = _read_json(pointer_path)
    if not isinstance(pointer, dict) or not isinstance(pointer.get("model"), str):
        raise ModelError(f"{pointer_path} names no model.")
    relative_path: str = pointer["model"]
    return path / relative_path


def _read_json(path: StoragePath) -> Any:
    with path.translate_errors("read a model from", ModelError):
        try:
            data = path.read_bytes()
        except FileNotFoundError:
            raise ModelError(f"There is no model file at {path}.") from None
    try:
        return from_json(data, allow_inf_nan=False)
    except ValueError as error:
        raise ModelError(f"{path} is corrupt, or is not a dgbt model file: {error}.") from None
