"""The training functions: `train`, and `prepare` and `cross_validate`, which run several fits on one binned dataset."""

from __future__ import annotations  # so that `inspect.signature` does not evaluate `pd`, which is imported lazily

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from dgbt.api.fitting import build_model, evaluate_validation_rows, load_saved_events, run_fit
from dgbt.api.planning import open_session, plan_fit
from dgbt.api.prepared_dataset import PreparedDataset
from dgbt.api.training_run import open_datasets, run_preprocessing, start_run
from dgbt.model.model import Model
from dgbt.options import TrainOptions
from dgbt.options.resolution import apply_preset, parse_options, resolve_preprocessing_config
from dgbt.options.validation import check_cross_validation_options, check_holdout_options, check_prepare_options

if TYPE_CHECKING:
    import pandas as pd


def train(data: Any, target: str, **options: Any) -> Model:
    """Train a model that predicts the column `target` from the other columns.

    The same rows in the same order, with the same options, give the same model on any number of threads or workers.

    Parameters
    ----------
    data : str, path, list of paths, DataFrame or Arrow stream
        The training data: a Parquet file, directory or glob at any fsspec URL, a list of these, a pandas or Dask
        frame, or any object that provides an Arrow stream.
    target : str
        The name of the target column.
    **options
        Any of the options in the options reference, such as `preset`, `loss`, `n_estimators`, `valid` or `workers`.
        Without a `preset`, the main options that you do not pass are chosen from the data.

    Returns
    -------
    Model
        The trained model. `Model.options` has the options that were used.

    Raises
    ------
    OptionError
        If an option is unknown or invalid, or conflicts with another option, the data or the checkpoint.
    DataError
        If the data cannot be read, lacks a column, or has a value that cannot be used.
    ModelError
        If `init_model` or a checkpoint file cannot be read.
    ResourceError
        If there is too little memory or scratch disk, or the checkpoint directory is not writable.
    ClusterError
        If the Dask cluster is unreachable or cannot complete the work.

    See Also
    --------
    cross_validate : Estimate how well a set of options generalizes.
    prepare : Read the data once for several fits.
    """
    start_time = time.monotonic()
    user_options = parse_options(options)
    check_holdout_options(apply_preset(user_options))
    with (
        start_run(target, user_options) as run,
        open_datasets(data, target, run.options, run.runtime, run.checkpoint) as datasets,
    ):
        config = resolve_preprocessing_config(run.options)
        preprocessed = run_preprocessing(run, datasets, config)
        plan = plan_fit(preprocessed, run.options)
        saved_events = load_saved_events(run, plan)
        with open_session(run, preprocessed, plan) as session:
            fit = run_fit(run, session, plan, saved_events, start_time)
            validation = evaluate_validation_rows(session, fit)
        return build_model(plan, fit, validation)


def cross_validate(data: Any, target: str, folds: int = 5, **options: Any) -> pd.DataFrame:
    """Train one model per fold, and evaluate each on the rows that it did not train on.

    Folds are random by default. With `test_group`, each group lies in one fold. With `test_latest`, the rows are
    divided into ``folds + 1`` periods, and each fold trains on the periods before the one that it is evaluated on. All
    folds share their bins, levels and class weights, and none uses target statistics.

    Parameters
    ----------
    data : str, path, list of paths, DataFrame or Arrow stream
        The data, as in `train`.
    target : str
        The name of the target column.
    folds : int, default=5
        The number of folds, from 2 to 1,000.
    **options
        The options of `train`, except `valid`, `test_fraction`, `sample_column`, `checkpoint` and `target_statistics`.

    Returns
    -------
    pandas.DataFrame
        A row per fold, with the columns ``fold``, ``n_train``, ``n_test``, ``best_round`` and one for each metric.

    Raises
    ------
    OptionError
        If `folds` or an option is invalid, or an option cannot be combined with cross-validation.
    DataError
        If a fold has no rows.
    Error
        In the other cases that `train` lists.
    """
    user_options = parse_options({"test_fraction": None} | options)  # the folds replace a preset's validation rows
    check_cross_validation_options(apply_preset(user_options), folds)
    with _open_prepared_dataset(data, target, user_options) as prepared:
        return prepared.cross_validate(folds)


@contextmanager
def prepare(data: Any, target: str, **options: Any) -> Iterator[PreparedDataset]:
    """Read and bin the data once, for any number of fits. Use it in a ``with`` statement.

    Leaving the block releases the memory, scratch files and any local cluster. Prepared data has no target statistics,
    so the models are those of ``target_statistics=False``.

    Parameters
    ----------
    data : str, path, list of paths, DataFrame or Arrow stream
        The training data, as in `train`.
    target : str
        The name of the target column.
    **options
        The options of `train`, which apply to every fit. The options for columns, bins, weights, validation rows,
        reading and running, and `preset` and `seed`, can be passed only here.

    Yields
    ------
    PreparedDataset
        An object whose `train` and `cross_validate` methods take further options.

    Raises
    ------
    OptionError
        If an option is invalid, or `target_statistics` is true.
    Error
        In the other cases that `train` lists.
    """
    with _open_prepared_dataset(data, target, parse_options(options)) as prepared:
        yield prepared


@contextmanager
def _open_prepared_dataset(data: Any, target: str, user_options: TrainOptions) -> Iterator[PreparedDataset]:
    """Run the steps of `train` up to preprocessing. `PreparedDataset` runs the remaining steps for each fit."""
    check_prepare_options(user_options)
    with (
        start_run(target, user_options) as run,
        open_datasets(data, target, run.options, run.runtime, run.checkpoint) as datasets,
    ):
        config = resolve_preprocessing_config(run.options)
        if config.target_statistics == "auto":  # they would leak each fold's labels
            config = replace(config, target_statistics=False)
        preprocessed = run_preprocessing(run, datasets, config, is_shared=True)
        with closing(PreparedDataset(run, preprocessed)) as prepared:
            yield prepared
