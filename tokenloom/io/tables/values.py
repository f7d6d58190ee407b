"""Reading a column as text or as numbers."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

import polars as pl

from tokenloom.io.tables.lines import FormatError
from tokenloom.io.tables.reading import ROW, DecimalMark, Table

INFERENCE_ROWS = 250_000  # read at a time while a column's format is inferred
_THOUSANDS_SEPARATORS = "'\u2019 \u00a0\u202f\u2009"  # besides the dot and the comma
_COMPARATOR = r"^\s*(?:=?[<>]=?|[≤≥\uff1c\uff1e])(.*)"
# Full-width forms and the minus sign. Unicode normalization would also turn 10² into 102.
_ASCII = {chr(ord(plain) + 0xFEE0): plain for plain in "0123456789+-."} | {"\u2212": "-"}


def column_named(name: str) -> pl.Expr:
    """Select one column by name. `pl.col` would take `*` and `^...$` for patterns."""
    return pl.col(f"^{pl.escape_regex(name)}$" if name[:1] in ("^", "*") else name)


def as_text(column: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Convert ids, codes or texts to strings. A whole number has no fraction, whatever its type."""
    if dtype.is_float():
        whole = pl.when(column == column.floor()).then(column.cast(pl.Int128, strict=False))
        return pl.coalesce(whole.cast(pl.String), column.fill_nan(None).cast(pl.String))
    if dtype.is_decimal():
        return column.cast(pl.String).str.replace(r"\.0+$", "")
    return column.cast(pl.String)


def text_series(values: pl.Series) -> pl.Series:
    """Apply `as_text` to a series.

    >>> text_series(pl.Series([5081.0, 2.5, float("nan")])).to_list()
    ['5081', '2.5', None]
    """
    if values.dtype == pl.String:
        return values
    return values.to_frame("value").select(as_text(pl.col("value"), values.dtype)).to_series()


def as_number(text: pl.Expr, decimal_mark: DecimalMark) -> pl.Expr:
    """Give `read_numbers` as an expression."""
    return text.map_batches(
        partial(read_numbers, decimal_mark=decimal_mark), pl.Float64, is_elementwise=True
    )


def read_numbers(text: pl.Series, decimal_mark: DecimalMark) -> pl.Series:
    """Parse text as Float64, with null where it is not a finite number.

    >>> read_numbers(pl.Series(["1.234,5", " 7 ", "high"]), ",").to_list()
    [1234.5, 7.0, None]
    """
    text = text.cast(pl.String)
    numbers = text.cast(pl.Float64, strict=False)
    if decimal_mark == ",":
        numbers = numbers.set(text.str.contains(".", literal=True).fill_null(False), None)
    rest = (numbers.is_null() & text.is_not_null()).arg_true()
    if len(rest):
        numbers = numbers.scatter(rest, _formatted_numbers(text.gather(rest), decimal_mark))
    return numbers.set(~numbers.is_finite().fill_null(True), None)


def read_limits(text: pl.Series, decimal_mark: DecimalMark) -> pl.Series:
    """Parse the number in each result such as `<0.02` or `>= 50`. Any other text gives null.

    A limit is text, so it keeps the lab's decimal mark when an export changes that of the numbers.

    >>> read_limits(pl.Series(["<0,5", "<0.02", ">1.000", "7"]), ",").to_list()
    [0.5, 0.02, 1000.0, None]
    """
    limits = text.cast(pl.String).str.extract(_COMPARATOR)
    by_other_mark = read_numbers(limits, "," if decimal_mark == "." else ".")
    return read_numbers(limits, decimal_mark).fill_null(by_other_mark)


def is_rounded(values: pl.Series) -> bool:
    """Whether a column of floats holds a whole number so large that its last digits may be lost."""
    if not values.dtype.is_float():
        return False
    first_inexact = 2.0**24 if values.dtype == pl.Float32 else 2.0**53
    return bool((values.is_finite() & (values.abs() >= first_inexact)).any())


def infer_decimal_mark(table: Table, columns: Sequence[str]) -> DecimalMark:
    """Give the table's stated decimal mark, or else the one that these columns' values prove."""
    if table.decimal_mark:
        return table.decimal_mark
    columns = [name for name in dict.fromkeys(columns) if table.schema[name] == pl.String]
    if not columns or not any(
        batch.values(name).str.contains(r"[0-9],|,[0-9]").any()
        for batch in table.batches(columns, INFERENCE_ROWS)
        for name in columns
    ):
        return "."
    counts, examples = _count_decimal_marks(table, columns)
    if counts["dot"] and counts["comma"]:
        rarer = min("comma", "dot", key=counts.__getitem__)
        doubt, cause = rarer, f"this number has a decimal {rarer}, and others do not"
    elif counts["comma"]:
        # One stray "1,2" must not turn a column of 1.020 into thousands.
        if counts["comma"] >= counts["unclear dot"]:
            return ","
        doubt, cause = "unclear dot", "the dot could mark decimals or thousands"
    elif counts["dot"] >= counts["unclear comma"]:
        return "."
    else:
        doubt, cause = "unclear comma", "the comma could mark decimals or thousands"
    name, row, value = examples[doubt]
    raise FormatError.of(
        "decimal_mark",
        f'{table.locate(row)}, column "{name}": {cause}.',
        'Set decimal_mark to "." or ",".',
        private=f'The value is "{value}".',
    )


def _formatted_numbers(text: pl.Series, decimal_mark: DecimalMark) -> pl.Series:
    """Parse what a plain cast cannot: padding, thousands separators and decimal commas."""
    between = f"[{',' if decimal_mark == '.' else '.'}{_THOUSANDS_SEPARATORS}]"
    whole = rf"[0-9]*|[1-9][0-9]{{0,2}}(?:{between}[0-9]{{3}})+"
    pattern = rf"^([+-]?(?:{whole})(?:[{decimal_mark}][0-9]*)?(?:[eE][+-]?[0-9]+)?)$"
    return (
        text.str.strip_chars()
        .str.replace_many(_ASCII)
        .str.extract(pattern)
        .str.replace_all(between, "")
        .str.replace(",", ".", literal=True)
        .cast(pl.Float64, strict=False)
    )


def _count_decimal_marks(
    table: Table, columns: Sequence[str]
) -> tuple[Counter[str], dict[str, tuple[str, int, str]]]:
    """Count the values that only one mark can read, and those that both can, with examples."""
    counts: Counter[str] = Counter()
    examples: dict[str, tuple[str, int, str]] = {}
    for batch in table.batches(columns, INFERENCE_ROWS):
        for name in columns:
            frame = batch.frame.filter(batch.frame[name].str.contains("[.,]"))
            text = frame[name]
            by_dot, by_comma = (read_numbers(text, mark).is_not_null() for mark in (".", ","))
            has_comma = text.str.contains(",", literal=True)
            for kind, found in {
                "dot": by_dot & ~by_comma,
                "comma": by_comma & ~by_dot & has_comma,
                "unclear dot": by_dot & by_comma & ~has_comma,
                "unclear comma": by_dot & by_comma & has_comma,
            }.items():
                if len(at := found.arg_true()):
                    counts[kind] += len(at)
                    examples.setdefault(kind, (name, frame[ROW][at[0]], text[at[0]]))
    return counts, examples
