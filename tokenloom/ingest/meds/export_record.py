"""What an export notes in `dataset.json`, so that importing it undoes every conversion."""

from pathlib import Path
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel, ValidationError

from tokenloom.collated import parquet_input as parquet
from tokenloom.ingest.meds import layout
from tokenloom.ingest.meds.dataset_metadata import read_metadata
from tokenloom.support.errors import TokenloomError
from tokenloom.support.versions import check_version

FORMAT_VERSION = 1
RECORD_KEY = "tokenloom"
ORIGINAL_ID = "original_subject_id"


class ExportRecord(BaseModel, frozen=True):
    format_version: int
    subject_ids: Literal["integers", "text", "mapped"]
    time_unit: Literal["s", "ms", "us", "ns"]
    time_zone: str | None  # if there is one, the shards' times are in UTC
    files: list[str]


def read_record(folder: Path) -> ExportRecord | None:
    """None for a folder that another tool wrote."""
    path = folder / layout.DATASET
    content = read_metadata(folder)
    if RECORD_KEY not in content:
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


def read_table(path: Path) -> pa.Table:
    with parquet.opened(path) as file:
        return file.read()


class OriginalIds:
    """Turns the ids of a MEDS folder back into those that were exported, if any were."""

    def __init__(self, folder: Path, record: ExportRecord | None) -> None:
        self.are_text = record is not None and record.subject_ids != "integers"
        self._path = folder / layout.ORIGINAL_IDS
        self._mapping: pa.Table | None = None
        if record and record.subject_ids == "mapped":
            self._mapping = read_table(self._path).combine_chunks()
            names = self._mapping.column_names
            parquet.find_columns(self._path, names, ("subject_id", ORIGINAL_ID))

    def restore(self, ids: pa.ChunkedArray) -> pa.ChunkedArray:
        if self._mapping is None:
            return ids.cast(pa.string()) if self.are_text else ids
        places = pc.index_in(ids, value_set=self._mapping["subject_id"].cast(ids.type))
        if places.null_count > ids.null_count:
            raise TokenloomError(
                f"{self._path} lacks some of the folder's subjects, so their own ids are unknown. "
                "Export again, and add no other shards to an export."
            )
        return self._mapping[ORIGINAL_ID].take(places).cast(pa.string())
