"""The descriptions of codes, which are kept beside a dataset's events."""

from pathlib import Path

import polars as pl
import pyarrow as pa

from tokenloom.collated import parquet_input as parquet
from tokenloom.collated.dataset import MARKS
from tokenloom.support.versions import refuse_newer

DESCRIPTIONS_FILE = "code_descriptions.parquet"

_KINDS = pl.Schema(
    {"code": pl.String(), "description": pl.String(), "parent_codes": pl.List(pl.String)}
)
CODES_SCHEMA = pa.schema(
    zip(_KINDS, [pa.string(), pa.string(), pa.list_(pa.string())], strict=True)
)


def read_descriptions(path: Path) -> pl.DataFrame:
    """One row per code, so that a join repeats no event. No rows if there is no such file."""
    if not path.exists():
        return _KINDS.to_frame()
    with parquet.opened(path) as file:
        refuse_newer(path, file.metadata.metadata)
        table = file.read()
    found = parquet.find_columns(path, table.column_names, ["code"], list(_KINDS)[1:])
    columns = {}
    for field in CODES_SCHEMA:
        values = table[found[field.name]] if field.name in found else pa.nulls(len(table))
        if values.null_count == len(values):
            values = pa.nulls(len(values))
        try:
            columns[field.name] = values.cast(field.type)
        except pa.ArrowException:
            raise parquet.wrong_type(path, field.name, values.type, str(field.type)) from None
    # A code has a row for each value of its modifier columns, if the dataset has any.
    return (
        pl.DataFrame(pa.table(columns))
        .drop_nulls("code")
        .group_by("code")
        .agg(pl.all().drop_nulls().first())
        .sort("code")
    )


def write_descriptions(descriptions: pl.DataFrame, path: Path) -> None:
    with path.open("wb") as file:
        descriptions.write_parquet(file, metadata=MARKS)
