"""A coordinator task can restart from any prefix of its events, whatever the state of the shards."""

from contextlib import closing, contextmanager, suppress
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest

import dgbt
from dgbt.runtime.local import LocalRuntime
from dgbt.shard.protocol import ShardResources
from tests.helpers.small_limits import shrink_limits
from tests.helpers.training import make_frame, train_model


class SimulatedInterruption(Exception):
    """Ends a coordinator task between two requests."""


def to_comparable(value):
    """Convert events to nested lists."""
    if isinstance(value, np.ndarray):
        return value.tolist()
    if isinstance(value, tuple | list):
        return [to_comparable(item) for item in value]
    return to_comparable(list(vars(value).values())) if hasattr(value, "__dict__") else value


@pytest.fixture
def enable_restart_checks(monkeypatch, tmp_path):
    """Return a function that makes each task restart from every prefix, on new, completed and interrupted shards."""
    resources = ShardResources(threads=1, memory=10**8, scratch_directory=tmp_path)
    checked_prefix_lengths = []

    def run_task(task, prefix, shard, n_requests=None):
        request_counter = count()

        def call(request):
            if next(request_counter) == n_requests:
                raise SimulatedInterruption
            return shard.handle(request)

        return list(task(SimpleNamespace(call=call, resources=resources), list(prefix)))

    @contextmanager
    def open_session(_, make_shard, partitions, *__):
        def load_shard():
            shard = make_shard(resources)
            shard.load(dict(enumerate(partitions)))
            return closing(shard)

        def run(task, events=()):
            all_events = run_task(task, events, reused_shard)
            for length in range(len(all_events) + 1):
                prefix, expected = all_events[:length], to_comparable(all_events[length:])
                with load_shard() as new_shard:
                    assert to_comparable(run_task(task, prefix, new_shard)) == expected
                assert to_comparable(run_task(task, prefix, reused_shard)) == expected
                with suppress(SimulatedInterruption):
                    run_task(task, prefix, reused_shard, n_requests=4 + 2 * length)
                assert to_comparable(run_task(task, prefix, reused_shard)) == expected
                checked_prefix_lengths.append(length)
            yield from all_events

        with load_shard() as reused_shard:
            yield SimpleNamespace(run=run)

    def enable():
        monkeypatch.setattr(LocalRuntime, "open_session", open_session)
        shrink_limits(monkeypatch, max_block_rows=70, spill=False, minimize_histogram_cache=False)
        return checked_prefix_lengths

    return enable


@pytest.mark.parametrize(
    ("problem", "options"),
    [
        ("huber", {"subsample": 0.5, "test_fraction": 0.3, "metric": "deviance", "max_bins": 5}),
        ("binary", {"row_sampling": "gradient", "subsample": 0.5, "max_features": 2, "feature_sampling": "node"}),
        ("multiclass", {"bootstrap": True, "missing": "surrogate", "max_leaves": 4, "test_fraction": 0.3}),
        ("poisson", {"nominal_splits": "multiway", "offset": "offset", "step": "tree", "midpoint": False}),
        ("squared_error", {"test_fraction": 0.5, "early_stopping": 2, "learning_rate": 1.9, "n_estimators": 50}),
    ],
)
def test_restart_from_any_prefix_gives_same_events(enable_restart_checks, problem, options):
    frame = make_frame(problem, 200, missing_fraction=0.1, n_levels=4).assign(offset=np.linspace(-1, 1, 200))
    options = {"n_estimators": 4, "max_depth": 3, "min_samples_leaf": 4} | options
    expected = train_model(frame, problem, **options)

    checked_prefix_lengths = enable_restart_checks()

    assert train_model(frame, problem, **options).digest == expected.digest
    assert max(checked_prefix_lengths) == expected.n_rounds + 1


def test_cross_validation_with_init_model_restarts(enable_restart_checks):
    frame = make_frame(n_rows=150)
    options = {"preset": "knime", "n_estimators": 2, "progress": False, "init_model": train_model(frame, "huber")}
    expected = dgbt.cross_validate(frame, "y", folds=2, **options)

    checked_prefix_lengths = enable_restart_checks()

    assert dgbt.cross_validate(frame, "y", folds=2, **options).equals(expected)
    assert checked_prefix_lengths.count(3) == 2
