"""The stored corpora that notes come from."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.collated.parquet_input import opened
from tokenloom.support.errors import TokenloomError
from tokenloom.text import stored
from tokenloom.text.bundles.loading import read_manifest
from tokenloom.text.bundles.saving import VOCABULARY_SCHEMA

_COLUMNS = ["document_id", "subject_id", "time"]


@dataclass(frozen=True)
class NoteSource:
    """A corpus's `documents.parquet` and `subword.parquet`, whose rows correspond."""

    corpus: str
    documents: Path
    subwords: Path


def note_pieces(sources: Sequence[NoteSource]) -> list[str]:
    """The one subword vocabulary of these corpora, in the order of its ids."""
    if not sources:
        raise TokenloomError("notes lists no corpus. Name one, or leave notes out.")
    pieces = _pieces(sources[0])
    for source in sources[1:]:
        if _pieces(source) != pieces:
            raise TokenloomError(
                f'The corpora "{sources[0].corpus}" and "{source.corpus}" have different subword '
                "vocabularies, and a tokenizer has room for one. Give both the same subword "
                "source in native mode, or join them in one corpus."
            )
    return pieces


def read_headers(source: NoteSource) -> pa.Table:
    """Each document's id, subject and time."""
    with opened(source.documents) as file:
        if not set(_COLUMNS) <= set(file.schema_arrow.names):
            raise TokenloomError(
                f'The documents of the corpus "{source.corpus}" have no subjects and times. '
                "Give it a subject_column and a time_column."
            )
        return file.read(_COLUMNS)


def _pieces(source: NoteSource) -> list[str]:
    folder = source.subwords.parent
    if read_manifest(folder)["documents"] != stored.read_mark(source.documents):
        raise TokenloomError(
            f"{source.subwords} was not made from {source.documents}. Build the bundle again."
        )
    table = stored.read_table(folder / stored.VOCABULARY_FILE, VOCABULARY_SCHEMA)
    return list(table["piece"].filter(pc.equal(table["level"], "subword")).to_pylist())
