"""Writing and reading one Parquet file of a saved bundle. `bundles.storage` handles the folder.

Each has a fingerprint in its footer, which `bundle.json` repeats, so that files from different runs
are never read together.
"""

import hashlib
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Self

import pyarrow as pa
import pyarrow.parquet as pq

from tokenloom.io import versions
from tokenloom.io.parquet_input import reading
from tokenloom.support.errors import TokenloomError
from tokenloom.text.cleaned import LATER_COLUMNS

MANIFEST_FILE = "bundle.json"
DOCUMENTS_FILE = "documents.parquet"
VOCABULARY_FILE = "vocabulary.parquet"
EXTRAS_FILE = "extras.parquet"
COPIES_FILE = "copies.parquet"

# Those that saving a bundle may write, besides its manifest.
PARQUET_FILES = (
    DOCUMENTS_FILE,
    VOCABULARY_FILE,
    EXTRAS_FILE,
    COPIES_FILE,
    "word.parquet",
    "subword.parquet",
)

_BUNDLE_KEY = "tokenloom.bundle"


def level_file(level: str) -> str:
    return f"{level}.parquet"


class BundleFileWriter:
    """Writes a row group per table. The footer gets `fingerprint` if set, else the content hash."""

    def __init__(self, path: Path, schema: pa.Schema) -> None:
        positions = [
            f.name for f in schema if f.type == pa.list_(pa.int32()) and f.name != "tokens"
        ]
        self.fingerprint: str | None = None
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

    def __exit__(self, *error: object) -> None:
        with self._writer:
            metadata = {
                versions.VERSION_KEY: str(versions.PARQUET_VERSION),
                _BUNDLE_KEY: self.fingerprint or self.content_hash,
            }
            self._writer.add_key_value_metadata(metadata)


def read_fingerprint(path: Path) -> str:
    """Read the fingerprint in a file's footer. Refuse a file that is no bundle's, or too new."""
    with reading(path):
        metadata = pq.read_metadata(path).metadata or {}
    check_version(path, versions.parquet_version(metadata))
    if _BUNDLE_KEY.encode() not in metadata:
        raise TokenloomError(f"{path} is not part of a bundle. Save or build the bundle again.")
    return str(metadata[_BUNDLE_KEY.encode()].decode())


def check_version(path: Path, version: object) -> None:
    versions.check_version(path, version, versions.PARQUET_VERSION, "make the bundle again")


@dataclass(frozen=True)
class RowGroup:
    """A handle to one row group of a bundle's file, which any thread or worker can read."""

    path: Path
    fingerprint: str
    number: int

    def read(self, schema: pa.Schema) -> pa.Table:
        with reading(self.path):
            status = self.path.stat()
            footer = _footer(self.path, self.fingerprint, (status.st_size, status.st_mtime_ns))
            with pq.ParquetFile(self.path, metadata=footer, pre_buffer=False) as file:
                group = file.read_row_group(self.number, schema.names, use_threads=False)
        return _conformed(group, schema)


def _conformed(group: pa.Table, schema: pa.Schema) -> pa.Table:
    """Give a row group the schema, with nulls in the columns that an older bundle lacks."""
    for name in LATER_COLUMNS:
        if name in schema.names and name not in group.column_names:
            group = group.append_column(name, pa.nulls(len(group), schema.field(name).type))
    return pa.table(group.columns, schema=schema)


@lru_cache(maxsize=2)
def _footer(path: Path, fingerprint: str, stamp: tuple[int, int]) -> pq.FileMetaData:
    """Read the footer once for all row groups, since it grows with the file."""
    footer = pq.read_metadata(path)
    if (footer.metadata or {}).get(_BUNDLE_KEY.encode()) != fingerprint.encode():
        raise TokenloomError(f"{path} was replaced while it was being read. Run this again.")
    return footer


def read_table(path: Path, schema: pa.Schema) -> pa.Table:
    """Read the columns of `schema`, with a chunk for each row group."""
    with reading(path), pq.ParquetFile(path, pre_buffer=False) as file:
        groups = (file.read_row_group(n, schema.names) for n in range(file.num_row_groups))
        tables = [_conformed(group, schema) for group in groups]
    return pa.concat_tables([schema.empty_table(), *tables])


def row_group_handles(path: Path) -> list[RowGroup]:
    fingerprint, total = read_fingerprint(path), pq.read_metadata(path).num_row_groups
    return [RowGroup(path.absolute(), fingerprint, number) for number in range(total)]
