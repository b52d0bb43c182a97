"""Export to ONNX, as a graph of standard operators that runs the state machine of `dgbt.export.state_table`.

ONNX's tree operators are not used: they have no surrogate splits, and onnxruntime tests a level set one level at a
time. Instead a `Scan` iterates over groups of trees, and within it a `Loop` advances the states of all rows and trees.
"""

from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from dgbt import __version__
from dgbt.data.schema import Input, make_unique_name
from dgbt.export.common import (
    EXPORT_UNITS,
    UnsupportedExportError,
    convert_levels_to_doubles,
    get_exported_trees,
    get_feature_columns,
    get_offset_columns,
    require_lookup_table,
)
from dgbt.export.state_table import build_state_table
from dgbt.features.base import LookupTable
from dgbt.features.pipeline import FeaturePipeline
from dgbt.model.ensemble import TreeEnsemble
from dgbt.model.model import Model
from dgbt.utils.arrays import Array

_DOUBLE = TensorProto.DOUBLE
_INT32 = TensorProto.INT32
_TREES_PER_GROUP = 32  # the graph's intermediate tensors have shape (rows, trees in a group)


class _GraphBuilder:
    """Collects the nodes of one graph. A tensor is referred to by its name, which never equals a column's name."""

    def __init__(self, reserved_names: set[str], name_counter: Iterator[int]) -> None:
        self.reserved_names = reserved_names
        self._name_counter = name_counter
        self._nodes: list[onnx.NodeProto] = []

    def generate_name(self) -> str:
        """Return a name that no other tensor or graph in the model has."""
        return make_unique_name(f"t{next(self._name_counter)}", self.reserved_names)

    def create_subgraph(self) -> _GraphBuilder:
        """Return a builder for the body of a `Loop` or `Scan`, which can read the tensors of this graph."""
        return _GraphBuilder(self.reserved_names, self._name_counter)

    def add_node(self, operator: str, *inputs: str | Array, output: str | None = None, **attributes: Any) -> str:
        """Append a node and return the name of its output. An array among `inputs` becomes a constant."""
        input_names = [tensor if isinstance(tensor, str) else self.add_constant(tensor) for tensor in inputs]
        output_name = output or self.generate_name()
        self._nodes.append(helper.make_node(operator, input_names, [output_name], **attributes))
        return output_name

    def add_constant(self, values: Array) -> str:
        """Append a constant tensor and return its name."""
        return self.add_node("Constant", value=numpy_helper.from_array(values))

    def add_output(self, name: str, operator: str, *inputs: str | Array, **attributes: Any) -> str:
        """Append a node whose output is called `name`, plus underscores if that is reserved, and return that name."""
        return self.add_node(operator, *inputs, output=make_unique_name(name, self.reserved_names), **attributes)

    def build_graph(self, inputs: list[onnx.ValueInfoProto], outputs: list[onnx.ValueInfoProto]) -> onnx.GraphProto:
        """Return the graph of the collected nodes."""
        return helper.make_graph(self._nodes, self.generate_name(), inputs, outputs)


class _FeatureTensors(NamedTuple):
    """The names of two tensors of shape (rows, features)."""

    values: str  # doubles
    base_outcomes: str  # int32 outcomes, to which a state adds 1 if the value is above its threshold


class _StateTensors(NamedTuple):
    """The names of the constants that hold the same fields of a `StateTable`."""

    features: str
    thresholds: str
    values: str
    first_transitions: str
    transitions: str


def serialize_model(model: Model) -> bytes:
    """Return `model` as an ONNX file. Raises UnsupportedExportError if ONNX cannot represent it."""
    schema = model.schema
    columns = [*schema.inputs, *get_offset_columns(schema)]
    column_names = {column.name for column in columns}
    if "" in column_names:
        raise UnsupportedExportError("an input cannot have an empty name")

    graph = _GraphBuilder(column_names, count())
    raw = graph.add_node("Add", _add_tree_sums(graph, model), model.baseline)
    if schema.offset is not None:
        raw = graph.add_node("Add", raw, schema.offset)
    outputs = _add_outputs(graph, model, raw)

    onnx_model = helper.make_model(
        graph.build_graph([_declare_input(column) for column in columns], outputs),
        opset_imports=[helper.make_opsetid("", 18), helper.make_opsetid("ai.onnx.ml", 4)],
        ir_version=9,
        producer_name="dgbt",
        producer_version=__version__,
    )
    helper.set_model_props(onnx_model, {"digest": model.digest})
    return bytes(onnx_model.SerializeToString())


def _declare_tensor(name: str, element_type: int, *shape: str | int | None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, element_type, shape)


def _declare_input(column: Input) -> onnx.ValueInfoProto:
    element_type = TensorProto.STRING if column.type == "text" else _DOUBLE
    declaration = _declare_tensor(column.name, element_type, "rows", column.length or 1)
    declaration.doc_string = EXPORT_UNITS.get(column.type, "")
    return declaration


def _add_features(graph: _GraphBuilder, pipeline: FeaturePipeline) -> _FeatureTensors:
    """Add the nodes that compute the trees' features from the graph's inputs."""
    level_codes = {
        index: _add_level_codes(graph, column)
        for index, column in enumerate(pipeline.input_schema.inputs)
        if column.levels is not None
    }
    values = []
    base_outcomes = []
    for index, column in enumerate(pipeline.output_schema.inputs):
        if column.levels is not None:
            values.append(graph.add_node("Cast", level_codes[index], to=_DOUBLE))
            base_outcomes.append(graph.add_node("Cast", level_codes[index], to=_INT32))
            continue
        derived = pipeline.derived_columns.get(index)
        value = column.name if derived is None else _add_table_lookup(graph, require_lookup_table(derived), level_codes)
        is_present = graph.add_node("Not", graph.add_node("IsNaN", value))
        values.append(value)
        base_outcomes.append(graph.add_node("Cast", is_present, to=_INT32))
    return _FeatureTensors(graph.add_node("Concat", *values, axis=1), graph.add_node("Concat", *base_outcomes, axis=1))


def _add_level_codes(graph: _GraphBuilder, column: Input) -> str:
    """Add a tensor with each row's level index in `column` plus 1, or 0 for a missing or unknown value."""
    is_text = column.type == "text"
    levels = column.levels if is_text else convert_levels_to_doubles(column)
    if not levels:  # a LabelEncoder needs at least one key
        dummy_key = np.array([""], object) if is_text else np.zeros(1)
        return _add_label_encoder(graph, column.name, dummy_key, np.zeros(1, np.int64))
    keys = np.array(levels, object if is_text else np.float64)
    return _add_label_encoder(graph, column.name, keys, np.arange(1, len(keys) + 1))


def _add_table_lookup(graph: _GraphBuilder, table: LookupTable, level_codes: dict[int, str]) -> str:
    """Add a tensor of doubles with each row's value in `table`. `level_codes` has the tensor of each source."""
    key, *lower_digits = (level_codes[source] for source in table.sources)
    for digit in lower_digits:
        key = graph.add_node("Add", graph.add_node("Mul", key, np.array(table.radix)), digit)
    keys = np.append(table.keys, -1).astype(np.int64)  # a LabelEncoder needs at least one key
    values = np.append(table.values, np.float32(0))
    return graph.add_node("Cast", _add_label_encoder(graph, key, keys, values), to=_DOUBLE)


def _add_label_encoder(graph: _GraphBuilder, tensor: str, keys: Array, values: Array) -> str:
    """Add a node that maps each item of `tensor` from `keys` to `values`, and any other item to 0."""
    return graph.add_node(
        "LabelEncoder",
        tensor,
        domain="ai.onnx.ml",
        keys_tensor=numpy_helper.from_array(keys),
        values_tensor=numpy_helper.from_array(values),
        default_tensor=numpy_helper.from_array(np.zeros(1, values.dtype)),
    )


def _add_tree_sums(graph: _GraphBuilder, model: Model) -> str:
    """Add a tensor of shape (rows, outputs) with the sum of each row's leaf values."""
    n_outputs = model.n_outputs
    ensemble = TreeEnsemble.from_trees(get_exported_trees(model))
    table = build_state_table(ensemble, get_feature_columns(model.pipeline.output_schema))
    features = _add_features(graph, model.pipeline)
    states = _StateTensors(*(graph.add_constant(getattr(table, field)) for field in _StateTensors._fields))
    n_rows = graph.add_node("Shape", features.values, end=1)
    step_graph = _build_step_graph(graph.create_subgraph(), features, states)

    # A group has complete rounds. The last group is padded with trees that add 0.
    rounds_per_group = max(1, _TREES_PER_GROUP // n_outputs)
    group_size = rounds_per_group * n_outputs
    padding = [table.padding_state] * (-len(table.root_states) % group_size)
    grouped_roots = np.append(table.root_states, padding).astype(np.int32).reshape(-1, group_size)

    # The body of the Scan adds one group's leaf values to the running sums.
    body = graph.create_subgraph()
    sums = body.generate_name()
    roots = body.generate_name()
    initial_states = body.add_node("Expand", roots, body.add_node("Concat", n_rows, np.array([group_size]), axis=0))
    leaf_states = body.add_node("Loop", np.array(table.max_steps), np.array(True), initial_states, body=step_graph)
    leaf_values = body.add_node("Gather", states.values, leaf_states)
    values_by_round = body.add_node("Reshape", leaf_values, np.array([0, rounds_per_group, n_outputs]))
    group_sums = body.add_node("ReduceSum", values_by_round, np.array([1]), keepdims=0)
    group_graph = body.build_graph(
        inputs=[_declare_tensor(sums, _DOUBLE, None, n_outputs), _declare_tensor(roots, _INT32, group_size)],
        outputs=[_declare_tensor(body.add_node("Add", sums, group_sums), _DOUBLE, None, n_outputs)],
    )

    sums_shape = graph.add_node("Concat", n_rows, np.array([n_outputs]), axis=0)
    initial_sums = graph.add_node("Expand", np.zeros(1), sums_shape)
    return graph.add_node("Scan", initial_sums, grouped_roots, body=group_graph, num_scan_inputs=1)


def _build_step_graph(body: _GraphBuilder, features: _FeatureTensors, states: _StateTensors) -> onnx.GraphProto:
    """Return the body of the Loop, which advances a tensor of states of shape (rows, trees) by one step."""
    iteration = body.generate_name()
    condition = body.generate_name()
    state = body.generate_name()

    feature = body.add_node("Gather", states.features, state)
    value = body.add_node("GatherElements", features.values, feature, axis=1)
    is_above = body.add_node("Greater", value, body.add_node("Gather", states.thresholds, state))
    base_outcome = body.add_node("GatherElements", features.base_outcomes, feature, axis=1)
    outcome = body.add_node("Add", base_outcome, body.add_node("Cast", is_above, to=_INT32))
    transition = body.add_node("Add", body.add_node("Gather", states.first_transitions, state), outcome)
    next_state = body.add_node("Gather", states.transitions, transition)
    return body.build_graph(
        inputs=[
            _declare_tensor(iteration, TensorProto.INT64),
            _declare_tensor(condition, TensorProto.BOOL),
            _declare_tensor(state, _INT32, None, None),
        ],
        outputs=[
            _declare_tensor(body.add_node("Identity", condition), TensorProto.BOOL),
            _declare_tensor(next_state, _INT32, None, None),
        ],
    )


def _add_outputs(graph: _GraphBuilder, model: Model, raw: str) -> list[onnx.ValueInfoProto]:
    """Add the outputs `prediction`, `probabilities` (in classification) and `raw`, and return their declarations."""
    raw_output = _declare_tensor(graph.add_output("raw", "Identity", raw), _DOUBLE, "rows", model.n_outputs)
    classes = model.schema.classes
    if classes is None:
        values = graph.add_node("Exp", raw) if model.link == "log" else raw
        prediction = graph.add_output("prediction", "Squeeze", values, np.array([1]))
        return [_declare_tensor(prediction, _DOUBLE, "rows"), raw_output]

    # With two classes, the sigmoid of a score is the softmax of (0, score).
    class_scores = graph.add_node("Pad", raw, np.array([0, 1, 0, 0])) if model.link == "logit" else raw
    labels = _make_label_array(classes)
    class_indices = graph.add_node("ArgMax", class_scores, axis=1, keepdims=0)
    prediction = graph.add_output("prediction", "Gather", labels, class_indices)
    probabilities = graph.add_output("probabilities", "Softmax", class_scores, axis=1)
    return [
        _declare_tensor(prediction, helper.np_dtype_to_tensor_dtype(labels.dtype), "rows"),
        _declare_tensor(probabilities, _DOUBLE, "rows", len(classes)),
        raw_output,
    ]


def _make_label_array(classes: Sequence[Any]) -> Array:
    """Return the class labels as numbers or booleans if ONNX has a type for them, and otherwise as strings."""
    if all(isinstance(label, float) or (isinstance(label, int) and label < 2**63) for label in classes):
        return np.array(classes)
    return np.array([label if isinstance(label, bytes) else str(label) for label in classes], object)
