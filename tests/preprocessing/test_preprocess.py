"""Tests of preprocessing from end to end: column selection, error messages, `init_model` and determinism."""

from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dgbt
from dgbt.preprocessing import binning
from dgbt.preprocessing.preprocess import select_inputs
from dgbt.preprocessing.training_data import serialize_summary
from tests.helpers.preprocessing import ShuffledExecutor, collect_rows, make_config, make_dataset, preprocess_table

COLUMN_NAMES = ["a[0]", "a0", "b", "s.p", "s.q", "w"]
TABLE = {name: [1.0, 2.0, 3.0, 4.0] for name in COLUMN_NAMES} | {"y": [0, 1, 0, 1]}


@pytest.mark.parametrize(
    ("options", "expected_names"),
    [
        ({"weight": "w", "offset": "b"}, ["a[0]", "a0", "s.p", "s.q"]),
        ({"sample_column": "w", "analysis_code": 1, "test_group": "b", "exclude": ["s"]}, ["a[0]", "a0"]),
        ({"features": ["b", "s"], "exclude": ["s.p", "y"]}, ["b", "s.q"]),
        ({"feature_glob": "a[?]"}, ["a[0]"]),
        ({"feature_glob": "?", "test_latest": "w"}, ["b", "w"]),
        ({"feature_regex": r"a\d|s", "features": ["b"]}, ["b", "a0"]),
    ],
)
def test_column_options_match_full_names(options, expected_names):
    inputs = select_inputs(make_dataset(TABLE), "y", make_config(**options), ShuffledExecutor())
    assert [column.name for column in inputs] == expected_names


@pytest.mark.parametrize(
    ("replaced_columns", "options", "message"),
    [
        ({}, {"exclude": ["A0"]}, r"'A0' \(exclude\).*Did you mean 'a0'"),
        ({}, {"weight": "ww"}, r"'ww' \(weight\).*Did you mean 'w'"),
        ({}, {"features": ["b", "y"]}, "'y', which is the target"),
        ({}, {"nominal": ["b"], "exclude": ["b"]}, "nominal names 'b', which is not a feature"),
        ({}, {"feature_glob": "z*"}, "matches the full name of no column"),
        ({}, {"feature_regex": "("}, "feature_regex='\\(' is not valid"),
        ({}, {"exclude": COLUMN_NAMES}, "select no feature"),
        ({}, {"vectors": {"b": "bits"}}, "'b' has type double"),
        ({"b": [["t"]] * 4}, {}, r"'b' has type list<item: string>.*exclude=\['b'\]"),
        ({"b": [[], [], [1], [1]]}, {}, "'b' in partition 0 holds an empty vector"),
        ({"b": [[1], [1], [1], [1, 2]]}, {}, r"'b' in partition 1 holds \[1, 2\], which has 2 entries instead of 1"),
        ({"b": ["1" * 70_000] * 4}, {"vectors": {"b": "bits"}}, "70,000 entries, and the limit is 65,536"),
        (dict.fromkeys("bw", ["1" * 60_000] * 4), {"vectors": dict.fromkeys("bw", "bits")}, "limit is 100,000"),
        ({"y": [3, 4, 5, 3]}, {}, "ambiguous: it holds the integers 3, 4, 5"),
        ({"y": ["a"] * 4}, {}, "single class, 'a'"),
        ({"y": [None, None, np.nan, None]}, {}, "no usable rows: 4 have a missing target"),
        ({"y": pa.nulls(4)}, {}, "no usable rows"),
        ({"y": [0.5, 1, np.inf, 1]}, {}, "'y' in partition 1 holds inf"),
        ({"y": [0.5, 1, -2, 1]}, {"loss": "poisson", "task": "regression"}, "'y' in partition 1 holds -2, .*'poisson'"),
        ({"y": list("abab")}, {"task": "regression"}, "holds text values, and regression needs numbers"),
        ({"y": [date(2024, 1, 1)] * 4}, {}, "holds date values"),
        ({"y": [[1]] * 4}, {}, r"'y' \(target\).*single value"),
        ({"w": [1, 1, -2, 1]}, {"weight": "w"}, "'w' in partition 1 holds -2, but a weight"),
        ({"w": [1, None, 1, 1]}, {"weight": "w"}, "'w' in partition 0 holds None, but a weight"),
        ({"w": [0] * 4}, {"weight": "w"}, "4 have weight 0"),
        ({"w": [1, 1, 1, np.nan]}, {"offset": "w"}, "'w' in partition 1 holds nan, but an offset"),
        ({}, {"class_weight": {"2": 3}}, "names 2, but the classes are 0, 1"),
        ({}, {"class_weight": {"yes": 3}}, "names 'yes', but target 'y' holds integer"),
        ({}, {"class_weight": {0: 0}}, "single class, 1"),
        ({}, {"class_weight": "balanced", "task": "regression"}, "needs classes"),
        ({}, {"sample_column": "w", "analysis_code": 9}, "analysis_code=9, there are no training rows"),
        ({"w": [1] * 4}, {"sample_column": "w", "analysis_code": 1}, "no validation rows"),
        ({}, {"sample_column": "w", "analysis_code": "train"}, "must be a value of column 'w'"),
        ({"w": [1, 2, None, 3]}, {"test_fraction": 0.5, "test_latest": "w"}, "'w' in partition 1 holds None"),
        ({"w": list("abcd")}, {"test_fraction": 0.5, "test_latest": "w"}, r"'w' \(test_latest\).*has type string"),
        ({"w": [1] * 4}, {"test_fraction": 0.5, "test_group": "w"}, "cannot split the rows by column 'w'"),
        ({}, {"valid": {"y": [0]}}, r"no column 'a\[0\]' \(feature\) in the `valid` data"),
        ({}, {"valid": TABLE | {"y": [0, 1, 2, 1]}}, "holds 2, which is not among the classes: 0, 1"),
    ],
)
def test_invalid_input_raises_specific_error(replaced_columns, options, message):
    def preprocess_and_read():
        data = preprocess_table(TABLE | replaced_columns, boundaries=[2], **options)
        collect_rows(data, lambda batch: batch.target)  # validation rows are fully checked only when they are read

    with pytest.raises(dgbt.Error, match=message):
        preprocess_and_read()


def test_error_names_exact_file_of_multi_file_partition(tmp_path):
    for index in range(5):
        weights = [1, -1 if index == 3 else 0]
        pq.write_table(pa.table({"x": [1, 2], "w": weights, "y": [0.5, 1]}), tmp_path / f"{index}.parquet")
    with pytest.raises(dgbt.Error, match=r"'w' in \S*3\.parquet holds -1"):
        dgbt.train(tmp_path, "y", weight="w")


def test_init_model_inputs_classes_and_level_indices_are_preserved():
    init_columns = {"x": ["d", "b"], "n": pa.array([1, 2], pa.float32()), "empty": [None, None], "y": ["p", "q"]}
    new_columns = {"extra": [1, 2, 3], "empty": ["u", "v", "u"], "n": [1, 2, 3], "x": ["c", "a", "d"], "y": ["q"] * 3}
    data = preprocess_table(new_columns, init_data=preprocess_table(init_columns))
    nominal_input, ordered_input, formerly_empty_input = data.schema.inputs
    assert nominal_input.levels == ("b", "d", "a", "c")
    assert ordered_input.storage == "float32"
    assert formerly_empty_input.levels == ("u", "v")
    assert data.schema.classes == ("p", "q")
    assert data.class_counts == (0, 3)
    assert serialize_summary(data)["notes"] == ["Columns ignored because they are not features of init_model: 'extra'."]


def make_equivalent_tables(seed, n_rows):
    """Return two tables that hold the same random values in different physical types."""
    rng = np.random.default_rng(seed)

    def make_integers(n_values, null_fraction=0.1):
        return pa.array(rng.integers(0, n_values, n_rows), mask=rng.random(n_rows) < null_fraction)

    vector_entries = make_integers(3, null_fraction=0.01)
    table = {
        "real": pa.array(rng.normal(size=n_rows)),
        "code": make_integers(200),
        "small_integer": make_integers(6),
        "text": make_integers(50).cast(pa.string()),
        "group": make_integers(30),
        "time": pa.array(rng.integers(0, 100, n_rows), pa.timestamp("s")),
        "vector": pa.FixedSizeListArray.from_arrays(vector_entries, 1),
        "w": make_integers(3, null_fraction=0),
        "y": pa.array(rng.choice(["a", "b", "c", None], n_rows)),
    }
    retyped_table = table | {
        "code": table["code"].cast(pa.uint64()),
        "small_integer": table["small_integer"].cast(pa.int8()),
        "group": table["group"].cast(pa.uint64()),
        "text": table["text"].cast(pa.large_string()),
        "time": table["time"].cast(pa.timestamp("ns", "America/Lima")),
        "vector": pa.ListArray.from_arrays(np.arange(n_rows + 1), vector_entries.cast(pa.uint8())),
        "y": table["y"].dictionary_encode(),
    }
    return table, retyped_table


def take_snapshot(data):
    """Return the results of preprocessing as values that `==` compares."""
    return {
        "schema": data.schema,
        "bins": [None if bins is None else (bins.edges.tolist(), bins.may_be_missing) for bins in data.bins],
        "n_validation": data.n_validation,
        "class_counts": data.class_counts,
        "summary": serialize_summary(data),
        "split_keys": collect_rows(data, lambda batch: batch.split_keys).tolist(),
        "row_indices": collect_rows(data, lambda batch: batch.first_row + np.arange(len(batch.target))).tolist(),
        "first_column": collect_rows(data, lambda batch: batch.columns[0].values).tolist(),
        "target": collect_rows(data, lambda batch: batch.target).tolist(),
    }


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(
    seed=st.integers(0, 99),
    boundaries=st.lists(st.integers(0, 600), max_size=4),
    batch_rows=st.integers(40, 600),
    options=st.sampled_from(
        [
            {},
            {"test_fraction": 0.3, "class_weight": "balanced"},
            {"test_fraction": 0.3, "test_group": "group"},
            {"test_fraction": 0.3, "test_latest": "time", "weight": "w"},
            {"sample_column": "w", "analysis_code": "1", "test_group": "text"},
            {"nominal": ["code"], "min_level_rows": 3, "weight": "w", "class_weight": {"c": 0}},
        ]
    ),
)
def test_result_is_independent_of_partitioning_and_physical_types(seed, boundaries, batch_rows, options):
    table, retyped_table = make_equivalent_tables(seed, n_rows=600)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(binning, "_DEFAULT_SAMPLE_ROWS", 1)
        patch.setattr(binning, "_MIN_SAMPLE_ROWS", 1)
        data = preprocess_table(table, max_bins=16, **options)
        partitioned_data = preprocess_table(retyped_table, boundaries, batch_rows, max_bins=16, **options)
    snapshot = take_snapshot(data)
    assert snapshot["row_indices"] == list(range(data.n_train))
    assert take_snapshot(partitioned_data) == snapshot
