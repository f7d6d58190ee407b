"""The tables behind a bundle. Each has a row per document, so they slice, join and save alike."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from tokenloom.support.arrays import POSITIONS, Ragged, offsets_of
from tokenloom.text.cleaned import CLEANING_SCHEMA, Cleaned
from tokenloom.text.config import PreprocessConfiguration
from tokenloom.text.vocabulary import Vocabulary

CHARACTERS_PER_BATCH = 1 << 18

DOCUMENTS_SCHEMA = pa.schema(
    [("document_id", pa.string()), ("split", pa.string()), *CLEANING_SCHEMA]
)
FLAGS = pa.list_(pa.int8())
# Each column has a list per document: the tokens' ids, and their spans in the cleaned and raw text.
_TOKENS = dict.fromkeys(("tokens", "starts", "ends", "raw_starts", "raw_ends"), POSITIONS)
SCHEMAS = {
    # A sentence or paragraph is given by the position of its first word; null if not recorded.
    "word": pa.schema(_TOKENS | {"sentence_starts": POSITIONS, "paragraph_starts": POSITIONS}),
    # The view is the text as the tokenizer normalises it. Its columns are null if it is off.
    "subword": pa.schema(
        _TOKENS
        | {"type_ids": FLAGS, "is_added": FLAGS}
        | {"view": pa.large_string(), "view_starts": POSITIONS, "view_ends": POSITIONS}
    ),
}


@dataclass(frozen=True, eq=False)
class Encoded:
    """Some documents and their tokens.

    `tokens` has a table for words, subwords or both. Bytes and characters need none, since they
    follow from the cleaned text.
    """

    config: PreprocessConfiguration
    documents: Cleaned
    tokens: Mapping[str, pa.Table]
    vocabularies: Mapping[str, Vocabulary]
    tokenizer: Mapping[str, Any] | None = None  # describes the one that made the subwords

    def __len__(self) -> int:
        return len(self.documents)

    def lists(self, level: str, column: str) -> Ragged:
        return Ragged.from_arrow(self.tokens[level][column])

    def slice(self, start: int, end: int) -> "Encoded":
        documents = Cleaned(self.documents.table[start:end])
        tokens = {level: table[start:end] for level, table in self.tokens.items()}
        return replace(self, documents=documents, tokens=tokens)

    def in_batches(self) -> Iterator["Encoded"]:
        batch = offsets_of(self.documents.lengths + 1)[:-1] // CHARACTERS_PER_BATCH
        starts = np.flatnonzero(np.diff(batch, prepend=-1)).tolist() or [0]
        return map(self.slice, starts, [*starts[1:], len(self)])


def join(parts: Sequence[Encoded]) -> Encoded:
    """Concatenate parts that share their vocabularies."""
    documents = Cleaned(pa.concat_tables(part.documents.table for part in parts))
    tokens = {
        level: pa.concat_tables(part.tokens[level] for part in parts) for level in parts[0].tokens
    }
    return replace(parts[0], documents=documents, tokens=tokens)
