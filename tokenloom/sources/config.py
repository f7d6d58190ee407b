"""The collation config: which tables and columns become events, and how subjects are split."""

import io
import re
from collections.abc import Mapping, Sequence
from datetime import date
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar
from zoneinfo import available_timezones

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SerializerFunctionWrapHandler,
    ValidationInfo,
    field_validator,
    model_serializer,
    model_validator,
)

from tokenloom.config.overrides import apply_overrides
from tokenloom.config.settings import (
    ANY_CASE,
    Integer,
    Number,
    Settings,
    parse_settings,
    read_config,
)
from tokenloom.io.time_checks import BIRTH, DEATH
from tokenloom.sources.expressions import parse_expression
from tokenloom.support.errors import TokenloomError, nearest, suggest

PRESETS = ("clif", "eicu", "mimic_iv", "omop")
REFERENCE = "REFERENCE"
_MAX_DAYS = 100_000
MAX_JOINS = 100  # on the reference, or on one entry

_SPLIT_COLUMNS = ("subject_id", "split", "start_time", "end_time")
# Settings added since the first release. They are dumped only where they differ from the default,
# so that a config which does not use them keeps its fingerprint.
_ADDED_SETTINGS = (
    *("null_values", "comparators", "literal_code", "keep_case", "optional_columns", "left_key"),
    *("column_prefix", "description", "hierarchy", "extra", "extras", "stray_quotes"),
    *("fallback_date", "fallback_time"),
)
_FRACTIONS = ("train_frac", "tuning_frac")
_METHOD_SETTINGS = {
    "chronological": _FRACTIONS,
    "dates": ("tuning_from", "held_out_from"),
    "hash": (*_FRACTIONS, "seed"),
    "stratified": (*_FRACTIONS, "seed", "column"),
    "file": ("table",),
}


def _name(value: Any) -> Any:
    if isinstance(value, str) and not value.strip():
        raise ValueError("this is empty. Give a name")
    return str(value) if type(value) is int else value


def _listed(value: Any) -> Any:
    return () if value is None else (value,) if isinstance(value, str | int) else value


def _null_text(value: Any) -> Any:
    if value is None or isinstance(value, bool | float):
        raise ValueError('expected text as the file spells it. Put it in quotes, as in "null"')
    return str(value).strip() if isinstance(value, str | int) else value


def _expression(text: str) -> str:
    parse_expression(text)
    return text


def _encoding(name: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), encoding=name)
    except (LookupError, ValueError):
        raise ValueError(f'no encoding "{name}". Try utf-8, cp1252, latin-1 or utf-16') from None
    return name


def _delimiter(text: str) -> str:
    text = "\t" if text.lower() in ("tab", r"\t") else text
    if len(text) != 1 or text in '"\r\n':
        raise ValueError('expected one character, such as ";" or "|", or the word tab')
    return text


def _time_format(text: str) -> str:
    if "%" not in text:
        raise ValueError('expected a pattern with % codes, such as "%d/%m/%Y %H:%M"')
    return text


def zone_name(name: str) -> str:
    """Give a time zone's standard spelling, or raise ValueError with a suggestion."""
    if name == "UTC":  # listing the zones reads hundreds of files
        return name
    # "localtime" is a different zone on each machine.
    zones = available_timezones() - {"localtime", "Factory"}
    if match := {zone.casefold(): zone for zone in zones}.get(name.casefold()):
        return match
    # The name nearest to an abbreviation or an offset is another zone: MST for PST.
    is_short = re.search(r"(^|/)\W*\w{1,4}\W*$|\d", name)
    near = None if is_short else nearest(name, sorted(zone for zone in zones if "/" in zone))
    advice = 'Use the name of a region, such as "America/Los_Angeles" or "Europe/Berlin".'
    raise ValueError(f'no time zone "{name}". ' + (f'Did you mean "{near}"?' if near else advice))


def _date(value: Any) -> Any:
    try:
        return value if isinstance(value, date) else date.fromisoformat(str(value))
    except ValueError:
        raise ValueError(f'expected a date such as 2021-06-30, but got "{value}"') from None


Name = Annotated[str, BeforeValidator(_name)]
Names = Annotated[tuple[Name, ...], BeforeValidator(_listed)]
_Expression = Annotated[str, AfterValidator(_expression)]
Expressions = Annotated[tuple[_Expression, ...], BeforeValidator(_listed)]
OffsetUnit = Annotated[Literal["seconds", "minutes", "hours", "days"], ANY_CASE]
_NullTexts = Annotated[
    tuple[Annotated[str, BeforeValidator(_null_text)], ...], BeforeValidator(_listed)
]
_Comparators = Annotated[Literal["none", "bound"], ANY_CASE]
_Method = Annotated[Literal["chronological", "dates", "hash", "stratified", "file"], ANY_CASE]
_Days = Annotated[Number, Field(ge=0, le=_MAX_DAYS)]
_Share = Annotated[Number, Field(ge=0, le=1)]
_Date = Annotated[date, BeforeValidator(_date)]


class _Section(Settings):
    _added: ClassVar[tuple[str, ...]] = _ADDED_SETTINGS

    @model_validator(mode="before")
    @classmethod
    def _read_no_value_as_the_default(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        return {k: v for k, v in data.items() if v is not None or k not in cls.model_fields}

    @model_serializer(mode="wrap")
    def _leave_out_unused(self, dump: SerializerFunctionWrapHandler) -> Any:
        fields = type(self).model_fields
        unused = {
            name
            for name in self._added
            if name in fields and getattr(self, name) == fields[name].default
        }
        return {name: value for name, value in dump(self).items() if name not in unused}


class _ReadSettings(_Section):
    """How a table is read. The top level holds the defaults of every table."""

    encoding: Annotated[str, AfterValidator(_encoding)] = "utf-8"
    delimiter: Annotated[str, AfterValidator(_delimiter)] | None = None
    decimal_mark: Literal[".", ","] | None = None
    time_format: Annotated[str, AfterValidator(_time_format)] | None = None
    on_bad_time: Annotated[Literal["refuse", "drop"], ANY_CASE] = "refuse"
    null_values: _NullTexts = ("NULL", r"\N")
    stray_quotes: Annotated[Literal["refuse", "keep"], ANY_CASE] = "refuse"


class TableSettings(_ReadSettings):
    """Which table to read, and the filters, new columns and aggregation to apply to it."""

    table: Name
    subject_id_str: Name | None = None
    optional_columns: Names = ()
    filter_expr: Expressions = ()
    with_col_expr: Expressions = ()
    agg_expr: Expressions = ()
    key: Names = ()
    epoch_unit: Annotated[Literal["s", "ms", "us", "ns"], ANY_CASE] | None = None


class Augmentation(TableSettings):
    """A table whose columns are joined onto the reference, or onto an entry's rows."""

    key: Annotated[Names, Field(min_length=1)]
    left_key: Names = ()
    column_prefix: str = ""
    validation: Annotated[Literal["m:1", "1:1", "1:m", "m:m"], ANY_CASE] = "m:1"
    optional: bool = False

    @property
    def left_names(self) -> tuple[str, ...]:
        """The key's columns in the table that this one is joined onto."""
        return self.left_key or self.key

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        if len(self.left_names) != len(self.key):
            raise ValueError("left_key and key are matched in order. Give each as many columns")
        if len({name.casefold() for name in self.key}) < len(self.key):
            raise ValueError("key names a column twice. Keep one")
        return self


def _few_joins(tables: tuple[Augmentation, ...]) -> tuple[Augmentation, ...]:
    if len(tables) > MAX_JOINS:
        raise ValueError(f"more than the limit of {MAX_JOINS} tables. Join some of them beforehand")
    return tables


_Joins = Annotated[tuple[Augmentation, ...], AfterValidator(_few_joins)]


class Hierarchy(_ReadSettings):
    """Where the values of an entry's column have their parents: in a table, or by an expression."""

    column: Name
    parent_expr: _Expression | None = None
    table: Name | None = None
    key: Name | None = None
    parent: Name | None = None
    filter_expr: Expressions = ()
    optional_columns: Names = ()
    optional: bool = False

    @property
    def columns(self) -> tuple[str, ...]:
        """The entry's columns that decide a row's parents, with `column` first."""
        read = parse_expression(self.parent_expr).columns if self.parent_expr else ()
        return tuple(dict.fromkeys([self.column, *sorted(read)]))

    @model_validator(mode="after")
    def _check_form(self) -> Self:
        of_table = (self.table, self.key, self.parent)
        if self.parent_expr is None:
            if not all(of_table):
                raise ValueError("give table, key and parent, or else parent_expr")
        elif any(of_table) or self.filter_expr:
            raise ValueError("parent_expr needs no table. Remove it, or the keys of the table")
        elif not parse_expression(self.parent_expr).row_wise:
            raise ValueError("parent_expr must give each row's parent from that row alone")
        return self


class Reference(TableSettings):
    """The table that has one row for each subject, with its start and end."""

    start_time: Name
    end_time: Name | None = None
    offset_unit: OffsetUnit | None = None
    augmentation_tables: _Joins = ()

    @model_validator(mode="after")
    def _check_offset(self) -> Self:
        if self.offset_unit and self.end_time is None:
            raise ValueError("offset_unit describes end_time. Set end_time, or remove offset_unit")
        return self


class Entry(TableSettings):
    """A rule that turns each row of a table into an event."""

    _added: ClassVar[tuple[str, ...]] = (*_ADDED_SETTINGS, "augmentation_tables")

    prefix: Annotated[str, BeforeValidator(lambda v: str(v) if type(v) is int else v)] | None = None
    code: Name | tuple[Name, ...] | None = None
    literal_code: Name | None = None
    keep_case: bool = False
    time: Name | None = None
    static: bool = False
    numeric_value: Name | None = None
    comparators: _Comparators = "none"
    text_value: Name | None = None
    reference_key: Names = ()
    fix_date_to_time: bool = False
    fallback_date: Name | None = None
    fallback_time: Name | None = None
    offset_unit: OffsetUnit | None = None
    offset_from: Name | None = None
    optional: bool = False
    extra: Name | None = None
    augmentation_tables: _Joins = ()
    description: Name | None = None
    hierarchy: Hierarchy | None = None

    @property
    def code_columns(self) -> tuple[str, ...]:
        return (self.code,) if isinstance(self.code, str) else self.code or ()

    @property
    def ends_days(self) -> bool:
        """Whether a row with only a date stands at the end of that day."""
        return self.fix_date_to_time or self.fallback_date is not None

    @property
    def describes_codes(self) -> bool:
        return bool(self.description or self.hierarchy)

    @model_validator(mode="after")
    def _check_joins(self) -> Self:
        if any(table.validation[0] == "1" for table in self.augmentation_tables):
            raise ValueError(
                'an entry\'s rows may always share a key. Set validation to "m:1" or "m:m"'
            )
        expressions = map(parse_expression, self.with_col_expr)
        if self.hierarchy and (
            self.agg_expr or self.reference_key or not all(each.row_wise for each in expressions)
        ):
            raise ValueError(
                "a hierarchy needs each code to follow from one row. Remove it, or else agg_expr, "
                "reference_key and any with_col_expr that compares rows"
            )
        return self

    @model_validator(mode="after")
    def _check_code(self) -> Self:
        if not (self.literal_code or self.code or (self.prefix or "").upper() in (BIRTH, DEATH)):
            raise ValueError("name the code column, or set literal_code to one code for all rows")
        if self.literal_code is not None and (self.code or self.prefix):
            raise ValueError("literal_code is the whole code. Remove it, or prefix and code")
        return self

    @model_validator(mode="after")
    def _check_time(self) -> Self:
        if self.static:
            of_dates = ("fix_date_to_time", "fallback_date")
            for name in ("time", *of_dates, "offset_unit", "offset_from", "epoch_unit"):
                if getattr(self, name):
                    raise ValueError(f"a static entry has no time. Remove {name} or static")
        elif self.time is None:
            raise ValueError("name the time column, or set static: true for events with no time")
        if self.fallback_time and not self.fallback_date:
            raise ValueError("fallback_time is a time of day. Name its date as fallback_date")
        if self.epoch_unit and self.offset_unit:
            raise ValueError("a time is an epoch or an offset. Remove epoch_unit or offset_unit")
        if self.offset_from and not self.offset_unit:
            raise ValueError("offset_from needs offset_unit: seconds, minutes, hours or days")
        return self


class SplitSettings(_Section):
    """How subjects are divided into train, tuning and held_out."""

    method: _Method = "chronological"
    train_frac: _Share = 0.7
    tuning_frac: _Share = 0.1
    seed: Integer = 0
    column: Name | None = None
    tuning_from: _Date | None = None
    held_out_from: _Date | None = None
    table: Name | None = None

    @property
    def cuts(self) -> tuple[Fraction, Fraction]:
        """The shares at which training and tuning end, exactly as the fractions were typed."""
        train = Fraction(str(self.train_frac))
        return train, train + Fraction(str(self.tuning_frac))

    @model_validator(mode="after")
    def _check_method(self) -> Self:
        used = _METHOD_SETTINGS[self.method]
        for name, field in type(self).model_fields.items():
            if name not in ("method", *used) and getattr(self, name) != field.default:
                users = " or ".join(m for m, names in _METHOD_SETTINGS.items() if name in names)
                raise ValueError(
                    f"the {self.method} method does not use {name}. "
                    f"Remove it, or set method to {users}"
                )
        if all(getattr(self, name) is None for name in used):
            raise ValueError(f"the {self.method} method needs {' or '.join(used)}")
        if self.method == "stratified" and self.column is None:
            raise ValueError("the stratified method needs column, a column of the reference")
        if self.tuning_from and self.held_out_from and self.tuning_from > self.held_out_from:
            raise ValueError("tuning_from is after held_out_from. Tuning comes first")
        if self.cuts[1] > 1:
            raise ValueError(
                f"train_frac {self.train_frac} and tuning_frac {self.tuning_frac} add up to "
                "more than 1. Lower one of them"
            )
        return self


class CollationConfig(_ReadSettings):
    """A whole collation config. docs/reference/settings.md describes each setting."""

    subject_id: Name
    group_id: Name | None = None
    default_timezone: Annotated[str, AfterValidator(zone_name)] = "UTC"
    default_time_unit: Annotated[Literal["ms", "us", "ns"], ANY_CASE] = "us"
    comparators: _Comparators = "none"
    drop_duplicate_events: bool = False
    max_lookback_days: _Days | None = None
    max_lookahead_days: _Days | None = None
    pass_through_columns: Names = ()
    subject_splits: SplitSettings = SplitSettings()
    reference: Reference
    extras: Names = ()
    entries: tuple[Entry, ...]  # without the extra ones that are switched off

    @property
    def describes_codes(self) -> bool:
        return any(entry.describes_codes for entry in self.entries)

    @field_validator("pass_through_columns")
    @classmethod
    def _check_clashes(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        seen: set[str] = set()
        for name in names:
            if name.casefold() in _SPLIT_COLUMNS:
                raise ValueError(f'the splits file has its own column "{name}". Remove it here')
            if name.casefold() in seen:
                raise ValueError(f'"{name}" is listed twice. Keep one')
            seen.add(name.casefold())
        return names

    @field_validator("reference")
    @classmethod
    def _fill_reference(cls, reference: Reference, info: ValidationInfo) -> Reference:
        return _inherit(reference, info.data)

    @field_validator("entries")
    @classmethod
    def _fill_entries(cls, entries: tuple[Entry, ...], info: ValidationInfo) -> tuple[Entry, ...]:
        offered = {entry.extra.casefold() for entry in entries if entry.extra}
        chosen = [name.casefold() for name in info.data.get("extras", ())]
        for name in chosen:
            if name not in offered:
                advice = suggest(name, sorted(offered)) if offered else "Remove it from extras."
                raise ValueError(f'extras names "{name}", which is no entry\'s extra. {advice}')
        entries = tuple(e for e in entries if not e.extra or e.extra.casefold() in chosen)
        if not entries:
            raise ValueError("there are no entries, so there would be no events. Add one")
        return tuple(_inherit(entry, info.data) for entry in entries)

    @model_validator(mode="after")
    def _check_end(self) -> Self:
        if self.max_lookahead_days is not None and self.reference.end_time is None:
            raise ValueError("max_lookahead_days counts from reference.end_time. Set that too")
        return self


_Table = TypeVar("_Table", bound=_ReadSettings)


def _inherit(table: _Table, defaults: Mapping[str, Any]) -> _Table:
    """Fill in the settings that a table, and the tables inside it, leave to the top level."""
    shared = {*_ReadSettings.model_fields, "comparators"} & type(table).model_fields.keys()
    unset = (shared & defaults.keys()) - table.model_fields_set
    update = {name: defaults[name] for name in unset}
    if joined := getattr(table, "augmentation_tables", ()):
        update["augmentation_tables"] = tuple(_inherit(each, defaults) for each in joined)
    if hierarchy := getattr(table, "hierarchy", None):
        update["hierarchy"] = _inherit(hierarchy, defaults)
    return table.model_copy(update=update)


def load_collation(
    config: Path | str | Mapping[str, Any], overrides: Sequence[str] = ()
) -> CollationConfig:
    """Load a config from a YAML file, a preset's name or a mapping, and apply the overrides."""
    preset = config.lower() if isinstance(config, str) and config.lower() in PRESETS else None
    if preset:
        config = Path(__file__).with_name("presets") / f"{preset}.yaml"
    elif isinstance(config, str | Path):
        path = Path(config).expanduser()
        if not path.suffix and not path.exists():
            raise TokenloomError(
                f"{path}: no such file or preset. The presets are {', '.join(PRESETS)}."
            )
    data, origin, source = read_config(config, "collation config", "subject_id: id")
    if preset:
        origin = f"preset {preset}"
    if overrides:
        origin += " with overrides"
    return parse_settings(CollationConfig, apply_overrides(data, overrides), origin, source)
