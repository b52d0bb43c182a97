"""A model's content as a model file, and as the state of a pickle.

A model file is versioned, strict JSON, which docs/reference/model-file.md specifies. It is validated when it is read,
because kernels index arrays with its values and check no bounds. A pickle holds the same keys, but it is trusted, and
it is optimized for speed because models are pickled to reach Dask workers.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from pydantic_core import to_json

from dgbt.data.serialization import StoredObject
from dgbt.errors import ModelError
from dgbt.features.pipeline import FeaturePipeline
from dgbt.features.serialization import pipeline_from_json, pipeline_to_json
from dgbt.model.digest import compute_digest
from dgbt.model.tree import Tree
from dgbt.model.tree_serialization import tree_from_json, tree_to_json, trees_from_arrays, trees_to_arrays
from dgbt.model.validation import check_model, require
from dgbt.objectives.links import Link
from dgbt.utils.arrays import Array

FORMAT_NAME = "dgbt"
FORMAT_VERSION = 1


class ModelContent(NamedTuple):
    """Everything that a model stores. The fields are the parameters of `Model`."""

    pipeline: FeaturePipeline
    link: Link
    baseline: Array
    trees: Sequence[Tree]
    best_round: int
    options: dict[str, Any]
    history_records: list[dict[str, Any]]
    summary: dict[str, Any]

    def compute_digest(self) -> str:
        """Return the model's digest."""
        return compute_digest(self.pipeline, self.link, self.baseline, self.trees, self.best_round)


class _StoredModel(StoredObject):
    """The top level of a model file, except `schema`, which `pipeline_from_json` validates."""

    digest: str
    link: Link
    baseline: list[float]
    best_round: int
    options: dict[str, Any]
    summary: dict[str, Any]
    records: list[dict[str, Any]]
    trees: list[Any]


def model_to_bytes(model: ModelContent, digest: str) -> bytes:
    """Return the model file of `model`, with one tree on each line.

    A number that is not finite, such as an undefined metric, is written as null. Raises ModelError if a baseline or a
    node's value is not finite.
    """
    score_arrays = (model.baseline, *(tree.nodes["value"] for tree in model.trees))
    if not all(np.isfinite(scores).all() for scores in score_arrays):
        raise ModelError("The model's scores have overflowed, so it cannot be saved. Lower learning_rate.")
    header = {"format": FORMAT_NAME, "version": FORMAT_VERSION, "digest": digest}
    unclosed_object = to_json(header | _metadata_to_json(model, compress=True), inf_nan_mode="null").removesuffix(b"}")
    tree_lines = b",\n".join(to_json(tree_to_json(tree)) for tree in model.trees)
    return b'%s,"trees":[\n%s\n]}\n' % (unclosed_object, tree_lines)


def _metadata_to_json(model: ModelContent, *, compress: bool) -> dict[str, Any]:
    """Return the keys that model files and pickles have in common."""
    return {
        "link": model.link,
        "baseline": model.baseline.tolist(),
        "best_round": model.best_round,
        "options": model.options,
        "summary": model.summary,
        "records": model.history_records,
        "schema": pipeline_to_json(model.pipeline, compress=compress),
    }


def model_from_json(content: Any, source_name: str) -> ModelContent:
    """Convert the parsed model file `content`. Raises ModelError, naming `source_name`, if it is invalid."""
    if not isinstance(content, dict) or content.get("format") != FORMAT_NAME:
        raise ModelError(f"{source_name} is not a dgbt model file.")
    version = content.get("version")
    _check_version_supported(version, source_name)
    try:
        require(version == FORMAT_VERSION, f"{version!r} is not a format version")
        stored = _StoredModel.from_json(content)
        model = ModelContent(
            pipeline=pipeline_from_json(content.get("schema")),
            link=stored.link,
            baseline=np.array(stored.baseline, np.float64),
            trees=[tree_from_json(tree_content) for tree_content in stored.trees],
            best_round=stored.best_round,
            options=stored.options,
            history_records=stored.records,
            summary=stored.summary,
        )
        check_model(model.pipeline.output_schema, model.link, model.baseline, model.trees, model.best_round)
        require(model.compute_digest() == stored.digest, "its content does not match its digest")
    except (ValueError, TypeError, OverflowError) as error:
        raise ModelError(f"The model file {source_name} is corrupt: {error}.") from None
    return model


def _check_version_supported(version: Any, source_name: str) -> None:
    if type(version) is int and version > FORMAT_VERSION:
        raise ModelError(
            f"{source_name} has the newer format version {version}, and this release reads version {FORMAT_VERSION}. "
            "Upgrade dgbt."
        )


def model_to_pickle_state(model: ModelContent) -> dict[str, Any]:
    """Return the state to pickle, which holds only built-in types and plain NumPy arrays.

    Unlike a model file, it keeps numbers that are not finite, and it omits the digest, which is slow to compute.
    """
    header = {"format": FORMAT_NAME, "version": FORMAT_VERSION}
    return header | _metadata_to_json(model, compress=False) | {"trees": trees_to_arrays(model.trees)}


def model_from_pickle_state(state: dict[str, Any]) -> ModelContent:
    """Read the result of `model_to_pickle_state`. Raises ModelError if it has a newer format version."""
    _check_version_supported(state["version"], "The pickled model")
    return ModelContent(
        pipeline=pipeline_from_json(state["schema"]),
        link=state["link"],
        baseline=np.array(state["baseline"], np.float64),
        trees=trees_from_arrays(state["trees"]),
        best_round=state["best_round"],
        options=state["options"],
        history_records=state["records"],
        summary=state["summary"],
    )
