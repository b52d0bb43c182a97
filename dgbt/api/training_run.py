"""The steps of training that all fits on a dataset share: starting the run, opening the data, and preprocessing it."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from copy import replace
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from dgbt.boosting.checkpoint.checkpoint import Checkpoint
from dgbt.boosting.checkpoint.fingerprints import fingerprint_data
from dgbt.errors import OptionError
from dgbt.features.target_encoding import TargetStatistics
from dgbt.io.dataset import Dataset
from dgbt.io.sources import open_dataset
from dgbt.kernels.compilation_log import log_first_compilation
from dgbt.model.model import ensure_model
from dgbt.objectives.registry import OBJECTIVES, count_outputs
from dgbt.options import TrainOptions
from dgbt.options.configs import PreprocessingConfig
from dgbt.options.defaults import DatasetStatistics
from dgbt.options.resolution import apply_preset, inherit_options, resolve_seed
from dgbt.preprocessing.preprocess import preprocess_dataset
from dgbt.preprocessing.screening import should_screen_levels
from dgbt.preprocessing.training_data import TrainingData
from dgbt.runtime import open_runtime
from dgbt.runtime.base import Runtime
from dgbt.shard.bin_layout import BinLayout
from dgbt.utils.executor import Executor
from dgbt.utils.formatting import format_list
from dgbt.utils.progress import Progress

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingRun:
    """The arguments and open resources of one call of `train`, `prepare` or `cross_validate`.

    `options` are the user's, with `init_model` loaded, its options inherited, and a seed that is not None.
    """

    target: str
    options: TrainOptions
    runtime: Runtime
    progress: Progress
    checkpoint: Checkpoint | None


class Datasets(NamedTuple):
    """The opened `data` argument and `valid` option."""

    training: Dataset
    validation: Dataset | None


@dataclass(frozen=True)
class PreprocessingResult:
    """The result of preprocessing, from which any number of fits can be planned.

    Attributes
    ----------
    data
        The features, their bins, and the partitions to read.
    layout
        The position of each feature in a binned row.
    statistics
        The dimensions that the automatic choices depend on.
    is_shared
        Whether several fits will use the binned rows. They must then support any fold and any sampling method.
    """

    data: TrainingData
    layout: BinLayout
    statistics: DatasetStatistics
    is_shared: bool


@contextmanager
def start_run(target: str, options: TrainOptions) -> Iterator[TrainingRun]:
    """Load `init_model` and the checkpoint, then open the runtime. No data is read.

    Raises OptionError if `target` is not a name, or if the checkpoint was made with other arguments.
    """
    check_target_name(target)
    options = load_init_model(options)
    with Progress(options.progress) as progress, log_first_compilation():
        checkpoint = None if options.checkpoint is None else Checkpoint(target, options)
        options = resolve_seed(options, checkpoint.saved_seed if checkpoint else None)
        if checkpoint:
            checkpoint.check_options(apply_preset(options))
        with open_runtime(options) as runtime:
            progress.set_stage("Scanning the data")
            yield TrainingRun(target, options, runtime, progress, checkpoint)


def check_target_name(target: object) -> None:
    """Raise OptionError unless `target` is a string. Users of other libraries tend to pass the target's values."""
    if not isinstance(target, str):
        raise OptionError(f"target must be the name of a column in the data, not a {type(target).__name__}.")


def load_init_model(options: TrainOptions) -> TrainOptions:
    """Return `options` with `init_model` as a `Model`, whose task, features and loss apply unless the user set them.

    Raises ModelError if the model cannot be loaded, and OptionError if its loss object was not passed again.
    """
    if options.init_model is None:
        return options
    model = ensure_model(options.init_model, options.storage_options)

    has_target_statistics = model.pipeline.get_transform(TargetStatistics) is not None
    inherited_values = {"task": model.task, "target_statistics": has_target_statistics}
    if options.loss is None:
        stored_loss = model.options.get("loss")
        if stored_loss is not None and stored_loss not in OBJECTIVES:
            raise OptionError(
                f"Option init_model was trained with a loss object of class {stored_loss}. Pass it again as loss."
            )
        inherited_values |= {name: model.options.get(name) for name in ("loss", "alpha", "power")}
    return inherit_options(replace(options, init_model=model), inherited_values)


@contextmanager
def open_datasets(
    data: Any, target: str, options: TrainOptions, executor: Executor, checkpoint: Checkpoint | None = None
) -> Iterator[Datasets]:
    """Open `data` and the `valid` option. If `checkpoint` has saved their file lists, only those files are opened."""
    saved_data = checkpoint.saved_data if checkpoint else None
    open_with_columns = partial(open_dataset, required_columns=options.get_required_columns(target))
    with ExitStack() as stack:
        init_schema = options.init_model.schema if options.init_model else None
        pinned_files = (saved_data.training_files or None) if saved_data else None
        training = stack.enter_context(
            open_with_columns(data, options, executor, reference=init_schema, pinned_files=pinned_files)
        )
        validation = None
        if options.valid is not None:
            unfiltered = replace(options, filters=None)  # filters apply only to the training data
            pinned_files = (saved_data.validation_files or None) if saved_data else None
            validation = stack.enter_context(
                open_with_columns(options.valid, unfiltered, executor, reference=training, pinned_files=pinned_files)
            )
        yield Datasets(training, validation)


def run_preprocessing(
    run: TrainingRun, datasets: Datasets, config: PreprocessingConfig, *, is_shared: bool = False
) -> PreprocessingResult:
    """Scan `datasets` for their classes, levels and bins, and give the run's checkpoint their fingerprint."""
    init_model = run.options.init_model
    data = preprocess_dataset(
        datasets.training,
        run.target,
        config,
        run.runtime,
        validation_dataset=datasets.validation,
        init_pipeline=init_model.pipeline if init_model else None,
    )
    if run.checkpoint:
        run.checkpoint.set_data(fingerprint_data(datasets.training, datasets.validation, data, run.runtime))
        _log_ignored_files(datasets)

    feature_schema = data.pipeline.output_schema
    layout = BinLayout.from_schema(feature_schema, data.bins)
    statistics = DatasetStatistics(
        task=data.task,
        n_train=data.n_train,
        n_validation=data.n_validation,
        n_outputs=count_outputs(data.schema.classes),
        n_usable_features=layout.n_usable_features,
        max_level_count=max(len(column.levels or ()) for column in feature_schema.inputs),
        has_target_statistics=data.pipeline.get_transform(TargetStatistics) is not None,
        has_level_screening=should_screen_levels(config, data),
    )
    return PreprocessingResult(data, layout, statistics, is_shared)


def _log_ignored_files(datasets: Datasets) -> None:
    new_files = [path for dataset in datasets if dataset for path in dataset.new_files]
    if new_files:
        logger.warning("Ignoring files that were added after the checkpoint was made: %s.", format_list(new_files))
