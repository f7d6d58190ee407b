"""A MEDS folder's metadata: descriptions of codes, the dataset's name, and our export record."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel, ValidationError

from tokenloom.io import parquet_input as parquet
from tokenloom.io.collated import SOURCE_KEY, VERSION_FOOTER
from tokenloom.io.columns import find_columns
from tokenloom.io.object_storage import SourcePath
from tokenloom.io.versions import check_version, refuse_newer
from tokenloom.sources.meds import layout
from tokenloom.sources.meds.rows import modified_code
from tokenloom.support.errors import TokenloomError

DESCRIPTIONS_FILE = "code_descriptions.parquet"

_CODE_COLUMNS = pl.Schema(
    {"code": pl.String(), "description": pl.String(), "parent_codes": pl.List(pl.String)}
)
CODES_SCHEMA = pa.schema(
    zip(_CODE_COLUMNS, [pa.string(), pa.string(), pa.list_(pa.string())], strict=True)
)

# Of dataset.json. Its other keys describe one conversion and its columns, and would not stay true.
_KEPT_KEYS = ("dataset_name", "dataset_version", "license", "location_uri", "description_uri")

FORMAT_VERSION = 1
RECORD_KEY = "tokenloom"
ORIGINAL_ID = "original_subject_id"


def read_descriptions(path: SourcePath, modifiers: Sequence[str] = ()) -> pl.DataFrame:
    """Read descriptions of codes, one row per code, or no rows if there is no such file.

    If the file has the columns `modifiers`, its rows also describe the codes that end in them.
    """
    if not path.exists():
        return _CODE_COLUMNS.to_frame()
    table = parquet.read_whole(path)
    refuse_newer(path, table.schema.metadata)
    found = find_columns(path, table.column_names, ["code"], [*list(_CODE_COLUMNS)[1:], *modifiers])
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
    # A code may have a row for each value of its modifiers, and a join must repeat no event.
    return rows.drop_nulls("code").group_by("code").agg(pl.all().drop_nulls().first()).sort("code")


def write_descriptions(descriptions: pl.DataFrame, path: Path) -> None:
    with path.open("wb") as file:
        descriptions.write_parquet(file, metadata=VERSION_FOOTER)


def read_metadata(folder: SourcePath) -> dict[str, Any]:
    """Read a MEDS folder's `dataset.json`, or nothing if there is none."""
    path = folder / layout.DATASET
    return _parse(path.read_bytes(), path) if path.is_file() else {}


def to_footer(metadata: Mapping[str, Any]) -> dict[str, str]:
    """Turn a dataset's name, version and the like into footer metadata for `meds.parquet`.

    There they go wherever the events go, and are never left behind to describe other events.
    """
    kept = _kept(metadata)
    return {SOURCE_KEY: json.dumps(kept)} if kept else {}


def from_footer(path: SourcePath, footer: Mapping[bytes, bytes]) -> dict[str, str]:
    return _kept(_parse(footer.get(SOURCE_KEY.encode(), b"{}"), path))


class ExportRecord(BaseModel, frozen=True):
    """Our section of an export's `dataset.json`, from which an import restores ids and times."""

    format_version: int
    subject_ids: Literal["integers", "text", "mapped"]
    time_unit: Literal["s", "ms", "us", "ns"]
    time_zone: str | None  # if there is one, the shards' times are in UTC
    files: list[str]


def read_record(folder: SourcePath) -> ExportRecord | None:
    """Read the record of our export, or None for a folder that another tool wrote."""
    path = folder / layout.DATASET
    if RECORD_KEY not in (content := read_metadata(folder)):
        return None
    section = content[RECORD_KEY]
    if isinstance(section, dict) and "format_version" in section:
        check_version(path, section["format_version"], FORMAT_VERSION, "export again")
    try:
        return ExportRecord.model_validate(section)
    except ValidationError:
        raise TokenloomError(
            f'{path}: the "{RECORD_KEY}" section was edited. Export again.'
        ) from None


class OriginalIds:
    """Turns the ids of a MEDS folder back into those that were exported, if any were."""

    def __init__(self, folder: SourcePath, record: ExportRecord | None) -> None:
        self.are_text = record is not None and record.subject_ids != "integers"
        self._path = folder / layout.ORIGINAL_IDS
        self._mapping: pa.Table | None = None
        if record and record.subject_ids == "mapped":
            self._mapping = parquet.read_whole(self._path).combine_chunks()
            find_columns(self._path, self._mapping.column_names, ("subject_id", ORIGINAL_ID))

    def restore(self, ids: pa.ChunkedArray) -> pa.ChunkedArray:
        if self._mapping is None:
            return ids.cast(pa.string()) if self.are_text else ids
        indices = pc.index_in(ids, value_set=self._mapping["subject_id"].cast(ids.type))
        if indices.null_count > ids.null_count:
            raise TokenloomError(
                f"{self._path} lacks some of the folder's subjects, so their own ids are unknown. "
                "Export again, and add no other shards to an export."
            )
        return self._mapping[ORIGINAL_ID].take(indices).cast(pa.string())


def _kept(metadata: Mapping[str, Any]) -> dict[str, str]:
    return {key: str(metadata[key]) for key in _KEPT_KEYS if metadata.get(key) is not None}


def _parse(text: bytes, path: SourcePath) -> dict[str, Any]:
    try:
        # A version written without quotes keeps its spelling: 3.10 is not 3.1.
        content = json.loads(text, parse_float=str)
    except (ValueError, RecursionError) as error:
        raise TokenloomError(
            f"{path} is not valid JSON ({error}). Mend or copy it again."
        ) from None
    return content if isinstance(content, dict) else {}
