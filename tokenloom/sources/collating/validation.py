"""Finding a config's tables, and checking its columns against theirs before any heavy work."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher
from pathlib import Path

import polars as pl

from tokenloom.io.columns import first_match
from tokenloom.io.tables.finding import TableFiles, find_table, table_names
from tokenloom.io.tables.reading import ReadOptions, open_table
from tokenloom.sources.collating.findings import RowCounts
from tokenloom.sources.collating.formats import ColumnFormats, DerivedTable
from tokenloom.sources.collating.reference import augment
from tokenloom.sources.collating.texts import STANDARD_CODES
from tokenloom.sources.collating.transforms import (
    TableSpec,
    TableTransform,
    augmentation_specs,
    entry_specs,
    reference_spec,
)
from tokenloom.sources.config import REFERENCE, CollationConfig, Entry
from tokenloom.support.compute import default_memory
from tokenloom.support.errors import TokenloomError, nearest, suggest
from tokenloom.support.notices import Notice, first_few


class _MissingError(TokenloomError):
    """Tables or columns that the data lacks. An optional part of the config is then skipped."""


class ValidatedConfig:
    """The specs of a config that can run: `reference`, `augmentations` and `entries`.

    Making one raises a single error that lists every missing table and column. An optional part
    that lacks one is left out, with a notice.
    """

    def __init__(self, config: CollationConfig, raw: Path, *, with_entries: bool) -> None:
        if not raw.is_dir():
            raise TokenloomError(f"{raw} is not a folder. Give the one that holds the raw tables.")
        self.config, self.raw = config, raw
        self.reference = reference_spec(config)
        augmentations = augmentation_specs(config)
        entries = entry_specs(config) if with_entries else []
        self._wanted: dict[str, set[str]] = defaultdict(set)
        for spec in [self.reference, *augmentations, *(spec for _, spec in entries)]:
            self._wanted[spec.settings.table.casefold()].update(spec.names)
        self._files: dict[str, TableFiles | None] = {}
        self._formats: dict[tuple[Path, ReadOptions], ColumnFormats] = {}
        self._problems: dict[str, list[str]] = defaultdict(list)
        self._private: list[str] = []
        self._skipped: dict[str, list[str]] = defaultdict(list)

        self.augmentations: list[TableSpec] = []
        joined = self._check_reference(augmentations)
        self.entries = [pair for pair in entries if self._check_entry(*pair, joined)]
        if self._problems:
            problems = "\n".join(_describe(*item) for item in self._problems.items())
            raise TokenloomError(problems, "\n".join(dict.fromkeys(self._private)))

    @property
    def notices(self) -> list[Notice]:
        """Optional parts that were skipped: a note, unless a column seems to be misspelled."""
        notices = []
        for cause, labels in self._skipped.items():
            remedy = " Correct the name, or remove the entry." if cause.endswith("?") else ""
            message = f"Skipped {first_few(labels)}: {cause}{remedy}"
            notices.append(Notice("skipped", len(labels), message, needs_action=bool(remedy)))
        return notices

    def open(self, spec: TableSpec) -> ColumnFormats:
        """Open a spec's table, with its formats. Specs with the same options share both."""
        name = spec.settings.table
        files = self._files[name] = self._files.get(name) or find_table(self.raw, name)
        if files is None:
            advice = "" if _is_optional(spec) else f" {suggest(name, table_names(self.raw))}"
            raise _MissingError(f'{self.raw} has no table "{name}".{advice}')
        if (key := (files.path, spec.options)) not in self._formats:
            self._formats[key] = ColumnFormats(
                open_table(files, spec.options, self._wanted[name.casefold()])
            )
        return self._formats[key]

    def _record(self, spec: TableSpec, error: TokenloomError) -> None:
        """Keep an error for the final list, or as the reason to skip an optional part."""
        if isinstance(error, _MissingError):
            found = self._skipped if _is_optional(spec) else self._problems
            for line in error.shareable.splitlines():
                found[_without_far_guess(line) if _is_optional(spec) else line].append(spec.label)
            if error.private and not _is_optional(spec):
                self._private.append(error.private)
        elif error.private:
            raise error
        else:
            self._problems[error.shareable].append(spec.label)

    def _check_reference(self, augmentations: Sequence[TableSpec]) -> DerivedTable | None:
        """Check the reference and its joins. Give the result with no rows, if it can be made."""
        transform = rows = None
        try:
            transform, rows = _dry_run(self.reference, self.open(self.reference))
        except TokenloomError as error:
            self._record(self.reference, error)
        for spec in augmentations:
            try:
                joining, more = _dry_run(spec, self.open(spec))
                _require(joining.table.path, spec.settings.key, more.columns, joining.table.schema)
                if transform is not None and rows is not None:
                    _require_of_reference(transform.table.path, spec.settings.key, rows.columns)
                    rows = augment(rows, joining, more, RowCounts())
                self.augmentations.append(spec)
            except TokenloomError as error:
                self._record(spec, error)
                rows = rows if _is_optional(spec) else None
        if transform is None or rows is None:
            return None
        config = self.config
        named = [*self.reference.fields, *config.pass_through_columns, config.subject_splits.column]
        keys_only = {key for spec in augmentations for key in spec.settings.key} - {config.group_id}
        try:
            needed = [n for n in named if n and (n not in keys_only or n == config.subject_id)]
            _require_of_reference(transform.table.path, needed, rows.columns)
        except TokenloomError as error:
            self._record(self.reference, error)
        return DerivedTable.of_frame(transform.table, rows)

    def _check_entry(self, entry: Entry, spec: TableSpec, joined: DerivedTable | None) -> bool:
        try:
            if entry.table != REFERENCE:
                formats = self.open(spec)
            elif joined:
                formats = ColumnFormats(joined)
            else:
                return False
            transform, rows = _dry_run(spec, formats)
            fields = list(spec.fields)
            if entry.reference_key:
                borrowable = [name for name in fields if name not in entry.reference_key]
                fields = [*entry.reference_key]
                fields += (name for name in borrowable if joined and not joined.resolve(name))
            others = () if transform.aggregates else transform.table.schema
            _require(transform.table.path, fields, rows.columns, others)
            if joined:
                needed = filter(None, [*entry.reference_key, entry.offset_from])
                _require_of_reference(joined.path, needed, joined.schema)
        except TokenloomError as error:
            self._record(spec, error)
            return False
        return True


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


def _dry_run(spec: TableSpec, formats: ColumnFormats) -> tuple[TableTransform, pl.DataFrame]:
    """Run a spec's expressions on no rows. Give the transform and its empty result."""
    table = formats.table
    if lacking := [name for name in spec.row_inputs if not table.resolve(name)]:
        # The expressions cannot be built, but a name that none of them spells is missing too.
        mentioned = " ".join(
            [*spec.settings.with_col_expr, *spec.settings.agg_expr, spec.subject_id]
        )
        if not getattr(spec.settings, "reference_key", ()):
            lacking += (n for n in spec.fields if n not in mentioned and not table.resolve(n))
        _require(table.path, lacking, (), table.schema)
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
    path: Path, names: Iterable[str], present: Sequence[str], others: Iterable[str]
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
        raise _MissingError("\n".join(lines), listed)


def _advice(name: str, guess: str | None) -> str:
    if standard := STANDARD_CODES.get(name.lower()):
        return f" For that code itself, set literal_code: {standard} in place of code."
    return f' Did you mean "{guess}"?' if guess else ""


def _require_of_reference(path: Path, names: Iterable[str], columns: Iterable[str]) -> None:
    present = list(columns)
    _require(path, (name for name in names if not first_match(name, present)), (), present)
