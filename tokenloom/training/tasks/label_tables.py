"""Reading one label file, whether Parquet, CSV or a workbook, as batches of typed columns.

Text is converted to the types that a Parquet file would have, so one set of rules then holds for
all. Ids are the exception: only the dataset can tell whether 7 is text or a number.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.io import parquet_input as parquet
from tokenloom.io.columns import Header, find_columns
from tokenloom.io.object_storage import SourcePath
from tokenloom.io.tables.finding import TableFiles, is_parquet, is_table_file
from tokenloom.io.tables.lines import FormatError
from tokenloom.io.tables.parts import check_width
from tokenloom.io.tables.reading import ROW, Batch, DecimalMark, ReadOptions, open_table
from tokenloom.io.tables.time_text import TimeUnit, find_date_format, parse_times
from tokenloom.io.tables.values import infer_decimal_mark, read_numbers
from tokenloom.io.versions import parquet_version, refuse_newer
from tokenloom.support.errors import TokenloomError
from tokenloom.training.labels.files import LABELS_FILE, MEDS_FOLDER
from tokenloom.training.labels.meds import OUTCOME_KEY
from tokenloom.training.tasks.predictions import BATCH_ROWS, VALUE_COLUMNS

MAX_CATEGORY_CHARACTERS = 1_000

Columns = dict[str, pa.Array]
"""Some rows of a label file, under the names of the MEDS schema."""

_WANTED = {
    "prediction_time": "times such as 2020-01-31 08:00",
    "boolean_value": "booleans, or 0 and 1",
    "integer_value": "whole numbers",
    "float_value": "numbers",
    "categorical_value": "text",
}
_OPTIONS = ReadOptions(null_values=(*ReadOptions.null_values, "NA"))  # as R writes a gap
_MISSING = ["na", "n/a", "#n/a", "<na>", "nan", "nat", "none", "null"]  # but not as a category
_BOOLEANS = {
    **dict.fromkeys(["true", "t", "yes", "y"], "1"),
    **dict.fromkeys(["false", "f", "no", "n"], "0"),
}
_REMEDIES = {
    "encoding": 'Save it as "CSV UTF-8".',
    "time_format": f"Write the column as {_WANTED['prediction_time']}.",
    "decimal_mark": "Write numbers with a decimal dot, and nothing between thousands.",
}


class ParquetLabels:
    """A MEDS label file. `columns` maps the schema's names to its own, which are among `names`."""

    def __init__(self, path: SourcePath) -> None:
        with parquet.opened(path) as file:
            self._metadata, self.names = file.metadata, file.schema_arrow.names
        refuse_newer(path, footer := self._metadata.metadata or {})
        check_width(path, len(self.names))
        self.path, self.columns = path, _find_columns(path, self.names)
        self.is_ours = parquet_version(footer) is not None
        self.outcome = footer.get(OUTCOME_KEY.encode(), b"").decode(errors="replace")

    def batches(self, unit: TimeUnit) -> Iterator[Columns]:
        """Read the rows. Times keep the file's own unit."""
        # A long category that is stored once must be measured before it is repeated for each row.
        encoded = [own for name, own in self.columns.items() if name == "categorical_value"]
        with parquet.opened(self.path, self._metadata, encoded) as file:
            for batch in file.iter_batches(BATCH_ROWS, columns=list(self.columns.values())):
                yield {name: self._column(name, batch[own]) for name, own in self.columns.items()}

    def _column(self, name: str, values: pa.Array) -> pa.Array:
        is_encoded = pa.types.is_dictionary(values.type)
        if name == "categorical_value" and parquet.is_text(values.type):
            _refuse_long_categories(self.path, values.dictionary if is_encoded else values)
        values = values.dictionary_decode() if is_encoded else values
        if name == "subject_id":
            return parquet.as_ids(self.path, name, values)
        if name == "prediction_time":
            return values.cast(parquet.time_type(self.path, name, values.type))
        return values if values.null_count == len(values) else self._values(name, values)

    def _values(self, name: str, values: pa.Array) -> pa.Array:
        """Cast a column of values to the schema's type, and refuse one that would change."""
        kind, given = VALUE_COLUMNS[name], values.type
        if pa.types.is_floating(given):  # as pandas stores any numbers with gaps
            values = pc.if_else(pc.is_nan(values), None, values)
        is_numeric = parquet.is_number(given) or given == pa.bool_()
        if is_numeric or (kind == pa.string() and parquet.is_text(given)):
            try:
                cast = values.cast(kind, safe=kind != pa.float32())
                if kind != pa.bool_() or cast.cast(given).equals(values):
                    return cast
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
                pass  # its message would show a value
        raise parquet.wrong_type(self.path, name, given, _WANTED[name])


class TextLabels:
    """A CSV file or workbook with the columns of a MEDS label file. Its ids stay text."""

    is_ours, outcome = False, ""

    def __init__(self, path: SourcePath) -> None:
        wanted = ["subject_id", "patient_id", *_WANTED]
        with _without_settings():
            self._table = open_table(TableFiles(path.name, path, (path,)), _OPTIONS, wanted)
        self.path, self.names = path, list(self._table.schema)
        self.columns = _find_columns(path, self.names)

    def ids(self) -> Iterator[pa.Array]:
        """Read the column of ids alone."""
        own = self.columns["subject_id"]
        with _without_settings():
            for batch in self._table.batches([own], BATCH_ROWS):
                yield batch[own].to_arrow().cast(pa.string())

    def batches(self, unit: TimeUnit) -> Iterator[Columns]:
        """Read the rows, with times in this unit. Those that state a zone are given in UTC."""
        with _without_settings():
            for batch in self._table.batches(list(self.columns.values()), BATCH_ROWS):
                yield {name: self._column(name, batch, unit) for name in self.columns}

    def _column(self, name: str, batch: Batch, unit: TimeUnit) -> pa.Array:
        own = self.columns[name]
        if name == "categorical_value":
            _refuse_long_categories(self.path, batch.values(own).to_arrow())
            # Accents are joined to their letters, so that classes which look alike are one.
            return batch[own].str.normalize("NFC").to_arrow().cast(pa.string())
        if name == "subject_id":
            return batch[own].to_arrow().cast(pa.string())
        text = _without_missing(batch[own])
        if name == "prediction_time":
            return self._times(text, batch, unit)
        values = self._numbers(name, text)
        self._refuse(text.is_not_null() & values.is_null(), batch, name, "cannot be read")
        return values.to_arrow().cast(VALUE_COLUMNS[name], safe=False)

    def _times(self, text: pl.Series, batch: Batch, unit: TimeUnit) -> pa.Array:
        name = "prediction_time"
        times, zoned = parse_times(text, self._time_format, "us")
        self._refuse(text.is_not_null() & times.is_null(), batch, name, "cannot be read")
        if zoned.any():
            cause = "has no time zone, though others have one"
            self._refuse(
                times.is_not_null() & ~zoned, batch, name, cause, "times that all have one"
            )
        if unit != "us":  # A time that this unit cannot hold is then missing, and not unreadable.
            times = parse_times(text, self._time_format, unit)["time"]
        return times.to_arrow().cast(pa.timestamp(unit, "UTC" if zoned.any() else None))

    def _numbers(self, name: str, text: pl.Series) -> pl.Series:
        """Parse the values of a column, with null for any that its type cannot hold."""
        if name == "boolean_value":
            numbers = read_numbers(text.str.to_lowercase().replace(_BOOLEANS), self._decimal_mark)
            return numbers.set(~numbers.is_in([0.0, 1.0]).fill_null(True), None)
        numbers = read_numbers(text, self._decimal_mark)
        if name == "float_value":
            return numbers
        # Plain digits are read exactly, since a float holds only 15 of them.
        is_exact = ((numbers == numbers.floor()) & (numbers.abs() < 2.0**53)).fill_null(False)
        whole = numbers.set(~is_exact, None).cast(pl.Int64)
        return text.cast(pl.Int64, strict=False).fill_null(whole)

    @cached_property
    def _time_format(self) -> str | None:
        own = self.columns["prediction_time"]
        batches = (
            pl.DataFrame({ROW: batch[ROW], "text": _without_missing(batch[own])})
            for batch in self._table.batches([own], BATCH_ROWS)
        )
        return find_date_format(batches, own, self._table.locate)

    @cached_property
    def _decimal_mark(self) -> DecimalMark:
        numeric = ("boolean_value", "integer_value", "float_value")
        return infer_decimal_mark(
            self._table, [self.columns[n] for n in numeric if n in self.columns]
        )

    def _refuse(
        self, wrong: pl.Series, batch: Batch, name: str, cause: str, wanted: str | None = None
    ) -> None:
        """Refuse the first of the `wrong` rows, if there is one."""
        if len(rows := wrong.arg_true()):
            own = self.columns[name]
            raise TokenloomError(
                f'{self._table.locate(batch[ROW][rows[0]])}, column "{own}": this value {cause}. '
                f"Write the column as {wanted or _WANTED[name]}.",
                private=f'The value is "{batch[own][rows[0]][:100]}".',
            )


def is_text_file(path: SourcePath) -> bool:
    """Whether a label file is named as CSV or a workbook. Any other name means Parquet."""
    return is_table_file(path) and not is_parquet(path)


def open_labels(path: SourcePath) -> ParquetLabels | TextLabels:
    """Open a label file, and check its columns."""
    return TextLabels(path) if is_text_file(path) else ParquetLabels(path)


def _find_columns(path: SourcePath, names: list[str]) -> dict[str, str]:
    """Map the schema's names to the file's own. Before its version 0.3, MEDS had `patient_id`."""
    if {"outcome", "value", "in_past"} <= set(names):
        raise TokenloomError(
            f"{path} is laid out as our {LABELS_FILE}, which is indexed already: give it to "
            f"TimelineDataset as labels. Its MEDS label files are in {MEDS_FOLDER}/ beside it."
        )
    header = Header(path, names)
    key = "patient_id" if header.find("patient_id") and not header.find("subject_id") else None
    found = find_columns(path, names, (key or "subject_id", "prediction_time"), list(VALUE_COLUMNS))
    return {"subject_id" if name == key else name: own for name, own in found.items()}


def _refuse_long_categories(path: SourcePath, texts: pa.Array) -> None:
    longest = pc.max(pc.utf8_length(texts.cast(pa.large_string()))).as_py() or 0
    if longest > MAX_CATEGORY_CHARACTERS:
        raise TokenloomError(
            f'{path}, column "categorical_value" has a value of {longest:,} characters, more than '
            f"the limit of {MAX_CATEGORY_CHARACTERS:,}. Give each class a short name."
        )


def _without_missing(text: pl.Series) -> pl.Series:
    return text.set(text.str.to_lowercase().is_in(_MISSING).fill_null(False), None)


@contextmanager
def _without_settings() -> Iterator[None]:
    """Replace advice to change a setting of collation, since a label file has none."""
    try:
        yield
    except FormatError as error:
        raise TokenloomError(f"{error.cause} {_REMEDIES[error.setting]}", error.private) from None
