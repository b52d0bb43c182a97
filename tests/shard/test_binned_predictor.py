"""Prediction from bin indices, against prediction from the values that were binned."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dgbt.shard.cpu.binned_predictor import BinnedPredictor
from dgbt.shard.cpu.shard import CpuShard
from tests.helpers.training import make_frame, predict_raw, train_model

OPTIONS = st.fixed_dictionaries(
    {
        "max_bins": st.sampled_from([2, 5, 255, 700]),
        "midpoint": st.booleans(),
        "subsample": st.sampled_from([0.4, 1.0]),
        "min_samples_leaf": st.sampled_from([1, 10**6]),  # the second gives trees without splits
    }
)
SPLIT_KINDS = st.sampled_from([{}, {"missing": "surrogate"}, {"nominal_splits": "multiway"}])


def make_mixed_frame(problem, seed):
    """Return a frame with each storage type, infinities, a vector, and features that share a byte."""
    rng = np.random.default_rng(seed)
    frame = make_frame(problem, 900, seed, missing_fraction=0.1, n_levels=9)
    noise = rng.normal(0, 0.2, len(frame))
    return frame.assign(
        a=(frame.a + noise).astype("float32").mask(noise > 0.4, np.inf),
        b=frame.b * rng.lognormal(size=len(frame)),
        c=(frame.c * 1000).astype("uint64") + np.uint64(2**63),
        flag=frame.c + noise > 6,
        vector=list(np.column_stack([frame.c > 2, frame.c.round()]).astype("uint8")),
    )


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(["squared_error", "multiclass"]), st.integers(0, 99), OPTIONS, SPLIT_KINDS)
def test_binned_prediction_equals_value_prediction(problem, seed, options, split_kind):
    frame = make_mixed_frame(problem, seed)
    binned_data = []
    close = CpuShard.close

    def record_and_close(shard):
        (block,) = shard._state.blocks
        binned_data.extend([shard._spec, block.data.open()["bin_indices"]])
        close(shard)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(CpuShard, "close", record_and_close)
        model = train_model(frame, problem, threads=1, **options, **split_kind)
    spec, bin_indices = binned_data
    scores = np.repeat(model.baseline[:, None], len(frame), axis=1)

    BinnedPredictor(spec, model.all_trees).add_predictions(scores, bin_indices)

    assert np.array_equal(scores.T, predict_raw(model, frame).reshape(len(frame), -1))
