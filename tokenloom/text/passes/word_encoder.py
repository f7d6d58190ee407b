"""Tokenizing batches into words, and choosing their ids once the corpus is counted."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tokenloom.io.spill import Column, SpillStore
from tokenloom.support.arrays import POSITIONS, Ints, Mask, Ragged, offsets_of
from tokenloom.text.cleaned import Cleaned
from tokenloom.text.config import PreprocessConfiguration
from tokenloom.text.encoded import SCHEMAS
from tokenloom.text.passes.learning import BatchTokens, choose_vocabulary, count_training
from tokenloom.text.segmenting import Words, split_words
from tokenloom.text.vocabulary import Vocabulary

_FEWEST_TO_MERGE = 1 << 18


class WordEncoder:
    """Splits each batch into words. A provisional id is an index into that batch's own words."""

    level = "word"
    fingerprint = ""  # no tokenizer file: the settings alone decide the words

    def __init__(
        self, config: PreprocessConfiguration, vocab: Vocabulary | None, store: SpillStore
    ):
        self.learns = vocab is None
        self._config, self._supplied = config, vocab
        self._counter = _WordCounter(store)

    def tokenize(self, documents: Cleaned, is_training: Mask) -> BatchTokens:
        """Cut the cleaned texts into words, with their cleaned and raw spans. Thread-safe."""
        words = split_words(documents, self._config)
        tokens, strings = words.tokens.indices.to_numpy(), words.tokens.dictionary
        raw = documents.raw_spans(words.starts, words.ends, words.offsets)
        columns = [
            *(
                Ragged(each, words.offsets).to_arrow()
                for each in (tokens, words.starts, words.ends, *raw.T)
            ),
            *(
                _first_words(self._config, documents, words, level)
                for level in ("sentence", "paragraph")
            ),
        ]
        counts = count_training(Ragged(tokens, words.offsets), is_training, len(strings))
        counted = pa.table({"string": strings, "count": counts})
        return BatchTokens(pa.table(columns, schema=SCHEMAS[self.level]), counted)

    def add_counts(self, counts: pa.Table) -> None:
        self._counter.add(counts["string"].combine_chunks(), counts["count"].to_numpy())

    def finish(self) -> tuple[Vocabulary, Iterator[Ints | None]]:
        """Return the vocabulary, and each batch's map from provisional ids to final ones."""
        counter = self._counter
        counter.merge()
        vocabulary, ids = choose_vocabulary(
            self._config, self.level, counter.strings, counter.counts, self._supplied
        )
        return vocabulary, (ids[numbers[:]] for numbers in counter.numbers)


class _WordCounter:
    """Counts the distinct words of the corpus, and numbers them as they first appear.

    `numbers[b]` maps the provisional ids of batch b to those numbers.
    """

    def __init__(self, store: SpillStore) -> None:
        self.strings = pa.array([], pa.large_string())
        self.counts = np.zeros(0, np.int64)
        self.numbers: list[Column] = []
        self._store = store
        self._waiting: list[tuple[pa.Array, Ints]] = []

    def add(self, distinct: pa.Array, counts: Ints) -> None:
        self._waiting.append((distinct, counts))
        # A merge hashes the known strings again, so it waits for as many new ones.
        if sum(len(strings) for strings, _ in self._waiting) > len(self.strings) + _FEWEST_TO_MERGE:
            self.merge()

    def merge(self) -> None:
        waiting, self._waiting = self._waiting, []
        if not waiting:
            return
        known = len(self.strings)
        # Strings are numbered as they first appear, so the known ones keep their numbers.
        encoded = pa.concat_arrays([self.strings, *(s for s, _ in waiting)]).dictionary_encode()
        self.strings = encoded.dictionary
        self.counts = np.append(self.counts, np.zeros(len(self.strings) - known, np.int64))
        for strings, counts in waiting:
            numbers = encoded.indices.slice(known, len(strings)).to_numpy()
            np.add.at(self.counts, numbers, counts)
            kept = self._store.keep(f"numbers-{len(self.numbers)}", numbers=numbers)
            self.numbers.append(kept["numbers"])
            known += len(strings)


def _first_words(
    config: PreprocessConfiguration, documents: Cleaned, words: Words, level: str
) -> pa.Array:
    """List the first word of each sentence or paragraph, by its index in the document.

    A break inside a word counts after it, and breaks with no word between them are one.
    """
    if not getattr(config, f"record_{level}_offsets"):
        return pa.nulls(len(documents), POSITIONS)
    origins = offsets_of(documents.lengths + 1)
    starts = Ragged(words.starts, words.offsets).shifted(origins)
    opens = np.zeros(len(starts) + 1, np.bool_)
    opens[words.offsets] = True
    opens[starts.searchsorted(documents.lists(f"{level}_breaks").shifted(origins))] = True
    firsts = np.flatnonzero(opens[:-1])
    offsets = firsts.searchsorted(words.offsets)
    return Ragged(Ragged(firsts, offsets).shifted(-words.offsets), offsets).to_arrow()
