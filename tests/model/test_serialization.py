"""Model files, pickles and digests: round trips, and the rejection of invalid files."""

import json
import pickle
from dataclasses import replace
from datetime import date

import numpy as np
import pytest

import dgbt
from dgbt.data.decoding import decode_batch
from dgbt.data.limits import MAX_LEVELS
from dgbt.errors import ModelError
from dgbt.model.serialization import ModelContent, model_to_bytes
from dgbt.model.tree import LEVEL_DTYPE, NODE_DTYPE, SPLIT_DTYPE, Tree
from dgbt.model.tree_serialization import tree_from_json, tree_to_json
from dgbt.utils.filesystem import write_atomically
from tests.helpers.random_models import (
    get_model_arguments,
    make_random_model,
    make_random_table,
    replace_model_fields,
)

ALL_SPLIT_KINDS = {"multiway": True, "surrogates": True, "leaf_probability": 0.05, "n_rounds": 3}


@pytest.mark.parametrize("classes", [None, (False, True), ("a", "b", "c"), (date(2020, 1, 1), date(2021, 1, 1))])
def test_file_and_pickle_round_trip(classes, tmp_path):
    model = make_random_model(classes=classes, offset="exposure", **ALL_SPLIT_KINDS)
    table = make_random_table(50)
    url = f"memory://{tmp_path}/model.json"
    model.save(url)
    for copy in (dgbt.load(url), pickle.loads(pickle.dumps(model))):
        assert copy.digest == model.digest
        assert (copy.schema, copy.options, copy.history_records) == (model.schema, model.options, model.history_records)
        assert list(map(tree_to_json, copy.all_trees)) == list(map(tree_to_json, model.all_trees))
        assert np.array_equal(copy.predict_raw(table), model.predict_raw(table))


def test_pickle_refers_to_no_dgbt_class_but_model():
    assert b"dgbt." not in pickle.dumps(make_random_model(**ALL_SPLIT_KINDS).__getstate__())


def test_pickle_keeps_non_finite_numbers():
    summary = {"test_metrics": {"loss": np.inf}}
    arguments = {"history_records": [{"auc": np.nan}], "summary": summary, "baseline": [np.inf]}
    copy = pickle.loads(pickle.dumps(replace_model_fields(make_random_model(), **arguments)))
    assert np.isnan(copy.history_records[0]["auc"])
    assert copy.summary == arguments["summary"]
    assert copy.baseline.tolist() == [np.inf]


def test_model_without_trees_can_be_pickled():
    model = make_random_model(n_rounds=0)
    assert pickle.loads(pickle.dumps(model)).digest == model.digest


def test_model_file_is_strict_json(tmp_path):
    replace_model_fields(make_random_model(), history_records=[{"auc": np.nan, "loss": np.inf}]).save(
        tmp_path / "model"
    )
    content = json.loads((tmp_path / "model").read_text(), parse_constant=pytest.fail)
    assert content["records"] == [{"auc": None, "loss": None}]
    with pytest.raises(ModelError, match="overflowed"):
        replace_model_fields(make_random_model(), baseline=[np.inf]).save(tmp_path / "model")


def test_max_levels_and_branches_round_trip():
    multiway_levels = [(level, level) for level in range(MAX_LEVELS)]
    levels = np.array([*multiway_levels, (0, 0), (MAX_LEVELS - 1, 1)], LEVEL_DTYPE)
    nodes = np.zeros(MAX_LEVELS + 3, NODE_DTYPE)
    nodes[:2] = [(1, MAX_LEVELS, 0, 1, 0, 0, 0, 0), (MAX_LEVELS + 1, 2, 1, 1, 0, 0, 0, 0)]
    splits = np.array([(0, False, 0, 0, MAX_LEVELS), (0, False, 0, MAX_LEVELS, 2)], SPLIT_DTYPE)
    assert np.array_equal(tree_from_json(tree_to_json(Tree(nodes, splits, levels))).levels, levels)


def change_first_tree(model, array_name, field, index=slice(None)):
    """Return a copy of `model` in whose first tree the selected values are changed: zeros to 1, and others to 0."""
    tree = Tree(*(array.copy() for array in model.all_trees[0]))
    values = getattr(tree, array_name)[field]
    values[index] = values[index] == 0
    return replace_model_fields(model, trees=[tree, *model.all_trees[1:]])


def test_digest_ignores_fields_that_do_not_affect_predictions():
    model = make_random_model(depth=5, **ALL_SPLIT_KINDS)
    inputs_with_unused = (*model.schema.inputs, replace(model.schema.inputs[0], name="unused"))
    variants = [
        replace_model_fields(model, options={}, history_records=[], summary={"files": ["a"]}),
        replace_model_fields(model, schema=replace(model.schema, target="z", weight="w", inputs=inputs_with_unused)),
        change_first_tree(model, "nodes", "gain"),
        change_first_tree(model, "nodes", "n_rows"),
        change_first_tree(model, "nodes", "value", 0),
    ]
    assert {variant.digest for variant in variants} == {model.digest}


def test_digest_covers_fields_that_affect_predictions():
    model = make_random_model(depth=5, **ALL_SPLIT_KINDS)
    variants = [
        model,
        replace_model_fields(model, best_round=1),
        replace_model_fields(model, link="log"),
        replace_model_fields(model, baseline=np.nextafter(model.baseline, 9)),
        replace_model_fields(model, schema=replace(model.schema, offset="exposure")),
        change_first_tree(model, "nodes", "value", -1),
        change_first_tree(model, "nodes", "missing", 0),
        *(change_first_tree(model, "splits", field) for field in ("feature", "threshold", "flipped")),
        *(change_first_tree(model, "levels", field) for field in ("level", "branch")),
    ]
    assert len({variant.digest for variant in variants}) == len(variants)


@pytest.mark.parametrize(
    ("array_name", "field", "value", "message"),
    [
        ("nodes", "first_child", 0, "cycle"),
        ("nodes", "first_child", 10**6, "out of range"),
        ("nodes", "first_child", 2, "two parents"),
        ("nodes", "missing", 9, "missing values is out of range"),
        ("splits", "feature", 99, "feature is out of range"),
        ("splits", "feature", -1, "feature is out of range"),
        ("splits", "feature", 0, "wrong kind"),
        ("splits", "threshold", 2**63 - 1, "threshold is not"),
        ("levels", "level", 0, "ascending"),
        ("levels", "branch", 7, "branch is out of range"),
    ],
)
def test_inconsistent_model_is_rejected_before_digest_check(array_name, field, value, message, tmp_path):
    model = make_random_model(depth=5, **ALL_SPLIT_KINDS)
    index = slice(1) if array_name == "nodes" else slice(None)
    getattr(model.all_trees[0], array_name)[field][index] = value
    (tmp_path / "bad.json").write_bytes(model_to_bytes(ModelContent(**get_model_arguments(model)), digest=""))
    with pytest.raises(ModelError, match=rf"bad\.json.*{message}"):
        dgbt.load(tmp_path / "bad.json")


def iterate_json_slots(container):
    """Yield (container, key) for every value of each object, and the first two of each list, recursively."""
    keys = container if isinstance(container, dict) else range(min(len(container), 2))
    for key in keys:
        yield container, key
        if isinstance(container[key], dict | list):
            yield from iterate_json_slots(container[key])


def test_edited_file_is_rejected_or_predicts_same(tmp_path):
    model = make_random_model(depth=3, **ALL_SPLIT_KINDS | {"n_rounds": 1})
    columns = decode_batch(make_random_table(5), model.schema.inputs)
    path = tmp_path / "edited.json"
    model.save(path)
    content = json.loads(path.read_text())
    error_messages = []
    for container, key in iterate_json_slots(content):
        original = container[key]
        for replacement in (None, -1, 2**31, 2**70, 0.5, "text", [], [[1]], {}):
            container[key] = replacement
            path.write_text(json.dumps(content))
            try:
                loaded = dgbt.load(path)
            except ModelError as error:
                error_messages.append(str(error))
            else:
                assert np.array_equal(loaded.compute_raw_scores(columns), model.compute_raw_scores(columns))
        container[key] = original
    assert len(error_messages) > 400
    assert all("edited.json" in message for message in error_messages)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda data: data[: len(data) // 2], "corrupt"),
        (lambda data: b"\x80\x04pickle", "not a dgbt model"),
        (lambda data: b"[" * 100_000, "not a dgbt model"),
        (lambda data: data.replace(b'"version":1', b'"version":2'), "newer format version 2"),
    ],
)
def test_unreadable_file_error_names_file(corrupt, message, tmp_path):
    path = tmp_path / "model.json"
    make_random_model().save(path)
    path.write_bytes(corrupt(path.read_bytes()))
    with pytest.raises(ModelError, match=rf"model\.json.*{message}"):
        dgbt.load(path)


def test_job_directory_loads_live_model(tmp_path):
    with pytest.raises(ModelError, match="is a directory"):
        dgbt.load(tmp_path)
    (tmp_path / "live.json").write_text('{"model": "runs/1/model.json"}')
    with pytest.raises(ModelError, match=r"runs/1/model\.json"):
        dgbt.load(tmp_path)
    make_random_model().save(tmp_path / "runs/1/model.json")
    assert dgbt.load(tmp_path).digest == make_random_model().digest


def test_object_store_round_trip(s3):
    model = make_random_model()
    model.save(f"{s3.url}/job/1.json", storage_options=s3.options)
    write_atomically(f"{s3.url}/job/live.json", b'{"model": "1.json"}', s3.options)
    assert dgbt.load(f"{s3.url}/job", storage_options=s3.options).digest == model.digest
    with pytest.raises(ModelError, match=r"job/2\.json"):
        dgbt.load(f"{s3.url}/job/2.json", storage_options=s3.options)


def test_invalid_model_argument_is_rejected(tmp_path):
    model, table = make_random_model(), make_random_table(5)
    with pytest.raises(ModelError, match="path of its file, but got a Table"):
        dgbt.evaluate(table, model)
    with pytest.raises(ModelError, match="a model already"):
        dgbt.load(model)
    with pytest.raises(ModelError, match=r"^There is no model file at \S+absent.json.$"):
        dgbt.load(tmp_path / "absent.json")
