"""The descriptions of codes, which are kept beside a dataset's events."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl
import pyarrow as pa

from tokenloom.collated import parquet_input as parquet
from tokenloom.collated.dataset import MARKS
from tokenloom.ingest.meds.modifiers import modified_code
from tokenloom.support.versions import refuse_newer

DESCRIPTIONS_FILE = "code_descriptions.parquet"

_KINDS = pl.Schema(
    {"code": pl.String(), "description": pl.String(), "parent_codes": pl.List(pl.String)}
)
CODES_SCHEMA = pa.schema(
    zip(_KINDS, [pa.string(), pa.string(), pa.list_(pa.string())], strict=True)
)


def read_descriptions(path: Path, modifiers: Sequence[str] = ()) -> pl.DataFrame:
    """One row per code, so that a join repeats no event. No rows if there is no such file.

    If the file has the columns `modifiers`, its rows also describe the codes that end in them.
    """
    if not path.exists():
        return _KINDS.to_frame()
    with parquet.opened(path) as file:
        refuse_newer(path, file.metadata.metadata)
        table = file.read()
    found = parquet.find_columns(
        path, table.column_names, ["code"], [*list(_KINDS)[1:], *modifiers]
    )
    columns = {}
    for field in CODES_SCHEMA:
        values = table[found[field.name]] if field.name in found else pa.nulls(len(table))
        if values.null_count == len(values):
            values = pa.nulls(len(values))
        try:
            columns[field.name] = values.cast(field.type)
        except pa.ArrowException:
            raise parquet.wrong_type(path, field.name, values.type, str(field.type)) from None
    rows = pl.DataFrame(pa.table(columns))
    if modifiers and all(name in found for name in modifiers):
        values = pl.DataFrame(pa.table({name: table[found[name]] for name in modifiers}))
        modified = values.with_columns(rows["code"]).select(modified_code(modifiers))
        rows = pl.concat([rows.with_columns(modified["code"]), rows])
    # A code has a row for each value of its modifier columns, if the dataset has any.
    return rows.drop_nulls("code").group_by("code").agg(pl.all().drop_nulls().first()).sort("code")


def write_descriptions(descriptions: pl.DataFrame, path: Path) -> None:
    with path.open("wb") as file:
        descriptions.write_parquet(file, metadata=MARKS)
