"""Finding a config's tables, and checking its columns against theirs before any heavy work."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher
from pathlib import Path

import polars as pl

from tokenloom.io.columns import first_match
from tokenloom.io.tables.finding import find_table, table_names
from tokenloom.io.tables.reading import ReadOptions, open_table
from tokenloom.sources.collating.findings import Tally
from tokenloom.sources.collating.formats import DerivedTable, Spelling
from tokenloom.sources.collating.reference import augment
from tokenloom.sources.collating.texts import STANDARD_CODES
from tokenloom.sources.collating.transforms import (
    Shape,
    Use,
    augmentation_uses,
    entry_uses,
    evaluating,
    reference_use,
)
from tokenloom.sources.config import REFERENCE, CollationConfig, Entry
from tokenloom.support.errors import TokenloomError, nearest, suggest
from tokenloom.support.notices import Notice, first_few


class _MissingError(TokenloomError):
    """Tables or columns that the data lacks. An optional part of the config is then skipped."""


class Opened:
    """The parts of a config that can run, each with its table. Raises with all that is missing."""

    def __init__(self, config: CollationConfig, raw: Path, *, with_entries: bool) -> None:
        if not raw.is_dir():
            raise TokenloomError(f"{raw} is not a folder. Give the one that holds the raw tables.")
        self._raw = raw
        self.reference = reference_use(config)
        augmentations = augmentation_uses(config)
        entries = entry_uses(config) if with_entries else []
        self._wanted: dict[str, set[str]] = defaultdict(set)
        for use in [self.reference, *augmentations, *(use for _, use in entries)]:
            self._wanted[use.settings.table.casefold()].update(use.names)
        self._sources: dict[tuple[Path, ReadOptions], Spelling] = {}
        self._problems: dict[str, list[str]] = defaultdict(list)
        self._private: list[str] = []
        self._skipped: dict[str, list[str]] = defaultdict(list)

        self.augmentations: list[Use] = []
        joined = self._check_reference(config, augmentations)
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

    def source(self, use: Use) -> Spelling:
        name = use.settings.table
        files = find_table(self._raw, name)
        if files is None:
            advice = "" if _is_optional(use) else f" {suggest(name, table_names(self._raw))}"
            raise _MissingError(f'{self._raw} has no table "{name}".{advice}')
        if (key := (files.path, use.options)) not in self._sources:
            self._sources[key] = Spelling(
                open_table(files, use.options, self._wanted[name.casefold()])
            )
        return self._sources[key]

    def _record(self, use: Use, error: TokenloomError) -> None:
        if isinstance(error, _MissingError):
            found = self._skipped if _is_optional(use) else self._problems
            for line in error.shareable.splitlines():
                found[_without_far_guess(line) if _is_optional(use) else line].append(use.label)
            if error.private and not _is_optional(use):
                self._private.append(error.private)
        elif error.private:
            raise error
        else:
            self._problems[error.shareable].append(use.label)

    def _check_reference(
        self, config: CollationConfig, augmentations: Sequence[Use]
    ) -> DerivedTable | None:
        """The joined reference with no rows, unless a problem hides what its columns would be."""
        shape = rows = None
        try:
            shape, rows = _dry_run(self.reference, self.source(self.reference), all_columns=True)
        except TokenloomError as error:
            self._record(self.reference, error)
        for use in augmentations:
            try:
                joining, more = _dry_run(use, self.source(use), not use.settings.agg_expr)
                _require(joining.table.path, use.settings.key, more.columns, joining.table.schema)
                if shape is not None and rows is not None:
                    _require_of_reference(shape.table.path, use.settings.key, rows.columns)
                    rows = augment(rows, joining, more, Tally(""))
                self.augmentations.append(use)
            except TokenloomError as error:
                self._record(use, error)
                rows = rows if _is_optional(use) else None
        if shape is None or rows is None:
            return None
        named = [*self.reference.fields, *config.pass_through_columns, config.subject_splits.column]
        keys_only = {key for use in augmentations for key in use.settings.key} - {config.group_id}
        try:
            needed = [n for n in named if n and (n not in keys_only or n == config.subject_id)]
            _require_of_reference(shape.table.path, needed, rows.columns)
        except TokenloomError as error:
            self._record(self.reference, error)
        return DerivedTable.of_frame(shape.table, rows)

    def _check_entry(self, entry: Entry, use: Use, joined: DerivedTable | None) -> bool:
        try:
            if entry.table != REFERENCE:
                source = self.source(use)
            elif joined:
                source = Spelling(joined)
            else:
                return False
            shape, rows = _dry_run(use, source, all_columns=False)
            fields = list(use.fields)
            if entry.reference_key:
                borrowable = [name for name in fields if name not in entry.reference_key]
                fields = [*entry.reference_key]
                fields += (name for name in borrowable if joined and not joined.resolve(name))
            _require(
                shape.table.path,
                fields,
                rows.columns,
                () if shape.aggregates else shape.table.schema,
            )
            if joined:
                needed = filter(None, [*entry.reference_key, entry.offset_from])
                _require_of_reference(joined.path, needed, joined.schema)
        except TokenloomError as error:
            self._record(use, error)
            return False
        return True


def _is_optional(use: Use) -> bool:
    return getattr(use.settings, "optional", False)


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


def _dry_run(use: Use, source: Spelling, all_columns: bool) -> tuple[Shape, pl.DataFrame]:
    """The shape, and the columns that it ends with."""
    table = source.table
    if lacking := [name for name in use.row_inputs if not table.resolve(name)]:
        # The expressions cannot be built, but a name that none of them spells is missing too.
        spelled = " ".join([*use.settings.with_col_expr, *use.settings.agg_expr, use.subject_id])
        if not getattr(use.settings, "reference_key", ()):
            lacking += (n for n in use.fields if n not in spelled and not table.resolve(n))
        _require(table.path, lacking, (), table.schema)
    shape = Shape(use, source, judged=False, all_columns=all_columns)
    if not shape.aggregates:
        return shape, shape.empty
    _require(table.path, use.aggregation_inputs, shape.empty.columns, table.schema)
    shape.plan_aggregation(shape.empty.schema)
    with evaluating(use.label):
        rows = shape.aggregate(shape.empty, Tally(""))
    for name in use.fields:
        if isinstance(rows.schema.get(name), pl.List):
            raise TokenloomError(
                f'{use.label}: agg_expr leaves several values of "{name}" in each row. '
                "End its expression with .first(), .max() or the like."
            )
    return shape, rows


def _require(
    path: Path, names: Iterable[str], present: Sequence[str], others: Iterable[str]
) -> None:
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
