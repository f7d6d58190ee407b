"""The tree that both forms of expression become, and the calls that are allowed in it."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter
from typing import Any, Literal

import polars as pl


def names(text: str, prefix: str = "") -> frozenset[str]:
    return frozenset(prefix + name for name in text.split())


# The allowed calls, grouped by what they need of their inputs.
ON_NUMBERS = names(
    """abs arccos arcsin arctan cbrt ceil clip cos cum_prod cum_sum cut exp fill_nan floor floordiv
    is_close is_finite is_infinite is_nan is_not_nan log log10 log1p mod mul neg pct_change pow
    product rolling_mean rolling_median rolling_sum round round_sig_figs sign sin sqrt std sum tan
    truediv var drop_nans bin_intervals pl.sum_horizontal pl.mean_horizontal"""
)
# Numbers, unless the column holds times.
ON_QUANTITIES = names("diff interpolate mean median quantile")
ON_BOOLEANS = names("all and_ any not_ or_ xor pl.all_horizontal pl.any_horizontal")
ON_TIMES = names(
    """cast_time_unit combine convert_time_zone date day days_in_month epoch hour is_leap_year
    iso_year microsecond millisecond minute month month_end month_start offset_by ordinal_day
    quarter replace replace_time_zone round second strftime time timestamp to_string total_days
    total_hours total_microseconds total_milliseconds total_minutes total_seconds truncate week
    weekday year""",
    "dt.",
)
ORDERING = names(
    "arg_max arg_min cum_max cum_min max min nan_max nan_min rank rolling_max rolling_min sort"
)
ORDERING_BY = names("max_by min_by sort_by")
INEQUALITIES = names("ge gt is_between le lt pl.max_horizontal pl.min_horizontal")
EQUALITIES = names("eq eq_missing ne ne_missing")
CHOOSING = names("fill_null pl.coalesce")
# Their values are some of their input's values.
SELECTING = ORDERING_BY | names(
    """alias backward_fill drop_nulls filter first forward_fill get head last limit mode
    name.keep name.prefix name.suffix over reverse shift slice tail unique"""
)
MAKING_TIMES = names("pl.date pl.datetime pl.duration pl.time")
PADDING = names("pad_end pad_start zfill", "str.")
SPLITTING = names("split_exact splitn", "str.")

_ON_TEXT = names(
    """contains contains_any count_matches ends_with escape_regex extract extract_all find head
    join json_path_match len_bytes len_chars normalize replace replace_all replace_many reverse
    slice split starts_with strip_chars strip_chars_end strip_chars_start strip_prefix strip_suffix
    strptime tail to_date to_datetime to_decimal to_integer to_lowercase to_time to_titlecase
    to_uppercase extract_groups""",
    "str.",
)
_ON_LISTS = names(
    """all any contains drop_nulls first get head join last len max mean median min n_unique
    reverse slice sort sum tail unique""",
    "list.",
)
_OTHERS = names(
    """add cast count cum_count exclude has_nulls implode is_duplicated is_first_distinct is_in
    is_last_distinct is_not_null is_null is_unique len n_unique null_count otherwise replace
    replace_strict rle_id struct.field sub then when
    pl.col pl.concat_list pl.concat_str pl.exclude pl.format pl.from_epoch pl.len pl.lit pl.struct
    pl.when"""
)
# pl.sum("a") is pl.col("a").sum().
SHORTHANDS = names("all any count first last max mean median min n_unique std sum var", "pl.")

CALLS = frozenset().union(
    *(ON_NUMBERS, ON_QUANTITIES, ON_BOOLEANS, ON_TIMES, ORDERING, INEQUALITIES, EQUALITIES),
    *(CHOOSING, SELECTING, MAKING_TIMES, PADDING, SPLITTING, SHORTHANDS),
    *(_ON_TEXT, _ON_LISTS, _OTHERS),
)
NAMESPACES = names("dt list name str struct")
DTYPES = names(
    """Boolean Categorical Date Datetime Decimal Duration Float32 Float64 Int8 Int16 Int32 Int64
    List String Time UInt8 UInt16 UInt32 UInt64 Utf8"""
)


MAX_DEPTH = 150
MAX_CALLS = 5_000
TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels. Split the expression"
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")

Kind = Literal["number", "time", "boolean"]
KindOf = Callable[[str], Literal["number", "time", "text"]]


@dataclass(frozen=True)
class TextReaders:
    """How a table's text is read. Unreadable text gives null; times are on the wall clock."""

    number: Callable[[pl.Expr], pl.Expr]
    time: Callable[[pl.Expr], pl.Expr]
    kind_of: KindOf  # what a text column holds, asked only where the expression does not tell


@dataclass(frozen=True, eq=False)
class ColumnRef:
    """One column, or several by name or pattern."""

    expr: pl.Expr
    names: tuple[str, ...] = ()  # empty for a pattern


@dataclass(frozen=True, eq=False)
class Call:
    """A call of `pl.name(*args)`, or of a method of the first argument.

    Other arguments may be plain values. "case" takes a condition, a value and the value otherwise.
    """

    name: str
    args: tuple[Any, ...]
    options: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.depth > MAX_DEPTH:
            raise ValueError(TOO_DEEP)
        if self.size > MAX_CALLS:
            raise ValueError(f"more than the limit of {MAX_CALLS:,} operations. Split it")

    @cached_property
    def inner_calls(self) -> list["Call"]:
        return list(_calls([*self.args, *self.options.values()]))

    @cached_property
    def depth(self) -> int:
        return 1 + max((inner.depth for inner in self.inner_calls), default=0)

    @cached_property
    def size(self) -> int:
        return 1 + sum(inner.size for inner in self.inner_calls)


def _calls(values: list[Any]) -> Iterator[Call]:
    for value in values:
        if isinstance(value, Call):
            yield value
        elif isinstance(value, list):
            yield from _calls(value)


def column(*names: Any) -> ColumnRef:
    exact = all(
        isinstance(name, str) and name != "*" and not (name.startswith("^") and name.endswith("$"))
        for name in names
    )
    return ColumnRef(pl.col(*names), names if exact else ())


def call(name: str, *args: Any, **options: Any) -> Call:
    return Call(name, args, options)


def literal(value: Any) -> Any:
    """Wrap a plain value as an expression, so that text is not taken for a column's name."""
    return value if isinstance(value, ColumnRef | Call) else call("pl.lit", value)


def constant(node: Any) -> Any:
    """Unwrap a literal's plain value. Any other node is returned as it is."""
    is_literal = isinstance(node, Call) and node.name == "pl.lit" and len(node.args) == 1
    return node.args[0] if is_literal else node


def evaluate(node: Any, select: Callable[[ColumnRef], pl.Expr] = attrgetter("expr")) -> Any:
    """Build the Polars expression that a tree stands for. `select` builds its columns.

    >>> pl.DataFrame({"a": [1]}).select(evaluate(call("add", column("a"), 2))).item()
    3
    """
    if isinstance(node, ColumnRef):
        return select(node)
    if isinstance(node, list):
        return [evaluate(item, select) for item in node]
    if not isinstance(node, Call):
        return node
    args = evaluate(list(node.args), select)
    options = {name: evaluate(value, select) for name, value in node.options.items()}
    if node.name == "case":
        return pl.when(args[0]).then(args[1]).otherwise(args[2])
    if node.name.startswith("pl."):
        return getattr(pl, node.name.removeprefix("pl."))(*args, **options)
    receiver = args[0] if isinstance(args[0], pl.Expr) else pl.lit(args[0])
    return attrgetter(node.name)(receiver)(*args[1:], **options)
