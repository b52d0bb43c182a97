"""The files of a checkpoint: an append-only log of gzipped JSON entries.

Each file is written atomically and never modified. It holds the events from the index `start`, which replace any that
earlier files have from that index, and the metadata that differs from theirs. This module defines every stored key,
and none may change.
"""

import gzip
import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from dgbt import __version__
from dgbt.boosting.checkpoint.fingerprints import DataFingerprint
from dgbt.boosting.events import Event, FitStarted, RoundCompleted
from dgbt.errors import ModelError
from dgbt.model.tree_serialization import tree_from_json, tree_to_json
from dgbt.utils.filesystem import StorageOptions, StoragePath, Url, check_writable, write_atomically

FORMAT_NAME = "dgbt-checkpoint"
FORMAT_VERSION = 1
_KEY_RANGES_KEY = "automatic hold-out"  # stored among the options


class TimedEvent(NamedTuple):
    """An event, and the training time at which the client received it, summed over all resumed runs."""

    event: Event
    seconds: float


@dataclass(frozen=True)
class CheckpointMetadata:
    """The arguments of the fit that a checkpoint belongs to. `options` and `key_ranges` are fingerprints."""

    target: str
    init_model_digest: str | None
    data: DataFingerprint
    options: dict[str, Any]
    key_ranges: str
    n_estimators: int


class CheckpointLog:
    """Reads the log in `directory_url` when it is created, and appends to it.

    Creating it raises ResourceError if the directory is not writable, and ModelError if a file cannot be read.

    Attributes
    ----------
    directory
        The directory, for messages.
    events
        The events that are saved.
    metadata
        The metadata that is saved, or None if the log is empty.
    """

    def __init__(self, directory_url: Url, storage_options: StorageOptions) -> None:
        self.directory = StoragePath.from_url(directory_url, storage_options)
        self.events: list[TimedEvent] = []
        self.metadata: CheckpointMetadata | None = None
        self._directory_url = str(directory_url).rstrip("/")
        self._storage_options = storage_options
        self._n_files = 0

        check_writable(self._get_next_url(), storage_options)
        self.directory.filesystem.invalidate_cache()
        while self._read_next_file():
            self._n_files += 1

    def append(self, start: int, events: Sequence[TimedEvent], metadata: CheckpointMetadata) -> None:
        """Save `events` in place of those from the index `start`. Raises ResourceError if the write fails."""
        saved_items = self._get_metadata_json().items()
        changed_metadata = dict(item for item in _metadata_to_json(metadata).items() if item not in saved_items)
        entry = {
            "format": FORMAT_NAME,
            "version": FORMAT_VERSION,
            "dgbt_version": __version__,  # absent from the files of dgbt 0.1.0
            "start": start,
            "events": [_event_to_json(event) for event, _ in events],
            "seconds": [seconds for _, seconds in events],
            "notes": changed_metadata,
        }
        content = gzip.compress(json.dumps(entry).encode(), compresslevel=1)  # gzip also provides a checksum
        write_atomically(self._get_next_url(), content, self._storage_options)
        self._n_files += 1
        self.events[start:] = events
        self.metadata = metadata

    def _read_next_file(self) -> bool:
        """Apply the next file to `events` and `metadata`, and return whether it exists."""
        path = self.directory / self._get_next_name()
        with path.translate_errors("read the checkpoint", ModelError):
            try:
                content = path.read_bytes()
            except FileNotFoundError:
                return False
        try:
            entry = json.loads(gzip.decompress(content))
            if (entry["format"], entry["version"]) == (FORMAT_NAME, FORMAT_VERSION):
                events = map(_event_from_json, entry["events"])
                self.events[entry["start"] :] = map(TimedEvent, events, entry["seconds"], strict=True)
                self.metadata = _metadata_from_json(self._get_metadata_json() | entry["notes"])
                return True
        except (OSError, EOFError, zlib.error, ValueError, KeyError, TypeError) as error:
            raise ModelError(
                f"The checkpoint file {path} is corrupt ({error}). Delete it and all later files, to resume from the "
                "earlier ones."
            ) from None
        raise ModelError(
            f"The checkpoint file {path} has format version {entry['version']}, but dgbt {__version__} reads version "
            f"{FORMAT_VERSION}. Use dgbt {entry.get('dgbt_version', 'in the version that wrote it')}, or another "
            "checkpoint directory."
        )

    def _get_metadata_json(self) -> dict[str, Any]:
        return {} if self.metadata is None else _metadata_to_json(self.metadata)

    def _get_next_name(self) -> str:
        return f"checkpoint-{self._n_files:06}.json.gz"

    def _get_next_url(self) -> str:
        return f"{self._directory_url}/{self._get_next_name()}"


def _metadata_to_json(metadata: CheckpointMetadata) -> dict[str, Any]:
    return {
        "target": metadata.target,
        "init_model": metadata.init_model_digest,
        "data": metadata.data.training_files,
        "valid": metadata.data.validation_files,
        "survey": metadata.data.preprocessing_hash,
        "content": metadata.data.content_hash,
        "options": metadata.options | {_KEY_RANGES_KEY: metadata.key_ranges},
        "n_estimators": metadata.n_estimators,
    }


def _metadata_from_json(stored: dict[str, Any]) -> CheckpointMetadata:
    options = dict(stored["options"])
    key_ranges = options.pop(_KEY_RANGES_KEY)
    return CheckpointMetadata(
        target=stored["target"],
        init_model_digest=stored["init_model"],
        data=DataFingerprint(
            training_files=stored["data"],
            validation_files=stored["valid"],
            preprocessing_hash=stored["survey"],
            content_hash=stored["content"],
        ),
        options=options,
        key_ranges=key_ranges,
        n_estimators=stored["n_estimators"],
    )


def _event_to_json(event: Event) -> dict[str, Any]:
    if isinstance(event, RoundCompleted):
        return {"trees": [tree_to_json(tree) for tree in event.trees], "figures": event.metrics}
    return {
        "opening": {
            "baseline": event.baseline,
            "n_rounds": event.n_rounds,
            "n_rows": event.n_rows,
            "greatest_weight": event.max_weight,
            "centre": event.target_mean,
            "delta": event.objective_scale,
        }
    }


def _event_from_json(stored: dict[str, Any]) -> Event:
    if "opening" not in stored:
        return RoundCompleted(trees=tuple(map(tree_from_json, stored["trees"])), metrics=stored["figures"])
    fields = stored["opening"]
    return FitStarted(
        baseline=fields["baseline"],
        n_rounds=fields["n_rounds"],
        n_rows=fields["n_rows"],
        max_weight=fields["greatest_weight"],
        target_mean=fields["centre"],
        objective_scale=fields["delta"],
    )
