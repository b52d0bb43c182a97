"""`dgbt.permutation_importance`, on data of any size.

Shuffling within each batch would hardly change a column that the files are sorted by. So a first pass draws a uniform
sample of *donor* rows from the entire dataset. In the later passes, each row takes the shuffled column's value from a
donor. If every row is a donor, that is an exact permutation.
"""

from __future__ import annotations  # so that `inspect.signature` does not evaluate `pd`, which is imported lazily

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import batched, product, starmap
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dgbt.api.evaluate import accumulate_metrics, create_model_metrics
from dgbt.api.labeled_scan import LabeledScan, open_labeled_scan
from dgbt.data.labels import LabeledBatch
from dgbt.data.schema import ColumnArray
from dgbt.errors import OptionError, suggest_name
from dgbt.kernels.random import RandomStream, derive_rng_key, generate_uniform
from dgbt.metrics.collection import MetricCollection, MetricTotals
from dgbt.model.model import Model, ensure_model
from dgbt.options import RunOptions
from dgbt.options.base import ColumnNames, Integer, define_option
from dgbt.utils.arrays import Array
from dgbt.utils.filesystem import Url

if TYPE_CHECKING:
    import pandas as pd

_MIN_DONORS = 2**10
_MAX_DONORS = 2**17
_MAX_DONOR_BYTES = 16 << 20
_MAX_STATE_BYTES_PER_PASS = 32 << 20  # of the metric states of all shuffles in one pass


class _PermutationOptions(RunOptions):
    """The keyword arguments of `permutation_importance`, which are validated like options."""

    features: ColumnNames | None = define_option(None, "Shuffling", "The columns to shuffle.")
    metric: str | None = define_option(None, "Shuffling", "The metric to compare, among those that `evaluate` gives.")
    repeats: Integer = define_option(5, "Shuffling", "The number of shuffles of each column.", ge=1, le=100)
    seed: Integer = define_option(0, "Shuffling", "The random seed of the shuffles.")


class _Shuffle(NamedTuple):
    """One repeat of the shuffling of one input column."""

    input_index: int
    repeat: int


@dataclass(frozen=True)
class _DonorSample:
    """The `capacity` rows with the lowest random keys, in key order. Samples merge with `+`.

    A row's key depends only on its index in the dataset, so the sample is the same however the data is partitioned.
    """

    capacity: int
    keys: Array
    columns: dict[int, ColumnArray]  # by input index

    @classmethod
    def from_candidates(cls, capacity: int, keys: Array, columns: dict[int, ColumnArray]) -> _DonorSample:
        """Select the sample from candidate rows in any order."""
        selected = np.argsort(keys)[:capacity]
        return cls(capacity, keys[selected], {index: _take_rows(column, selected) for index, column in columns.items()})

    def __add__(self, other: _DonorSample) -> _DonorSample:
        columns = {index: _concatenate_columns(column, other.columns[index]) for index, column in self.columns.items()}
        return _DonorSample.from_candidates(self.capacity, np.concatenate([self.keys, other.keys]), columns)

    def generate_permutation(self, seed: int, repeat: int) -> Array:
        """Return a random order of the donors. Row `r` of the dataset takes donor `order[r % len(order)]`."""
        rng_key = derive_rng_key(seed, RandomStream.PERMUTATION_SHUFFLE, repeat)
        return np.argsort(generate_uniform(rng_key, 0, len(self.keys))).astype(np.int32)


def permutation_importance(
    model: Model | Url,
    data: Any,
    *,
    features: Sequence[str] | None = None,
    metric: str | None = None,
    repeats: int = 5,
    seed: int = 0,
    **options: Any,
) -> pd.DataFrame:
    """Measure how much worse a metric becomes on labeled data when one column is shuffled.

    Values are exchanged across the entire dataset, so the result does not depend on how the rows are divided into
    files or among workers. Up to 131,072 rows (fewer if they exceed 16 MB), a shuffle is an exact permutation. Beyond
    that, each row takes its value from a uniform sample of that size. Row weights apply to the metric, but not to the
    shuffle. The cost is one prediction of the data for each column and repeat.

    Parameters
    ----------
    model : Model, str or path
        A model, or the path or URL of anything that `dgbt.load` reads.
    data : frame, Arrow data, path or list of paths
        Labeled data, as for `dgbt.evaluate`. Use rows that the model was not trained on.
    features : sequence of str, optional
        The input columns to shuffle. The default is all of them. A vector column is shuffled as a unit.
    metric : str, optional
        A metric that `dgbt.evaluate` returns for this model. The default is the model's `metric` option if that is
        among them, and otherwise the first of them.
    repeats : int, default 5
        The number of shuffles of each column, from 1 to 100.
    seed : int, default 0
        The random seed of the shuffles.
    **options
        The options for reading and running, such as `filters`, `storage_options`, `workers`, `client` and `progress`.

    Returns
    -------
    pandas.DataFrame
        A row for each column, indexed by `feature` and sorted by descending importance. `importance` is the mean change
        of the metric, signed so that positive means worse, and `std` is its standard deviation over the repeats. A
        column that no tree reads has the importance 0.

    Raises
    ------
    OptionError
        If an option is invalid, `metric` does not apply to the model, or a name in `features` is not an input.
    ModelError
        If `model` is not a model or a readable model file.
    DataError
        If the data lacks a required column, has an invalid value, or has no row with a target.
    """
    import pandas as pd

    arguments = {"features": features, "metric": metric, "repeats": repeats, "seed": seed}
    parsed_options = _PermutationOptions.parse(options | arguments)
    model = ensure_model(model, parsed_options.storage_options)
    metric_name = _resolve_metric_name(model, parsed_options.metric)
    input_indices = _resolve_input_indices(model, parsed_options.features)

    used_inputs = sorted(set(input_indices.values()).intersection(model.get_predictor().used_inputs))
    with open_labeled_scan(model.schema, data, parsed_options, "Shuffling columns", index_rows=True) as scan:
        degradations = _measure_degradations(scan, model, metric_name, used_inputs, parsed_options)

    by_repeat = pd.DataFrame(degradations[list(input_indices.values())], pd.Index(list(input_indices), name="feature"))
    result = pd.DataFrame({"importance": by_repeat.mean(axis=1), "std": by_repeat.std(axis=1)})
    return result.sort_values("importance", ascending=False, kind="stable")


def _resolve_metric_name(model: Model, name: str | None) -> str:
    available_names = list(create_model_metrics(model).metrics)
    if name is None:
        training_metric: str = model.options.get("metric", "")
        return training_metric if training_metric in available_names else available_names[0]
    if name not in available_names:
        raise OptionError(
            f"Option metric={name!r} is not defined for this model. Choose from {', '.join(available_names)}."
        )
    return name


def _resolve_input_indices(model: Model, names: list[str] | None) -> dict[str, int]:
    """Return the index of each input in `names`, or of every input if `names` is None."""
    input_indices = {column.name: index for index, column in enumerate(model.schema.inputs)}
    if names is None:
        return input_indices
    for name in names:
        if name not in input_indices:
            suggestion = suggest_name(name, input_indices)
            raise OptionError(f"Option features names {name!r}, which is not an input of the model.{suggestion}")
    return {name: input_indices[name] for name in names}


def _measure_degradations(
    scan: LabeledScan, model: Model, metric_name: str, input_indices: list[int], options: _PermutationOptions
) -> Array:
    """Return how much each shuffle worsens the metric, of shape (all inputs, repeats), with 0 for the other inputs."""
    metrics = create_model_metrics(model, [metric_name])
    metric = metrics.metrics[metric_name]
    unshuffled_totals, donors = scan.reduce_batches(
        partial(_evaluate_and_sample_batch, model, metrics, input_indices, options.seed)
    )
    unshuffled_value = metrics.finalize(unshuffled_totals)[metric_name]

    permutations = [donors.generate_permutation(options.seed, repeat) for repeat in range(options.repeats)]
    shuffles = starmap(_Shuffle, product(input_indices, range(options.repeats)))
    shuffles_per_pass = max(1, _MAX_STATE_BYTES_PER_PASS // (metric.max_state_bytes * model.n_outputs))
    degradations = np.zeros((len(model.schema.inputs), options.repeats))
    for pass_shuffles in batched(shuffles, shuffles_per_pass, strict=False):
        shuffled_totals = scan.reduce_batches(
            partial(_evaluate_shuffled_batch, model, metrics, donors, permutations, pass_shuffles)
        )
        for shuffle, totals in shuffled_totals.items():
            value = metrics.finalize(totals)[metric_name]
            degradations[shuffle] = unshuffled_value - value if metric.higher_is_better else value - unshuffled_value
    return degradations


def _evaluate_and_sample_batch(
    model: Model, metrics: MetricCollection, input_indices: list[int], seed: int, rows: LabeledBatch
) -> tuple[MetricTotals, _DonorSample]:
    """Return the metric totals of `rows` as they are, and their sample of donors for the inputs `input_indices`."""
    # The capacity counts all inputs that the model uses, so that a column's result does not depend on `features`.
    row_bytes = sum(rows.columns[index].values[:1].nbytes for index in model.get_predictor().used_inputs)
    capacity = min(max(_MAX_DONOR_BYTES // (row_bytes or 1), _MIN_DONORS), _MAX_DONORS)
    keys = generate_uniform(derive_rng_key(seed, RandomStream.PERMUTATION_DONORS), rows.first_row, len(rows.target))
    donors = _DonorSample.from_candidates(capacity, keys, {index: rows.columns[index] for index in input_indices})
    return accumulate_metrics(model, metrics, rows, model.compute_raw_scores(rows.columns, rows.offset)), donors


def _evaluate_shuffled_batch(
    model: Model,
    metrics: MetricCollection,
    donors: _DonorSample,
    permutations: list[Array],
    shuffles: Sequence[_Shuffle],
    rows: LabeledBatch,
) -> dict[_Shuffle, MetricTotals]:
    """Return the metric totals of `rows` under each of `shuffles`. `permutations` has a donor order for each repeat."""
    permutation_indices = (rows.first_row + np.arange(len(rows.target))) % len(donors.keys)
    totals = {}
    for shuffle in shuffles:
        donor_indices = permutations[shuffle.repeat][permutation_indices]
        columns = list(rows.columns)
        columns[shuffle.input_index] = _take_rows(donors.columns[shuffle.input_index], donor_indices)
        totals[shuffle] = accumulate_metrics(model, metrics, rows, model.compute_raw_scores(columns, rows.offset))
    return totals


def _take_rows(column: ColumnArray, row_indices: Array) -> ColumnArray:
    return ColumnArray(column.values[row_indices], None if column.missing is None else column.missing[row_indices])


def _concatenate_columns(*columns: ColumnArray) -> ColumnArray:
    values = np.concatenate([column.values for column in columns])
    if all(column.missing is None for column in columns):
        return ColumnArray(values)
    flags = [np.zeros(column.values.shape, bool) if column.missing is None else column.missing for column in columns]
    return ColumnArray(values, np.concatenate(flags))
