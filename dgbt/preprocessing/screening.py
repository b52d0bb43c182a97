"""Level screening: disables high-cardinality nominal columns that do not predict the target, such as random ids."""

from dataclasses import replace
from itertools import batched

from dgbt.data.limits import MAX_STATISTIC_COLUMNS, MAX_STATISTIC_ROWS
from dgbt.errors import OptionError
from dgbt.features.pipeline import FeaturePipeline
from dgbt.options.configs import PreprocessingConfig
from dgbt.preprocessing.target_sample import MIN_Z_SCORE, collect_sample
from dgbt.preprocessing.training_data import TrainingData
from dgbt.utils.executor import Executor

HIGH_CARDINALITY_THRESHOLD = 100  # a column has high cardinality if it has more levels than this

# A column with fewer rows per level, on average, is screened: splits into sets of levels would fit it even if it
# were pure noise.
_MIN_ROWS_PER_UNSCREENED_LEVEL = 100
_POOLING_REASON = "all levels, because the column alone does not predict the target (level_screening=False keeps them)"


def screen_levels(
    data: TrainingData, config: PreprocessingConfig, executor: Executor, init_pipeline: FeaturePipeline | None
) -> TrainingData:
    """Pool all levels of each uninformative high-cardinality column, if `should_screen_levels` is true.

    A column that has levels in `init_pipeline`, the pipeline of `init_model`, keeps them, since its trees may use them.
    """
    if not should_screen_levels(config, data):
        return data
    candidates = [
        index
        for index, rows_per_level in compute_rows_per_level(data).items()
        if rows_per_level < _MIN_ROWS_PER_UNSCREENED_LEVEL
        and (init_pipeline is None or not init_pipeline.input_schema.inputs[index].levels)
    ]
    n_classes = len(data.schema.classes or ())
    uninformative_columns = []
    for column_indices in batched(candidates, MAX_STATISTIC_COLUMNS, strict=False):  # bounds the sample's memory
        sample = collect_sample(data, executor, list(column_indices), data.n_train)
        uninformative_columns += [
            index for index in column_indices if sample.compute_z_score(index, n_classes) <= MIN_Z_SCORE
        ]
    return _pool_all_levels(data, uninformative_columns) if uninformative_columns else data


def should_screen_levels(config: PreprocessingConfig, data: TrainingData) -> bool:
    """Return whether level screening applies to `data`. Raises OptionError if it is requested with an offset."""
    offset = data.schema.offset
    if config.level_screening == "auto":
        return offset is None and data.n_train <= MAX_STATISTIC_ROWS
    if config.level_screening and offset is not None:
        raise OptionError(
            f"Option level_screening cannot be combined with offset={offset!r}, because the target means that it "
            "compares would ignore the offset."
        )
    return config.level_screening


def compute_rows_per_level(data: TrainingData) -> dict[int, float]:
    """Return the mean number of training rows per level of each high-cardinality column, by column index."""
    return {
        index: (data.n_train - summary.n_missing - summary.n_pooled_rows) / summary.n_levels
        for index, summary in enumerate(data.column_summaries)
        if summary.n_levels > HIGH_CARDINALITY_THRESHOLD
    }


def _pool_all_levels(data: TrainingData, column_indices: list[int]) -> TrainingData:
    inputs = list(data.schema.inputs)
    summaries = list(data.column_summaries)
    for index in column_indices:
        inputs[index] = replace(inputs[index], levels=())
        summaries[index] = replace(
            summaries[index],
            n_levels=0,
            n_pooled_rows=data.n_train - summaries[index].n_missing,
            n_pooled_levels=None,
            pooling_reason=_POOLING_REASON,
        )
    schema = replace(data.schema, inputs=tuple(inputs))
    return replace(
        data,
        pipeline=replace(data.pipeline, input_schema=schema),
        reader=replace(data.reader, inputs=schema.inputs),
        column_summaries=tuple(summaries),
    )
