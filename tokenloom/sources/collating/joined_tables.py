"""Reading what the entries need of their augmentation tables and hierarchies.

A dictionary may have ten million rows, of which the events use a few thousand. So the events' keys
are collected first, and only the rows with those keys are held. Joins that need the same rows
share one reading of them. All of this happens in this process, before the events are converted.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import polars as pl

from tokenloom.io.spill import SpillStore
from tokenloom.io.tables.dictionaries import Dictionary, distinct_rows
from tokenloom.io.tables.reading import ROW, Batch, Piece, Table
from tokenloom.sources.budget import batch_rows, compacted, size_of, within_budget
from tokenloom.sources.collating.findings import RowCounts
from tokenloom.sources.collating.formats import ColumnFormats
from tokenloom.sources.collating.hierarchies import (
    Parents,
    ParentsByExpression,
    ParentsInTable,
    with_ancestors,
)
from tokenloom.sources.collating.joins import Join, KeyedRows, has_decimals, without_fraction
from tokenloom.sources.collating.specs import TableSpec, find_inputs
from tokenloom.sources.collating.texts import as_dictionary, exact_text
from tokenloom.sources.collating.transforms import TableTransform, evaluating, transformed_batches
from tokenloom.sources.config import Entry, Hierarchy, TableSettings
from tokenloom.support.compute import Compute

_KEYS_SHARE = 32  # the distinct keys of one column may take the budget divided by this
# Settings that say how an entry uses a table, and not what is read from it.
_NOT_ABOUT_READING = {"left_key", "column_prefix", "optional", "column"}

_Columns = tuple[Table, tuple[str, ...]]  # some columns of a table, by the table's own names


@dataclass(frozen=True)
class OpenedTable:
    spec: TableSpec
    formats: ColumnFormats

    @property
    def columns(self) -> list[str]:
        """The table's own names of the columns that are read."""
        return list(find_inputs(self.spec, self.formats.table).values())


@dataclass(frozen=True)
class EntryTables:
    """An entry with the tables that it reads. The joins of its `spec` have no rows yet."""

    entry: Entry
    own: OpenedTable
    joined: Sequence[OpenedTable] = ()  # one for each of the spec's joins
    hierarchy: Hierarchy | None = None  # unless it was skipped
    relations: OpenedTable | None = None  # the hierarchy's table

    @property
    def tables(self) -> list[OpenedTable]:
        return [self.own, *self.joined, *filter(None, [self.relations])]

    def raw_columns(self, names: Iterable[str]) -> _Columns:
        table = self.own.formats.table
        inputs = find_inputs(self.own.spec, table)
        return table, tuple(inputs[name] for name in names)


@dataclass
class LoadedEntry:
    """What was read for an entry."""

    joins: dict[int, Join] = field(default_factory=dict)  # by position
    parents: Parents | None = None
    notes: RowCounts = field(default_factory=RowCounts)  # on the tables that it was first to read
    # The values that each column of a key may have, or None if they are too many to hold.
    keys: dict[str, pl.Series | None] = field(default_factory=dict)
    awaited: set[str] = field(default_factory=set)  # the columns of keys that come from joins


def load_joined_tables(
    entries: Sequence[EntryTables], store: SpillStore, compute: Compute
) -> list[LoadedEntry]:
    """Collect the entries' keys, add their ancestors, and read the rows that those keys match."""
    loaded = [LoadedEntry() for _ in entries]
    wanted: list[_Columns] = []
    for each in entries:
        wanted += [each.raw_columns([name]) for name in _raw_keys(each)]
        wanted += [each.raw_columns(each.hierarchy.columns)] if each.hierarchy else []
    distinct = _distinct_values(wanted, compute)
    for each, result in zip(entries, loaded, strict=True):
        keys = {name for join in each.own.spec.joins for name in join.settings.left_names}
        result.awaited = keys.difference(_raw_keys(each), each.own.spec.absent)
        result.keys |= dict.fromkeys(each.own.spec.absent, pl.Series(dtype=pl.String))
        for name in _raw_keys(each):
            values = distinct[each.raw_columns([name])]
            with evaluating(each.own.spec.label):
                result.keys[name] = None if values is None else exact_text(values.to_series())
    _load_hierarchies(entries, loaded, distinct, store, compute)
    held = 0
    while ready := _ready_joins(entries, loaded):
        for uses in ready:
            held += _load_join(uses, held, store, compute)
    return loaded


def _raw_keys(tables: EntryTables) -> list[str]:
    """Name the columns of keys that are in the entry's own table."""
    spec = tables.own.spec
    inputs = find_inputs(spec, tables.own.formats.table)
    return [name for join in spec.joins for name in join.settings.left_names if name in inputs]


def _distinct_values(
    groups: Iterable[_Columns], compute: Compute
) -> dict[_Columns, pl.DataFrame | None]:
    """Find the distinct rows of each group of columns, or None if they are too many to hold."""
    by_table: dict[Table, list[tuple[str, ...]]] = defaultdict(list)
    found: dict[_Columns, list[pl.DataFrame] | None] = {}
    for table, names in dict.fromkeys(groups):
        by_table[table].append(names)
        found[table, names] = [pl.DataFrame(schema={name: table.schema[name] for name in names})]
    rows = batch_rows(compute)

    def read(task: tuple[Table, Piece | None]) -> list[tuple[_Columns, pl.DataFrame]]:
        table, piece = task
        own = [names for names in by_table[table] if found[table, names] is not None]
        batches = table.batches([n for names in own for n in names], rows, piece) if own else ()
        return [((table, names), _distinct(batch, names)) for batch in batches for names in own]

    tasks = [(table, piece) for table in by_table for piece in table.pieces(rows)]
    for results in compute.map("Collecting keys", read, tasks) if tasks else ():
        for group, values in results:
            if (held := found[group]) is None:
                continue
            held.append(values)
            if sum(map(len, held[1:])) > len(held[0]):  # so that each value is hashed a few times
                merged = compacted(pl.concat(held).unique())
                found[group] = [merged] if size_of(merged) * _KEYS_SHARE < compute.memory else None
    return {group: pl.concat(held).unique() if held else None for group, held in found.items()}


def _distinct(batch: Batch, names: Sequence[str]) -> pl.DataFrame:
    if len(names) == 1:
        return batch.values(names[0]).unique().to_frame()
    chosen, _ = distinct_rows((as_dictionary(batch.columns[name]) for name in names), len(batch))
    return Batch.of(batch.columns[name].gather(chosen) for name in names).frame


def _load_hierarchies(
    entries: Sequence[EntryTables],
    loaded: Sequence[LoadedEntry],
    distinct: Mapping[_Columns, pl.DataFrame | None],
    store: SpillStore,
    compute: Compute,
) -> None:
    """Find the ancestors of the values in each hierarchy's column, and add them to the keys."""
    sharing: dict[object, list[tuple[EntryTables, LoadedEntry, pl.DataFrame]]] = defaultdict(list)
    for each, result in zip(entries, loaded, strict=True):
        if each.hierarchy is None:
            continue
        values = distinct[each.raw_columns(each.hierarchy.columns)]
        if values is None:
            with evaluating(each.own.spec.label):
                raise ValueError(
                    f'the hierarchy\'s column "{each.hierarchy.column}" has too many values to '
                    "hold. Check that it holds codes, or raise --memory or compute.memory"
                )
        values = values.rename(dict(zip(values.columns, each.hierarchy.columns, strict=True)))
        alike = _reading_key(each.hierarchy) if each.relations else id(each)
        sharing[alike].append((each, result, values))
    for uses in sharing.values():
        first, result, _ = uses[0]
        assert first.hierarchy is not None
        with evaluating(f"the hierarchy of {first.own.spec.label}"):
            parents: Parents
            if first.relations is None:
                parents = ParentsByExpression(first.hierarchy)
            else:
                counts = RowCounts()
                transform = TableTransform(
                    first.relations.spec, first.relations.formats, compute.memory
                )
                batches = transformed_batches(transform, counts, store, compute)
                children = pl.concat([exact_text(values.to_series()) for *_, values in uses])
                parents = ParentsInTable(first.hierarchy, batches, children, store, compute)
                result.notes.add_notes(counts, first.relations.spec.settings.table)
            for each, result, values in uses:
                result.parents = parents
                keys = exact_text(with_ancestors(values, parents, compute).to_series())
                column = each.raw_columns(values.columns[:1])
                result.keys |= {n: keys for n in _raw_keys(each) if each.raw_columns([n]) == column}


@dataclass(frozen=True)
class _EntryJoin:
    """One entry's join to a table."""

    join: Join
    table: OpenedTable
    loaded: LoadedEntry
    position: int


def _ready_joins(
    entries: Sequence[EntryTables], loaded: Sequence[LoadedEntry]
) -> list[list[_EntryJoin]]:
    """Group the joins whose keys are known by the reading that they share.

    A key that comes from another join is known once that one is loaded.
    """
    sharing: dict[str, list[_EntryJoin]] = defaultdict(list)
    for each, result in zip(entries, loaded, strict=True):
        joins = zip(each.own.spec.joins, each.joined, strict=True)
        for position, (join, table) in enumerate(joins):
            if position not in result.joins and result.keys.keys() >= {*join.settings.left_names}:
                sharing[_reading_key(join.settings)].append(
                    _EntryJoin(join, table, result, position)
                )
    return list(sharing.values())


def _reading_key(settings: TableSettings | Hierarchy) -> str:
    """Give a key that is equal for settings which read the same rows from the same table."""
    return settings.model_dump_json(exclude=_NOT_ABOUT_READING)


def _load_join(uses: Sequence[_EntryJoin], held: int, store: SpillStore, compute: Compute) -> int:
    """Read the rows that these joins need, give them to the entries, and return their size."""
    settings, table, counts = uses[0].join.settings, uses[0].table, RowCounts()
    carried = tuple(dict.fromkeys(name for use in uses for name in use.table.spec.carried))
    wanted = {}
    for index, name in enumerate(settings.key):
        keys = [use.loaded.keys[use.join.settings.left_names[index]] for use in uses]
        if len(known := [each for each in keys if each is not None]) == len(keys):
            wanted[name] = without_fraction(pl.concat(known)).unique().implode()
    literal_keys: set[str] = set()

    def with_wanted_keys(batch: Batch, key: Sequence[str]) -> Batch:
        masks = []
        for name, own in zip(settings.key, key, strict=True):
            column, keys = batch.columns[own], exact_text(batch.values(own))
            if has_decimals(keys):
                literal_keys.add(name)
            if name in wanted:
                mask = without_fraction(keys).is_in(wanted[name])
                masks.append(
                    mask.gather(column.indices) if isinstance(column, Dictionary) else mask
                )
        return batch.filter(pl.select(pl.all_horizontal(masks)).to_series()) if masks else batch

    def frames(transform: TableTransform) -> Iterator[pl.DataFrame]:
        for rows in transformed_batches(transform, counts, store, compute, with_wanted_keys):
            yield compacted(rows[list(dict.fromkeys([*settings.key, *carried, ROW]))])

    transform = TableTransform(replace(table.spec, carried=carried), table.formats, compute.memory)
    what = f"{table.spec.label}: the rows that the entries join, from this table and the others,"
    remedy = "use fewer of its columns, or reduce it with filter_expr or agg_expr"
    with evaluating(table.spec.label):
        rows = pl.concat(within_budget(frames(transform), compute.memory, what, remedy, held))
        lookup = KeyedRows(rows, settings, transform.table, literal_keys)
    sources = {name: transform.source_of_result(name) for name in carried}
    uses[0].loaded.notes.add_notes(counts, settings.table)
    for use in uses:
        use.loaded.joins[use.position] = replace(use.join, lookup=lookup, sources=sources)
        for name, own in use.join.columns.items():
            if name in use.loaded.awaited:
                use.loaded.keys[name] = exact_text(lookup.rows[own])
    return lookup.size
