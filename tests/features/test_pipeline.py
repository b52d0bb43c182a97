"""A transform that only implements `FeatureTransform` works in prediction, explanations, model files and exports."""

import pickle
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pytest

import dgbt
from dgbt.data.schema import ColumnArray, Input, Schema
from dgbt.errors import ModelError, OptionError
from dgbt.features import serialization
from dgbt.features.base import FeatureTransform, TransformOutput
from dgbt.features.pipeline import FeaturePipeline
from dgbt.features.registry import TRANSFORM_CLASSES
from tests.helpers.random_models import make_random_model, replace_model_fields

INPUTS = tuple(Input(name, "float", "float64") for name in "abcd")
THRESHOLDS = {"float64": np.linspace(-1, 1, 9)}
TABLE = pa.table(dict(zip("abcd", np.random.default_rng(0).normal(size=(4, 50)), strict=True)))


@dataclass(frozen=True)
class ArithmeticEncoder:
    scale: float
    output_indices: tuple[int, ...]

    def encode(self, columns, folds):
        a, b, c = (column.values for column in columns[:3])
        outputs = [np.column_stack([a, -a]), self.scale * (b + c)]
        return [ColumnArray(outputs[index]) for index in self.output_indices]


@dataclass(frozen=True)
class Arithmetic(FeatureTransform):
    """Replaces `a` by the vector (a, -a), and adds `scale * (b + c)`, a quarter of whose credit goes to `b`."""

    json_key = "arithmetic"
    title = "arithmetic features"
    disabling_option = "arithmetic=False"

    scale: float

    def describe_outputs(self, inputs):
        return [
            TransformOutput(Input("signed", "float", "float64", length=2), (0,), (1.0,), replaces_source=True),
            TransformOutput(Input("d", "float", "float64"), (1, 2), (0.25, 0.75), replaces_source=False),
        ]

    def make_encoder(self, output_indices):
        return ArithmeticEncoder(self.scale, tuple(output_indices))

    def hash_output(self, output_index):
        return repr(self.scale).encode()

    def to_json(self, *, compress):
        return {"scale": self.scale}

    @classmethod
    def from_json(cls, content, inputs):
        return cls(content["scale"])


@pytest.fixture
def model():
    return make_random_model(inputs=INPUTS, transforms=(Arithmetic(0.5),), values=THRESHOLDS)


@pytest.fixture
def untransformed_model(model):
    """The same trees, reading the transform's outputs as input columns."""
    return replace_model_fields(model, pipeline=FeaturePipeline(model.pipeline.output_schema))


def transform_table(table):
    a, b, c = (table[name].to_numpy() for name in "abc")
    return table.append_column("signed", [np.column_stack([a, -a]).tolist()]).append_column("d_", [0.5 * (b + c)])


def credit_inputs(values):
    """Convert values by output feature name to a list by input feature."""
    signed_total = values["signed[0]"] + values["signed[1]"]
    return [signed_total, values["b"] + 0.25 * values["d_"], values["c"] + 0.75 * values["d_"], values["d"]]


def test_output_schema_has_unique_names(model):
    names = [feature.name for feature in model.pipeline.output_schema.features]
    assert names == ["signed[0]", "signed[1]", "b", "c", "d", "d_"]


def test_pipeline_without_transforms_is_identity():
    pipeline = FeaturePipeline(Schema(INPUTS, "y", None))
    columns = [ColumnArray(np.zeros(1))] * len(INPUTS)
    assert pipeline.output_schema is pipeline.input_schema
    assert pipeline.make_transformer(range(len(INPUTS))).transform(columns) is columns


def test_predictions_use_transform(model, untransformed_model):
    np.testing.assert_array_equal(model.predict(TABLE), untransformed_model.predict(transform_table(TABLE)))


def test_shap_values_are_credited_to_sources(model, untransformed_model):
    output_values = untransformed_model.shap_values(transform_table(TABLE).to_pandas())
    expected = np.column_stack([*credit_inputs(output_values), output_values["base_value"]])
    np.testing.assert_allclose(model.shap_values(TABLE), expected, atol=1e-12)


@pytest.mark.parametrize("kind", ["gain", "split"])
def test_importance_is_credited_to_sources(model, untransformed_model, kind):
    expected = credit_inputs(untransformed_model.importance(kind))
    assert model.importance(kind).sort_index().tolist() == pytest.approx(expected)


def test_partial_dependence_accepts_only_untransformed_columns(model, untransformed_model):
    assert model.partial_dependence("d").equals(untransformed_model.partial_dependence("d"))
    with pytest.raises(OptionError, match=r"'b' is read through arithmetic features.*arithmetic=False"):
        model.partial_dependence("b")


def test_feature_mask_requires_all_sources(model):
    input_masks = np.array([[True, True, False, False], [False, True, True, False]])
    expected = [[True, True, True, False, False, False], [False, False, True, True, False, True]]
    assert model.pipeline.transform_feature_mask(input_masks).tolist() == expected


def test_digest_covers_transform(model):
    rescaled_model = replace_model_fields(model, pipeline=FeaturePipeline(model.schema, (Arithmetic(2.0),)))
    assert rescaled_model.digest != model.digest


def test_registered_transform_round_trips(model, tmp_path, monkeypatch):
    monkeypatch.setattr(serialization, "TRANSFORM_CLASSES", (*TRANSFORM_CLASSES, Arithmetic))
    model.save(tmp_path / "model.json")
    assert dgbt.load(tmp_path / "model.json").pipeline == model.pipeline
    assert pickle.loads(pickle.dumps(model)).pipeline == model.pipeline


@pytest.mark.parametrize("format", ["onnx", "pmml", "lightgbm"])
def test_export_rejects_transform_without_lookup_table(model, format, tmp_path):
    with pytest.raises(ModelError, match=r"arithmetic features.*arithmetic=False"):
        model.export(tmp_path / "model", format)
