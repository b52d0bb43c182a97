"""The steps between preprocessing and boosting: planning a fit, and binning the rows into shards for it."""

import logging
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dgbt.api.training_run import PreprocessingResult, TrainingRun
from dgbt.boosting.config import BoosterConfig
from dgbt.boosting.tasks import RefitConfig, TrainingTask
from dgbt.errors import DataError, OptionError
from dgbt.model.model import Model
from dgbt.objectives.links import get_valid_links
from dgbt.objectives.targets import check_targets
from dgbt.options import TrainOptions
from dgbt.options.defaults import should_refit
from dgbt.options.resolution import ResolvedOptions, resolve_options
from dgbt.preprocessing.training_data import TrainingData
from dgbt.runtime.base import Session
from dgbt.shard.cpu.shard import CpuShard
from dgbt.shard.key_ranges import KeyRange, SplitKeyRanges
from dgbt.shard.memory import RowFootprint
from dgbt.shard.spec import ShardSpec

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class FitPlan:
    """Everything that is decided about a fit before its first round.

    Attributes
    ----------
    coordinator_task
        The task that the coordinator runs.
    data
        The training data, with any messages about this fit.
    user_options
        The options before resolution. Only they have `init_model`, `callbacks` and `time_limit`.
    resolved_options
        The final options.
    """

    coordinator_task: TrainingTask
    data: TrainingData
    user_options: TrainOptions
    resolved_options: ResolvedOptions


def plan_fit(
    preprocessed: PreprocessingResult, options: TrainOptions, excluded_ranges: tuple[KeyRange, ...] = ()
) -> FitPlan:
    """Resolve the user's `options` for `preprocessed`, and decide whether the fit holds out rows and is refitted.

    The fit does not use the rows whose split keys are in `excluded_ranges`. Raises OptionError or DataError if the
    options are incompatible with the data.
    """
    data, init_model = preprocessed.data, options.init_model
    resolved = resolve_options(options, preprocessed.statistics)
    logger.debug("Automatic options: %s", {name: resolved.stored_values[name] for name in resolved.automatic_names})

    key_ranges = SplitKeyRanges(excluded_ranges)
    refit = None
    if resolved.booster.early_stopping and not data.n_validation:
        if "n_estimators" in resolved.automatic_names and should_refit(data.n_train):
            refit = RefitConfig(key_ranges, may_reduce_learning_rate="learning_rate" in resolved.automatic_names)
        key_ranges = key_ranges.add_holdout_range(data.holdout_fraction)

    config = BoosterConfig(
        resolved.booster,
        data.pipeline,
        preprocessed.layout,
        n_binned_rows=data.n_train,
        n_validation=data.n_validation,
        key_ranges=key_ranges,
        n_init_rounds=init_model.best_round if init_model else None,
    )
    _check_objective(config, data, init_model)

    # `check_holdout_options` cannot detect that the data is too small for an automatic holdout.
    split_column = options.test_group or options.test_latest
    if split_column and not (preprocessed.is_shared or key_ranges.holdout or data.n_validation):
        message = f"No rows were held out, so column {split_column!r} was not used to select any."
        logger.warning(message)
        data = replace(data, messages=(*data.messages, message))
    return FitPlan(TrainingTask(config, refit), data, options, resolved)


def open_session(run: TrainingRun, preprocessed: PreprocessingResult, plan: FitPlan) -> AbstractContextManager[Session]:
    """Return a context that holds the binned rows of `preprocessed` in shards, which are sized for `plan`."""
    data, config, init_model = preprocessed.data, plan.coordinator_task.config, run.options.init_model
    feature_schema = data.pipeline.output_schema
    uses_split_keys = preprocessed.is_shared or bool(config.key_ranges.excluded)
    footprint = RowFootprint.from_options(
        config.options,
        feature_schema,
        preprocessed.layout.row_bytes,
        has_hessian=config.objective.has_hessian,
        uses_split_keys=uses_split_keys,
        has_init_model=init_model is not None,
    )
    spec = ShardSpec(
        feature_schema=feature_schema,
        bins=data.bins,
        reader=data.reader,
        layout=preprocessed.layout,
        n_outputs=config.n_outputs,
        state_bytes=footprint.state_bytes,
        stores_split_keys=uses_split_keys,
        init_model=init_model,
        needs_previous_scores=preprocessed.is_shared or config.samples_by_gradient,
    )
    run.progress.set_stage(f"Binning {data.n_train + data.n_validation:,} rows")
    return run.runtime.open_session(partial(CpuShard, spec), data.partitions, footprint)


def _check_objective(config: BoosterConfig, data: TrainingData, init_model: Model | None) -> None:
    """Check that the objective is compatible with the targets, the offset and `init_model`."""
    objective, loss = config.objective, config.options.loss
    target_name, n_classes = data.schema.target, objective.n_classes
    if objective.max_classes is not None and n_classes > objective.max_classes:
        raise OptionError(
            f"Option loss={loss!r} supports at most {objective.max_classes} classes, "
            f"but target {target_name!r} has {n_classes}."
        )
    valid_links = get_valid_links(n_classes)
    if objective.link not in valid_links:
        problem = f"classification with {n_classes} classes" if n_classes else "regression"
        raise OptionError(
            f"Option loss={loss!r} has the {objective.link} link, but {problem} requires the "
            f"{' or '.join(valid_links)} link."
        )

    check_targets(np.array(data.target_range), objective.target_interval, target_name, loss)
    _, max_target = data.target_range
    if objective.link == "log" and objective.target_interval.low == max_target == 0:  # the best score would be log(0)
        raise DataError(f"Target {target_name!r} is 0 in every row, but loss={loss!r} requires a positive mean.")

    if data.schema.offset is not None and config.n_outputs > 1:
        raise OptionError(f"Option offset={data.schema.offset!r} has no effect with three or more classes.")
    if init_model and init_model.link != objective.link:
        raise OptionError(
            f"Option loss={loss!r} has the {objective.link} link, but init_model has the {init_model.link} link."
        )
