"""Reading a collated dataset: `meds.parquet` and `subject_splits.parquet`."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TypeVar, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.io import parquet_input as parquet
from tokenloom.io.columns import find_columns, misnamed_columns
from tokenloom.io.object_storage import SourcePath
from tokenloom.io.publishing import finish_commit
from tokenloom.io.versions import PARQUET_VERSION, VERSION_KEY, refuse_newer
from tokenloom.support.errors import TokenloomError
from tokenloom.support.notices import Notice

EVENTS_FILE = "meds.parquet"
SPLITS_FILE = "subject_splits.parquet"
DESCRIPTIONS_FILE = "code_descriptions.parquet"
TRAINING_SPLIT = "train"
HELD_OUT, HELD_OUT_SPELLINGS = "held_out", r"^held[ -]?out$"
MAX_SPLITS = 100  # in an export or a labelling task, where each is an open file

VERSION_FOOTER = {VERSION_KEY: str(PARQUET_VERSION)}
# In the footer of imported events: their dataset's name and licence.
SOURCE_KEY = "tokenloom.source"

Folder = TypeVar("Folder", bound=SourcePath)


@dataclass(frozen=True)
class Collated:
    """The paths of a dataset's two files."""

    events: Path
    splits: Path

    @classmethod
    def in_folder(cls, folder: Path) -> "Collated":
        return cls(*collated_files(folder))

    @property
    def descriptions_file(self) -> Path:
        return self.events.with_name(DESCRIPTIONS_FILE)

    def descriptions(self) -> dict[str, str]:
        """Read the description of each code that has one."""
        if (table := self._described("description")) is None:
            return {}
        codes, texts = (column.to_pylist() for column in table.columns)
        return {code: str(text) for code, text in zip(codes, texts, strict=True) if text}

    def parent_codes(self) -> pa.Table | None:
        """Read each described `code` with its list of `parent_codes`, if there is that column."""
        if (table := self._described("parent_codes")) is None:
            return None
        lists, kind = table["parent_codes"], pa.large_list(pa.large_string())
        try:
            lists = (pa.nulls(len(lists)) if lists.null_count == len(lists) else lists).cast(kind)
        except pa.ArrowException:
            path = self.descriptions_file
            raise parquet.wrong_type(path, "parent_codes", lists.type, "lists of codes") from None
        return table.set_column(1, "parent_codes", lists)

    def _described(self, column: str) -> pa.Table | None:
        """Read `code` and this column from the descriptions beside the events, if they have it."""
        path = self.descriptions_file
        if not path.exists():
            return None
        table = parquet.read_whole(path)
        refuse_newer(path, table.schema.metadata)
        found = find_columns(path, table.column_names, ["code"], [column])
        if column not in found:
            return None
        codes = table[found["code"]].cast(pa.large_string())
        return pa.table({"code": codes, column: table[found[column]]})


def collated_files(folder: Folder) -> tuple[Folder, Folder]:
    """Give the events and the splits of a folder, once any change to them is complete."""
    if isinstance(folder, Path):
        finish_commit(folder)
    return cast(Folder, folder / EVENTS_FILE), cast(Folder, folder / SPLITS_FILE)


REQUIRED_COLUMNS = ("subject_id", "time", "code")
OPTIONAL_COLUMNS = ("numeric_value", "text_value")
_DICTIONARY_COLUMNS = ("subject_id", "code", "text_value")


def events_schema(id_type: pa.DataType, time_type: pa.DataType) -> pa.Schema:
    kinds = (id_type, time_type, pa.string(), pa.float32(), pa.string())
    return pa.schema(zip(REQUIRED_COLUMNS + OPTIONAL_COLUMNS, kinds, strict=True))


class EventColumns:
    """Finds and checks the columns of a table of events. `path` names the table in errors."""

    def __init__(self, path: SourcePath, schema: pa.Schema) -> None:
        self.path = path
        self.columns = find_columns(path, schema.names, REQUIRED_COLUMNS, OPTIONAL_COLUMNS)
        kinds = {name: schema.field(column).type for name, column in self.columns.items()}
        self.id_type = parquet.id_type(path, "subject_id", kinds["subject_id"])
        self.time_type = parquet.time_type(path, "time", kinds["time"])
        self._check_types(kinds)
        self._kinds = kinds

    def _check_types(self, kinds: dict[str, pa.DataType]) -> None:
        for name, kind in kinds.items():
            # An empty column arrives with any type, so text for numbers is refused on reading.
            readable = parquet.is_text(kind) or parquet.is_number(kind) or kind == pa.bool_()
            if name != "time" and not (readable or pa.types.is_null(kind)):
                wanted = "numbers" if name == "numeric_value" else "text"
                raise parquet.wrong_type(self.path, name, kind, wanted)

    def standardize(self, table: pa.Table) -> pa.Table:
        """Give a table the five columns, each in one chunk, with all text dictionary-encoded."""
        found = {name: parquet.one_chunk(table[column]) for name, column in self.columns.items()}
        absent = pa.nulls(table.num_rows)
        subjects = found["subject_id"]
        if not parquet.is_text(subjects.type):
            subjects = parquet.as_ids(self.path, "subject_id", subjects)
        return pa.table(
            {
                "subject_id": _encoded(subjects),
                "time": found["time"].cast(self.time_type),
                "code": self._text("code", found["code"]),
                "numeric_value": parquet.as_values(self.path, found.get("numeric_value", absent)),
                "text_value": self._text("text_value", found.get("text_value", absent)),
            }
        )

    def _text(self, name: str, values: pa.Array) -> pa.DictionaryArray:
        if pa.types.is_floating(values.type):
            # Whole numbers are spelled without ".0"; any other float has lost its spelling.
            values = parquet.as_ids(self.path, name, values)
        return _encoded(values if parquet.is_text(values.type) else values.cast(pa.string()))


class EventsFile(EventColumns):
    """A Parquet file of events, read with the standard columns whatever its own spelling."""

    def __init__(self, path: SourcePath) -> None:
        with parquet.opened(path) as file:
            self._metadata, schema = file.metadata, file.schema_arrow
        refuse_newer(path, self._metadata.metadata)
        super().__init__(path, schema)
        self.footer: dict[bytes, bytes] = self._metadata.metadata or {}
        self.rows: int = self._metadata.num_rows
        groups = map(self._metadata.row_group, range(self._metadata.num_row_groups))
        self.row_groups: list[int] = [group.num_rows for group in groups]
        self._unused = [name for name in schema.names if name not in self.columns.values()]
        self._text_columns = [
            self.columns[name]
            for name in _DICTIONARY_COLUMNS
            if name in self._kinds and parquet.is_text(self._kinds[name])
        ]

    @property
    def is_standard(self) -> bool:
        """Whether any Parquet reader would see the same names and values as `read` gives."""
        kinds, stored = self._kinds, self._metadata.schema
        return (
            all(name == column for name, column in self.columns.items())
            and all(column.physical_type != "INT96" for column in stored)
            and kinds["time"] == self.time_type
            and (parquet.is_text(kinds["subject_id"]) or pa.types.is_integer(kinds["subject_id"]))
            and all(
                parquet.is_text(kinds[name]) for name in ("code", "text_value") if name in kinds
            )
            and pa.types.is_floating(kinds.get("numeric_value", pa.float32()))
        )

    def notices(self) -> list[Notice]:
        """Warnings about the file's columns."""
        missing = [name for name in OPTIONAL_COLUMNS if name not in self.columns]
        notices = misnamed_columns(missing, self._unused)
        if parquet.is_spark_time(self._metadata, self.columns["time"]):
            notices.append(parquet.spark_times_notice(self.path.name, self.rows))
        return notices

    def read(self, row_groups: Sequence[int], most_rows: int = 1 << 20) -> Iterator[pa.Table]:
        """Yield the rows as `standardize` gives them."""
        columns = list(self.columns.values())
        with parquet.opened(self.path, self._metadata, self._text_columns) as file:
            if sum(self.row_groups[index] for index in row_groups) <= most_rows:
                yield self.standardize(file.read_row_groups(row_groups, columns, use_threads=False))
                return
            for batch in file.iter_batches(most_rows, row_groups, columns, use_threads=False):
                yield self.standardize(pa.table(batch))


def _encoded(values: pa.Array) -> pa.DictionaryArray:
    kind = pa.string() if parquet.is_text(values.type) else values.type
    if not pa.types.is_dictionary(values.type):
        values = values.cast(kind).dictionary_encode()
    return values.cast(pa.dictionary(pa.int32(), kind))


_TIME_COLUMNS = ("start_time", "end_time")


def read_splits(path: SourcePath, *, others: bool = True) -> pa.Table:
    """Read `subject_id`, `split` (lower case, null if blank), then the file's other columns.

    Without `others`, the only further columns are `start_time` and `end_time`.
    """
    with parquet.opened(path) as file:
        names = file.schema_arrow.names
        if not others:
            names = list(find_columns(path, names, ("subject_id", "split"), _TIME_COLUMNS).values())
        table = file.read(None if others else names)
        table = table.replace_schema_metadata(file.metadata.metadata)
    return checked_splits(path, table)


def checked_splits(path: SourcePath, table: pa.Table) -> pa.Table:
    """Check a table of splits from `path`, and give it the form that `read_splits` returns."""
    refuse_newer(path, table.schema.metadata)
    columns = find_columns(path, table.column_names, ("subject_id", "split"), _TIME_COLUMNS)
    subjects = parquet.as_ids(path, "subject_id", table[columns["subject_id"]].combine_chunks())
    splits = _split_names(path, table[columns["split"]].combine_chunks())
    renamed = {column: name for name, column in columns.items()}
    others = {
        renamed.get(column, column): _standard(path, column, values)
        for column, values in zip(table.column_names, table.columns, strict=True)
        if renamed.get(column) not in ("subject_id", "split")
    }
    table = pa.table({"subject_id": subjects, "split": splits, **others})

    blank = parquet.is_blank(subjects)
    if (row := pc.index(pc.and_(blank, splits.is_valid()), True).as_py()) >= 0:
        raise TokenloomError(f"{path}, row {row + 1} has a split but no subject_id. Remove it.")
    rows = np.flatnonzero(~blank.to_numpy(zero_copy_only=False))
    return _one_row_each(path, table.take(rows) if blank.true_count else table, rows)


def _standard(path: SourcePath, column: str, values: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_timestamp(values.type):
        return values.cast(parquet.time_type(path, column, values.type))
    # Arrow cannot take rows from view types.
    plain = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
    return values.cast(plain.get(values.type, values.type))


@lru_cache(maxsize=64)
def split_name(written: str) -> str:
    """Give a split's name its standard spelling: " Held-Out" is held_out."""
    return re.sub(HELD_OUT_SPELLINGS, HELD_OUT, written.strip().lower())


def _split_names(path: SourcePath, values: pa.Array) -> pa.Array:
    if not (parquet.is_text(values.type) or pa.types.is_null(values.type)):
        raise parquet.wrong_type(path, "split", values.type, 'text, such as "train"')
    names = pc.utf8_lower(pc.utf8_trim_whitespace(values.cast(pa.string())))
    names = pc.replace_substring_regex(names, HELD_OUT_SPELLINGS, HELD_OUT)
    return pc.if_else(pc.equal(names, ""), None, names)


def _one_row_each(path: SourcePath, table: pa.Table, file_rows: np.ndarray) -> pa.Table:
    """A repeated subject is kept once, if its rows agree on what tokenizing reads."""
    subjects = table["subject_id"]
    first = pc.index_in(subjects, value_set=subjects.combine_chunks()).to_numpy()
    is_first = first == np.arange(len(first))
    if is_first.all():
        return table
    for column in ("split", *_TIME_COLUMNS):
        if column not in table.column_names or pa.types.is_null(table[column].type):
            continue
        here, there = table[column], table[column].take(first)
        agrees = pc.coalesce(pc.equal(here, there), pc.and_(here.is_null(), there.is_null()))
        if (row := pc.index(agrees, False).as_py()) >= 0:
            raise TokenloomError(
                f"{path}, rows {file_rows[first[row]] + 1} and {file_rows[row] + 1} give one "
                f'subject two values of "{column}". Keep one row per subject.',
                private=f'Subject "{subjects[row]}" has both "{there[row]}" and "{here[row]}".',
            )
    return table.filter(is_first)
