"""Adding columns to a batch of an entry's rows, by looking up its keys in augmentation tables.

`joined_tables` reads those tables. What is here then depends on the batch alone.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from tokenloom.io.tables.dictionaries import Dictionary, distinct_rows
from tokenloom.io.tables.reading import ROW, Batch, Table
from tokenloom.io.tables.times import TimeOptions
from tokenloom.sources.budget import size_of
from tokenloom.sources.collating.findings import RowCounts
from tokenloom.sources.collating.formats import ColumnFormats
from tokenloom.sources.collating.texts import TextIndex, as_dictionary, exact_text
from tokenloom.sources.config import Augmentation
from tokenloom.support.errors import TokenloomError

MOST_MATCHES = 1 << 21  # rows that an "m:m" join may make of one batch
_KEY = "__key__"
_BETWEEN_KEYS = "\0"


def without_fraction(keys: pl.Series) -> pl.Series:
    """Spell whole numbers that were saved as floats without their fraction.

    Those of over 15 digits stay, and so match no id, since a float may have rounded them.

    >>> without_fraction(pl.Series(["7.0", "7.05", "007", "9007199254740992.0"])).to_list()
    ['7', '7.05', '007', '9007199254740992.0']
    """
    if not keys.str.contains(".0", literal=True).any():
        return keys
    return keys.str.replace(r"^(-?[0-9]{1,15})\.0+$", "${1}")


def has_decimals(keys: pl.Series) -> bool:
    """Whether a key has a true fraction. Among such keys, as in ICD-9, 250.0 is not 250."""
    return keys.str.contains(".", literal=True).any() and keys.str.contains(r"\.[0-9]*[1-9]").any()


class KeyedRows:
    """Rows of an augmentation table, found by their key.

    `literal_keys` are the columns of the key in which 250.0 and 250 differ.
    """

    def __init__(
        self, rows: pl.DataFrame, settings: Augmentation, table: Table, literal_keys: set[str]
    ) -> None:
        self._settings, self._table = settings, table
        self._is_literal = [name in literal_keys for name in settings.key]
        keys = self._one_key([exact_text(rows[name]) for name in settings.key])
        rows = rows.with_columns(keys.alias(_KEY)).drop_nulls(_KEY)
        if settings.validation == "m:1":  # rows that agree in all that is used are one
            used = pl.struct(pl.exclude(ROW, *settings.key))
            rows = rows.filter(used.is_first_distinct())
        rows = rows.sort(_KEY, ROW)
        self.rows = rows.drop(_KEY)
        self._counts, distinct = rows[_KEY].rle().struct.unnest()
        self._counts = self._counts.cast(pl.Int64)
        self._starts = self._counts.cum_sum() - self._counts
        self._index = TextIndex(distinct)
        self.size = size_of(rows)

    def find(self, keys: Sequence[pl.Series]) -> tuple[pl.Series, pl.Series]:
        """Give the index of each key's first row and its number of rows, or null if it has none."""
        found = self._index.rows_of(self._one_key(keys))
        starts, counts = self._starts.gather(found), self._counts.gather(found)
        if self._settings.validation == "m:1" and (counts > 1).any():
            start = starts.filter(counts > 1)[0]
            first, second = map(self._table.locate, self.rows[ROW].slice(start, 2))
            key = self.rows.select(self._settings.key).row(start)
            raise TokenloomError(
                f"{second} repeats the {', '.join(self._settings.key)} of {first}, with other "
                "values, so a join would double events. Remove one, choose with filter_expr or "
                'agg_expr, or set validation: "m:m" to get an event for each.',
                private=f"The key is {', '.join(map(str, key))}.",
            )
        return starts, counts

    def _one_key(self, keys: Sequence[pl.Series]) -> pl.Series:
        spelled = zip(keys, self._is_literal, strict=True)
        parts = [key if is_literal else without_fraction(key) for key, is_literal in spelled]
        parts = [part.replace("", None) for part in parts]  # as Parquet may store a missing key
        return pl.select(pl.concat_str(parts, separator=_BETWEEN_KEYS)).to_series()


@dataclass(frozen=True)
class Join:
    """An entry's join to one augmentation table."""

    settings: Augmentation
    time_options: TimeOptions  # as the table's settings state them
    columns: Mapping[str, str]  # the entry's name for each column that it uses, and the table's
    lookup: KeyedRows
    # For each of the table's columns, the formats that describe it, and its name there.
    sources: Mapping[str, tuple[ColumnFormats, str]]

    @property
    def schema(self) -> dict[str, pl.DataType]:
        return {name: self.lookup.rows.schema[own] for name, own in self.columns.items()}

    def apply(self, batch: Batch, keys: Sequence[str], counts: RowCounts) -> Batch:
        """Add the table's columns to a batch that has the key in the columns `keys`."""
        # Each distinct key is looked up once, and `indices` gives each row its key.
        columns = [as_dictionary(batch.columns[name]) for name in keys]
        if len(columns) == 1:
            distinct, indices = [columns[0].values], columns[0].indices
        else:
            chosen, indices = distinct_rows(columns, len(batch))
            distinct = [column.gather(chosen).decode() for column in columns]
        found, matches = self.lookup.find(distinct)
        self._count(found, distinct, indices, counts)
        if (matches > 1).any():
            batch, found = self._repeated(batch, found.gather(indices), matches.gather(indices))
            counts.added_by_joins += len(batch) - len(indices)
            indices = pl.int_range(len(batch), dtype=pl.UInt32, eager=True)
        added: dict[str, pl.Series | Dictionary] = {}
        for name, own in self.columns.items():
            values = self.lookup.rows[own].gather(found).alias(name)
            is_text = values.dtype == pl.String
            added[name] = (Dictionary.encode(values) if is_text else values).gather(indices)
        return Batch({**batch.columns, **added})

    def _count(
        self, found: pl.Series, keys: Sequence[pl.Series], indices: pl.Series, counts: RowCounts
    ) -> None:
        """Count the rows with a match, and those that have a key and no match."""
        has_key = pl.select(pl.all_horizontal(key != "" for key in keys)).to_series()
        rows = pl.Series(Dictionary(found, indices).counts())
        matched = int(rows.filter(found.is_not_null()).sum())
        counts.note_join(self.settings, matched, int(rows.filter(has_key).sum()) - matched)

    def _repeated(
        self, batch: Batch, starts: pl.Series, matches: pl.Series
    ) -> tuple[Batch, pl.Series]:
        """Repeat each row for each of its matches. Also gives the index of each match."""
        repeats = matches.fill_null(1).to_numpy()
        if repeats.sum() > max(MOST_MATCHES, len(batch)):
            raise TokenloomError(
                f'The join to "{self.settings.table}" would make {repeats.sum():,} rows of a batch '
                f"of {len(batch):,}, more than the limit of {MOST_MATCHES:,}. Check its key, or "
                "merge its rows with agg_expr."
            )
        rows = pl.Series(np.repeat(np.arange(len(batch)), repeats))
        within = np.arange(len(rows)) - np.repeat(repeats.cumsum() - repeats, repeats)
        repeated = Batch.of(column.gather(rows) for column in batch.columns.values())
        return repeated, starts.gather(rows) + pl.Series(within)
