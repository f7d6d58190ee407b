"""Columns of text as their distinct values, so that each value is worked on once."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
import polars as pl
import pyarrow as pa

from tokenloom.support.arrays import Ints, filled

ARROW_TYPE = pa.dictionary(pa.int32(), pa.string())
_SAMPLE_ROWS = 4096

# Polars loads NumPy on first use, and fails if two threads get there at once. So use it now.
pl.Series(np.empty(0))


class Dictionary(NamedTuple):
    """A column's distinct values, none of them null, and each row's index among them.

    A value may be in no row, as after a filter.

    >>> column = Dictionary.encode(pl.Series(["b", "a", None, "b"]))
    >>> column.values.to_list(), column.indices.to_list()
    (['b', 'a'], [0, 1, None, 0])
    """

    values: pl.Series
    indices: pl.Series  # UInt32, and null where the row has no value

    @classmethod
    def encode(cls, column: pl.Series) -> Self:
        """Encode text or whole numbers, as text."""
        # Ids and constants come in long runs, and finding those is much faster than hashing.
        if len(column) > _SAMPLE_ROWS and len(column.head(_SAMPLE_ROWS).rle()) < _SAMPLE_ROWS / 8:
            lengths, firsts = column.rle().struct.unnest()
            runs = np.repeat(np.arange(len(firsts), dtype=np.uint32), lengths.to_numpy())
            encoded = firsts.to_arrow().dictionary_encode().take(runs)
        else:
            encoded = column.to_arrow().dictionary_encode()
        return cls.from_arrow(column.name, encoded)

    @classmethod
    def from_arrow(cls, name: str, column: pa.DictionaryArray) -> Self:
        indices = column.indices.cast(pa.int32()).view(pa.uint32())
        return cls(pl.Series(name, column.dictionary.cast(pa.large_string())), pl.Series(indices))

    @property
    def name(self) -> str:
        return self.values.name

    def alias(self, name: str) -> Self:
        return self._replace(values=self.values.alias(name))

    def filter(self, keep: pl.Series) -> Self:
        return self._replace(indices=self.indices.filter(keep))

    def slice(self, start: int, rows: int) -> Self:
        return self._replace(indices=self.indices.slice(start, rows))

    def gather(self, rows: pl.Series) -> Self:
        return self._replace(indices=self.indices.gather(rows))

    def to_arrow(self) -> pa.DictionaryArray:
        indices, values = self.indices.to_arrow().view(pa.int32()), self.values.to_arrow()
        return pa.DictionaryArray.from_arrays(indices, values.cast(pa.string()), safe=False)

    def decode(self) -> pl.Series:
        return self.values.gather(self.indices)

    def counts(self) -> Ints:
        """Count the rows of each value."""
        present = self.indices.drop_nulls() if self.indices.has_nulls() else self.indices
        return np.bincount(present.to_numpy(), minlength=len(self.values))

    def with_values(self, values: pl.Series) -> Self:
        """Replace each value. The new ones may repeat, or be null."""
        merged = self.encode(values)
        return type(self)(merged.values, merged.indices.gather(self.indices))


def distinct_rows(
    columns: Iterable[pl.Series | Dictionary], rows: int
) -> tuple[pl.Series, pl.Series]:
    """Find one row for each combination of the columns' values, and each row's index among them.

    >>> found = distinct_rows([pl.Series([1.5, 2.0, 1.5]), pl.Series([None, "a", None])], 3)
    >>> [each.to_list() for each in found]
    [[2, 1], [0, 1, 0]]
    """
    groups, count = np.zeros(rows, np.int64), 1
    for column in columns:
        is_encoded = isinstance(column, Dictionary)
        encoded = column.to_arrow() if is_encoded else column.to_arrow().dictionary_encode()
        missing = len(encoded.dictionary)
        keys = groups.astype(np.int64, copy=False) * (missing + 1) + filled(
            encoded.indices, missing
        )
        numbered = pa.array(keys).dictionary_encode()
        groups, count = numbered.indices.to_numpy(), len(numbered.dictionary)
    chosen = np.zeros(count, np.uint32)
    chosen[groups] = np.arange(rows, dtype=np.uint32)
    return pl.Series(chosen), pl.Series(groups.astype(np.uint32))
