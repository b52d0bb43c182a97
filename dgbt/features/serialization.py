"""A feature pipeline as JSON: the `schema` object of a model file."""

from typing import Any

from dgbt.data.serialization import schema_from_json, schema_to_json
from dgbt.features.pipeline import FeaturePipeline
from dgbt.features.registry import TRANSFORM_CLASSES

# Format version 1 always has this key. The key of any other transform is absent unless the pipeline has it.
_EMPTY_TRANSFORMS: dict[str, Any] = {"statistics": []}


def pipeline_to_json(pipeline: FeaturePipeline, *, compress: bool = True) -> dict[str, Any]:
    """Return the input schema's JSON, extended by a key for each transform.

    Checkpoints hash this result, so its keys, their order and their values are a stored format. `compress=False` is
    faster and gives a larger result, which `pipeline_from_json` also reads.
    """
    transforms = {transform.json_key: transform.to_json(compress=compress) for transform in pipeline.transforms}
    return schema_to_json(pipeline.input_schema) | _EMPTY_TRANSFORMS | transforms


def pipeline_from_json(content: Any) -> FeaturePipeline:
    """Read the result of `pipeline_to_json`. Raises ValueError if `content` is invalid."""
    schema = schema_from_json(content)
    transforms = []
    for transform_class in TRANSFORM_CLASSES:
        key = transform_class.json_key
        if content.get(key) != _EMPTY_TRANSFORMS.get(key):
            transforms.append(transform_class.from_json(content.get(key), schema.inputs))
    return FeaturePipeline(schema, tuple(transforms))
