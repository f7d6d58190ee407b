"""What a bundle is made from: tables with a row per document, which slice, join and store alike."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from tokenloom.text.cleaned import CLEANING_SCHEMA, POSITIONS, Cleaned, Ints, Ragged, list_offsets
from tokenloom.text.config import PreprocessConfiguration
from tokenloom.text.vocabulary import Vocabulary

DOCUMENTS_SCHEMA = pa.schema(
    [("document_id", pa.string()), ("split", pa.string()), *CLEANING_SCHEMA]
)
SPAN_COLUMNS = ("starts", "ends", "raw_starts", "raw_ends")
# A sentence or paragraph is given by the position of its first word, or is null if not recorded.
WORDS_SCHEMA = pa.schema(
    dict.fromkeys(("tokens", *SPAN_COLUMNS, "sentence_starts", "paragraph_starts"), POSITIONS)
)


@dataclass(frozen=True, eq=False)
class Encoded:
    """`tokens` holds a table for each level that is not derived from the cleaned text alone."""

    config: PreprocessConfiguration
    documents: Cleaned
    tokens: Mapping[str, pa.Table]
    vocabularies: Mapping[str, Vocabulary]

    def __len__(self) -> int:
        return len(self.documents)

    def lists(self, level: str, column: str) -> Ragged:
        return Ragged.from_arrow(self.tokens[level][column])

    def offsets(self, level: str) -> Ints:
        """Where each document's tokens start, then their number."""
        return list_offsets(self.tokens[level]["tokens"])

    def slice(self, start: int, end: int) -> "Encoded":
        documents = Cleaned(self.documents.table[start:end])
        tokens = {level: table[start:end] for level, table in self.tokens.items()}
        return replace(self, documents=documents, tokens=tokens)


def join(parts: Sequence[Encoded]) -> Encoded:
    """Parts that share their vocabularies, end to end."""
    documents = Cleaned(pa.concat_tables(part.documents.table for part in parts))
    tokens = {
        level: pa.concat_tables(part.tokens[level] for part in parts) for level in parts[0].tokens
    }
    return replace(parts[0], documents=documents, tokens=tokens)


def main_level(config: PreprocessConfiguration) -> str:
    """The level that a supplied vocabulary, the minimum frequency and chunk sizes apply to."""
    name = config.tokenizer_name
    return (
        {"byte": "byte", "char": "character"}.get(name, "word") if isinstance(name, str) else "word"
    )
