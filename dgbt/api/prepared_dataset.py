"""A preprocessed dataset whose binned rows are shared by several fits."""

from __future__ import annotations  # so that `inspect.signature` does not evaluate `pd`, which is imported lazily

import time
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from dgbt.api.fitting import build_model, evaluate_validation_rows, load_saved_events, run_fit
from dgbt.api.planning import FitPlan, open_session, plan_fit
from dgbt.api.training_run import PreprocessingResult, TrainingRun
from dgbt.errors import DataError, OptionError
from dgbt.model.model import Model
from dgbt.options import TrainOptions
from dgbt.options.base import get_scope
from dgbt.options.resolution import apply_preset, parse_options
from dgbt.options.validation import check_cross_validation_options
from dgbt.runtime.base import Session
from dgbt.shard.key_ranges import KeyRange, SplitKeyRanges

if TYPE_CHECKING:
    import pandas as pd


class PreparedDataset:
    """A dataset that is read and binned once, for any number of fits.

    `dgbt.prepare` creates it; do not call the constructor. It is usable only inside that ``with`` block, and runs one
    fit at a time. The first fit bins the rows.
    """

    def __init__(self, run: TrainingRun, preprocessed: PreprocessingResult) -> None:
        self._run = run
        self._preprocessed = preprocessed
        self._session: Session | None = None
        self._exit_stack = ExitStack()
        self._is_closed = False

    def train(self, **options: Any) -> Model:
        """Train a model on the prepared data.

        Parameters
        ----------
        **options
            Options that add to or override those passed to `dgbt.prepare`: the loss, the metric, the options for
            boosting, trees and sampling, `early_stopping`, `time_limit` and `callbacks`.

        Returns
        -------
        Model
            The model that `dgbt.train` gives with both sets of options.

        Raises
        ------
        OptionError
            If an option is invalid, or can be passed only to `dgbt.prepare`.
        DataError
            If the ``with`` block has ended, or the targets are invalid for the loss.
        """
        start_time = time.monotonic()
        with self._run.progress.capture_messages():
            plan = plan_fit(self._preprocessed, self._parse_fit_options(options))
            saved_events = load_saved_events(self._run, plan)
            session = self._ensure_session(plan)
            fit = run_fit(self._run, session, plan, saved_events, start_time)
            return build_model(plan, fit, evaluate_validation_rows(session, fit))

    def cross_validate(self, folds: int = 5, **options: Any) -> pd.DataFrame:
        """Cross-validate on the prepared data, as `dgbt.cross_validate` does.

        Parameters
        ----------
        folds : int, default=5
            The number of folds, from 2 to 1,000.
        **options
            The options that `train` accepts.

        Returns
        -------
        pandas.DataFrame
            A row per fold, with the columns ``fold``, ``n_train``, ``n_test``, ``best_round`` and one for each metric.

        Raises
        ------
        OptionError
            If `folds` or an option is invalid, or the data was prepared with validation rows or a checkpoint.
        DataError
            If the ``with`` block has ended, or a fold has no rows.
        """
        import pandas as pd

        fit_options = self._parse_fit_options(options)
        check_cross_validation_options(apply_preset(fit_options), folds)
        with self._run.progress.capture_messages():
            return pd.DataFrame([self._run_fold(fit_options, fold_index, folds) for fold_index in range(folds)])

    def close(self) -> None:
        """Release the binned rows. `dgbt.prepare` calls this at the end of its ``with`` block."""
        self._is_closed = True
        self._exit_stack.close()

    def _parse_fit_options(self, arguments: dict[str, Any]) -> TrainOptions:
        if self._is_closed:
            raise DataError("The prepared dataset is closed. Use it inside the `with dgbt.prepare(...)` block.")
        for name, field in TrainOptions.model_fields.items():
            if name in arguments and not get_scope(field).is_per_fit:
                raise OptionError(f"Option {name} applies to the entire prepared dataset. Pass it to dgbt.prepare.")
        return parse_options(arguments, base=self._run.options)

    def _ensure_session(self, plan: FitPlan) -> Session:
        """Return the session, which the first call opens with shards that are sized for its `plan`."""
        if self._session is None:
            self._session = self._exit_stack.enter_context(open_session(self._run, self._preprocessed, plan))
        return self._session

    def _run_fold(self, options: TrainOptions, fold_index: int, n_folds: int) -> dict[str, Any]:
        """Train and evaluate one fold, and return its row of the result."""
        start_time = time.monotonic()
        validation_range, excluded_range = _get_fold_ranges(fold_index, n_folds, options.test_latest is not None)
        plan = plan_fit(self._preprocessed, options, (excluded_range,))
        session = self._ensure_session(plan)
        fit = run_fit(self._run, session, plan, saved_events=(), start_time=start_time)
        validation = evaluate_validation_rows(session, fit, SplitKeyRanges(holdout=validation_range))
        if validation is None:
            raise DataError(f"Fold {fold_index + 1} of {n_folds} has no rows. Use fewer folds, or more rows or groups.")
        return {
            "fold": fold_index + 1,
            "n_train": fit.result.start.n_rows,
            "n_test": validation.n_rows,
            "best_round": fit.result.best_round,
            **validation.metrics,
        }


def _get_fold_ranges(fold_index: int, n_folds: int, is_chronological: bool) -> tuple[KeyRange, KeyRange]:
    """Return the split keys that a fold is evaluated on, and those that it does not train on."""
    if not is_chronological:
        validation_range = (fold_index / n_folds, (fold_index + 1) / n_folds)
        return validation_range, validation_range
    # The first period is used only for training, and no fold trains on a period after its own.
    n_periods = n_folds + 1
    low, high = (fold_index + 1) / n_periods, (fold_index + 2) / n_periods
    return (low, high), (low, 1.0)
