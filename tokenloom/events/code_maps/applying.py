"""Applying a code map to a dataset's events, and saying where it does not fit them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tokenloom.collated.dataset import Collated
from tokenloom.events.code_maps import recoding
from tokenloom.events.code_maps.rules import CodeMap, Rule
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError, nearest
from tokenloom.support.notices import Notice, first_few, plural
from tokenloom.support.publishing import publish, temporary_folder

_MISTAKES_NAMED = 5
_MOST_SPELL_CHECKED = 25  # absent codes; each is compared with every code of the data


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
    with publish(out.parent) as staging:
        found = recoding.recode(events, staging.path(out.name), rules, compute)
        _refuse_overflows(code_map, events, found)
    tallies = list(zip(rules, found.events.tolist(), found.values.tolist(), strict=True))
    counts = {
        "code_map_rules": len(rules),
        "renamed_events": sum(rows for rule, rows, _ in tallies if rule.new_code != rule.code),
        "converted_values": sum(values for rule, _, values in tallies if rule.converts),
    }
    idle = [rule.code for rule, rows, values in tallies if rule.converts and rows and not values]
    message = (
        f"{code_map.path.name} has a scale or offset for {plural(len(idle), 'code')} with no "
        f"numeric values: {first_few(idle)}. Check the code, or clear its scale and offset."
    )
    notices = [Notice("nothing_to_convert", len(idle), message)] if idle else []
    absent = [rule for rule, rows, _ in tallies if not rows]
    return counts, notices + _absent_codes(code_map, absent, found.codes)


def _absent_codes(code_map: CodeMap, absent: list[Rule], codes: set[str]) -> list[Notice]:
    """A batch may well lack a mapped code. It is a warning only if the code looks mistyped."""
    if not absent:
        return []
    unmapped = sorted(codes - {rule.code for rule in code_map.rules})
    typos = []
    for rule in absent[:_MOST_SPELL_CHECKED]:
        near = nearest(rule.code, unmapped)
        # Data that has the new code already needs no renaming.
        if near and (near != rule.new_code or rule.converts):
            line = f"line {code_map.lines[rule.code]}: " if rule.code in code_map.lines else ""
            typos.append(f'{line}"{rule.code}" for "{near}"')
    message = (
        f"No event has {len(absent):,} of the {plural(len(code_map.rules), 'code')} in "
        f"{code_map.path.name}: {first_few([rule.code for rule in absent])}."
    )
    if typos:
        message += (
            f" Possibly mistyped: {first_few(typos)}. Correct each. If the two codes do differ, "
            "add a line that holds only the data's code."
        )
    return [Notice("absent_mapped_codes", len(absent), message, needs_action=bool(typos))]


def _refuse_overflows(code_map: CodeMap, events: Path, found: recoding.Found) -> None:
    codes = [rule.code for rule in code_map.rules]
    too_large = [code for code, rows in zip(codes, found.overflows, strict=True) if rows]
    mistakes = [
        f'{code_map.place(code)}: values of "{code}" in {events.name} would become too large to '
        "store. Correct the scale or offset."
        for code in too_large[:_MISTAKES_NAMED]
    ]
    if mistakes:
        raise TokenloomError("\n".join(mistakes))
