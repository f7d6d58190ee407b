"""Finding a config's tables, and checking its columns against theirs before any heavy work."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from difflib import SequenceMatcher

import polars as pl

from tokenloom.io.columns import first_match, folded
from tokenloom.io.object_storage import SourcePath
from tokenloom.io.tables.finding import TableFiles, find_table, table_names
from tokenloom.io.tables.reading import ROW, ReadOptions, Table, open_table
from tokenloom.sources.collating.findings import RowCounts
from tokenloom.sources.collating.formats import ColumnFormats, DerivedTable
from tokenloom.sources.collating.joined_tables import EntryTables, OpenedTable
from tokenloom.sources.collating.joins import Join, KeyedRows
from tokenloom.sources.collating.reference import augment
from tokenloom.sources.collating.specs import (
    TableSpec,
    augmentation_spec,
    entry_specs,
    hierarchy_spec,
    reference_spec,
)
from tokenloom.sources.collating.texts import STANDARD_CODES
from tokenloom.sources.collating.transforms import TableTransform
from tokenloom.sources.config import REFERENCE, Augmentation, CollationConfig, Entry, Hierarchy
from tokenloom.support.compute import default_memory
from tokenloom.support.errors import StorageError, TokenloomError, nearest, suggest
from tokenloom.support.notices import Notice, first_few


class _MissingError(TokenloomError):
    """Tables or columns that the data lacks. An optional part of the config is then skipped."""


class _MissingColumnError(_MissingError):
    """The table is there, and lacks a column."""


class ValidatedConfig:
    """The specs of a config that can run: `reference`, `augmentations` and `entries`.

    Making one raises a single error that lists every missing table and column. An optional part
    that lacks one is left out, with a notice.
    """

    def __init__(self, config: CollationConfig, raw: SourcePath, *, with_entries: bool) -> None:
        if not raw.is_dir():
            raise TokenloomError(f"{raw} is not a folder. Give the one that holds the raw tables.")
        self.config, self.raw = config, raw
        self.reference = reference_spec(config)
        augmentations = [augmentation_spec(config, t) for t in config.reference.augmentation_tables]
        entries = entry_specs(config) if with_entries else []
        self._wanted: dict[str, set[str]] = defaultdict(set)
        specs = [self.reference, *augmentations]
        for entry, spec in entries:
            specs += [spec, *(augmentation_spec(config, t) for t in entry.augmentation_tables)]
            if entry.hierarchy and entry.hierarchy.table:
                specs.append(hierarchy_spec(config, entry.hierarchy))
        for spec in specs:
            self._wanted[spec.settings.table.casefold()].update(spec.names)
        self._files: dict[str, TableFiles | None] = {}
        self._formats: dict[tuple[SourcePath, ReadOptions], ColumnFormats] = {}
        self._problems: dict[str, list[str]] = defaultdict(list)
        self._private: list[str] = []
        self._skipped: dict[str, list[str]] = defaultdict(list)
        self._unusable: dict[str, list[TableSpec]] = defaultdict(list)  # for lack of a column
        self._absent: dict[str, None] = {}  # optional columns that a table lacks

        self.augmentations: list[TableSpec] = []
        joined = self._check_reference(augmentations)
        self.entries = [found for pair in entries if (found := self._check_entry(*pair, joined))]
        if self._problems:
            problems = "\n".join(_describe(*item) for item in self._problems.items())
            raise TokenloomError(problems, "\n".join(dict.fromkeys(self._private)))

    @property
    def notices(self) -> list[Notice]:
        """Report the optional parts that were skipped, and the optional columns that are missing.

        It is a warning if a column seems to be misspelled, or a table that is there goes unused.
        """
        notices = []
        for cause, repeated in self._skipped.items():
            labels = list(dict.fromkeys(repeated))
            remedy = ""
            if cause.endswith("?"):
                remedy = " Correct the name, or remove the entry."
            elif any(map(self._loses_data, self._unusable.get(cause, ()))):
                remedy = " Check its name, or add it as an empty column."
            message = f"Skipped {first_few(labels)}: {cause}{remedy}"
            notices.append(Notice("skipped", len(labels), message, needs_action=bool(remedy)))
        if absent := list(self._absent):
            message = f"Read as empty the optional columns that are missing: {first_few(absent)}."
            notices.append(Notice("absent_columns", len(absent), message, needs_action=False))
        return notices

    def _loses_data(self, skipped: TableSpec) -> bool:
        """Whether skipping leaves a joined table unread, or a table with no event of a prefix."""
        entry = skipped.settings
        if not isinstance(entry, Entry):
            return True
        made = {(e.entry.table, e.entry.prefix, e.entry.literal_code) for e in self.entries}
        kind = entry.table, entry.prefix, entry.literal_code
        return entry.table != REFERENCE and kind not in made

    def open(self, spec: TableSpec, optional: bool = False) -> ColumnFormats:
        """Open a spec's table, with its formats. Specs with the same options share both."""
        name = spec.settings.table
        files = self._files[name] = self._files.get(name) or find_table(self.raw, name)
        if files is None:
            is_optional = optional or _is_optional(spec)
            advice = "" if is_optional else f" {suggest(name, table_names(self.raw))}"
            raise _MissingError(f'{self.raw} has no table "{name}".{advice}')
        if (key := (files.path, spec.options)) not in self._formats:
            self._formats[key] = ColumnFormats(
                open_table(files, spec.options, self._wanted[name.casefold()])
            )
        return self._formats[key]

    def _with_absent(self, spec: TableSpec, table: Table) -> TableSpec:
        """Make the optional columns that a table lacks, and that no join gives, read as null."""
        optional, added = spec.settings.optional_columns, spec.added_columns
        names = dict.fromkeys([*spec.names, *(optional if spec.all_columns else ())])
        absent = [
            name
            for name in names
            if first_match(name, optional) and not (name in added or table.resolve(name))
        ]
        self._absent |= dict.fromkeys(f"{spec.settings.table}.{name}" for name in absent)
        return replace(spec, absent=(*spec.absent, *absent))

    def _record(self, spec: TableSpec, error: TokenloomError, label: str = "") -> None:
        """Keep an error for the final list, or as the reason to skip an optional part.

        A `label` names an optional part of the spec, which alone is skipped.
        """
        optional = bool(label) or _is_optional(spec)
        if isinstance(error, _MissingError):
            found = self._skipped if optional else self._problems
            for line in error.shareable.splitlines():
                cause = _without_far_guess(line) if optional else line
                found[cause].append(label or spec.label)
                if isinstance(error, _MissingColumnError):
                    self._unusable[cause].append(spec)
            if error.private and not optional:
                self._private.append(error.private)
        elif error.private or isinstance(error, StorageError):
            raise error
        else:
            self._problems[error.shareable].append(spec.label)

    def _check_reference(self, augmentations: Sequence[TableSpec]) -> DerivedTable | None:
        """Check the reference and its joins. Give the result with no rows, if it can be made."""
        transform = rows = None
        try:
            formats = self.open(self.reference)
            self.reference = self._with_absent(self.reference, formats.table)
            transform, rows = _dry_run(self.reference, formats)
        except TokenloomError as error:
            self._record(self.reference, error)
        tables = self.config.reference.augmentation_tables
        for table, spec in zip(tables, augmentations, strict=True):
            try:
                joining, more = self._check_joined_table(spec)
                if transform is not None and rows is not None:
                    _require_of_reference(transform.table.path, table.left_names, rows.columns)
                    rows = augment(rows, joining, more, RowCounts())
                self.augmentations.append(joining.spec)
            except TokenloomError as error:
                self._record(spec, error)
                rows = rows if _is_optional(spec) else None
        if transform is None or rows is None:
            return None
        config = self.config
        named = [*self.reference.fields, *config.pass_through_columns, config.subject_splits.column]
        keys_only = {key for table in tables for key in table.left_names} - {config.group_id}
        try:
            needed = [n for n in named if n and (n not in keys_only or n == config.subject_id)]
            _require_of_reference(transform.table.path, needed, rows.columns)
        except TokenloomError as error:
            self._record(self.reference, error)
        return DerivedTable.of_frame(transform.table, rows)

    def _check_joined_table(
        self, spec: TableSpec, optional: bool = False
    ) -> tuple[TableTransform, pl.DataFrame]:
        """Check that a table has its key. Give its transform, and that one's empty result."""
        formats = self.open(spec, optional)
        transform, rows = _dry_run(self._with_absent(spec, formats.table), formats)
        _require(formats.table.path, spec.fields, rows.columns, formats.table.schema)
        return transform, rows

    def _plan_joins(
        self, entry: Entry, spec: TableSpec, table: Table
    ) -> tuple[TableSpec, list[OpenedTable], list[str]]:
        """Give each name that an entry's table lacks to the first join that has it.

        Returns the spec with those joins, their tables, and all the columns that they offer.
        """
        aliased = spec.subject_id if entry.subject_id_str else None
        lacking = [name for name in spec.names if name != aliased and not table.resolve(name)]
        required = {name for name in lacking if not first_match(name, entry.optional_columns)}
        joins: list[Join] = []
        opened, skipped = [], []
        offered: dict[str, str] = {}
        for settings in entry.augmentation_tables:
            own_spec = augmentation_spec(self.config, settings)
            try:
                transform, rows = self._check_joined_table(own_spec, entry.optional)
                unknown = (name for name in settings.left_names if name in required & {*lacking})
                _require(table.path, unknown, (), [*table.schema, *offered])
            except _MissingError as error:
                if not settings.optional:
                    raise
                self._record(own_spec, error)
                skipped.append(folded(settings.column_prefix))
                continue
            names = _joined_names(settings, rows.columns, [*table.schema, *offered])
            columns = {name: names[own] for name in lacking if (own := first_match(name, names))}
            # An optional key that is missing stays null, whatever this table and later ones have.
            columns = {
                name: own for name, own in columns.items() if name not in settings.left_names
            }
            lacking = [name for name in lacking if name not in (*columns, *settings.left_names)]
            offered |= names
            sources = {own: transform.source_of_result(own) for own in columns.values()}
            lookup = KeyedRows(rows, settings, transform.table, set())
            joins.append(Join(settings, own_spec.time_options, columns, lookup, sources))
            narrow = replace(transform.spec, all_columns=False, carried=tuple(sources))
            opened.append(OpenedTable(narrow, transform.formats))
        prefixes = tuple(filter(None, skipped))
        absent = tuple(name for name in lacking if folded(name).startswith(prefixes))
        return replace(spec, joins=tuple(joins), absent=absent), opened, list(offered)

    def _check_hierarchy(self, hierarchy: Hierarchy, tables: EntryTables) -> EntryTables:
        """Add a hierarchy to an entry's tables, unless it is optional and something is missing."""
        table, relations = tables.own.formats.table, None
        try:
            unknown = (name for name in hierarchy.columns if not table.resolve(name))
            _require(table.path, unknown, (), table.schema)
            if hierarchy.table:
                spec = hierarchy_spec(self.config, hierarchy)
                optional = hierarchy.optional or tables.entry.optional
                transform, _ = self._check_joined_table(spec, optional)
                relations = OpenedTable(transform.spec, transform.formats)
        except _MissingError as error:
            if not hierarchy.optional:
                raise
            self._record(tables.own.spec, error, "the parents of codes")
            return tables
        return replace(tables, hierarchy=hierarchy, relations=relations)

    def _check_entry(
        self, entry: Entry, spec: TableSpec, joined: DerivedTable | None
    ) -> EntryTables | None:
        try:
            if entry.table != REFERENCE:
                formats = self.open(spec)
            elif joined:
                formats = ColumnFormats(joined)
            else:
                return None
            spec, opened, offered = self._plan_joins(entry, spec, formats.table)
            spec = self._with_absent(spec, formats.table)
            transform, rows = _dry_run(spec, formats, offered)
            fields = list(spec.fields)
            if entry.reference_key:
                borrowable = [name for name in fields if name not in entry.reference_key]
                fields = [*entry.reference_key]
                fields += (name for name in borrowable if joined and not joined.resolve(name))
            others = () if transform.aggregates else [*transform.table.schema, *offered]
            _require(transform.table.path, fields, rows.columns, others)
            if joined:
                needed = filter(None, [*entry.reference_key, entry.offset_from])
                _require_of_reference(joined.path, needed, joined.schema)
            tables = EntryTables(entry, OpenedTable(spec, formats), opened)
            return self._check_hierarchy(entry.hierarchy, tables) if entry.hierarchy else tables
        except TokenloomError as error:
            self._record(spec, error)
            return None


def _joined_names(
    settings: Augmentation, columns: Iterable[str], taken: Sequence[str]
) -> dict[str, str]:
    """Map the name that each of a table's columns has in an entry to its own."""
    names = {settings.column_prefix + own: own for own in columns if own != ROW}
    clashes = {folded(name) for name in taken}
    return {f"{name}_right" if folded(name) in clashes else name: names[name] for name in names}


def _is_optional(spec: TableSpec) -> bool:
    return getattr(spec.settings, "optional", False)


def _without_far_guess(line: str) -> str:
    """Keep a guess only if it looks like a typo: discharge_dttm is no discharge_category."""
    if found := re.fullmatch(r'(.* has no column "(.*?)".*) Did you mean "(.*)"\?', line):
        plain, name, guess = found.groups()
        if SequenceMatcher(None, name.casefold(), guess.casefold()).ratio() < 0.75:
            return plain
    return line


def _describe(problem: str, labels: list[str]) -> str:
    if problem.startswith(labels[0]):
        return problem
    return f"{problem} Needed by {first_few(labels)}."


def _dry_run(
    spec: TableSpec, formats: ColumnFormats, offered: Sequence[str] = ()
) -> tuple[TableTransform, pl.DataFrame]:
    """Run a spec's expressions on no rows. Give the transform and its empty result.

    `offered` are the columns of joined tables, to suggest.
    """
    table, added = formats.table, spec.added_columns

    def lacks(name: str) -> bool:
        return not (name in added or table.resolve(name))

    if lacking := list(filter(lacks, spec.row_inputs)):
        # The expressions cannot be built, but a name that none of them spells is missing too.
        mentioned = " ".join(
            [*spec.settings.with_col_expr, *spec.settings.agg_expr, spec.subject_id]
        )
        if not getattr(spec.settings, "reference_key", ()):
            lacking += (n for n in spec.fields if n not in mentioned and lacks(n))
        _require(table.path, lacking, (), [*table.schema, *offered])
    transform = TableTransform(spec, formats, default_memory(), dry_run=True)
    if not transform.aggregates:
        return transform, transform.empty
    _require(table.path, spec.aggregation_inputs, transform.empty.columns, table.schema)
    rows = transform.plan_aggregation(transform.empty)
    for name in spec.fields:
        if isinstance(rows.schema.get(name), pl.List):
            raise TokenloomError(
                f'{spec.label}: agg_expr leaves several values of "{name}" in each row. '
                "End its expression with .first(), .max() or the like."
            )
    return transform, rows


def _require(
    path: SourcePath, names: Iterable[str], present: Sequence[str], others: Iterable[str]
) -> None:
    """Refuse the `names` that are not `present`. `others` are more columns to suggest."""
    known = [name for name in dict.fromkeys([*others, *present]) if not name.startswith("__")]
    where = "" if others else " after agg_expr"
    guesses = {name: nearest(name, known) for name in names if name not in present}
    lines = [
        f'{path} has no column "{name}"{where}.' + _advice(name, guess)
        for name, guess in guesses.items()
    ]
    if lines:
        # Private, because in a file with no header these are a patient's values.
        listed = "" if all(guesses.values()) else f"{path} has: {', '.join(known[:50])}."
        raise _MissingColumnError("\n".join(lines), listed)


def _advice(name: str, guess: str | None) -> str:
    if standard := STANDARD_CODES.get(name.lower()):
        return f" For that code itself, set literal_code: {standard} in place of code."
    return f' Did you mean "{guess}"?' if guess else ""


def _require_of_reference(path: SourcePath, names: Iterable[str], columns: Iterable[str]) -> None:
    present = list(columns)
    _require(path, (name for name in names if not first_match(name, present)), (), present)
