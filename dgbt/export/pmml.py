"""Export to PMML 4.4.

The document is a model chain. It has one segment for each output, which sums that output's trees, and then a
regression model that adds the baseline and the offset and applies the inverse link.
"""

import re
from collections.abc import Container, Iterable, Sequence
from itertools import count, starmap
from string import ascii_lowercase
from typing import Any
from xml.sax.saxutils import escape

import numpy as np

from dgbt import __version__
from dgbt.data.schema import Input, Schema, make_unique_name
from dgbt.export.common import (
    UnsupportedExportError,
    get_exported_trees,
    get_feature_columns,
    get_offset_columns,
    require_lookup_table,
)
from dgbt.export.pmml_tree import TreeField, format_nodes
from dgbt.export.pmml_xml import DATA_TYPES, TRUE_PREDICATE, format_element, format_levels, format_value
from dgbt.model.model import Model
from dgbt.model.tree import Tree
from dgbt.utils.arrays import Array

_LINK_NORMALIZATIONS = {"identity": "none", "log": "exp", "logit": "logit", "softmax": "softmax"}
_INVALID_XML_CHARACTER = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_ERROR_CONTEXT_LENGTH = 20  # characters shown on each side of an invalid one


def serialize_model(model: Model) -> bytes:
    """Return `model` as a PMML file. Raises UnsupportedExportError if PMML cannot represent it."""
    schema = model.schema
    feature_columns = get_feature_columns(schema)
    offset_columns = get_offset_columns(schema)
    derived_columns = [derived.column for derived in model.pipeline.derived_columns.values()]
    field_names = [schema.target, *(column.name for column in feature_columns + offset_columns + derived_columns)]
    reserved_names = set(field_names)
    if len(reserved_names) < len(field_names):
        raise UnsupportedExportError("a vector's entry has the name of another column")

    document = format_element(
        "PMML",
        format_element(
            "Header", format_element("Application", name="dgbt", version=__version__), modelVersion=model.digest
        ),
        _format_data_dictionary(schema, feature_columns + offset_columns),
        _format_model_chain(model, feature_columns, offset_columns, reserved_names),
        xmlns="http://www.dmg.org/PMML-4_4",
        version="4.4",
    )
    if match := _INVALID_XML_CHARACTER.search(document):
        context = document[max(match.start() - _ERROR_CONTEXT_LENGTH, 0) : match.end() + _ERROR_CONTEXT_LENGTH]
        raise UnsupportedExportError(f"XML cannot encode the character {match[0]!r} of a name or level, in {context!r}")
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{document}'.encode()


def _format_data_dictionary(schema: Schema, columns: list[Input]) -> str:
    labels = None if schema.classes is None else [format_value(label) for label in schema.classes]
    target_field = _format_data_field(schema.target, _get_target_data_type(schema.classes), labels)
    input_fields = [
        _format_data_field(column.name, DATA_TYPES.get(column.type, "double"), format_levels(column))
        for column in columns
    ]
    return format_element("DataDictionary", target_field, *input_fields)


def _get_target_data_type(classes: Sequence[Any] | None) -> str:
    if classes is None or isinstance(classes[0], float):
        return "double"
    if isinstance(classes[0], bool):
        return "boolean"
    return "integer" if all(isinstance(label, int) and abs(label) < 2**31 for label in classes) else "string"


def _format_data_field(name: str, data_type: str, levels: list[str] | None) -> str:
    values = [format_element("Value", value=level) for level in levels or ()]
    if data_type == "double":
        values.append(format_element("Value", value="NaN", property="missing"))
    optype = "continuous" if levels is None and data_type != "boolean" else "categorical"
    return format_element("DataField", *values, name=name, optype=optype, dataType=data_type)


def _format_model_chain(
    model: Model, feature_columns: list[Input], offset_columns: list[Input], reserved_names: set[str]
) -> str:
    """Return the top-level `MiningModel`. The fields that it defines get names that are not in `reserved_names`."""
    trees = get_exported_trees(model)
    n_outputs = model.n_outputs
    fields = [TreeField(column, format_levels(column)) for column in get_feature_columns(model.pipeline.output_schema)]
    sum_names = [make_unique_name(f"sum({output})", reserved_names) for output in range(n_outputs)]
    segments = [_format_tree_sum(trees[output::n_outputs], fields, name) for output, name in enumerate(sum_names)]
    offset_names = [column.name for column in offset_columns]
    segments.append(_format_regression_model(model, sum_names, offset_names, reserved_names))

    # Only the features that the trees use are inputs, because JPMML accepts at most 1,000.
    used_features = model.pipeline.get_source_features(model.get_predictor().ensemble.features)
    used_columns = [feature_columns[index] for index in used_features] + offset_columns
    mining_schema = _format_mining_schema(
        [column.name for column in used_columns],
        target=model.schema.target,
        nominal_names={column.name for column in used_columns if column.levels},
    )
    return format_element(
        "MiningModel",
        mining_schema,
        _format_transformations(model, reserved_names),
        _format_segmentation("modelChain", segments),
        functionName=model.task,
    )


def _format_mining_schema(names: Iterable[str], target: str | None = None, nominal_names: Container[str] = ()) -> str:
    """Return a `MiningSchema` of the fields `names`. In those of `nominal_names`, an unseen level counts as missing."""
    fields = [] if target is None else [format_element("MiningField", name=target, usageType="target")]
    for name in names:
        treatment = {"invalidValueTreatment": "asMissing"} if name in nominal_names else {}
        fields.append(format_element("MiningField", name=name, **treatment))
    return format_element("MiningSchema", *fields)


def _format_transformations(model: Model, reserved_names: set[str]) -> str:
    """Return the `LocalTransformations` that compute the derived columns that the trees use, or "" if there are none.

    A PMML table cannot have a row for a missing value. So each source column is first mapped to its level code, which
    is the level index plus 1 or else 0, and the derived columns are looked up by those codes.
    """
    derived_columns = model.get_predictor().used_derived_columns
    if not derived_columns:
        return ""
    fields = []
    code_names = {}
    for source in model.pipeline.get_source_columns(derived_columns):
        column = model.schema.inputs[source]
        code_names[source] = make_unique_name(f"code({source})", reserved_names)
        levels = [escape(level, {"\r": "&#13;"}) for level in format_levels(column) or ()]
        fields.append(_format_lookup_field(code_names[source], "integer", [column.name], zip(levels, count(1))))
    for derived in derived_columns.values():
        table = require_lookup_table(derived)
        rows = zip(*(digits.tolist() for digits in table.get_key_digits()), table.values.tolist(), strict=True)
        key_fields = [code_names[source] for source in table.sources]
        fields.append(_format_lookup_field(derived.column.name, "double", key_fields, rows))
    return format_element("LocalTransformations", *fields)


def _format_lookup_field(name: str, data_type: str, key_fields: list[str], rows: Iterable[Sequence[object]]) -> str:
    """Return a `DerivedField` that looks up `key_fields` in a table, with 0 for a key that is missing or not listed.

    Each of `rows` has an item for each key field and then the value, all already escaped.
    """
    key_columns = ascii_lowercase[: len(key_fields)]
    field_column_pairs = [
        format_element("FieldColumnPair", field=field, column=column)
        for field, column in zip(key_fields, key_columns, strict=True)
    ]
    row_template = "<row>" + "".join(f"<{column}>{{}}</{column}>" for column in [*key_columns, "value"]) + "</row>\n"
    mapping = format_element(
        "MapValues",
        *field_column_pairs,
        format_element("InlineTable", *starmap(row_template.format, rows)),
        outputColumn="value",
        dataType=data_type,
        mapMissingTo=0,
        defaultValue=0,
    )
    return format_element("DerivedField", mapping, name=name, dataType=data_type, optype="continuous")


def _format_segmentation(method: str, models: Iterable[str]) -> str:
    segments = (format_element("Segment", TRUE_PREDICATE, model, id=number) for number, model in enumerate(models, 1))
    return format_element("Segmentation", *segments, multipleModelMethod=method)


def _format_tree_sum(trees: list[Tree], fields: list[TreeField], sum_name: str) -> str:
    """Return a `MiningModel` whose output field `sum_name` is the sum of the leaf values of `trees`."""

    def format_split_fields(splits: Array) -> str:
        return _format_mining_schema(fields[feature].column.name for feature in np.unique(splits["feature"]))

    tree_models = (
        format_element(
            "TreeModel", format_split_fields(tree.splits), *format_nodes(tree, fields), functionName="regression"
        )
        for tree in trees
    )
    sum_field = format_element(
        "OutputField", name=sum_name, optype="continuous", dataType="double", isFinalResult=False
    )
    return format_element(
        "MiningModel",
        format_split_fields(np.concatenate([tree.splits for tree in trees])),
        format_element("Output", sum_field),
        _format_segmentation("sum", tree_models),
        functionName="regression",
    )


def _format_regression_model(
    model: Model, sum_names: list[str], offset_names: list[str], reserved_names: set[str]
) -> str:
    """Return the `RegressionModel` that adds the baseline and the offset to each sum and applies the inverse link."""

    def format_table(output: int, **attributes: str) -> str:
        terms = [
            format_element("NumericPredictor", name=name, coefficient=1) for name in (sum_names[output], *offset_names)
        ]
        return format_element("RegressionTable", *terms, intercept=float(model.baseline[output]), **attributes)

    labels = [format_value(label) for label in model.schema.classes or ()]
    match labels:
        case []:
            tables = [format_table(0)]
        case [negative, positive]:
            negative_table = format_element("RegressionTable", intercept=0, targetCategory=negative)
            tables = [format_table(0, targetCategory=positive), negative_table]
        case _:
            tables = [format_table(output, targetCategory=label) for output, label in enumerate(labels)]

    probability_fields = [
        format_element(
            "OutputField",
            name=make_unique_name(f"probability({label})", reserved_names),
            value=label,
            optype="continuous",
            dataType="double",
            feature="probability",
        )
        for label in labels
    ]
    return format_element(
        "RegressionModel",
        _format_mining_schema(sum_names + offset_names, model.schema.target),
        format_element("Output", *probability_fields) if probability_fields else "",
        *tables,
        functionName=model.task,
        normalizationMethod=_LINK_NORMALIZATIONS[model.link],
    )
