"""The encoders of subwords and of words, which the two passes drive alike.

`tokenize` runs on any thread or worker. It returns a batch's tokens with provisional ids, and a
table whose row n counts id n in the training documents. `add_counts` adds up those tables. `finish`
then chooses the vocabulary, and maps the provisional ids to the final ones.
"""

from collections.abc import Iterator
from itertools import repeat

import numpy as np
import pyarrow as pa
import regex

from tokenloom.io.spill import Column, SpillStore
from tokenloom.support.arrays import POSITIONS, Ints, Mask, Ragged, offsets_of
from tokenloom.support.errors import TokenloomError
from tokenloom.text.cleaned import Cleaned
from tokenloom.text.config import PreprocessConfiguration, records
from tokenloom.text.encoded import FLAGS, SCHEMAS
from tokenloom.text.segmenting import Words, split_words
from tokenloom.text.subword_options import SubwordOptions
from tokenloom.text.subwords.loading import load_tokenizer
from tokenloom.text.subwords.tokenizer import PieceSpans, SubwordTokenizer
from tokenloom.text.vocabulary import Vocabulary, choose_vocabulary, count_training

_FEWEST_TO_MERGE = 1 << 18
# Accents, and the vowels and final consonants of a decomposed Korean syllable.
_ATTACHED = regex.compile(r"[\p{M}\uff9e\uff9f\p{HST=V}\p{HST=T}]")
_FIRST_ATTACHED = 0x300
_SAME_ROLE = {"bos": "cls", "cls": "bos", "eos": "sep", "sep": "eos"}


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
        self._tokenizer = tokenizer = load_tokenizer(options.source, options.format)
        self._spare_memory = spare_memory
        self._native = options.mode == "tokenizer_native"
        self._strings = pa.array(tokenizer.pieces, pa.large_string())
        self._counts = np.zeros(len(tokenizer), np.int64)
        self.learns = vocab is None and not self._native
        self.fingerprint, unknown = tokenizer.fingerprint, tokenizer.special_tokens.get("unk")
        names = ("source", "format", "fingerprint", "special_tokens")
        self.description = {name: getattr(tokenizer, name) for name in names} | {
            "vocabulary_size": len(tokenizer),
            "unknown_piece": None if unknown is None else tokenizer.pieces[unknown],
        }
        if self._native and (found := next(_differences(vocab, tokenizer), None)):
            raise TokenloomError(
                f"The supplied vocabulary is not that of {tokenizer.source}: {found}. Leave vocab "
                'out, or set mode to "bundle_reindexed" to use ids of your own.'
            )

    def tokenize(self, documents: Cleaned, is_training: Mask) -> tuple[pa.Table, pa.Table]:
        """Cut the cleaned texts into subwords, with their cleaned and raw spans. Thread-safe."""
        options = self._options
        pieces = self._tokenizer._encode(
            documents.texts,
            add_special_tokens=options.add_special_tokens,
            split_special_tokens=options.split_special_tokens,
            with_view=options.apply_tokenization_view,
            spare_memory=self._spare_memory,
        )
        raw = documents.raw_spans(pieces.starts, _with_accents(documents, pieces), pieces.offsets)
        raw[np.flatnonzero(pieces.is_added)] = 0
        columns = _as_lists(pieces.offsets, pieces.ids, pieces.starts, pieces.ends, *raw.T)
        columns += _as_lists(pieces.offsets, pieces.type_ids, pieces.is_added, kind=FLAGS)
        # Last come the texts as the tokenizer normalises them, and the pieces' spans in those.
        if not options.apply_tokenization_view:
            columns += [pa.nulls(len(documents), t) for t in SCHEMAS[self.level].types[-3:]]
        elif view := pieces.view:
            columns += [view.texts, *_as_lists(pieces.offsets, view.starts, view.ends)]
        else:  # it changed nothing
            columns += [documents.texts, *columns[1:3]]
        counts = count_training(Ragged(pieces.ids, pieces.offsets), is_training, len(self._strings))
        return pa.table(columns, schema=SCHEMAS[self.level]), pa.table({"count": counts})

    def add_counts(self, counts: pa.Table) -> None:
        self._counts += counts["count"].to_numpy()

    def finish(self) -> tuple[Vocabulary, Iterator[Ints | None]]:
        """Return the vocabulary, and each batch's map to the final ids: None if they stay."""
        if not self._native:
            vocabulary, ids = choose_vocabulary(
                self._config, self.level, self._respelled(), self._counts, self._supplied
            )
            return vocabulary, repeat(ids)
        own = Vocabulary(self._tokenizer.pieces, self._counts, self._tokenizer.special_tokens)
        return own if self._supplied is None else self._supplied, repeat(None)

    def _respelled(self) -> pa.Array:
        """List the pieces, with the tokenizer's special tokens spelled as the bundle's own are.

        So `<s>`, or else `[CLS]`, gets the id of the bundle's "bos". The unknown piece stays apart
        from the bundle's "unk", which stands for rare pieces.
        """
        pieces, own = list(self._tokenizer.pieces), self._tokenizer.special_tokens
        spellings = dict(self._config.special_tokens)
        if given := self._supplied:
            spellings = {r: given.id_to_token_strings[n] for r, n in given.special_tokens.items()}
        taken = set(pieces)
        for role, spelling in spellings.items():
            other = _SAME_ROLE.get(role, role)
            token = own.get(role, None if other in spellings else own.get(other))
            if token is None or role == "unk" or spelling in taken:
                continue
            # A supplied vocabulary that lists the piece itself keeps that id for it.
            if pieces[token] in taken and not (given and pieces[token] in given.token_to_id_map):
                pieces[token] = spelling
        return pa.array(pieces, pa.large_string())


def _with_accents(documents: Cleaned, pieces: PieceSpans) -> Ints:
    """Move each piece's end past the accents after it that no piece covers.

    A normalizer that composes or strips an accent leaves it out of the library's offsets.
    """
    points = documents.code_points()
    if points.max(initial=0) < _FIRST_ATTACHED:
        return pieces.ends
    attached = np.zeros(points.max() + 1, np.bool_)
    present = np.flatnonzero(np.bincount(points))
    attached[present] = [bool(_ATTACHED.match(chr(point))) for point in present.tolist()]
    if not attached.any():
        return pieces.ends
    origins = offsets_of(documents.lengths)
    starts, ends = (
        Ragged(e, pieces.offsets).shifted(origins) for e in (pieces.starts, pieces.ends)
    )
    size = len(points) + 1
    covered = np.cumsum(np.bincount(starts, minlength=size) - np.bincount(ends, minlength=size)) > 0
    left_out = np.append(attached[points], False) & ~covered
    left_out[origins] = False
    moved, stops = np.flatnonzero(left_out[ends] & (starts < ends)), np.flatnonzero(~left_out)
    longer = pieces.ends.copy()
    longer[moved] += stops[stops.searchsorted(ends[moved])] - ends[moved]
    return longer


def _differences(vocab: Vocabulary | None, tokenizer: SubwordTokenizer) -> Iterator[str]:
    if vocab is None:
        return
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
    fingerprint, description = "", None  # no tokenizer file: the settings alone decide the words

    def __init__(
        self, config: PreprocessConfiguration, vocab: Vocabulary | None, store: SpillStore
    ):
        self.learns = vocab is None
        self._config, self._supplied, self._store = config, vocab, store
        # The distinct words of the corpus, in the order in which they first appear.
        self._strings, self._counts = pa.array([], pa.large_string()), np.zeros(0, np.int64)
        self._numbers: list[Column] = []  # for each batch, its words' indices among those
        self._waiting: list[tuple[pa.Array, Ints]] = []

    def tokenize(self, documents: Cleaned, is_training: Mask) -> tuple[pa.Table, pa.Table]:
        """Cut the cleaned texts into words, with their cleaned and raw spans. Thread-safe."""
        words = split_words(documents, self._config)
        tokens, strings = words.tokens.indices.to_numpy(), words.tokens.dictionary
        raw = documents.raw_spans(words.starts, words.ends, words.offsets)
        columns = _as_lists(words.offsets, tokens, words.starts, words.ends, *raw.T)
        for level in ("sentence", "paragraph"):
            columns.append(_first_words(self._config, documents, words, level))
        counts = count_training(Ragged(tokens, words.offsets), is_training, len(strings))
        counted = pa.table({"string": strings, "count": counts})
        return pa.table(columns, schema=SCHEMAS[self.level]), counted

    def add_counts(self, counts: pa.Table) -> None:
        self._waiting.append((counts["string"].combine_chunks(), counts["count"].to_numpy()))
        # A merge hashes the known strings again, so it waits for as many new ones.
        if sum(len(new) for new, _ in self._waiting) > len(self._strings) + _FEWEST_TO_MERGE:
            self._merge()

    def finish(self) -> tuple[Vocabulary, Iterator[Ints | None]]:
        """Return the vocabulary, and each batch's map from provisional ids to final ones."""
        if self._waiting:
            self._merge()
        vocabulary, ids = choose_vocabulary(
            self._config, self.level, self._strings, self._counts, self._supplied
        )
        return vocabulary, (ids[numbers[:]] for numbers in self._numbers)

    def _merge(self) -> None:
        """Add the waiting batches' words and counts to those of the corpus."""
        waiting, self._waiting, known = self._waiting, [], len(self._strings)
        # Strings are numbered as they first appear, so the known ones keep their numbers.
        encoded = pa.concat_arrays([self._strings, *(s for s, _ in waiting)]).dictionary_encode()
        self._strings = encoded.dictionary
        self._counts = np.pad(self._counts, (0, len(self._strings) - known))
        for strings, counts in waiting:
            numbers = encoded.indices.slice(known, len(strings)).to_numpy()
            np.add.at(self._counts, numbers, counts)
            kept = self._store.keep(f"numbers-{len(self._numbers)}", numbers=numbers)
            self._numbers.append(kept["numbers"])
            known += len(strings)


Encoder = WordEncoder | SubwordEncoder


def new_encoder(
    config: PreprocessConfiguration, vocab: Vocabulary | None, store: SpillStore, spare_memory: int
) -> Encoder:
    if config.subword:
        return SubwordEncoder(config, config.subword, vocab, spare_memory)
    return WordEncoder(config, vocab, store)


def _as_lists(offsets: Ints, *columns: Ints, kind: pa.DataType = POSITIONS) -> list[pa.Array]:
    """Cut each flat column into a list for each document."""
    return [Ragged(column, offsets).to_arrow(kind) for column in columns]


def _first_words(
    config: PreprocessConfiguration, documents: Cleaned, words: Words, level: str
) -> pa.Array:
    """List the first word of each sentence or paragraph, by its index in the document.

    A break inside a word counts after it, and breaks with no word between them are one.
    """
    if not records(config, level):
        return pa.nulls(len(documents), POSITIONS)
    origins = offsets_of(documents.lengths + 1)
    starts = Ragged(words.starts, words.offsets).shifted(origins)
    opens = np.zeros(len(starts) + 1, np.bool_)
    opens[words.offsets] = True
    opens[starts.searchsorted(documents.lists(f"{level}_breaks").shifted(origins))] = True
    firsts = np.flatnonzero(opens[:-1])
    offsets = firsts.searchsorted(words.offsets)
    return Ragged(Ragged(firsts, offsets).shifted(-words.offsets), offsets).to_arrow()
