"""Making `code_descriptions.parquet`: the codes that occur, and all their ancestors.

Each code is described by its first row that has a description. An ancestor gets the code and the
description that this row would have had, with the ancestor in the hierarchy's column.
"""

from collections.abc import Iterator, Sequence

import polars as pl

from tokenloom.io.tables.reading import ROW, Batch
from tokenloom.sources.budget import within_budget
from tokenloom.sources.collating.entries import EntryPlan, describe_rows
from tokenloom.sources.collating.findings import CODE, DESCRIPTION, RowCounts, first_rows
from tokenloom.sources.collating.hierarchies import MAX_LEVELS, Parents, parent_rows, too_deep
from tokenloom.sources.collating.transforms import evaluating
from tokenloom.support.compute import Compute

_SCHEMA = pl.Schema(dict.fromkeys(("code", "description", "parent"), pl.String()))


def describe_codes(
    entries: Sequence[tuple[EntryPlan, RowCounts, Parents | None]], compute: Compute
) -> pl.DataFrame:
    """Give each code's description and parents. The first entry's description wins."""
    occurring = [_SCHEMA.to_frame()]
    ancestors: list[pl.DataFrame] = []
    for plan, counts, parents in entries:
        if not counts.examples:
            continue
        examples = first_rows(counts.examples)
        occurring.append(examples.select(code=CODE, description=DESCRIPTION))
        if parents:
            where = f"the hierarchy of {plan.transform.spec.label}"
            with evaluating(where):
                levels = _ancestors(plan, examples, parents)
                what = f"{where}: the ancestors of its codes"
                ancestors += within_budget(levels, compute.memory, what, "remove the hierarchy")
    code, parent = pl.col("code"), pl.col("parent")
    return (
        pl.concat([*occurring, *ancestors], how="diagonal")
        .group_by(code)
        .agg(
            pl.col("description").drop_nulls().first(),
            parent_codes=parent.filter(parent != code).unique().sort(),
        )
        .with_columns(pl.when(pl.col("parent_codes").list.len() > 0).then("parent_codes"))
        .sort(code)
    )


def _ancestors(plan: EntryPlan, examples: pl.DataFrame, parents: Parents) -> Iterator[pl.DataFrame]:
    """Walk up a level at a time. Give the new codes' descriptions, and their children's parents."""
    assert plan.entry.hierarchy is not None
    columns = [plan.transform.inputs[name] for name in plan.entry.hierarchy.columns]
    level, identity = examples, [CODE, *columns]
    seen = level[identity]
    for _ in range(MAX_LEVELS + 1):
        children, rows = parent_rows(level, columns, parents)
        if rows.is_empty():
            return
        rows = rows.with_columns(pl.int_range(len(rows), dtype=pl.Int64).alias(ROW))
        described = describe_rows(plan, Batch.of(rows.drop(CODE, DESCRIPTION))).drop_nulls(CODE)
        child_codes = level[CODE].gather(children).gather(described[ROW])
        yield pl.DataFrame({"code": child_codes, "parent": described[CODE]}).unique()
        level = (
            rows[described[ROW]]
            .with_columns(described)
            .unique(identity, keep="first", maintain_order=True)
            .join(seen, on=identity, how="anti", nulls_equal=True, maintain_order="left")
        )
        yield level.select(code=CODE, description=DESCRIPTION)
        seen = pl.concat([seen, level[identity]])
    raise too_deep()
