"""Applying a code map to a dataset's events, and refusing one that does not fit them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tokenloom.collated.dataset import Collated
from tokenloom.events.code_maps import recoding
from tokenloom.events.code_maps.rules import CodeMap
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError, nearest
from tokenloom.support.notices import Notice, first_few, plural
from tokenloom.support.publishing import publish, temporary_folder

_MISTAKES_NAMED = 5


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
