"""The Parquet files of a stored bundle: written in batches, and marked as belonging together."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from types import TracebackType
from typing import Self

import pyarrow as pa
import pyarrow.parquet as pq

from tokenloom.io import versions
from tokenloom.io.parquet_input import reading
from tokenloom.support.errors import TokenloomError

FORMAT_VERSION = 1
MANIFEST_FILE = "bundle.json"
DOCUMENTS_FILE = "documents.parquet"
VOCABULARY_FILE = "vocabulary.parquet"
EXTRAS_FILE = "extras.parquet"
ALIGNMENTS_FILE = "alignments.parquet"

_BUNDLE_KEY = "tokenloom.bundle"


def level_file(level: str) -> str:
    return f"{level}.parquet"


class MarkedWriter:
    """Each table is a row group. The file's mark is `mark` if set, else a hash of its content."""

    def __init__(self, path: Path, schema: pa.Schema) -> None:
        positions = [
            f.name for f in schema if f.type == pa.list_(pa.int32()) and f.name != "tokens"
        ]
        self.mark: str | None = None
        self._digest = hashlib.sha256()
        self._writer = pq.ParquetWriter(
            path,
            schema,
            compression="zstd",
            use_dictionary=False,
            column_encoding={f"{name}.list.element": "DELTA_BINARY_PACKED" for name in positions},
            write_statistics=["document_id"],
        )

    @property
    def content_hash(self) -> str:
        return self._digest.hexdigest()[:32]

    def write(self, table: pa.Table) -> None:
        if len(table):
            self._writer.write_table(table, len(table))
            for batch in table.to_batches():
                self._digest.update(batch.serialize())

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        with self._writer:
            marks = {
                versions.VERSION_KEY: str(FORMAT_VERSION),
                _BUNDLE_KEY: self.mark or self.content_hash,
            }
            self._writer.add_key_value_metadata(marks)


def read_mark(path: Path) -> str:
    with reading(path):
        marks = pq.read_metadata(path).metadata or {}
    check_version(path, versions.parquet_version(marks))
    if _BUNDLE_KEY.encode() not in marks:
        raise TokenloomError(f"{path} is not part of a bundle. Save or build the bundle again.")
    return str(marks[_BUNDLE_KEY.encode()].decode())


def check_version(path: Path, version: object) -> None:
    versions.check_version(path, version, FORMAT_VERSION, "make the bundle again")


def row_groups(path: Path, schema: pa.Schema) -> Iterator[pa.Table]:
    with reading(path), pq.ParquetFile(path, pre_buffer=False) as file:
        for group in range(file.num_row_groups):
            yield pa.table(file.read_row_group(group, schema.names).columns, schema=schema)


@dataclass(frozen=True)
class RowGroup:
    """A part of a marked file, which any thread or worker can read for itself."""

    path: Path
    mark: str
    number: int

    def read(self, schema: pa.Schema) -> pa.Table:
        with reading(self.path):
            footer = _footer(self.path, self.mark, _stamp(self.path))
            with pq.ParquetFile(self.path, metadata=footer, pre_buffer=False) as file:
                group = file.read_row_group(self.number, schema.names, use_threads=False)
        return pa.table(group.columns, schema=schema)


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


@lru_cache(maxsize=2)
def _footer(path: Path, mark: str, stamp: tuple[int, int]) -> pq.FileMetaData:
    """It grows with the file, so it is not read again for each row group."""
    footer = pq.read_metadata(path)
    if (footer.metadata or {}).get(_BUNDLE_KEY.encode()) != mark.encode():
        raise TokenloomError(f"{path} was replaced while it was being read. Run this again.")
    return footer


def read_table(path: Path, schema: pa.Schema) -> pa.Table:
    return pa.concat_tables([schema.empty_table(), *row_groups(path, schema)])
