"""Tokenizing batches into subwords, and choosing their ids once the corpus is counted."""

from collections.abc import Iterator
from itertools import repeat
from typing import Any

import numpy as np
import pyarrow as pa

from tokenloom.support.arrays import POSITIONS, Ints, Mask, Ragged
from tokenloom.support.errors import TokenloomError
from tokenloom.text.cleaned import Cleaned
from tokenloom.text.config import PreprocessConfiguration
from tokenloom.text.encoded import FLAGS, SCHEMAS
from tokenloom.text.passes.learning import BatchTokens, choose_vocabulary, count_training
from tokenloom.text.subword_options import SubwordOptions
from tokenloom.text.subwords.loading import load_tokenizer
from tokenloom.text.subwords.tokenizer import Pieces, SubwordTokenizer
from tokenloom.text.vocabulary import Vocabulary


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
