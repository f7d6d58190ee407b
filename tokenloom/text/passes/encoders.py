"""The encoders of subwords and of words, which the two passes drive alike.

`tokenize` gives a batch provisional ids, on any thread or worker. `add_counts` adds up the batches'
counts. `finish` then chooses the vocabulary, and maps the provisional ids to the final ones.
"""

from collections.abc import Iterator
from itertools import repeat
from typing import Any

import numpy as np
import pyarrow as pa

from tokenloom.io.spill import Column, SpillStore
from tokenloom.support.arrays import POSITIONS, Ints, Mask, Ragged, offsets_of
from tokenloom.support.errors import TokenloomError
from tokenloom.text.cleaned import Cleaned
from tokenloom.text.config import PreprocessConfiguration
from tokenloom.text.encoded import FLAGS, SCHEMAS
from tokenloom.text.passes.learning import BatchTokens, choose_vocabulary, count_training
from tokenloom.text.segmenting import Words, split_words
from tokenloom.text.subword_options import SubwordOptions
from tokenloom.text.subwords.loading import load_tokenizer
from tokenloom.text.subwords.tokenizer import Pieces, SubwordTokenizer
from tokenloom.text.vocabulary import Vocabulary

_FEWEST_TO_MERGE = 1 << 18


class SubwordEncoder:
    """Runs a subword tokenizer on each batch. Its ids are the provisional ones."""

    level = "subword"

    def __init__(
        self,
        config: PreprocessConfiguration,
        options: SubwordOptions,
        vocab: Vocabulary | None,
        spare_memory: int,
    ) -> None:
        if options.source is None:
            raise TokenloomError('subword needs a source, such as "core_bpe_en" or a file.')
        self._config, self._options, self._supplied = config, options, vocab
        self._tokenizer = load_tokenizer(options.source, options.format)
        self._spare_memory = spare_memory
        self._native = options.mode == "tokenizer_native"
        self._strings = pa.array(self._tokenizer.pieces, pa.large_string())
        self._counts = np.zeros(len(self._strings), np.int64)
        self.learns = vocab is None and not self._native
        if vocab is not None and self._native:
            _require_match(vocab, self._tokenizer)

    @property
    def fingerprint(self) -> str:
        return self._tokenizer.fingerprint

    @property
    def description(self) -> dict[str, Any]:
        names = ("source", "format", "fingerprint", "special_tokens")
        described = {name: getattr(self._tokenizer, name) for name in names}
        unknown = self._tokenizer.special_tokens.get("unk")
        return described | {
            "vocabulary_size": len(self._tokenizer),
            "unknown_piece": None if unknown is None else self._tokenizer.pieces[unknown],
        }

    def tokenize(self, documents: Cleaned, is_training: Mask) -> BatchTokens:
        """Cut the cleaned texts into subwords, with their cleaned and raw spans. Thread-safe."""
        options = self._options
        pieces = self._tokenizer._encode(
            documents.texts,
            add_special_tokens=options.add_special_tokens,
            split_special_tokens=options.split_special_tokens,
            with_view=options.apply_tokenization_view,
            spare_memory=self._spare_memory,
        )
        raw = documents.raw_spans(pieces.starts, pieces.ends, pieces.offsets)
        raw[np.flatnonzero(pieces.is_added)] = 0
        spans = (pieces.ids, pieces.starts, pieces.ends, *raw.T)
        columns = [Ragged(each, pieces.offsets).to_arrow() for each in spans]
        flags = (pieces.type_ids, pieces.is_added)
        columns += [Ragged(each, pieces.offsets).to_arrow(FLAGS) for each in flags]
        columns += self._view_columns(documents, pieces, columns[1:3])
        counts = count_training(Ragged(pieces.ids, pieces.offsets), is_training, len(self._strings))
        return BatchTokens(
            pa.table(columns, schema=SCHEMAS[self.level]), pa.table({"count": counts})
        )

    def add_counts(self, counts: pa.Table) -> None:
        self._counts += counts["count"].to_numpy()

    def finish(self) -> tuple[Vocabulary, Iterator[Ints | None]]:
        """Return the vocabulary, and each batch's map to the final ids: None if they stay."""
        if not self._native:
            vocabulary, ids = choose_vocabulary(
                self._config, self.level, self._strings, self._counts, self._supplied
            )
            return vocabulary, repeat(ids)
        own = Vocabulary(self._tokenizer.pieces, self._counts, self._tokenizer.special_tokens)
        return own if self._supplied is None else self._supplied, repeat(None)

    def _view_columns(
        self, documents: Cleaned, pieces: Pieces, spans: list[pa.Array]
    ) -> list[pa.Array]:
        if not self._options.apply_tokenization_view:
            return [
                pa.nulls(len(documents), kind) for kind in (pa.large_string(), POSITIONS, POSITIONS)
            ]
        if (view := pieces.view) is None:
            return [documents.texts, *spans]
        return [
            view.texts,
            *(Ragged(e, pieces.offsets).to_arrow() for e in (view.starts, view.ends)),
        ]


def _require_match(vocab: Vocabulary, tokenizer: SubwordTokenizer) -> None:
    if difference := next(_differences(vocab, tokenizer), None):
        raise TokenloomError(
            f"The supplied vocabulary is not that of {tokenizer.source}: {difference}. Leave vocab "
            'out, or set mode to "bundle_reindexed" to use ids of your own.'
        )


def _differences(vocab: Vocabulary, tokenizer: SubwordTokenizer) -> Iterator[str]:
    for token, (given, own) in enumerate(
        zip(vocab.id_to_token_strings, tokenizer.pieces, strict=False)
    ):
        if given != own:
            yield f"id {token} is {given!r}, where the tokenizer has {own!r}"
    if len(vocab) != len(tokenizer):
        yield f"it has {len(vocab):,} strings, where the tokenizer has {len(tokenizer):,}"
    for name in tokenizer.special_tokens | vocab.special_tokens:
        given_id, own_id = vocab.special_tokens.get(name), tokenizer.special_tokens.get(name)
        if given_id != own_id:
            yield f'its special token "{name}" is {given_id}, where the tokenizer has {own_id}'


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
