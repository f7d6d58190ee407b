"""Reading `subject_splits.parquet` as one checked row per subject."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.collated import parquet_input as parquet
from tokenloom.collated.dataset import HELD_OUT, HELD_OUT_SPELLINGS
from tokenloom.support.errors import TokenloomError
from tokenloom.support.versions import refuse_newer

_TIME_COLUMNS = ("start_time", "end_time")


def read_splits(path: Path) -> pa.Table:
    """`subject_id`, `split` (lower case, null if blank), then the file's other columns."""
    with parquet.opened(path) as file:
        refuse_newer(path, file.metadata.metadata)
        table = file.read()
    columns = parquet.find_columns(path, table.column_names, ("subject_id", "split"), _TIME_COLUMNS)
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
    return _one_row_each(path, table.take(rows), rows)


def _standard(path: Path, column: str, values: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_timestamp(values.type):
        return values.cast(parquet.time_type(path, column, values.type))
    # Arrow cannot take rows from view types.
    plain = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
    return values.cast(plain.get(values.type, values.type))


def _split_names(path: Path, values: pa.Array) -> pa.Array:
    if not (parquet.is_text(values.type) or pa.types.is_null(values.type)):
        raise parquet.wrong_type(path, "split", values.type, 'text, such as "train"')
    names = pc.utf8_lower(pc.utf8_trim_whitespace(values.cast(pa.string())))
    names = pc.replace_substring_regex(names, HELD_OUT_SPELLINGS, HELD_OUT)
    return pc.if_else(pc.equal(names, ""), None, names)


def _one_row_each(path: Path, table: pa.Table, file_rows: np.ndarray) -> pa.Table:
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
