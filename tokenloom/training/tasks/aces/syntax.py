"""The keys of ACES's files, and the small languages of their values, each checked on its own."""

import re
from decimal import Decimal
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, model_validator

from tokenloom.config.settings import ANY_CASE, Number, Settings
from tokenloom.config.values import Text
from tokenloom.training.tasks.aces.task import Derived, Plain, ValueBound

MAX_WINDOWS = 50
MAX_REGEX_CHARACTERS = 100_000
MAX_PHRASE_CHARACTERS = 500  # of a window's start or end, or a pair of counts

_BOUNDARY = re.compile(r"(?:([\w-]+)\.)?(\w+)\s*(?:(->|<-|\+|-)\s*(.+))?")
_COUNTS = re.compile(r"\s*([0-9]+|none|null|)\s*,\s*([0-9]+|none|null|)\s*", re.IGNORECASE)
_EXPRESSION = re.compile(r"(and|or)\s*\(([^()]*)\)", re.IGNORECASE)
_AMOUNT = re.compile(r"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)\s*([a-zA-Z]+)[\s,]*")
_MAYBE_MONTHS = re.compile(r"([1-9]|12|18|24|36) ?m")
_SECONDS = {
    unit: seconds
    for units, seconds in [
        ("w wk wks week weeks", 7 * 86_400),
        ("d dy dys day days", 86_400),
        ("h hr hrs hour hours", 3_600),
        ("m min mins minute minutes", 60),
        ("s sec secs second seconds", 1),
    ]
    for unit in units.split()
}
_READABLE_COLUMNS = ("text_value", "numeric_value")


class Boundary(NamedTuple):
    """A window's start or end, as typed: a reference, and then a span of time or a search."""

    window: str | None  # the other window that is referred to
    point: str  # "trigger", "start" or "end"
    offset: int = 0  # in microseconds
    predicate: str | None = None
    forwards: bool = True
    doubtful_span: str | None = None

    @property
    def is_internal(self) -> bool:
        """Whether it refers to the other end of its own window."""
        return self.window is None and self.point != "trigger"


def parse_duration(typed: str) -> int:
    """Read a span of time as microseconds.

    >>> parse_duration("1.5s"), parse_duration("1 min, 2 secs")
    (1500000, 62000000)
    """
    amounts = _AMOUNT.findall(typed)
    if _AMOUNT.sub("", typed) or any(unit.lower() not in _SECONDS for _, unit in amounts):
        raise ValueError(
            f'"{typed}" is not a span of time. Write one such as 30d, 24 hours or 1h30m, in '
            "weeks, days, hours, minutes or seconds. Months and years vary, so give them in days"
        )
    if any(unit == "M" for _, unit in amounts):
        raise ValueError(f'"{typed}" could be minutes or months. Write min, or give days')
    return round(sum(Decimal(count) * _SECONDS[unit.lower()] for count, unit in amounts) * 10**6)


def parse_boundary(typed: Any) -> Boundary | None:
    """Read a window's start or end. None stands for that end of the record.

    >>> parse_boundary("gap.end <- admission")[:5]
    ('gap', 'end', 0, 'admission', False)
    """
    if typed is None or (text := _phrase(typed)).lower() in ("none", "null"):
        return None
    found = _BOUNDARY.fullmatch(text)
    if not found or found[2] not in ("start", "end", *([] if found[1] else ["trigger"])):
        raise ValueError(
            f'cannot read "{text}". Begin with trigger, start, end, or another window\'s end such '
            'as gap.end. Then add at most one of "+ 24h", "- 24h", "-> predicate" and '
            '"<- predicate"'
        )
    window, point, operator, rest = found.groups()
    if operator in ("->", "<-"):
        return Boundary(window, point, predicate=rest, forwards=operator == "->")
    offset = parse_duration(rest) if operator else 0
    doubtful = rest if rest and _MAYBE_MONTHS.fullmatch(rest) else None
    forwards = operator != "-"
    return Boundary(window, point, offset if forwards else -offset, None, forwards, doubtful)


def parse_counts(typed: Any) -> tuple[int, int | None]:
    """Read the least and the most times that a predicate may occur.

    >>> parse_counts("(5, None)"), parse_counts("(,0)")
    ((5, None), (0, 0))
    """
    text = _phrase(", ".join(map(str, typed)) if isinstance(typed, list) else typed)
    if not (found := _COUNTS.fullmatch(text.removeprefix("(").removesuffix(")"))):
        raise ValueError(
            f'"{text}" is not a pair of counts. Write (least, most), such as (1, None) or '
            "(None, 0). Inside { }, put it in quotes"
        )
    least, most = (int(each) if each.isdigit() else None for each in found.groups())
    if most is not None and (least or 0) > most:
        raise ValueError(f"no count is at least {least} and at most {most}. Swap them")
    return least or 0, most


def parse_expression(typed: Any) -> Derived:
    """Read the `expr` of a derived predicate.

    >>> parse_expression("or(death, discharge)")
    Derived(operator='or', inputs=('death', 'discharge'))
    """
    found = _EXPRESSION.fullmatch(str(typed).strip())
    inputs = tuple(name.strip() for name in found[2].split(",")) if found else ()
    if not found or len(inputs) < 2 or not all(inputs):
        raise ValueError(
            "only and(a, b, ...) and or(a, b, ...) of two or more predicates are supported. "
            "To nest them, give the inner one a name of its own"
        )
    return Derived("and" if found[1].lower() == "and" else "or", inputs)


def _phrase(typed: Any) -> str:
    if len(text := " ".join(str(typed).split())) > MAX_PHRASE_CHARACTERS:
        raise ValueError(f"longer than the limit of {MAX_PHRASE_CHARACTERS} characters")
    return text


def _check_regex(pattern: str) -> str:
    """Compile with Polars, as ACES does. Its engine never backtracks, so no pattern can hang."""
    import polars as pl

    if len(pattern) > MAX_REGEX_CHARACTERS:
        raise ValueError(f"longer than the limit of {MAX_REGEX_CHARACTERS:,} characters")
    if "\b" in pattern:
        raise ValueError("in double quotes, YAML reads \\b as a backspace. Use 'single quotes'")
    try:
        pl.Series([""]).str.contains(pattern)
    except pl.exceptions.PolarsError as error:
        causes = re.findall(r"(?m)^error: (.*)|(Compiled regex exceeds[^.]*)", str(error))
        cause = "".join(causes[-1]) if causes else "it does not compile"
        raise ValueError(f"this regular expression cannot be used: {cause}") from None
    return pattern


def _or_empty(value: Any) -> Any:
    return {} if value is None else value


_Entries = Annotated[dict[str, Any], BeforeValidator(_or_empty)]


class _Codes(Settings):
    any: Annotated[tuple[Text, ...], Field(min_length=1)] | None = None
    regex: Annotated[Text, AfterValidator(_check_regex)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_one_code(cls, data: Any) -> Any:
        if isinstance(data, list):
            raise ValueError("write a list of codes as {any: [a, b]}")
        if data is None:
            raise ValueError('a code is required. For every code, write {regex: ".*"}')
        return data if isinstance(data, dict) else {"any": [data]}

    @model_validator(mode="after")
    def _has_one_form(self) -> Self:
        if (self.any is None) == (self.regex is None):
            raise ValueError("give either any or regex")
        return self


class _OtherColumns(Settings):
    text_value: Text | None = None
    numeric_value: Number | None = None

    @model_validator(mode="before")
    @classmethod
    def _refuse_other_columns(cls, data: Any) -> Any:
        for column, value in data.items() if isinstance(data, dict) else ():
            if column not in _READABLE_COLUMNS:
                raise ValueError(
                    f'the column "{column}" is not supported, since events keep only text_value '
                    "and numeric_value. Join it to the code with code_modifiers, and match that"
                )
            if value is None:
                raise ValueError(f"{column} has no value to match. Give one, or remove it")
        return _or_empty(data)


class PlainEntry(Settings):
    """A predicate that is read from the events."""

    code: _Codes
    value_min: Number | None = None
    value_max: Number | None = None
    value_min_inclusive: bool | None = None
    value_max_inclusive: bool | None = None
    other_cols: _OtherColumns = _OtherColumns()
    static: bool = False

    @model_validator(mode="before")
    @classmethod
    def _gather_columns(cls, data: Any) -> Any:
        # ACES documents columns under `other_cols`, but reads them only beside `code`.
        if not isinstance(data, dict) or "other_cols" in data:
            return data
        columns = {key: data[key] for key in _READABLE_COLUMNS if key in data}
        return {key: data[key] for key in data if key not in columns} | {"other_cols": columns}

    @model_validator(mode="after")
    def _has_room(self) -> Self:
        low, high = self.value_min, self.value_max
        if low is not None and high is not None and low > high:
            raise ValueError(
                "value_min is above value_max, so nothing matches. For values outside a range, "
                "join two predicates with or(...)"
            )
        return self

    def predicate(self) -> Plain:
        bounds = []
        if self.value_min is not None:
            bounds.append(ValueBound(">=" if self.value_min_inclusive else ">", self.value_min))
        if self.value_max is not None:
            bounds.append(ValueBound("<=" if self.value_max_inclusive else "<", self.value_max))
        if self.other_cols.numeric_value is not None:
            bounds.append(ValueBound("==", self.other_cols.numeric_value))
        codes = tuple(sorted(set(self.code.any or ())))
        return Plain(codes, self.code.regex, tuple(bounds), self.other_cols.text_value)


class DerivedEntry(Settings):
    expr: Annotated[Derived, PlainValidator(parse_expression)]


class WindowEntry(Settings):
    start: Annotated[Boundary | None, PlainValidator(parse_boundary)] = None
    end: Annotated[Boundary | None, PlainValidator(parse_boundary)] = None
    start_inclusive: bool
    end_inclusive: bool
    has: Annotated[
        dict[str, Annotated[tuple[int, int | None], PlainValidator(parse_counts)]],
        BeforeValidator(_or_empty),
    ] = {}  # noqa: RUF012
    label: Text | None = None
    index_timestamp: Annotated[Literal["start", "end"] | None, ANY_CASE] = None

    @model_validator(mode="after")
    def _is_tied_once(self) -> Self:
        start, end = self.start, self.end
        if sum(not each.is_internal for each in (start, end) if each) != 1:
            raise ValueError(
                "exactly one of start and end must refer to the trigger or to another window. "
                'The other must be null or refer to that one, as in "end: start + 24h"'
            )
        if end and end.is_internal and not (end.point == "start" and end.forwards):
            raise ValueError('end must follow start, as in "start + 24h" or "start -> predicate"')
        if start and start.is_internal:
            moves = start.offset or start.predicate
            if start.point != "end" or (moves and start.forwards):
                raise ValueError('start must precede end, as in "end - 24h" or "end <- predicate"')
        return self


class PredicatesFile(Settings):
    """A file of predicates. Each is checked only if the task uses it, as files are shared."""

    metadata: Any = None
    description: Any = None
    predicates: _Entries = {}  # noqa: RUF012
    patient_demographics: _Entries = {}  # noqa: RUF012


def _few_windows(windows: Any) -> Any:
    if isinstance(windows, dict) and len(windows) > MAX_WINDOWS:
        raise ValueError(f"more than the limit of {MAX_WINDOWS} windows")
    return _or_empty(windows)


class TaskFile(PredicatesFile):
    trigger: Text
    windows: Annotated[dict[str, WindowEntry], BeforeValidator(_few_windows)] = {}  # noqa: RUF012

    @model_validator(mode="before")
    @classmethod
    def _refuse_a_predicates_file(cls, data: Any) -> Any:
        if "predicates" in data and set(data) <= set(PredicatesFile.model_fields):
            raise ValueError(
                "there is no trigger and no window. If this is a predicates file, give it as "
                "the predicates of a task file"
            )
        return data
