"""Kinds of value that people type in a project file: names, paths, sizes and cron lines."""

import os
import re
from collections.abc import Callable
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any

from cronsim import CronSim, CronSimError
from pydantic import (
    AfterValidator,
    BeforeValidator,
    ByteSize,
    Field,
    GetPydanticSchema,
    TypeAdapter,
    ValidationInfo,
)

_MAX_NAME_BYTES = 255
_LEAST_BARE_BYTES = 10**8
# ByteSize alone would read "1,5GB" as one byte, and refuse "1.5G".
_SIZE = re.compile(r"([0-9]{1,18}(?:\.[0-9]*)?|\.[0-9]+)\s*((?:[kmgt]i?)?)(b?)", re.IGNORECASE)
# Leaves out cronsim's extensions, such as L and #, which Dagster may read differently.
_CRON_TERM = re.compile(r"(\*|([0-9]{1,2}|[a-z]{3})(-([0-9]{1,2}|[a-z]{3}))?)(/[1-9][0-9]?)?")
_CRON_FIELDS = ("minute", "hour", "day of the month", "month", "day of the week")
_CRON_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
}


def _as_text(value: Any) -> Any:
    """Turn a number back into text, since YAML reads the name or folder 2024 as a number."""
    return str(value) if type(value) is int else value


def _as_list(value: Any) -> Any:
    """Read "a, b" as a list whose brackets were left out. No name holds a comma."""
    if isinstance(value, str):
        return [name.strip() for name in value.split(",")]
    return [] if value is None else [value] if isinstance(value, int) else value


def _check_path(text: str) -> str:
    if not text.strip():
        raise ValueError("this is empty. Give a path")
    if re.search(r"[\x00-\x1f]", text):
        raise ValueError(
            "this path holds a control character, which is how YAML reads a backslash in double "
            "quotes. Write / between folders"
        )
    if re.match(r"\w{2,}://", text):
        raise ValueError(
            "only local paths can be given here. Sources may be in object storage, but outputs "
            "and configs stay on a file system"
        )
    if max(map(len, re.split(rb"[/\\]", text.encode()))) > _MAX_NAME_BYTES:
        raise ValueError(f"a name in this path is longer than the limit of {_MAX_NAME_BYTES} bytes")
    return text


def _join_path(folder: Path, text: str) -> Path:
    """Join a typed path to `folder`. Either slash divides it, so a project can leave Windows."""
    # Unlike Path's, this and realpath leave a bad path to fail where it is read, with its cause.
    return folder / os.path.expanduser(text.replace("\\", "/"))  # noqa: PTH111


def locate(folder: Path, text: str) -> Path:
    """Join a typed path to `folder`, and follow its links."""
    return Path(os.path.realpath(_join_path(folder, text)))


def project_folder(info: ValidationInfo) -> Path:
    """Give a validator the folder of the file that is being parsed."""
    assert info.context
    return Path(info.context["folder"])


def _as_path(join: Callable[[Path, str], Path]) -> GetPydanticSchema:
    to_path = AfterValidator(lambda text, info: join(project_folder(info), text))
    return GetPydanticSchema(lambda _, schema: schema(Annotated[PathText, to_path]))


Text = Annotated[str, Field(min_length=1), BeforeValidator(_as_text)]
Names = Annotated[tuple[Text, ...], BeforeValidator(_as_list)]
PathText = Annotated[Text, AfterValidator(_check_path)]
"""A path, checked but left as it was typed."""

ProjectPath = Annotated[Path, _as_path(locate)]
"""A path that is typed relative to the project file, and held as an absolute one."""

UnresolvedPath = Annotated[Path, _as_path(_join_path)]
"""A `ProjectPath` whose links are not followed."""


def parse_size(typed: object) -> int:
    """Read an amount of memory as bytes, or raise ValueError.

    >>> parse_size("1.5G"), parse_size("512 mb"), parse_size("1GiB")
    (1500000000, 512000000, 1073741824)
    """
    found = _SIZE.fullmatch(str(typed).strip())
    if not found:
        raise ValueError(f'"{typed}" is not a size. Write it like 1GB, 1.5GiB or 512MB.')
    number, prefix, in_bytes = found.groups()
    if not prefix and not in_bytes and Decimal(number) < _LEAST_BARE_BYTES:
        raise ValueError(f'"{typed}" has no unit. Write {number}GB or {number}MB.')
    return int(Decimal(number) * TypeAdapter(ByteSize).validate_python(f"1{prefix}B"))


def parse_cron(typed: object) -> str:
    """Check a cron line and return its five fields, or raise ValueError.

    >>> parse_cron("@daily"), parse_cron("0 2 * * MON-FRI")
    ('0 0 * * *', '0 2 * * mon-fri')
    """
    text = str(typed).strip().lower()
    fields = _CRON_SHORTHANDS.get(text, text).split()
    if len(fields) != len(_CRON_FIELDS):
        raise ValueError(
            f'"{typed}" is not five fields ({", ".join(_CRON_FIELDS)}). '
            'Write one such as "0 2 * * *" for 02:00 every day'
        )
    for index, field in enumerate(fields):
        for term in field.split(","):
            _check_cron_term(term, index)
    try:
        CronSim(f"* * {fields[2]} {fields[3]} *", datetime.now(UTC))
    except CronSimError:
        day = min(_cron_numbers(fields[2], 2))
        raise ValueError(f'"{typed}" never comes: that month has no day {day}. Change it') from None
    return " ".join(fields)


def _check_cron_term(term: str, index: int) -> None:
    name, every = _CRON_FIELDS[index], _cron_numbers("*", index)
    span = f"{min(every)} to {max(every)}"
    if not (_CRON_TERM.fullmatch(term) and (numbers := _cron_numbers(term, index))):
        raise ValueError(
            f'"{term}" cannot be the {name}. Use *, a number from {span}, a rising range such '
            "as 1-5, a list such as 1,3 or a step such as */2"
        )
    # Dagster would run "*/90" hourly, and reads "1-1" as every day.
    if len(numbers) == 1 and not term.isalnum():
        raise ValueError(
            f'"{term}" gives one {name} only, since a step or range stays within {span}. '
            f"Write {min(numbers)} if that is meant; for a longer interval, put the step in the "
            "next field"
        )


def _cron_numbers(term: str, index: int) -> set[Any]:
    """Return the numbers that `term` stands for in the field `index`, or none if it is invalid."""
    try:
        cron = CronSim("* " * index + term + " *" * (4 - index), datetime.now(UTC))
    except CronSimError:
        return set()
    fields: list[set[Any]] = [cron.minutes, cron.hours, cron.days, cron.months, cron.weekdays]
    return fields[index]
