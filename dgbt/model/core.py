"""The state of a trained model, and its computations on decoded columns. `Model` adds the user-facing methods."""

from collections.abc import Callable, Sequence
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from dgbt.data.schema import ColumnArray
from dgbt.errors import OptionError
from dgbt.features.pipeline import FeaturePipeline
from dgbt.model.batch_prediction import PredictionSpec, run_prediction
from dgbt.model.migration import is_legacy_pickle_state, migrate_pickle_state
from dgbt.model.predictor import Predictor
from dgbt.model.serialization import ModelContent, model_from_pickle_state, model_to_pickle_state
from dgbt.model.tree import Tree
from dgbt.objectives.links import Link, apply_inverse_link, predict_class_index
from dgbt.utils.arrays import Array
from dgbt.utils.filesystem import StorageOptions


class ModelCore:
    """The members of `Model` that the rest of dgbt uses. The parameters are the fields of `ModelContent`.

    Attributes
    ----------
    best_round, options, summary
        These are public; see `Model`.
    pipeline, schema
        The feature transforms, and the input columns that they read.
    link
        The link function between predictions and raw scores.
    baseline
        The initial raw score of each output.
    all_trees
        The trees, ordered by round, and by output within a round.
    history_records
        The rows of `Model.history`.
    """

    def __init__(
        self,
        *,
        pipeline: FeaturePipeline,
        link: Link,
        baseline: Array,
        trees: Sequence[Tree],
        best_round: int,
        options: dict[str, Any],
        history_records: list[dict[str, Any]],
        summary: dict[str, Any],
    ) -> None:
        self.best_round = int(best_round)
        self.options = options
        self.summary = summary
        self.pipeline = pipeline
        self.schema = pipeline.input_schema
        self.link = link
        self.baseline = np.array(baseline, np.float64)
        self.all_trees = tuple(trees)
        self.history_records = history_records
        self._predictors_by_round_count: dict[int, Predictor] = {}

    @property
    def n_outputs(self) -> int:
        """The number of raw scores of a row, and of trees in a round: 1, or the class count if it is 3 or more."""
        return len(self.baseline)

    def resolve_round_count(self, n_rounds: int | None) -> int:
        """Return the number of rounds that the argument `n_rounds` selects. Raises OptionError if it is invalid."""
        if n_rounds is None:
            return self.best_round
        max_rounds = len(self.all_trees) // self.n_outputs
        if isinstance(n_rounds, bool) or not isinstance(n_rounds, Integral) or not 0 <= n_rounds <= max_rounds:
            raise OptionError(f"n_rounds={n_rounds!r} is not an integer from 0 to {max_rounds}.")
        return int(n_rounds)

    def get_predictor(self, n_rounds: int | None = None) -> Predictor:
        """Return a cached predictor for the first `n_rounds` rounds."""
        n_rounds = self.resolve_round_count(n_rounds)
        predictor = self._predictors_by_round_count.get(n_rounds)
        if predictor is None:
            predictor = Predictor(self.pipeline, self.all_trees[: n_rounds * self.n_outputs], self.n_outputs)
            # Cache only the default and the latest, so that a loop over all round counts uses bounded memory. The
            # dictionary is replaced rather than modified because other threads may be reading it.
            cache = {n_rounds: predictor}
            if (default_predictor := self._predictors_by_round_count.get(self.best_round)) is not None:
                cache[self.best_round] = default_predictor
            self._predictors_by_round_count = cache
        return predictor

    def compute_raw_scores(
        self, columns: Sequence[ColumnArray], offset: Array | None = None, n_rounds: int | None = None
    ) -> Array:
        """Compute raw scores of shape (outputs, rows) from the decoded input columns, on the calling thread."""
        output_columns = self.get_predictor(n_rounds).transform_columns(columns)
        return self.compute_raw_scores_from_features(output_columns, offset, n_rounds)

    def compute_raw_scores_from_features(
        self, columns: Sequence[ColumnArray], offset: Array | None, n_rounds: int | None
    ) -> Array:
        """Compute raw scores of shape (outputs, rows) from the columns of `pipeline.output_schema`."""
        scores = np.empty((self.n_outputs, len(columns[0].values)))
        scores[:] = self.baseline[:, None] if offset is None else self.baseline[:, None] + offset
        self.get_predictor(n_rounds).add_predictions(scores, columns)
        return scores

    def _run_prediction(
        self,
        data: Any,
        compute: Callable[..., Array],
        n_rounds: int | None,
        storage_options: StorageOptions,
        result_names: Any,
        **spec_options: Any,
    ) -> Any:
        """Apply `compute(columns, offset, n_rounds)`, which returns an array (results, rows), to `data` in batches."""
        n_rounds = self.resolve_round_count(n_rounds)
        input_adapter = self.get_predictor(n_rounds).input_adapter
        spec = PredictionSpec(input_adapter, partial(compute, n_rounds=n_rounds), result_names, **spec_options)
        return run_prediction(spec, data, storage_options)

    def _compute_predictions(self, columns: Sequence[ColumnArray], offset: Array | None, n_rounds: int) -> Array:
        return np.atleast_2d(apply_inverse_link(self.link, self.compute_raw_scores(columns, offset, n_rounds)))

    def _compute_class_indices(self, columns: Sequence[ColumnArray], offset: Array | None, n_rounds: int) -> Array:
        return predict_class_index(self.compute_raw_scores(columns, offset, n_rounds))[None]

    def _get_content(self) -> ModelContent:
        return ModelContent(
            pipeline=self.pipeline,
            link=self.link,
            baseline=self.baseline,
            trees=self.all_trees,
            best_round=self.best_round,
            options=self.options,
            history_records=self.history_records,
            summary=self.summary,
        )

    def __getstate__(self) -> dict[str, Any]:
        return model_to_pickle_state(self._get_content())

    def __setstate__(self, state: dict[str, Any]) -> None:
        content = migrate_pickle_state(state) if is_legacy_pickle_state(state) else model_from_pickle_state(state)
        ModelCore.__init__(self, **content._asdict())
