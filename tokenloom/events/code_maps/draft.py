"""Writing a proposed code map for a person to review."""

import csv
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tokenloom.events.code_maps import recoding
from tokenloom.events.code_maps.rules import COLUMNS, CodeMap, Rule, as_cell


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
        # Quoted, a code such as NULL is not read back as missing.
        csv.writer(file, quoting=csv.QUOTE_ALL).writerows([COLUMNS, *map(_cells, rules)])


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
    return as_cell(rule.code), as_cell(rule.new_code), *numbers, as_cell(rule.reason)
