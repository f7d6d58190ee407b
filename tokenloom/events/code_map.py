"""A dataset's code map: rules that rename codes and convert their values before tokenizing."""

import csv
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from tokenloom.collated.dataset import Collated
from tokenloom.events import recoding, words
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError, nearest
from tokenloom.support.notices import Notice, first_few, plural
from tokenloom.support.publishing import publish, temporary_folder

COLUMNS = ("code", "new_code", "scale", "offset", "reason")
_MISTAKES_NAMED = 5
# A spreadsheet would run these as formulas, or make numbers or dates of them. A reader trims.
_NOT_PLAIN_TEXT = re.compile(r"^[\s'=+@.\d-]|^(true|false|[a-z]{3,9}[ -]?\d+)$|\s$", re.IGNORECASE)


@dataclass(frozen=True)
class Rule:
    """The new value is `value * scale + offset`."""

    code: str
    new_code: str
    scale: float = 1
    offset: float = 0
    reason: str = ""

    @property
    def converts(self) -> bool:
        return (self.scale, self.offset) != (1, 0)


@dataclass(frozen=True)
class CodeMap:
    path: Path
    rules: tuple[Rule, ...]
    lines: dict[str, int] = field(default_factory=dict, compare=False)

    def place(self, code: str) -> str:
        return f"{self.path}, line {self.lines[code]}" if code in self.lines else str(self.path)


def read_code_map(path: Path) -> CodeMap:
    from tokenloom.events.code_map_table import read_rows  # tokenizing alone needs no Polars

    rules, lines = [], dict[str, int]()
    for line, code, new_code, scale, offset, reason in read_rows(path, COLUMNS):
        code, new_code, reason = map(_from_cell, (code, new_code, reason))
        rule = Rule(code, new_code or code, scale, offset, reason)
        if mistake := _mistake(rule, lines):
            raise TokenloomError(f"{path}, line {line}: {mistake}")
        rules.append(rule)
        lines[code] = line
    return CodeMap(path, tuple(rules), lines)


def _mistake(rule: Rule, earlier: dict[str, int]) -> str | None:
    new = rule.new_code
    if not (rule.code.strip() and new.strip()):
        return "the code is blank. Fill it in, or delete the line."
    if rule.code in earlier:
        return f'"{rule.code}" has a rule in line {earlier[rule.code]} already. Keep one.'
    if rule.scale == 0:
        return "the scale is zero, which would make all values equal. Blank or 1 keeps them."
    if new != rule.code and (
        new in (words.BEGIN, words.END, words.UNKNOWN) or words.is_withheld(new)
    ):
        return f'"{new}" is a reserved word. Choose another new_code.'
    return None


@contextmanager
def mapped(
    dataset: Collated, code_map: CodeMap | None, beside: Path, compute: Compute
) -> Iterator[tuple[Collated, list[Notice]]]:
    """The dataset after any map. Its copy is kept in `beside`, where patient rows belong."""
    if code_map is None:
        yield dataset, []
        return
    with temporary_folder(beside) as scratch:
        events = scratch / dataset.events.name
        _, notices = apply_code_map(code_map, dataset.events, events, compute)
        try:
            yield Collated(events, dataset.splits), notices
        except TokenloomError as error:
            message = error.shareable.replace(str(events), str(dataset.events))
            raise TokenloomError(message, error.private) from error


def apply_code_map(
    code_map: CodeMap, events: Path, out: Path, compute: Compute
) -> tuple[dict[str, int], list[Notice]]:
    """Write every row and column of `events` to `out`. A row meets at most one rule."""
    rules = code_map.rules
    changes = recoding.changes_of([(r.code, r.new_code, r.scale, r.offset) for r in rules])
    with publish(out.parent) as staging:
        found = recoding.recode(events, staging.path(out.name), changes, compute)
        _refuse_misfits(code_map, events, found)
    tallies = list(zip(rules, found.events.tolist(), found.values.tolist(), strict=True))
    counts = {
        "code_map_rules": len(rules),
        "renamed_events": sum(rows for rule, rows, _ in tallies if rule.new_code != rule.code),
        "converted_values": sum(values for rule, _, values in tallies if rule.converts),
    }
    idle = [rule.code for rule, _, values in tallies if rule.converts and not values]
    message = (
        f"{code_map.path.name} has a scale or offset for {plural(len(idle), 'code')} with no "
        f"numeric values: {first_few(idle)}."
    )
    return counts, [Notice("nothing_to_convert", len(idle), message)] if idle else []


def _refuse_misfits(code_map: CodeMap, events: Path, found: recoding.Found) -> None:
    codes = [rule.code for rule in code_map.rules]
    absent = [code for code, rows in zip(codes, found.events, strict=True) if not rows]
    mistakes = []
    for code in absent[:_MISTAKES_NAMED]:
        near = nearest(code, sorted(found.codes))
        remedy = f'Did you mean "{near}"? If not, delete the line.' if near else "Delete the line."
        mistakes.append(f'{code_map.place(code)}: no event has the code "{code}". {remedy}')
    if len(absent) > _MISTAKES_NAMED:
        mistakes.append(f"The data lacks {len(absent):,} of the map's {len(codes):,} codes.")
    too_large = [code for code, rows in zip(codes, found.overflows, strict=True) if rows]
    mistakes += [
        f'{code_map.place(code)}: values of "{code}" in {events.name} would become too large to '
        "store. Correct the scale or offset."
        for code in too_large[:_MISTAKES_NAMED]
    ]
    if mistakes:
        raise TokenloomError("\n".join(mistakes))


def write_draft(
    proposed: Sequence[Rule],
    path: Path,
    applied: CodeMap | None = None,
    mapped_events: Path | None = None,
) -> None:
    """One map that does what `applied` and then `proposed` do.

    `mapped_events` is what `apply_code_map` wrote. It tells which new codes the data had already.
    """
    earlier = applied.rules if applied else ()
    later = {rule.code: rule for rule in proposed}
    not_in_data = {rule.new_code for rule in earlier}
    if earlier and mapped_events:
        not_in_data -= recoding.merged_codes(mapped_events)
    taken = not_in_data | {rule.code for rule in earlier}
    rules = [_then(rule, later.get(rule.new_code)) for rule in earlier]
    rules += [rule for rule in later.values() if rule.code not in taken]
    # Without the byte-order mark, Excel does not read UTF-8.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerows([COLUMNS, *map(_cells, rules)])


def _then(first: Rule, second: Rule | None) -> Rule:
    if second is None:
        return first
    scale = first.scale * second.scale
    return replace(
        first,
        new_code=second.new_code,
        scale=1 if math.isclose(scale, 1, rel_tol=1e-14) else scale,
        offset=first.offset * second.scale + second.offset,
        reason="; ".join(filter(None, (first.reason, second.reason))),
    )


def _cells(rule: Rule) -> tuple[str, ...]:
    numbers = (repr(float(number)).removesuffix(".0") for number in (rule.scale, rule.offset))
    return _as_cell(rule.code), _as_cell(rule.new_code), *numbers, _as_cell(rule.reason)


def _as_cell(text: str) -> str:
    """An apostrophe in front keeps text as it is, and one behind keeps its last spaces."""
    if not _NOT_PLAIN_TEXT.search(text):
        return text
    return f"'{text}'" if re.search(r"\s'*$", text) else f"'{text}"


def _from_cell(cell: str) -> str:
    return re.sub(r"(\s'*)'$", r"\1", cell[1:]) if cell.startswith("'") else cell
