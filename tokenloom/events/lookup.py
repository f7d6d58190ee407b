"""The vocabulary: words and their tokens, and `lookup.parquet`."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tokenloom.events import stored


@dataclass(frozen=True)
class Lookup:
    """A word's place in `words` is its token. `UNK` is first, and has no training count."""

    words: tuple[str, ...]
    counts: tuple[int | None, ...] | None = None
    subjects: tuple[int | None, ...] | None = None  # training subjects that have each word

    def __len__(self) -> int:
        return len(self.words)

    def token(self, word: str) -> int:
        return self._tokens.get(word, 0)

    @cached_property
    def _tokens(self) -> dict[str, int]:
        return {word: token for token, word in enumerate(self.words)}

    def write_parquet(self, path: Path, tokenizer_fingerprint: str) -> None:
        columns = {
            "word": pa.array(self.words, pa.string()),
            "token": np.arange(len(self), dtype=np.uint32),
            "count": pa.array(self.counts or [None] * len(self), pa.int64()),
        }
        table = pa.table(columns, metadata=stored.marks(tokenizer_fingerprint))
        pq.write_table(table, path, compression="zstd")
