"""`Model.predict` and the related methods on each kind of data."""

from datetime import date

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from dgbt.errors import DataError, ModelError, OptionError
from tests.helpers.random_models import (
    compute_reference_scores,
    make_random_model,
    make_random_table,
    replace_model_fields,
)


def convert_to_frame(table):
    """Return `table` as an Arrow-backed pandas frame with a non-default index."""
    return table.to_pandas(types_mapper=pd.ArrowDtype).set_axis(np.arange(len(table)) * 3)


def test_all_data_kinds_give_identical_scores(tmp_path):
    model = make_random_model(classes=(3, 4, 5), offset="exposure", surrogates=True)
    table = make_random_table(5000)
    pq.write_table(table, tmp_path / "rows.parquet", row_group_size=700)
    reordered = table.select(table.column_names[::-1])

    expected = model.predict_raw(table)

    assert np.array_equal(expected[:30], compute_reference_scores(model, table[:30]))
    for data in (convert_to_frame(table), reordered, table.to_batches()[0], table.to_reader(900), tmp_path):
        assert np.array_equal(model.predict_raw(data), expected)
    assert np.array_equal(model.predict_raw(convert_to_frame(table)[7:8]), expected[7:8])


@pytest.mark.parametrize("classes", [(False, True), (3, 4, 5), ("no", "yes"), (1, 2**64 - 1), (date.min, date.max)])
def test_pandas_results_preserve_index_and_label_types(classes):
    model = make_random_model(classes=classes)
    table = make_random_table(60)
    frame = convert_to_frame(table)

    probabilities = model.predict_proba(frame)
    labels = model.predict(frame)

    assert probabilities.columns.tolist() == model.classes == list(classes)
    assert probabilities.index.equals(frame.index)
    assert labels.index.equals(frame.index)
    assert np.allclose(probabilities.sum(axis=1), 1)
    expected_labels = [classes[index] for index in probabilities.to_numpy().argmax(axis=1)]
    assert labels.tolist() == model.predict(table).tolist() == expected_labels
    assert {type(label) for label in labels.tolist()} == {type(classes[0])}
    assert isinstance(model.predict_raw(frame), pd.Series if len(classes) == 2 else pd.DataFrame)
    assert model.predict_proba(frame[:0]).shape == (0, len(classes))


def test_dask_results_are_lazy_and_preserve_partitions():
    model = make_random_model(classes=("a", "b", "c"), offset="exposure")
    frame = convert_to_frame(make_random_table(90))
    dask_frame = dd.from_pandas(frame, npartitions=3)

    labels = model.predict(dask_frame)
    probabilities = model.predict_proba(dask_frame)

    assert labels.divisions == probabilities.divisions == dask_frame.divisions
    pd.testing.assert_series_equal(labels.compute(), model.predict(frame))
    pd.testing.assert_frame_equal(probabilities.compute(), model.predict_proba(frame))
    pd.testing.assert_series_equal(probabilities["b"].compute(), model.predict_proba(frame)["b"])
    assert labels.head(2).tolist() == model.predict(frame[:2]).tolist()
    with pytest.raises(DataError, match="'town'"):
        model.predict(dask_frame.drop(columns="town"))


def test_n_rounds_defaults_to_best_round_and_zero_gives_baseline():
    model = replace_model_fields(make_random_model(link="log", offset="exposure"), best_round=2)
    six_round_model = replace_model_fields(model, best_round=6)
    table = make_random_table(20)

    assert np.array_equal(model.predict_raw(table), compute_reference_scores(model, table)[:, 0])
    assert np.array_equal(model.predict_raw(table, n_rounds=6), six_round_model.predict_raw(table))
    assert np.allclose(model.predict(table, n_rounds=0), np.exp(model.baseline + table["exposure"].to_numpy()))


@pytest.mark.parametrize("n_rounds", [-1, 7, 2.5, True])
def test_invalid_n_rounds_is_rejected(n_rounds):
    with pytest.raises(OptionError, match=f"n_rounds={n_rounds}"):
        make_random_model().predict(make_random_table(20), n_rounds=n_rounds)


def test_missing_column_is_rejected_even_if_no_tree_reads_it(tmp_path):
    model = make_random_model(offset="exposure")
    table = make_random_table(9).drop_columns("town")
    pq.write_table(table, tmp_path / "rows.parquet")
    for data in (table, convert_to_frame(table), tmp_path):
        with pytest.raises(DataError, match="'town'"):
            model.predict(data, n_rounds=0)


def test_invalid_arguments_raise_errors_that_name_the_cause():
    model = make_random_model(offset="exposure")
    table = make_random_table(9)
    with pytest.raises(DataError, match="'exposure'"):
        model.predict(convert_to_frame(table).assign(exposure=np.nan))
    with pytest.raises(DataError, match="ndarray"):
        model.predict(np.zeros((3, 10)))
    with pytest.raises(DataError, match="Series"):
        model.predict(convert_to_frame(table).iloc[0])
    with pytest.raises(ModelError, match="no probabilities"):
        model.predict_proba(table)
