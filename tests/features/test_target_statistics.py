"""Target statistics: their values, their selection, and their use in prediction, explanation and export."""

import json
import pickle
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import dgbt
from dgbt.features.target_encoding import TargetStatistics
from dgbt.options.defaults import get_holdout_fraction
from dgbt.preprocessing import target_sample, target_statistics
from dgbt.preprocessing.preprocess import preprocess_dataset
from tests.helpers.export_oracles import assert_reproduced
from tests.helpers.preprocessing import ShuffledExecutor, collect_rows, make_config, make_dataset

FAST_OPTIONS = {"n_estimators": 12, "learning_rate": 0.3, "max_depth": 3, "progress": False, "threads": 1}
STATISTICS_OPTIONS = FAST_OPTIONS | {"preset": "plain", "target_statistics": True}
PAIR_NAME = "statistic(shop, item)"


def make_orders(n_rows=2200, seed=0):
    """Return a frame whose target depends on `x` and on two correlated id columns, `shop` and `item`."""
    shop_effects, item_effects = np.random.default_rng(99).normal(size=(2, 150))
    rng = np.random.default_rng(seed)
    shop = rng.integers(150, size=n_rows)
    item = rng.integers(120, size=n_rows)
    x = rng.normal(size=n_rows)
    item = np.where(rng.random(n_rows) < 0.7, shop % 120, item)
    shop_names = np.array([f"s{number}" for number in range(145)] + ["", " s1 ", "<&>", "a\rb", None], object)
    y = shop_effects[shop] + item_effects[item] + x + rng.normal(size=n_rows)
    return pd.DataFrame(
        {
            "v": list(rng.normal(size=(n_rows, 2))),
            "shop": shop_names[shop],
            "x": x,
            "item": item.astype(str),
            "kind": rng.choice(["a", "b"], n_rows),
            "y": y,
        }
    )


FRAME = make_orders()
NEW_FRAME = make_orders(400, seed=1)
NEW_FRAME.loc[:9, "item"] = "never seen"


@pytest.fixture(scope="module")
def model():
    return dgbt.train(FRAME, "y", valid=NEW_FRAME, **STATISTICS_OPTIONS)


def get_tables(model):
    transform = model.pipeline.get_transform(TargetStatistics)
    return () if transform is None else transform.tables


class TransformedColumns(NamedTuple):
    """The columns that the booster receives, by name."""

    train: dict
    validation: dict
    split_keys: np.ndarray  # of the training rows


def read_transformed_columns(frame, valid=None, init_model=None, **options):
    data = preprocess_dataset(
        make_dataset(pa.Table.from_pandas(frame)),
        "y",
        make_config(**STATISTICS_OPTIONS | options),
        ShuffledExecutor(),
        validation_dataset=None if valid is None else make_dataset(pa.Table.from_pandas(valid)),
        init_pipeline=None if init_model is None else init_model.pipeline,
    )

    def collect_column(index, is_validation):
        return collect_rows(data, lambda batch: batch.columns[index].values, is_validation)

    names = [column.name for column in data.pipeline.output_schema.inputs]
    return TransformedColumns(
        train={name: collect_column(index, is_validation=False) for index, name in enumerate(names)},
        validation={name: collect_column(index, is_validation=True) for index, name in enumerate(names)},
        split_keys=collect_rows(data, lambda batch: batch.split_keys).astype(float),
    )


def compute_reference_statistic(frame, is_fitted_row, column_names, query_frame):
    """Return, for each row of `query_frame`, the statistic fitted on the rows of `frame` where `is_fitted_row`."""
    weight = frame.get("w", pd.Series(1.0, frame.index))
    weight = weight / weight.mean()
    residual = (frame["y"] - np.average(frame["y"], weights=weight)) / np.ptp(frame["y"])
    terms = frame[column_names].fillna("?").assign(numerator=weight * residual, denominator=weight)
    sums = terms[is_fitted_row].groupby(column_names).sum()
    means = (sums["numerator"] / (sums["denominator"] + 4)).rename("mean")
    return query_frame[column_names].fillna("?").join(means, on=column_names)["mean"].fillna(0)


@pytest.mark.parametrize("weight", [None, "w"])
def test_values_equal_reference(weight):
    frame, validation_frame = (rows.assign(w=1 + rows.index % 5) if weight else rows for rows in (FRAME, NEW_FRAME))
    columns = read_transformed_columns(frame, valid=validation_frame, weight=weight)
    folds = (columns.split_keys * 10).astype(int)
    for sources in (["shop"], ["item"], ["shop", "item"]):
        name = f"statistic({', '.join(sources)})"
        expected = compute_reference_statistic(frame, folds >= 0, sources, validation_frame)
        np.testing.assert_allclose(columns.validation[name], expected, atol=1e-7)
        for fold in range(10):
            expected = compute_reference_statistic(frame, folds != fold, sources, frame[folds == fold])
            np.testing.assert_allclose(columns.train[name][folds == fold], expected, atol=1e-7)


def test_holdout_labels_are_used_by_no_fold():
    columns = read_transformed_columns(FRAME)
    folds = (columns.split_keys / (1 - get_holdout_fraction(len(FRAME))) * 10).astype(int).clip(0, 10)
    for fold in (0, 9, 10):
        is_fitted_row = (folds != fold) & (folds < 10)
        expected = compute_reference_statistic(FRAME, is_fitted_row, ["shop", "item"], FRAME[folds == fold])
        np.testing.assert_allclose(columns.train[PAIR_NAME][folds == fold], expected, atol=1e-7)


def test_random_target_does_not_leak(monkeypatch):
    frame = FRAME[["shop", "item"]].assign(y=np.random.default_rng(5).normal(size=len(FRAME)))
    monkeypatch.setattr(target_statistics, "MIN_Z_SCORE", -np.inf)
    columns = read_transformed_columns(frame).train
    assert len(columns) == 3
    assert all(abs(np.corrcoef(values, frame["y"])[0, 1]) < 0.08 for values in columns.values())


def test_group_is_in_one_fold():
    columns = read_transformed_columns(FRAME.assign(group=FRAME["shop"]), test_group="group", test_fraction=0.1)
    assert not columns.train["statistic(shop)"].any()


@pytest.mark.parametrize("max_sample_rows", [2**20, 1800])
def test_digest_is_independent_of_file_layout(max_sample_rows, tmp_path, monkeypatch):
    monkeypatch.setattr(target_sample, "MAX_STATISTIC_ROWS", max_sample_rows)
    for index, (start, stop) in enumerate([(0, 7), (7, 1900), (1900, 2200)]):
        FRAME[start:stop].to_parquet(tmp_path / f"{index}.parquet", row_group_size=450, index=False)
    in_memory_model = dgbt.train(FRAME, "y", **STATISTICS_OPTIONS)
    assert len(get_tables(in_memory_model)) == 3
    assert dgbt.train(tmp_path, "y", **STATISTICS_OPTIONS | {"threads": 2}).digest == in_memory_model.digest


def test_resumed_training_gives_same_digest(model, tmp_path):
    dgbt.train(FRAME, "y", valid=NEW_FRAME, checkpoint=tmp_path, **STATISTICS_OPTIONS | {"n_estimators": 5})
    assert dgbt.train(FRAME, "y", valid=NEW_FRAME, checkpoint=tmp_path, **STATISTICS_OPTIONS).digest == model.digest


def test_table_sizes_are_bounded(monkeypatch):
    monkeypatch.setattr(target_sample, "MAX_TABLE_ENTRIES", 130)
    assert [len(table.keys) for table in get_tables(dgbt.train(FRAME, "y", **STATISTICS_OPTIONS))] == [130, 120, 130]
    monkeypatch.setattr(target_statistics, "MAX_PAIR_ENTRIES", 129)
    assert len(get_tables(dgbt.train(FRAME, "y", **STATISTICS_OPTIONS))) == 2


def test_automatic_mode_selects_sparse_informative_columns():
    def list_selected_sources(frame, **options):
        model = dgbt.train(frame, "y", **FAST_OPTIONS | {"n_estimators": 1} | options)
        tables = get_tables(model)
        assert model.options["target_statistics"] == bool(tables)
        assert model.summary["automatic"].get("target_statistics", False) == bool(tables)
        return [[model.schema.inputs[source].name for source in table.sources] for table in tables]

    random_ids = np.random.default_rng(3).integers(500, size=len(FRAME)).astype(str)
    assert list_selected_sources(FRAME) == [["shop"], ["item"], ["shop", "item"]]
    assert list_selected_sources(make_orders(5000)) == []
    assert list_selected_sources(FRAME.assign(item=random_ids)) == [["shop"]]
    assert list_selected_sources(FRAME[["x", "kind", "y"]].assign(id=FRAME.index.astype(str))) == []
    assert list_selected_sources(FRAME.assign(y=FRAME.index % 3), task="classification") == []
    for options in ({"preset": "plain"}, {"target_statistics": False}, {"offset": "x"}):
        assert list_selected_sources(FRAME, **options) == []
    with dgbt.prepare(FRAME, "y", **FAST_OPTIONS) as prepared:
        assert not get_tables(prepared.train())


def test_random_ids_do_not_change_digest():
    frame = FRAME[["v", "x", "kind", "y"]]
    random_ids = np.random.default_rng(3).integers(500, size=len(frame)).astype(str)
    frame_with_ids = frame.assign(id=random_ids)[["id", *frame]]
    assert dgbt.train(frame_with_ids, "y", **FAST_OPTIONS).digest == dgbt.train(frame, "y", **FAST_OPTIONS).digest


def test_unsupported_uses_are_rejected(model, tmp_path):
    with pytest.raises(dgbt.Error, match="'y' has 3 classes"):
        dgbt.train(FRAME.assign(y=FRAME.index % 3), "y", task="classification", **STATISTICS_OPTIONS)
    with pytest.raises(dgbt.Error, match="cannot be combined with offset='x'"):
        dgbt.train(FRAME, "y", offset="x", **STATISTICS_OPTIONS)
    with pytest.raises(dgbt.Error, match="would leak"):
        dgbt.cross_validate(FRAME, "y", **STATISTICS_OPTIONS)
    with pytest.raises(dgbt.Error, match="'shop', which is nominal"):
        dgbt.train(FRAME, "y", monotone={"shop": 1}, **STATISTICS_OPTIONS)
    with pytest.raises(dgbt.Error, match="differs from init_model"):
        dgbt.train(FRAME, "y", init_model=model, **STATISTICS_OPTIONS | {"target_statistics": False})
    with pytest.raises(dgbt.Error, match="'shop' is read through target statistics"):
        model.partial_dependence("shop")
    with pytest.raises(dgbt.Error, match="target_statistics=False"):
        model.export(tmp_path / "model.txt", "lightgbm")


def test_interaction_and_monotone_constraints_hold():
    model = dgbt.train(FRAME, "y", interactions=[["shop", "x"], ["item"]], monotone={"x": 1}, **STATISTICS_OPTIONS)
    features_by_tree = model.trees().dropna(subset="feature").groupby("tree")["feature"].agg(frozenset)
    assert {"statistic(shop)", "statistic(item)"} <= frozenset().union(*features_by_tree)
    assert all(names == {"statistic(item)"} or names <= {"statistic(shop)", "x"} for names in features_by_tree)
    assert (model.predict(NEW_FRAME.assign(x=NEW_FRAME["x"] + 0.3)) >= model.predict(NEW_FRAME)).all()


def test_init_model_tables_are_reused():
    init_model = dgbt.train(FRAME, "y", **STATISTICS_OPTIONS | {"n_estimators": 5})
    continued_model = dgbt.train(FRAME, "y", init_model=init_model, **STATISTICS_OPTIONS | {"n_estimators": 7})
    assert continued_model.digest == dgbt.train(FRAME, "y", **STATISTICS_OPTIONS).digest

    # Rows that fitted the tables get out-of-fold values again, and other rows get the model's values.
    out_of_fold_values = read_transformed_columns(FRAME).train[PAIR_NAME]
    unseen_values = read_transformed_columns(FRAME, valid=NEW_FRAME).validation[PAIR_NAME]
    extended_frame = pd.concat([FRAME, NEW_FRAME], ignore_index=True)
    np.testing.assert_array_equal(
        read_transformed_columns(extended_frame, init_model=init_model).train[PAIR_NAME],
        np.append(out_of_fold_values, unseen_values),
    )
    np.testing.assert_array_equal(
        read_transformed_columns(NEW_FRAME, init_model=init_model).train[PAIR_NAME], unseen_values
    )

    new_data_model = dgbt.train(NEW_FRAME, "y", init_model=init_model, preset="plain", **FAST_OPTIONS)
    assert get_tables(new_data_model) == get_tables(init_model)
    assert new_data_model.options["target_statistics"]
    np.testing.assert_array_equal(new_data_model.predict(NEW_FRAME, n_rounds=5), init_model.predict(NEW_FRAME))


def test_all_prediction_paths_agree(model, tmp_path):
    expected = model.predict(NEW_FRAME).to_numpy()
    rmse = np.sqrt(np.mean((expected - NEW_FRAME["y"]) ** 2))
    assert model.history["test_rmse"][model.best_round - 1] == pytest.approx(rmse)
    assert dgbt.evaluate(model, NEW_FRAME, progress=False)["rmse"] == pytest.approx(rmse)
    assert [model.predict(NEW_FRAME.iloc[[row]]).item() for row in range(20)] == list(expected[:20])
    assert len(model.predict(NEW_FRAME[:0])) == 0
    dgbt.predict(model, NEW_FRAME, out=tmp_path / "scores", shap=True, progress=False)
    np.testing.assert_array_equal(pd.read_parquet(tmp_path / "scores")["prediction"], expected)
    model.save(tmp_path / "model.json")
    for copy in (dgbt.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.predict(NEW_FRAME), expected)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda tables: tables[0].update(table=tables[1]["table"]), "does not match its digest"),
        (lambda tables: tables[0].update(sources=[2]), "inconsistently"),
        (lambda tables: tables[2].update(sources=[1, 9]), "inconsistently"),
        (lambda tables: tables[0].update(table="AAAA"), "corrupt"),
        (lambda tables: tables.append(tables[0]), "twice"),
        (lambda tables: tables.pop(), "out of range"),
    ],
)
def test_corrupt_tables_are_rejected(model, tmp_path, corrupt, message):
    path = tmp_path / "model.json"
    model.save(path)
    content = json.loads(path.read_text())
    corrupt(content["schema"]["statistics"])
    path.write_text(json.dumps(content))
    with pytest.raises(dgbt.Error, match=message):
        dgbt.load(path)


def test_explanations_refer_to_input_columns(model, tmp_path):
    shap_values = model.shap_values(NEW_FRAME)
    assert model.feature_names == ["v[0]", "v[1]", "shop", "x", "item", "kind"] == list(shap_values.columns[:-1])
    np.testing.assert_allclose(shap_values.sum(axis=1), model.predict_raw(NEW_FRAME), atol=1e-12)
    gains = model.trees().query("round <= @model.best_round").groupby("feature")["gain"].sum()
    assert model.importance()["item"] == pytest.approx(gains["statistic(item)"] + gains[PAIR_NAME] / 2)
    assert model.partial_dependence("x")["partial_dependence"].diff().sum() > 1
    assert set(dgbt.permutation_importance(model, NEW_FRAME, progress=False).index[:3]) == {"shop", "item", "x"}
    dgbt.report(model, NEW_FRAME, out=tmp_path / "report.html", progress=False)
    assert "statistic(" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("format", ["onnx", "pmml"])
def test_exported_model_reads_input_columns(format, tmp_path):
    frame, new_frame = (
        rows.assign(y=rows["y"] > 0, item=pd.to_numeric(rows["item"], "coerce")) for rows in (FRAME, NEW_FRAME)
    )
    frame = frame.assign(id=(frame.index % 700).astype(str))
    model = dgbt.train(frame, "y", nominal=["item"], level_screening=True, **STATISTICS_OPTIONS)
    assert len(get_tables(model)) == 3
    new_frame.loc[10:19, "shop"] = "never seen"
    assert_reproduced(format, model, pa.Table.from_pandas(new_frame.assign(id="1")), tmp_path / format)
