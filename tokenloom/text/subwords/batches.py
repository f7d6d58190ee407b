"""The plain path: the library encodes whole texts, and their normalised views."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, pairwise
from operator import attrgetter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from tokenizers import Tokenizer

from tokenloom.support.arrays import Ints, offsets_of
from tokenloom.support.errors import TokenloomError
from tokenloom.text.cleaned import Cleaned
from tokenloom.text.segmenting.utf8 import strings_between
from tokenloom.text.subwords.parts import as_in_view, copy_of, normalises_locally, steps
from tokenloom.text.subwords.tokenizer import View

_PLAIN_ASCII = "\t\n" + "".join(map(chr, range(0x20, 0x7F)))


@dataclass(frozen=True, eq=False)
class Spans:
    """As `Pieces`, before any special token is added."""

    offsets: Ints
    ids: Ints
    starts: Ints
    ends: Ints
    view: View | None = None

    def spread(self, offsets: Ints, own: NDArray[np.bool_]) -> "Spans":
        """With zeros wherever `own` is false."""

        def spread(values: Ints) -> Ints:
            wider = np.zeros(len(own), np.int32)
            wider[own] = values
            return wider

        view = self.view and View(self.view.texts, spread(self.view.starts), spread(self.view.ends))
        return Spans(offsets, spread(self.ids), spread(self.starts), spread(self.ends), view)


def as_documents(texts: pa.LargeStringArray) -> Cleaned:
    return Cleaned(pa.table({"cleaned": texts}))


class BatchEncoder:
    def __init__(self, tokenizer: Tokenizer, source: str) -> None:
        self.tokenizer, self._source = tokenizer, source
        self._normalizer = tokenizer.normalizer if steps(tokenizer.normalizer) else None
        # Tokens that are cut out of a text before the rest of it is normalised.
        self._literals = {
            token: added.content
            for token, added in tokenizer.get_added_tokens_decoder().items()
            if not added.normalized and not (added.special and tokenizer.encode_special_tokens)
        }
        self._shifts = bool(self._normalizer) and self._library_shifts()

    @property
    def normalises(self) -> bool:
        return self._normalizer is not None

    def encode(self, texts: pa.LargeStringArray, with_view: bool) -> Spans:
        spans = self.spans(texts.to_pylist())
        return self.viewed(texts, spans) if with_view else spans

    def spans(self, texts: list[str]) -> Spans:
        spans = self._run(self.tokenizer, texts)
        if self._shifts:
            for number, text in enumerate(texts):
                self._undo_shift(text, _one(spans, number))
        return spans

    def viewed(self, texts: pa.LargeStringArray, spans: Spans) -> Spans:
        """A view is encoded again, with no normalizer, unless its characters kept their places."""
        if self._normalizer is None:
            return spans
        views, awkward = self._by_character(texts, spans)
        starts, ends = spans.starts.copy(), spans.ends.copy()
        numbers = np.flatnonzero(awkward).tolist()
        own_texts = dict(zip(numbers, texts.filter(awkward).to_pylist(), strict=True))
        own_views = {n: self._view_of(text, _one(spans, n)) for n, text in own_texts.items()}
        changed = [n for n in numbers if own_views[n] != own_texts[n]]
        again = self._run(self._without_normalizer, [own_views[n] for n in changed])
        expected = replace(spans, ids=self._ids_in_view[spans.ids])
        for place, number in enumerate(changed):
            own, found = _one(spans, number), _one(again, place)
            # They differ when normalising spells a literal token.
            if not np.array_equal(_one(expected, number).ids, found.ids):
                own_views[number], found = self._view_by_piece(own_texts[number], own)
            at = slice(*spans.offsets[number : number + 2])
            starts[at], ends[at] = found.starts, found.ends
        views = pc.replace_with_mask(views, awkward, pa.array(own_views.values(), views.type))
        return replace(spans, view=View(views, starts, ends))

    def _run(self, tokenizer: Tokenizer, texts: list[str]) -> Spans:
        try:
            encodings = tokenizer.encode_batch(texts, add_special_tokens=False)
        except Exception as error:  # the library raises nothing narrower
            raise TokenloomError(f"{self._source} cannot encode a document.", str(error)) from None
        offsets = offsets_of(np.fromiter(map(len, encodings), np.int64, len(encodings)))
        count, joined = offsets[-1], chain.from_iterable
        ids = np.fromiter(joined(map(attrgetter("ids"), encodings)), np.int32, count)
        edges = np.fromiter(joined(joined(map(attrgetter("offsets"), encodings))), np.int32)
        return Spans(offsets, ids, edges[::2], edges[1::2])

    @cached_property
    def _without_normalizer(self) -> Tokenizer:
        return copy_of(self.tokenizer, normalising=False)

    @cached_property
    def _ids_in_view(self) -> Ints:
        """An added token that normalising respells can have another id there."""
        ids = np.arange(max(self.tokenizer.get_vocab().values()) + 1, dtype=np.int32)
        for token, added in self.tokenizer.get_added_tokens_decoder().items():
            spelled = as_in_view(added, self.tokenizer).content
            if (in_view := self._without_normalizer.token_to_id(spelled)) is not None:
                ids[token] = in_view
        return ids

    @cached_property
    def _ascii_table(self) -> NDArray[np.uint8] | None:
        """What each byte of plain ASCII becomes, if each becomes one."""
        mapped = list(map(self._normalised, _PLAIN_ASCII))
        if not normalises_locally(self.tokenizer) or any(len(c.encode()) != 1 for c in mapped):
            return None
        table = bytes.maketrans(_PLAIN_ASCII.encode(), "".join(mapped).encode())
        return np.frombuffer(table, np.uint8)

    def _by_character(
        self, texts: pa.LargeStringArray, spans: Spans
    ) -> tuple[pa.LargeStringArray, NDArray[np.bool_]]:
        """The views of texts in plain ASCII, and which texts are not that simple."""
        if self._ascii_table is None:
            return texts, np.ones(len(texts), np.bool_)
        awkward = np.array(pc.match_substring_regex(texts, r"[^\t\n -~]"), np.bool_)
        literals = np.flatnonzero(np.isin(spans.ids, list(self._literals)))
        awkward[spans.offsets.searchsorted(literals, "right") - 1] = True
        documents = as_documents(texts)
        return strings_between(self._ascii_table[documents.utf8], documents.byte_offsets), awkward

    def _normalised(self, text: str) -> str:
        return self._normalizer.normalize_str(text) if self._normalizer and text else text

    def _spelled_out(self, text: str, own: Spans) -> Iterator[tuple[int, int, int]]:
        """The place among the pieces, and the span, of each literal token."""
        if self._literals.keys().isdisjoint(own.ids.tolist()):
            return
        for place in np.flatnonzero(np.isin(own.ids, list(self._literals))).tolist():
            start, end = int(own.starts[place]), int(own.ends[place])
            if text[start:end].strip() == self._literals[own.ids[place]].strip():
                yield place, start, end

    def _view_of(self, text: str, own: Spans) -> str:
        parts, done = [], 0
        for _, start, end in self._spelled_out(text, own):
            parts += [self._normalised(text[done:start]), text[start:end]]
            done = end
        return "".join([*parts, self._normalised(text[done:])])

    def _view_by_piece(self, text: str, own: Spans) -> tuple[str, Spans]:
        edges = np.unique(np.concatenate([[0, len(text)], own.starts, own.ends]))
        literal = {start for _, start, _ in self._spelled_out(text, own)}
        parts = [
            text[start:end] if start in literal else self._normalised(text[start:end])
            for start, end in pairwise(edges.tolist())
        ]
        moved = offsets_of(np.array(list(map(len, parts)), np.int64))
        starts, ends = (moved[edges.searchsorted(each)] for each in (own.starts, own.ends))
        return "".join(parts), replace(own, starts=starts, ends=ends)

    def _library_shifts(self) -> bool:
        """SentencePiece's normalizer loses count of the characters that it deletes first."""
        if not any(step["type"] == "Precompiled" for step in steps(self._normalizer)):
            return False
        ends = self._run(self.tokenizer, ["\x01a"]).ends
        return self._normalised("\x01a") == self._normalised("a") and ends[-1:].tolist() == [1]

    def _undo_shift(self, text: str, own: Spans) -> None:
        """Each stretch between literal tokens is normalised, and so shifted, by itself."""
        literals = [(-1, 0, 0), *self._spelled_out(text, own), (len(own.ids), len(text), 0)]
        for (before, _, start), (after, end, _) in pairwise(literals):
            kept = start
            while kept < end and not self._normalised(text[kept]):
                kept += 1
            if kept > start:
                own.starts[before + 1 : after] += kept - start
                own.ends[before + 1 : after] += kept - start


def _one(spans: Spans, number: int) -> Spans:
    """The pieces of one text, sharing memory with `spans`."""
    at = slice(spans.offsets[number], spans.offsets[number + 1])
    return Spans(spans.offsets[:0], spans.ids[at], spans.starts[at], spans.ends[at])
