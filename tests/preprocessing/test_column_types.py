"""Tests of each column type, from a table through training to predictions."""

from datetime import date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dgbt
from tests.helpers.preprocessing import train_small_model, train_stump

TIMESTAMP = datetime(2024, 5, 1, 12)
ADJACENT_VALUE_PAIRS = [
    pa.array([20180130, 20180131], pa.int32()),
    pa.array([2**53, 2**53 + 1]),
    pa.array([2**63 - 2, 2**63 - 1]),
    pa.array([2**64 - 2, 2**64 - 1], pa.uint64()),
    pa.array([254, 255], pa.uint8()),
    *(
        pa.array(np.array([1, np.nextafter(dtype(1), dtype(2))], dtype))
        for dtype in (np.float16, np.float32, np.float64)
    ),
    pa.array([-np.inf, np.inf]),
    pa.array([False, True]),
    pa.array([Decimal("0.10"), Decimal("0.11")]),
    pa.array([Decimal(2**53), Decimal(2**53 + 1)], pa.decimal128(38, 2)),
    pa.array([Decimal("100.01"), Decimal("100.02")], pa.decimal128(38, 18)),
    pa.array([date(9999, 12, 30), date(9999, 12, 31)]),
    pa.array([time(1), time(1, 0, 0, 1)]),
    pa.array([TIMESTAMP, TIMESTAMP + timedelta(seconds=1)], pa.timestamp("s", "Europe/Oslo")),
    pa.array([1_700_000_000_000_000_000, 1_700_000_000_000_000_001], pa.timestamp("ns")),
    pa.array([datetime(9999, 1, 1), datetime(9999, 1, 1, 0, 0, 1)]),
    pa.array([5, 6], pa.duration("ms")),
    pa.array(["", "nan"]),
    pa.array([b"\xff", b"\xfe"]),
    pa.array(["a" * 999 + "b", "a" * 999 + "c"]),
    pa.array([7, 5]).dictionary_encode(),
    pa.array([[2**53], [2**53 + 1]]),
]


def make_frame(n_rows=400, seed=0):
    """Return a regression frame with a float `x`, an integer `n` and a text column `c`."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n_rows)
    n = rng.integers(0, 9, n_rows)
    c = rng.choice(list("abcd"), n_rows)
    return pd.DataFrame({"x": x, "n": n, "c": c, "y": x + n % 3 + (c == "b") + rng.normal(size=n_rows)})


def interleave_frames(first, second):
    """Alternate the rows of two frames, preserving the order within each."""
    return pd.concat([first, second]).sort_index(kind="stable").reset_index(drop=True)


@pytest.mark.parametrize("nominal", [None, ["x"]])
@pytest.mark.parametrize("pair", ADJACENT_VALUE_PAIRS, ids=lambda pair: str(pair.type))
def test_adjacent_values_are_separated_after_save_and_load(pair, nominal, tmp_path):
    table = pa.table({"x": pair, "y": [0.0, 1.0]})
    train_stump(table, nominal=None if pa.types.is_list(pair.type) else nominal).save(tmp_path / "model.json")
    model = dgbt.load(tmp_path / "model.json")
    assert model.predict(table).tolist() == [0, 1]
    assert len(model.trees()) == 3


def test_infinity_is_a_value_and_nan_is_missing():
    table = pa.table({"x": [0, 1, np.inf, np.nan, np.nan], "y": [0, 0, 0, 1, 1]})
    assert train_stump(table, learning_rate=0.1).predict(table) == pytest.approx([0.36, 0.36, 0.36, 0.46, 0.46])


def test_timestamp_prediction_is_independent_of_unit_and_time_zone():
    timestamps = pa.array(np.arange(1_700_000_000, 1_700_000_050), pa.timestamp("s", "UTC"))
    model = train_small_model({"t": timestamps, "y": np.arange(50) + 0.5}, min_samples_leaf=1, l2_regularization=0)
    expected = model.predict(pa.table({"t": timestamps}))
    assert len(set(expected)) == 50
    for arrow_type in (pa.timestamp("ns", "Asia/Kolkata"), pa.timestamp("ms")):
        assert (model.predict(pa.table({"t": timestamps.cast(arrow_type)}).to_pandas()) == expected).all()


@pytest.mark.parametrize("dtype", ["Int64", "UInt8", "Float32", "boolean", "int16[pyarrow]", "string", "category"])
def test_nullable_pandas_dtypes_distinguish_missing_values(dtype):
    frame = pd.DataFrame({"x": pd.array([0, 1, None], "Int64").astype(dtype), "y": [0.0, 3.0, 6.0]})
    assert train_stump(frame, max_depth=2).predict(frame).tolist() == [0, 3, 6]


def test_special_characters_and_struct_fields_in_names_round_trip(tmp_path):
    names = ["a b", "a_b", 'x["0"], y', "p.q", "年齢"]
    table = pa.table({name: [0, 1] for name in names} | {"s": [{"t": 1}, {"t": 2}], "y": [0.0, 1.0]})
    train_stump(table).save(tmp_path / "model.json")
    assert list(dgbt.load(tmp_path / "model.json").feature_names) == [*names, "s.t"]


@pytest.mark.parametrize(
    "labels", [[5, 3, 4], ["no", "", "nan"], [True, False], [1.0, 0.0], [date(2024, 1, 2), date(2024, 1, 1)]]
)
def test_class_labels_round_trip_with_their_types(labels, tmp_path):
    table = pa.table({"x": np.repeat(np.arange(len(labels)), 30), "y": [label for label in labels for _ in range(30)]})
    train_small_model(table, task="classification").save(tmp_path / "model.json")
    model = dgbt.load(tmp_path / "model.json")
    assert list(model.classes) == sorted(labels)
    predicted = model.predict(table).tolist()[::30]
    assert predicted == labels
    assert list(map(type, predicted)) == list(map(type, labels))


def test_unusable_rows_do_not_affect_model():
    frame = make_frame().assign(w=2.0)
    outliers = make_frame(100, seed=1).assign(c="z", x=np.nan, n=2**40)
    unusable_rows = pd.concat([outliers[:50].assign(w=0.0), outliers[50:].assign(w=1.0, y=np.nan)])
    mixed = interleave_frames(frame, unusable_rows)
    options = {"weight": "w", "subsample": 0.5, "test_fraction": 0.2}
    assert train_small_model(mixed, **options).digest == train_small_model(frame, **options).digest


def test_validation_rows_do_not_affect_trees():
    train = make_frame()
    validation = make_frame(100, seed=1)
    validation.loc[:9, ["c", "x"]] = "z", np.nan
    mixed = interleave_frames(train.assign(sample=1), validation.assign(sample=2))

    without_validation = train_small_model(train, subsample=0.5)
    with_valid = train_small_model(train, subsample=0.5, valid=validation)
    with_sample_column = train_small_model(mixed, subsample=0.5, sample_column="sample", analysis_code="1")

    assert without_validation.digest == with_valid.digest == with_sample_column.digest
    rmse_history = with_sample_column.history["test_rmse"].tolist()
    assert rmse_history == with_valid.history["test_rmse"].tolist()
    assert rmse_history[-1] == pytest.approx(dgbt.evaluate(without_validation, validation)["rmse"])


def test_identifier_column_is_pooled_and_does_not_affect_predictions():
    frame = make_frame(3000)
    with_ids = frame.assign(id=[f"customer-{index}" for index in range(3000)])
    model = train_small_model(with_ids, min_samples_leaf=1)
    assert (model.predict(with_ids) == train_small_model(frame, min_samples_leaf=1).predict(frame)).all()
    assert "Column 'id': pooled" in model.describe()


def test_column_empty_in_training_accepts_any_type_in_prediction():
    frame = make_frame()
    model = train_small_model(frame.assign(note=np.nan))
    assert model.digest == train_small_model(frame.assign(note=None)).digest
    assert (model.predict(frame.assign(note="text")) == train_small_model(frame).predict(frame)).all()


def test_prediction_tolerates_schema_drift_and_is_independent_per_row():
    frame = make_frame()
    model = train_small_model(frame)
    head = frame[:20]
    retyped = head[["c", "n", "x"]].astype({"n": "float32", "c": "category"}).assign(extra="?")
    assert (model.predict(retyped) == model.predict(head)).all()
    assert (model.predict(head.assign(c="new")) == model.predict(head.assign(c=None))).all()
    unusual_rows = pd.concat([head, head.assign(c="new", n=np.nan), head.assign(n=2.5, x=np.inf)], ignore_index=True)
    single_row_predictions = [model.predict(unusual_rows[row : row + 1]).iloc[0] for row in range(60)]
    assert single_row_predictions == model.predict(unusual_rows).tolist()
    with pytest.raises(dgbt.Error, match="'n'"):
        model.predict(head.drop(columns="n"))


FINGERPRINT_ENCODERS = {
    "bits": lambda bits: "".join("1" if bit else "0" for bit in bits),
    "hex": lambda bits: np.packbits(bits).tobytes().hex(),
    "packed": lambda bits: np.packbits(bits).tobytes(),
    "bytes": lambda bits: bits.astype(np.uint8).tobytes(),
    "boolean_list": lambda bits: bits.tolist(),
    "float_list": lambda bits: bits.astype(float).tolist(),
}


@pytest.mark.parametrize("encoding", FINGERPRINT_ENCODERS)
def test_fingerprint_in_any_encoding_trains_like_separate_bit_columns(encoding, tmp_path):
    rng = np.random.default_rng(0)
    bits = rng.random((300, 24)) < 0.3
    x = rng.normal(size=300)
    y = 4.0 * bits[:, 10] + bits[:, 3] + x / 4
    is_null = np.arange(300) % 50 == 0

    encode = FINGERPRINT_ENCODERS[encoding]
    fingerprints = [None if is_null[index] else encode(bits[index]) for index in range(300)]
    vector_table = pa.table({"fp": fingerprints, "x": x, "y": y})
    pq.write_table(vector_table, tmp_path / "data.parquet")
    vectors = None if encoding.endswith("_list") else {"fp": encoding}
    vector_model = dgbt.train(tmp_path / "data.parquet", "y", preset="plain", n_estimators=3, vectors=vectors)

    bit_columns = {f"fp[{entry}]": pa.array(bits[:, entry], mask=is_null) for entry in range(24)}
    column_table = pa.table(bit_columns | {"x": x, "y": y})
    column_model = train_small_model(column_table)

    assert vector_model.trees()["feature"][0] == "fp[10]"
    assert list(vector_model.feature_names) == list(column_model.feature_names)
    assert (vector_model.predict(vector_table) == column_model.predict(column_table)).all()
