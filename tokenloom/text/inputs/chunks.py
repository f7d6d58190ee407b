"""Cutting documents into chunks of whole sentences that fit a token budget.

A text's tokens are not the sum of its parts': GPT-2 cuts "Hypoxemia" at the start of a chunk in
another way than after a space. So sentences are packed by an estimate, and each chunk is then
counted on its own, as a model will get it, and packed again if it is over.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.support.arrays import Ints, Mask, Ragged, changes, offsets_of, ranges
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError
from tokenloom.text.bundles.bundle import (
    PreprocessBundle,
    in_split,
    main_level_of,
    origin_of,
    splits_of,
)
from tokenloom.text.bundles.corpus import (
    Units,
    find_units,
    without_edge_spaces,
)
from tokenloom.text.bundles.storage import own_tokenizer
from tokenloom.text.cleaned import Cleaned
from tokenloom.text.cleaning.steps import with_breaks
from tokenloom.text.config import main_level, records
from tokenloom.text.encoded import Encoded
from tokenloom.text.inputs.windows import whole_number
from tokenloom.text.subwords.loading import load_tokenizer
from tokenloom.text.subwords.tokenizer import SubwordTokenizer
from tokenloom.text.utf8 import strings_in_spans, word_edges

if TYPE_CHECKING:
    import polars as pl


class _Spans(NamedTuple):
    """Spans that do not overlap, in order, in the characters of a batch's texts laid end to end."""

    starts: Ints
    ends: Ints

    def take(self, which: Ints | Mask) -> "_Spans":
        return _Spans(self.starts[which], self.ends[which])


_Count = Callable[[_Spans], Ints]  # the tokens in each span, without special ones


def make_chunks(
    bundle: PreprocessBundle, max_tokens: int, *, split: str | None = None, tokenizer: Any = None
) -> "pl.DataFrame":
    """Cut each document into chunks of whole sentences, and return a row for each chunk.

    The columns are `document_id`, `split`, `raw_start`, `raw_end`, the cleaned `text`, its
    `token_count`, and `whole_sentences`. That is false for the parts of a sentence that alone
    passes the budget, which is cut between words.

    Args:
        bundle: A bundle that records sentences, as it does by default.
        max_tokens: The most tokens that a chunk's `text` may give, with the special ones.
        split: Takes only the documents of this split.
        tokenizer: What counts the tokens, as for `load_tokenizer`. By default, the bundle's own.

    >>> from tokenloom.text import preprocess_corpus
    >>> chunks = make_chunks(preprocess_corpus(["No fever. Has cough. Go home today."]), 4)
    >>> chunks.select("text", "token_count").rows()
    [('no fever has cough', 4), ('go home today', 3)]
    """
    import polars as pl

    source = origin_of(main_level_of(bundle)).source
    if not records(source.config, "sentence"):
        raise TokenloomError(
            "The bundle has no sentences. Build it with record_sentence_offsets: true."
        )
    in_split(source, split)  # refuses an unknown split before any work
    counter, added = None, 0
    if tokenizer is not None or source.config.subword:
        counter = _own_tokenizer(source) if tokenizer is None else load_tokenizer(tokenizer)
        options = source.config.subword
        adds = tokenizer is not None or (options is not None and options.add_special_tokens)
        added = len(counter._template(adds).ids) - 1
    room = whole_number("max_tokens", max_tokens, added + 1) - added
    work = partial(_chunks_of_batch, counter, room, added, split)
    return pl.DataFrame(pa.concat_tables(Compute().stream(work, source.in_batches())))


def _own_tokenizer(source: Encoded) -> SubwordTokenizer:
    try:
        return own_tokenizer(source.config, source.tokenizer)
    except TokenloomError as error:
        raise TokenloomError(f"{error.shareable} Or give it as tokenizer.") from error


def _chunks_of_batch(
    tokenizer: SubwordTokenizer | None, room: int, added: int, split: str | None, batch: Encoded
) -> pa.Table:
    text = _Text(with_breaks(batch.documents, batch.config))
    count, splits = _counter(batch, text, tokenizer), splits_of(batch.config, batch.documents.table)
    parts = text.sentences()
    if split is not None:
        is_chosen = pc.equal(splits, split).fill_null(False).to_numpy(zero_copy_only=False)
        parts = parts.take(is_chosen[text.document_of(parts)])

    # What is too long as a sentence is packed as words, and what is too long as a word, by letter.
    wholes = _Spans(text.origins[:-1], text.origins[1:])
    found: list[tuple[Ints | Mask, ...]] = []
    for cut in (text.words_in, text.characters_in, None):
        chunks, counts = _pack(parts, wholes, room, count)
        fits = counts <= room
        found.append((*chunks.take(fits), counts[fits], np.full(fits.sum(), not found)))
        if fits.all():
            break
        if cut is None:
            raise TokenloomError(
                f"One character takes {counts.max() + added} tokens, with the special ones, and "
                f"max_tokens is {room + added}. Raise it."
            )
        wholes = chunks.take(~fits)
        parts = cut(wholes)

    columns = [np.concatenate(column) for column in zip(*found, strict=True)]
    order = columns[0].argsort()
    starts, ends, counts, is_whole = (column[order] for column in columns)
    chunks = _Spans(starts, ends)
    documents, raw = text.document_of(chunks), text.raw_spans(chunks)
    return pa.table(
        {
            "document_id": batch.documents.table["document_id"].take(documents),
            "split": splits.take(documents),
            "raw_start": raw[:, 0],
            "raw_end": raw[:, 1],
            "text": text.strings(chunks),
            "token_count": (counts + added).astype(np.int32),
            "whole_sentences": is_whole,
        }
    )


def _pack(parts: _Spans, wholes: _Spans, room: int, count: _Count) -> tuple[_Spans, Ints]:
    """Join neighbouring parts of each whole into chunks, and count each chunk's tokens.

    A chunk has over `room` tokens only if it is one part. Such a part shares no chunk.
    """
    opens = changes(wholes.starts.searchsorted(parts.starts, "right"))
    alone = count(parts)
    # After another part, it comes with the white space between them.
    later = count(_Spans(np.where(opens, parts.starts, np.roll(parts.ends, 1)), parts.ends))
    opens |= (alone > room) | np.roll(alone > room, 1)
    totals = offsets_of(later)
    bounds: Ints = np.flatnonzero(np.append(opens, True))
    firsts, stops, budgets = bounds[:-1], bounds[1:], np.full(len(bounds) - 1, room)
    done: list[Ints] = [np.zeros((3, 0), np.int64)]
    while len(firsts):
        firsts, stops = _fill(firsts, stops, budgets, alone, totals)
        counts = count(_Spans(parts.starts[firsts], parts.ends[stops - 1]))
        over = (counts > room) & (stops - firsts > 1)
        done.append(np.stack([firsts, stops, counts])[:, ~over])
        # A budget below the chunk's estimate is sure to cut it, so this loop ends.
        estimates = alone[firsts] + totals[stops] - totals[firsts + 1]
        budgets = np.minimum(estimates - 1, estimates * room // np.maximum(counts, 1))[over]
        firsts, stops = firsts[over], stops[over]
    chunks = np.hstack(done)
    firsts, stops, counts = chunks[:, chunks[0].argsort()]
    return _Spans(parts.starts[firsts], parts.ends[stops - 1]), counts


def _fill(firsts: Ints, stops: Ints, budgets: Ints, alone: Ints, totals: Ints) -> tuple[Ints, Ints]:
    """Cut each run of parts `first:stop` into the longest runs whose estimate is within its budget.

    A run's estimate is `alone` for its first part, and the growth of `totals` over the others.

    >>> runs = np.array([0]), np.array([3]), np.array([5])
    >>> [each.tolist() for each in _fill(*runs, np.array([3, 3, 3]), np.array([0, 2, 4, 6]))]
    [[0, 2], [2, 3]]
    """
    sizes = stops - firsts
    parts, budget = ranges(firsts, sizes), budgets.repeat(sizes)
    reach = totals.searchsorted(totals[parts + 1] + budget - alone[parts], "right") - 1
    lengths = np.clip(reach, parts + 1, stops.repeat(sizes)) - parts  # of a run that starts here
    steps, chosen, at = lengths.tolist(), [], 0
    while at < len(steps):
        chosen.append(at)
        at += steps[at]
    return parts[chosen], (parts + lengths)[chosen]


def _counter(batch: Encoded, text: "_Text", tokenizer: SubwordTokenizer | None) -> _Count:
    if tokenizer is None:
        units = find_units(batch, main_level(batch.config))
        starts = Ragged(units.starts, units.offsets).shifted(text.origins)
        return lambda spans: starts.searchsorted(spans.ends) - starts.searchsorted(spans.starts)
    options = batch.config.subword
    encode = partial(
        tokenizer._encode,
        add_special_tokens=False,
        split_special_tokens=bool(options and options.split_special_tokens),
    )
    return lambda spans: (
        np.diff(encode(text.strings(spans)).offsets) if len(spans.starts) else spans.starts
    )


@dataclass(frozen=True, eq=False)
class _Text:
    """The cleaned texts of a batch, laid end to end."""

    documents: Cleaned

    @cached_property
    def origins(self) -> Ints:
        return offsets_of(self.documents.lengths)

    @cached_property
    def _bytes_before(self) -> Ints:
        return self.documents.character_offsets()

    def document_of(self, spans: _Spans) -> Ints:
        return self.origins.searchsorted(spans.starts, "right") - 1

    def sentences(self) -> _Spans:
        breaks = self.documents.lists("sentence_breaks").shifted(self.origins)
        edges = np.union1d(self.origins, breaks)
        units = without_edge_spaces(self.documents, self._as_units(_Spans(edges[:-1], edges[1:])))
        starts, ends = (
            Ragged(edge, units.offsets).shifted(self.origins) for edge in (units.starts, units.ends)
        )
        return _Spans(starts, ends).take(starts < ends)

    def words_in(self, spans: _Spans) -> _Spans:
        # Two spans can touch, so each is followed here by one more position, which is no word.
        sizes = spans.ends - spans.starts + 1
        positions = ranges(spans.starts, sizes)
        is_space = self.documents.space_characters().take(positions, mode="clip")
        is_space[np.cumsum(sizes) - 1] = True
        edges = positions[word_edges(is_space)]
        return _Spans(edges[::2], edges[1::2])

    def characters_in(self, spans: _Spans) -> _Spans:
        starts = ranges(spans.starts, spans.ends - spans.starts)
        return _Spans(starts, starts + 1)

    def strings(self, spans: _Spans) -> pa.Array:
        edges = self._bytes_before[np.column_stack(spans).ravel()]
        return strings_in_spans(self.documents.utf8, edges)

    def raw_spans(self, spans: _Spans) -> Ints:
        units = self._as_units(spans)
        raw = self.documents.raw_spans(units.starts, units.ends, units.offsets)
        return self.documents.as_written(raw, units.offsets)

    def _as_units(self, spans: _Spans) -> Units:
        shifts = self.origins[self.document_of(spans)]
        offsets = spans.starts.searchsorted(self.origins)
        return Units(spans.starts - shifts, spans.ends - shifts, offsets)
