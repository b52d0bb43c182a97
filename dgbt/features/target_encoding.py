"""Target statistics: nominal columns, and pairs of them, encoded by the mean of the target for each level.

This module holds the fitted tables and applies them. `dgbt.preprocessing.target_statistics` fits them.
"""

import base64
import hashlib
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self, override

import numpy as np

from dgbt.data.limits import MAX_TABLE_ENTRIES
from dgbt.data.schema import ColumnArray, Input
from dgbt.data.serialization import StoredObject
from dgbt.features.base import FeatureTransform, LookupTable, TransformOutput
from dgbt.kernels.target_encoding import RADIX, look_up_statistics
from dgbt.utils.arrays import Array

_ENTRY_BYTES = 8  # an int32 key and a float32 value
_COMPRESSION_LEVEL = 3


@dataclass(frozen=True)
class StatisticTable:
    """The target statistic of each level of a nominal column, or of each pair of levels of two columns.

    A statistic is the smoothed deviation from the target's overall mean, so a key that is not listed gets 0. The
    arrays are held as bytes so that tables are immutable and compare by value.
    """

    sources: tuple[int, ...]  # indices of one or two input columns
    packed: bytes = field(repr=False)  # the little-endian keys, then the values; the model's digest hashes it
    n_rows: int  # the table was fitted on a sample of the first `n_rows` training rows

    @classmethod
    def from_arrays(cls, sources: tuple[int, ...], keys: Array, values: Array, n_rows: int) -> Self:
        """Create a table from ascending `keys` and their `values`."""
        return cls(sources, keys.astype("<i4").tobytes() + values.astype("<f4").tobytes(), n_rows)

    @property
    def n_entries(self) -> int:
        """The number of keys."""
        return len(self.packed) // _ENTRY_BYTES

    @property
    def keys(self) -> Array:
        """The ascending int32 keys, as `LookupTable` defines them, in base `RADIX`."""
        return np.frombuffer(self.packed, "<i4")[: self.n_entries]

    @property
    def values(self) -> Array:
        """The float32 statistic of each key."""
        return np.frombuffer(self.packed, "<f4")[self.n_entries :]


@dataclass(frozen=True)
class TargetStatistics(FeatureTransform):
    """The transform with one output for each table.

    The statistic of a single column replaces that column. The statistic of a pair is an additional feature, whose
    credit the two columns divide equally.
    """

    json_key = "statistics"
    title = "target statistics"
    disabling_option = "target_statistics=False"

    tables: tuple[StatisticTable, ...]
    # Only the training reader sets this: for each table, float32 out-of-fold values of shape (entries, folds).
    fold_values: tuple[Array, ...] | None = field(default=None, compare=False, repr=False)

    @override
    def describe_outputs(self, inputs: Sequence[Input]) -> list[TransformOutput]:
        outputs = []
        for table in self.tables:
            source_names = ", ".join(inputs[source].name for source in table.sources)
            # The name is hashed into the model's digest.
            column = Input(f"statistic({source_names})", "float", "float32", had_missing=False)
            n_sources = len(table.sources)
            credit_fractions = (1 / n_sources,) * n_sources
            outputs.append(TransformOutput(column, table.sources, credit_fractions, replaces_source=n_sources == 1))
        return outputs

    @override
    def make_encoder(self, output_indices: Sequence[int]) -> TargetEncoder:
        tables = [self.tables[index] for index in output_indices]
        if self.fold_values is None:
            return TargetEncoder(tables, [table.values[:, None] for table in tables])
        return TargetEncoder(tables, [self.fold_values[index] for index in output_indices])

    @override
    def hash_output(self, output_index: int) -> bytes:
        return hashlib.sha256(self.tables[output_index].packed).digest()

    @override
    def get_lookup_table(self, output_index: int) -> LookupTable:
        table = self.tables[output_index]
        return LookupTable(table.sources, RADIX, table.keys, table.values)

    @override
    def to_json(self, *, compress: bool) -> list[dict[str, Any]]:
        return [_table_to_json(table, compress) for table in self.tables]

    @classmethod
    @override
    def from_json(cls, content: Any, inputs: Sequence[Input]) -> Self:
        if not isinstance(content, list):
            raise ValueError(f"{cls.json_key!r} is not a list")
        tables = tuple(_table_from_json(table_content, inputs) for table_content in content)
        if len({table.sources for table in tables}) < len(tables):
            raise ValueError("a target statistic is listed twice")
        return cls(tables)


class TargetEncoder:
    """Looks up the rows of a batch in several tables with one kernel call.

    Parameters
    ----------
    tables
        One or more tables.
    fold_values
        For each table, the values to look up, of shape (entries, folds). At prediction there is one fold.
    """

    def __init__(self, tables: Sequence[StatisticTable], fold_values: Sequence[Array]) -> None:
        self._sources = sorted({source for table in tables for source in table.sources})
        self._keys = np.concatenate([table.keys for table in tables])
        self._values = np.concatenate(fold_values)
        descriptors = []
        first_entry = 0
        for table in tables:
            level_rows = [self._sources.index(source) for source in table.sources]
            high_row = level_rows[0] if len(level_rows) == 2 else -1
            descriptors.append((first_entry, table.n_entries, high_row, level_rows[-1]))
            first_entry += table.n_entries
        self._descriptors = np.array(descriptors, np.int64)

    def encode(self, columns: Sequence[ColumnArray], folds: Array | None) -> list[ColumnArray]:
        """Return a column of statistics for each table. See `Encoder.encode`."""
        levels = np.array([columns[source].values for source in self._sources], np.int32)
        n_rows = levels.shape[1]
        if folds is None:
            folds = np.zeros(n_rows, np.uint8)
        statistics = np.empty((len(self._descriptors), n_rows), np.float32)
        look_up_statistics(levels, self._descriptors, self._keys, self._values, folds, statistics)
        statistics.setflags(write=False)
        return [ColumnArray(values) for values in statistics]


class _StoredTable(StoredObject):
    """A table in a model file."""

    sources: list[int]
    n_rows: int
    table: str  # base64 of zlib of the differences between consecutive keys, then the values


def _table_to_json(table: StatisticTable, compress: bool) -> dict[str, Any]:
    key_deltas = np.diff(table.keys, prepend=0).astype("<i4")
    compressed = zlib.compress(key_deltas.tobytes() + table.values.tobytes(), _COMPRESSION_LEVEL if compress else 0)
    return {"sources": list(table.sources), "n_rows": table.n_rows, "table": base64.b64encode(compressed).decode()}


def _table_from_json(content: Any, inputs: Sequence[Input]) -> StatisticTable:
    stored = _StoredTable.from_json(content)
    compressed = base64.b64decode(stored.table, validate=True)
    try:
        data = zlib.decompressobj().decompress(compressed, max_length=_ENTRY_BYTES * MAX_TABLE_ENTRIES)
    except zlib.error as error:
        raise ValueError(f"a target statistic's 'table' cannot be decompressed ({error})") from None
    key_deltas, value_bits = np.frombuffer(data, "<i4").reshape(2, -1)
    sources = tuple(stored.sources)
    table = StatisticTable.from_arrays(sources, key_deltas.cumsum(), value_bits.view("<f4"), stored.n_rows)
    is_consistent = (
        len(sources) in (1, 2)
        and len(set(sources)) == len(sources)
        and all(0 <= source < len(inputs) and inputs[source].levels is not None for source in sources)
        and table.n_rows > 0
        and (np.diff(table.keys, prepend=-1) > 0).all()
        and np.isfinite(table.values).all()
    )
    if not is_consistent:
        raise ValueError(f"the target statistic with sources={stored.sources} is described inconsistently")
    return table
