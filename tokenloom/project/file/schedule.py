"""The project file's `schedule`. It is checked here, since reading a project imports no Dagster."""

import re
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, BeforeValidator

from tokenloom.config.settings import Settings
from tokenloom.sources.config import zone_name

_EXAMPLE = 'such as "0 2 * * *" for 02:00 every day'
_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
}
_TERM = re.compile(r"(?:\*|(\w{1,3})(?:-(\w{1,3}))?)(?:/([1-9]\d?))?", re.ASCII)
_LONGEST_MONTHS = (31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)


class _Field(NamedTuple):
    name: str
    lowest: int
    highest: int
    words: str = ""


_FIELDS = (
    _Field("minute", 0, 59),
    _Field("hour", 0, 23),
    _Field("day of the month", 1, 31),
    _Field("month", 1, 12, "jan feb mar apr may jun jul aug sep oct nov dec"),
    _Field("day of the week", 0, 7, "sun mon tue wed thu fri sat"),
)


def _cron(value: Any) -> str:
    typed = str(value).strip().lower()
    parts = _SHORTHANDS.get(typed, typed).split()
    if len(parts) != len(_FIELDS):
        names = ", ".join(field.name for field in _FIELDS)
        raise ValueError(f'"{value}" is not five fields ({names}). Write one {_EXAMPLE}')
    _, _, days, months, _ = (
        [number for term in part.split(",") for number in _numbers(term, field)]
        for part, field in zip(parts, _FIELDS, strict=True)
    )
    if min(days) > max(_LONGEST_MONTHS[month - 1] for month in months):
        raise ValueError(f'"{value}" never comes: that month has no day {min(days)}. Change it')
    return " ".join(parts)


def _numbers(term: str, field: _Field) -> range:
    known = {f"{n:0{width}}": n for n in range(field.lowest, field.highest + 1) for width in (1, 2)}
    known |= {word: n for n, word in enumerate(field.words.split(), field.lowest)}
    if match := _TERM.fullmatch(term):
        first, last, step = match.groups()
        start = known.get(first) if first else field.lowest
        end = known.get(last) if last else start if first and not step else field.highest
        if start is not None and end is not None and start <= end:
            numbers = range(start, end + 1, int(step or 1))
            if len(numbers) > 1 or not (last or step):
                return numbers
            # Dagster would run "*/90" hourly, and reads "1-1" as every day.
            raise ValueError(
                f'"{term}" gives one {field.name} only, since a step or range stays within '
                f"{field.lowest} to {field.highest}. Write {start} if that is meant; "
                "for a longer interval, put the step in the next field"
            )
    raise ValueError(
        f'"{term}" cannot be the {field.name}. Use *, a number from {field.lowest} to '
        f"{field.highest}, a rising range such as 1-5, a list such as 1,3 or a step such as */2"
    )


class Schedule(Settings):
    cron: Annotated[str, BeforeValidator(_cron)]
    timezone: Annotated[str, AfterValidator(zone_name)] = "UTC"
