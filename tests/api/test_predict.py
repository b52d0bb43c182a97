"""Tests of `dgbt.predict`: its output columns, its summary, and how it replaces existing output."""

from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dgbt
from dgbt.data.schema import Input
from dgbt.io import writer
from tests.helpers.parquet import read_columns, write_files
from tests.helpers.random_models import make_random_model, make_random_table

ROWS = make_random_table(300).append_column("id", pa.array([f"loan {row}" for row in range(300)]))
MODEL = make_random_model()


def snapshot_directory(directory):
    return {str(path.relative_to(directory)): path.is_file() and path.read_bytes() for path in directory.rglob("*")}


@pytest.mark.parametrize("classes", [None, (False, True), (3, 4, 2**63), ("a b", "é"), (date(2024, 1, 1), date.max)])
def test_output_matches_in_memory_prediction(tmp_path, classes):
    model = make_random_model(classes=classes, offset="exposure")
    model.save(tmp_path / "model.json")
    dgbt.predict(tmp_path / "model.json", ROWS, out=tmp_path / "out", keep=["id", "colour"], n_rounds=4)
    expected = ROWS.select(["id", "colour"]).to_pydict() | {"prediction": model.predict(ROWS, 4).tolist()}
    if classes:
        probabilities = model.predict_proba(ROWS, 4).T.tolist()
        expected |= {f"probability_{label}": column for label, column in zip(classes, probabilities, strict=True)}
    assert list(pq.read_table(tmp_path / "out").to_pydict().items()) == list(expected.items())


def test_row_order_is_preserved_across_files(tmp_path):
    rows = make_random_table(60_000).append_column("id", pa.array(np.arange(60_000).astype(str)))
    files = {f"day=2024-01-0{day + 1}/a": rows.slice(day * 20_000, 20_000) for day in range(3)}
    summary = dgbt.predict(
        MODEL, write_files(tmp_path / "data", files), tmp_path / "out", keep=["day", "id"], threads=3
    )
    actual = pq.read_table(tmp_path / "out")
    assert (summary.n_rows, summary.n_files) == (60_000, 3)
    assert actual["id"] == rows["id"]
    assert actual["day"][-1].as_py() == date(2024, 1, 3)
    assert np.array_equal(actual["prediction"], MODEL.predict(rows))


@pytest.mark.parametrize(("classes", "prefix"), [(None, "shap_"), (("a", "b", "c"), "shap_c_")])
def test_shap_columns_sum_to_raw_score(tmp_path, classes, prefix):
    model = make_random_model(classes=classes)
    dgbt.predict(model, ROWS, tmp_path, shap=True)
    actual = {name: values for name, values in read_columns(tmp_path).items() if name.startswith(prefix)}
    assert list(actual) == [prefix + name for name in [*model.feature_names, "base_value"]]
    assert np.allclose(np.sum(list(actual.values()), axis=0), model.predict_raw(ROWS).reshape(300, -1)[:, -1])


def test_summary_counts_new_levels_and_first_nulls(tmp_path):
    inputs = (Input("x", "float", "float64", had_missing=False), Input("t", "text", "int64", levels=("a", "b", "c")))
    rows = pa.table({"t": ["a", "new", "newer"], "extra": [[{"a": 1}]] * 3, "x": [1, None, 2]})
    summary = dgbt.predict(make_random_model(inputs=inputs), rows, tmp_path)
    assert (summary.new_levels, summary.first_nulls) == ({"t": 2}, {"x": 1})
    assert "New levels, scored as missing: 't' in 2 rows" in str(summary)


@pytest.mark.parametrize("arguments", [{"data": ROWS[:0]}, {"data": ROWS, "filters": [("id", "==", "")]}])
def test_empty_input_writes_one_file_with_schema(tmp_path, arguments):
    assert dgbt.predict(MODEL, out=tmp_path, keep="id", **arguments).n_rows == 0
    assert pq.read_table(tmp_path).to_pydict() == {"id": [], "prediction": []}


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (ROWS.drop_columns("town"), {}, "needs a column 'town'"),
        (ROWS, {"keep": ["ID"]}, "keep names 'ID'.*Did you mean 'id'"),
        (ROWS.append_column("prediction", ROWS["id"]), {"keep": "prediction"}, "two columns named 'prediction'"),
        (ROWS, {"n_rounds": 7}, "n_rounds=7"),
        (ROWS, {"max_depth": 3}, "Unknown option 'max_depth'"),
        (ROWS.set_column(0, "single", ROWS["id"]), {}, "'single'.*loan 0"),
    ],
)
def test_invalid_argument_raises_and_writes_nothing(tmp_path, data, options, message):
    with pytest.raises(dgbt.Error, match=message):
        dgbt.predict(MODEL, data, tmp_path / "out", **options)
    assert not snapshot_directory(tmp_path)


def test_existing_predictions_are_replaced_only_with_overwrite(tmp_path):
    dgbt.predict(MODEL, make_random_table(40_000), tmp_path)
    write_files(tmp_path, {"_temporary-dgbt-killed/a.part": ROWS})
    original_snapshot = snapshot_directory(tmp_path)
    with pytest.raises(dgbt.Error, match=r"previous predictions.*overwrite=True"):
        dgbt.predict(MODEL, ROWS, tmp_path)
    with pytest.raises(dgbt.Error, match="'single'"):
        dgbt.predict(MODEL, ROWS.set_column(0, "single", ROWS["id"]), tmp_path, overwrite=True)
    assert snapshot_directory(tmp_path) == original_snapshot
    dgbt.predict(MODEL, ROWS, tmp_path, overwrite=True)
    assert sorted(snapshot_directory(tmp_path)) == ["_SUCCESS", "predictions-000000.parquet"]
    assert read_columns(tmp_path)["prediction"] == MODEL.predict(ROWS).tolist()


@pytest.mark.parametrize("completes_move", [False, True])
@pytest.mark.parametrize("failing_move_index", range(4))
def test_interrupted_commit_is_rolled_back(tmp_path, monkeypatch, failing_move_index, completes_move):
    dgbt.predict(MODEL, ROWS[:5], tmp_path)
    original_snapshot = snapshot_directory(tmp_path)
    move_file = writer._move_file
    move_indices = iter(range(10))

    def move_with_interrupt(source, target):
        if (tmp_path / "_SUCCESS").exists():  # Only complete output may be marked as successful.
            is_undoing_commit = target.path.endswith("_probe")
            assert len(read_columns(tmp_path)["prediction"]) == (300 if is_undoing_commit else 5)
        is_interrupted = next(move_indices) == failing_move_index
        if completes_move or not is_interrupted:
            move_file(source, target)
        if is_interrupted:
            raise KeyboardInterrupt

    monkeypatch.setattr(writer, "_move_file", move_with_interrupt)
    with pytest.raises(KeyboardInterrupt):
        dgbt.predict(MODEL, ROWS, tmp_path, overwrite=True)
    assert snapshot_directory(tmp_path) == original_snapshot


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ("data", "overlaps"),
        ("link", "overlaps"),
        ("data/scores", "overlaps"),
        (".", "overlaps"),
        ("other", "contains 'a'.*not even overwrite"),
        ("other/a", "is a file"),
        ("other/a/b", "Cannot write to .*other/a/b"),
    ],
)
def test_overwrite_never_replaces_other_files(tmp_path, out, message):
    write_files(tmp_path, {"data/predictions-000000.parquet": ROWS, "other/a": ROWS})
    (tmp_path / "link").symlink_to(tmp_path / "data")
    original_snapshot = snapshot_directory(tmp_path)
    with pytest.raises(dgbt.Error, match=message):
        dgbt.predict(MODEL, tmp_path / "data", tmp_path / out, overwrite=True)
    assert snapshot_directory(tmp_path) == original_snapshot


def test_predict_reads_and_writes_s3(s3):
    url = s3.url
    s3_arguments = {"storage_options": s3.options}
    MODEL.save(f"{url}/model.json", **s3_arguments)
    pq.write_table(ROWS, f"{url[5:]}/data/a", filesystem=s3.filesystem)
    dgbt.predict(MODEL, make_random_table(40_000), f"{url}/out", **s3_arguments)
    dgbt.predict(f"{url}/model.json", f"{url}/data", f"{url}/out/", overwrite=True, **s3_arguments)
    assert read_columns(f"{url}/out", **s3_arguments)["prediction"] == MODEL.predict(ROWS).tolist()
    assert s3.filesystem.find(f"{url}/out") == [
        f"{url[5:]}/out/{name}" for name in ("_SUCCESS", "predictions-000000.parquet")
    ]
    for out, message in ((f"{url}/data/scores", "overlaps"), (f"{url}-absent/out", "Cannot write to s3://")):
        with pytest.raises(dgbt.Error, match=message):
            dgbt.predict(MODEL, f"{url}/data", out, **s3_arguments)


def test_identifier_column_has_no_new_levels(tmp_path):
    frame = pa.table({"id": np.arange(300).astype(str), "x": np.arange(300.0), "y": np.arange(300.0)})
    model = dgbt.train(frame, "y", n_estimators=1, progress=False)
    assert dgbt.predict(model, frame, out=tmp_path / "scores", progress=False).new_levels == {}
