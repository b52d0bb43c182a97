"""Training on random data with random options: against the reference booster, and across layouts and resources."""

import tempfile
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.helpers.small_limits import shrink_limits
from tests.helpers.training import PROBLEMS, get_leaves, get_sample_counts, make_frame, predict_raw, train_model
from tests.reference.reference_booster import ReferenceBooster

QUANTILE_LEAF_LOSSES = ("absolute_error", "huber", "quantile")
DETERMINISTIC = settings(derandomize=True, deadline=None, database=None)


class OptionSampler:
    """Chooses values uniformly. Hypothesis prefers simple values, so it chooses only the seed."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def choose_one(self, *values):
        return values[self.rng.integers(len(values))]

    def choose_some(self, **values_by_option):
        """Return about 30% of the options, each with one of its values."""
        return {name: self.choose_one(*values) for name, values in values_by_option.items() if self.rng.random() < 0.3}


def sample_reference_options(sampler, problem):
    """Return random options among those that the reference booster implements, except `interactions`."""
    choose_one, choose_some = sampler.choose_one, sampler.choose_some
    options = {
        "learning_rate": choose_one(0.3, 0.7),
        "split_gain": choose_one("newton", "friedman"),
        "min_samples_leaf": choose_one(1, 1, 3, 7),
        "max_depth": choose_one(1, 2, 4, None),
    }
    options |= choose_one({}, {}, {"max_leaves": choose_one(2, 4, 7)}, {"max_nodes": choose_one(3, 6, 11)})
    options |= choose_one({}, {"missing": "surrogate"}, {"nominal_splits": "multiway"})
    options |= choose_some(min_samples_split=[5, 16], min_gain=[0.11, 0.93], min_hessian_leaf=[0.77, 2.9])
    options |= choose_some(
        midpoint=[False], init=["zero"], subsample=[0.6], bootstrap=[True], seed=[1, 2], weight=["w"]
    )
    if options["split_gain"] == "newton" or problem not in QUANTILE_LEAF_LOSSES:
        options["l2_regularization"] = choose_one(0, 1, 4.5)
        options |= choose_some(l1_regularization=[0.37])
    else:
        options["l2_regularization"] = 0
    if problem in ("huber", "quantile"):
        options["alpha"] = choose_one(0.25, 0.5, 0.875)
    if problem == "tweedie":
        options["power"] = choose_one(1.2, 1.5)
    if problem != "multiclass":
        options |= choose_some(offset=["offset"])
    if problem in ("binary", "multiclass"):
        options |= choose_some(class_weight=["balanced", {0: 2.5}])
    return options


def sample_other_options(sampler, problem, reference_options):
    """Return random options that the reference booster does not implement, to combine with `reference_options`."""
    choose_one, choose_some = sampler.choose_one, sampler.choose_some
    options = choose_some(step=["tree"], max_bins=[2, 5], max_step=[0.4], test_fraction=[0.3])
    options |= choose_one({}, {"max_features": choose_one(1, 2), "feature_sampling": choose_one("tree", "node")})
    if problem != "multiclass":
        options |= choose_some(monotone=[{"a": 1}, {"b": -1, "c": 1}])
    if "subsample" in reference_options and "bootstrap" not in reference_options:
        options["row_sampling"] = choose_one("uniform", "gradient")
    return options


@st.composite
def training_cases(draw, uses_all_options=False):
    """A strategy for a problem, a frame for it, and training options."""
    sampler = OptionSampler(draw(st.integers(0, 2**32)))
    problem = sampler.choose_one(*PROBLEMS, "binary", "multiclass")
    frame = make_frame(
        problem,
        draw(st.integers(20, 90)),
        missing_fraction=sampler.choose_one(0, 0.05, 0.2),
        n_levels=sampler.choose_one(0, 3, 6),
        n_values=sampler.choose_one(3, 8),
        seed=sampler.rng.integers(2**32),
    )
    options = {"n_estimators": draw(st.integers(1, 3))} | sample_reference_options(sampler, problem)
    if uses_all_options or "missing" not in options:  # the reference does not constrain surrogates
        options |= sampler.choose_some(interactions=[[["a", "b"]], [["a", "c"], ["b", "c"]]])
    if uses_all_options:
        options |= sample_other_options(sampler, problem, options)
    if "weight" in options:
        frame["w"] = sampler.rng.integers(1, 5, len(frame))
    if "offset" in options:
        frame["offset"] = sampler.rng.normal(0, 0.5, len(frame))
    return problem, frame, options


def compute_row_weights(frame, class_weight):
    """Return the product of the weight column, if there is one, and the weight of each row's class."""
    weight, y = np.asarray(frame.get("w", np.ones(len(frame))), float), frame.y.to_numpy()
    if class_weight == "balanced":
        return weight * (len(y) / len(set(y)) / np.bincount(y))[y]
    return weight * frame.y.map(class_weight or {}).fillna(1).to_numpy(float)


def make_unseen_frame(feature_names):
    """Return rows with new levels, and with values between and beyond those of any training frame."""
    frame = make_frame(n_rows=200, seed=1, missing_fraction=0.1, n_levels=8, n_values=9)[feature_names].assign(
        offset=0.0
    )
    frame[["a", "b", "c"]] *= np.random.default_rng(0).uniform(0.7, 1.1, (len(frame), 3))
    return frame


@settings(DETERMINISTIC, max_examples=150)
@given(training_cases())
def test_trees_match_reference_booster(case):
    problem, frame, options = case
    feature_names = [name for name in frame if name not in ("y", "w", "offset")]
    model = train_model(frame, problem, **options)
    sampling_options = {name: options[name] for name in ("subsample", "bootstrap", "seed") if name in options}
    sample_counts = get_sample_counts(len(frame), n_estimators=model.n_rounds, **sampling_options)
    weight = compute_row_weights(frame, options.get("class_weight"))
    offset = np.asarray(frame.get("offset", np.zeros(len(frame))))

    reference = ReferenceBooster(
        frame[feature_names], frame.y.to_numpy(), weight, offset, model.options, model.trees(), sample_counts
    )

    tolerance = 1e-6 if "offset" in options else 1e-9  # with an offset, the baseline comes from a line search
    expected_scores = reference.predict_raw(frame[feature_names], offset)
    np.testing.assert_allclose(predict_raw(model, frame), expected_scores, atol=tolerance)

    expected_leaf_sizes = [sorted(len(leaf.rows) for leaf in tree.get_leaves()) for tree in reference.trees]
    assert [sorted(sizes) for _, sizes in get_leaves(model).groupby("tree").n_rows] == expected_leaf_sizes

    unseen = make_unseen_frame(feature_names)
    expected_scores = reference.predict_raw(unseen[feature_names], np.zeros(len(unseen)))
    np.testing.assert_allclose(predict_raw(model, unseen), expected_scores, atol=tolerance)


@settings(DETERMINISTIC, max_examples=80)
@given(training_cases(uses_all_options=True), st.data())
def test_model_is_independent_of_file_layout_and_resources(case, data):
    problem, frame, options = case
    expected = train_model(frame, problem, threads=1, **options)
    table = pa.Table.from_pandas(frame)
    file_boundaries = [0, *sorted(data.draw(st.lists(st.integers(0, len(frame)), max_size=3))), len(frame)]

    with tempfile.TemporaryDirectory() as directory, pytest.MonkeyPatch.context() as patch:
        for index, (start, stop) in enumerate(pairwise(file_boundaries)):
            row_group_size = data.draw(st.integers(5, 90))
            pq.write_table(table[start:stop], Path(directory, f"{index}.parquet"), row_group_size=row_group_size)
        block_rows = data.draw(st.integers(7, 40))
        shrink_limits(patch, block_rows, data.draw(st.booleans()), data.draw(st.booleans()))
        model = train_model(directory, problem, threads=data.draw(st.integers(1, 3)), **options)

    assert model.digest == expected.digest
    assert model.history.drop(columns="seconds").equals(expected.history.drop(columns="seconds"))
