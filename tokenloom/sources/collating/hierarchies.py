"""Finding the parents of an entry's values, in a table of relations or by an expression.

Rows here hold the hierarchy's `columns`: first the one whose values have parents, and then any
others that its expression reads.
"""

import uuid
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Protocol

import polars as pl

from tokenloom.io.spill import Column, SpillStore, read_table
from tokenloom.io.tables.times import TimeOptions, wall_clock
from tokenloom.io.tables.values import as_number
from tokenloom.sources.budget import compacted, within_budget
from tokenloom.sources.collating.joins import has_decimals, without_fraction
from tokenloom.sources.collating.texts import exact_text
from tokenloom.sources.config import Hierarchy
from tokenloom.sources.expressions import TextReaders, parse_expression
from tokenloom.support.compute import Compute

MAX_LEVELS = 100

_WHAT, _REMEDY = "The ancestors in a hierarchy", "check that it leads from children to parents"


class Parents(Protocol):
    def find(self, rows: pl.DataFrame) -> tuple[pl.Series, pl.Series]:
        """Give pairs of a row's index and a parent of its first column, as text."""


class ParentsByExpression:
    """Gives each row the one parent that `parent_expr` computes, unless that is null."""

    def __init__(self, settings: Hierarchy) -> None:
        assert settings.parent_expr is not None
        self._expression = parse_expression(settings.parent_expr)
        self._columns = settings.columns

    def find(self, rows: pl.DataFrame) -> tuple[pl.Series, pl.Series]:
        # The table may spell its columns in another letter case than the expression does.
        rows = pl.DataFrame(dict(zip(self._columns, rows, strict=True)))
        readers = TextReaders(
            lambda text: as_number(text, "."),
            lambda text: wall_clock(text, TimeOptions("UTC", "us")),
            lambda _: "text",
        )
        parent = self._expression.build(rows.schema, readers).alias(rows.columns[0])
        parents = exact_text(rows.with_columns(parent).to_series())
        indices = (parents != "").arg_true()
        return indices, parents.gather(indices)


class ParentsInTable:
    """Holds the relations that lead up from `children`.

    The others wait on disk while those are found, since there may be millions. Each level of
    ancestors takes one pass over them.
    """

    def __init__(
        self,
        settings: Hierarchy,
        batches: Iterable[pl.DataFrame],
        children: pl.Series,
        store: SpillStore,
        compute: Compute,
    ) -> None:
        assert settings.key is not None and settings.parent is not None
        self._is_literal = False
        self._chunks = []
        for rows in batches:
            child, parent = exact_text(rows[settings.key]), exact_text(rows[settings.parent])
            self._is_literal |= has_decimals(child)
            pairs = pl.DataFrame({"child": child, "parent": parent}).drop_nulls()
            self._chunks.append(store.keep(uuid.uuid4().hex, pairs=pairs.to_arrow())["pairs"])
        levels = within_budget(self._levels(children, compute), compute.memory, _WHAT, _REMEDY)
        self._pairs = pl.concat(levels).unique()

    def find(self, rows: pl.DataFrame) -> tuple[pl.Series, pl.Series]:
        children = self._spelled(exact_text(rows.to_series())).to_frame("child").with_row_index()
        found = children.join(self._pairs, on="child").sort("index", "parent")
        return found["index"], found["parent"]

    def _levels(self, children: pl.Series, compute: Compute) -> Iterator[pl.DataFrame]:
        seen = level = self._spelled(children).unique().alias("child")
        for _ in range(MAX_LEVELS + 1):
            pairs = pl.concat(compute.stream(partial(self._read, level.implode()), self._chunks))
            yield pairs
            level = pairs["parent"].unique().alias("child")
            level = level.filter(~level.is_in(seen.implode()))
            if level.is_empty():
                return
            seen = pl.concat([seen, level])
        raise too_deep()

    def _read(self, children: pl.Series, chunk: Column) -> pl.DataFrame:
        pairs = pl.DataFrame(read_table(chunk))
        pairs = pairs.filter(self._spelled(pairs["child"]).is_in(children))
        return compacted(pl.DataFrame([self._spelled(column) for column in pairs]))

    def _spelled(self, keys: pl.Series) -> pl.Series:
        return keys if self._is_literal else without_fraction(keys)


def parent_rows(
    rows: pl.DataFrame, columns: list[str], parents: Parents
) -> tuple[pl.Series, pl.DataFrame]:
    """Copy each row for each of its parents, with the parent in place of its own value.

    Also gives the index of the row that each copy was made from.
    """
    indices, values = parents.find(rows[columns])
    values = values.cast(rows.schema[columns[0]], strict=False).alias(columns[0])
    fits = values.is_not_null()
    return indices.filter(fits), rows[indices].with_columns(values).filter(fits)


def with_ancestors(rows: pl.DataFrame, parents: Parents, compute: Compute) -> pl.DataFrame:
    """Add the ancestors of these rows to them."""

    def levels() -> Iterator[pl.DataFrame]:
        seen = level = rows
        for _ in range(MAX_LEVELS + 1):
            yield level
            _, level = parent_rows(level, rows.columns, parents)
            level = level.unique().join(seen, on=rows.columns, how="anti", nulls_equal=True)
            if level.is_empty():
                return
            seen = pl.concat([seen, level])
        raise too_deep()

    return pl.concat(within_budget(levels(), compute.memory, _WHAT, _REMEDY))


def too_deep() -> ValueError:
    return ValueError(
        f"it has more than the limit of {MAX_LEVELS} levels. Make parent_expr null at the top"
    )
