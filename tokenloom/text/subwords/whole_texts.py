"""Encoding whole texts with a Hugging Face tokenizer."""

import json
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from itertools import chain, pairwise
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from tokenizers import AddedToken, Tokenizer

from tokenloom.support.arrays import Ints, offsets_of
from tokenloom.support.errors import TokenloomError
from tokenloom.text.subwords.tokenizer import NormalisedView, PieceSpans
from tokenloom.text.utf8 import Texts, lengths_of, matches, strings_between

_LOCAL_NORMALIZERS = {
    *("BertNormalizer", "Lowercase", "StripAccents", "Precompiled"),
    *("NFC", "NFD", "NFKC", "NFKD"),
}

ADDED_TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
_PLAIN_ASCII = "\t\n" + "".join(map(chr, range(0x20, 0x7F)))


class WholeTextEncoder:
    """Hands whole texts to the library. This works for every tokenizer."""

    def __init__(self, tokenizer: Tokenizer, source: str) -> None:
        self.tokenizer, self.source = tokenizer, source
        self._normalizer = tokenizer.normalizer if steps_of(tokenizer.normalizer) else None
        # Tokens that are cut out of a text before the rest of it is normalised.
        self._literals = {
            token: added.content
            for token, added in tokenizer.get_added_tokens_decoder().items()
            if not added.normalized and not (added.special and tokenizer.encode_special_tokens)
        }
        self.normalises = self._normalizer is not None
        self._shifts = self.normalises and self._library_shifts()

    def encode(self, texts: pa.LargeStringArray, with_view: bool) -> PieceSpans:
        spans = self.spans(texts.to_pylist())
        return self.with_view_spans(texts, spans) if with_view else spans

    def spans(self, texts: list[str]) -> PieceSpans:
        spans = self._run(self.tokenizer, texts)
        if self._shifts:
            for number, text in enumerate(texts):
                self._undo_shift(text, _spans_of_text(spans, number))
        return spans

    def with_view_spans(self, texts: pa.LargeStringArray, spans: PieceSpans) -> PieceSpans:
        """Add the normalised texts, and each piece's span in them.

        A view is encoded again, with no normalizer, unless its characters kept their positions.
        """
        if self._normalizer is None:
            return spans
        views, is_complex = self._by_character(texts, spans)
        starts, ends = spans.starts.copy(), spans.ends.copy()
        numbers = np.flatnonzero(is_complex).tolist()
        own_texts = dict(zip(numbers, texts.filter(is_complex).to_pylist(), strict=True))
        own_views = {
            n: self._view_of(text, _spans_of_text(spans, n)) for n, text in own_texts.items()
        }
        changed = [n for n in numbers if own_views[n] != own_texts[n]]
        again = self._run(self._without_normalizer, [own_views[n] for n in changed])
        expected = replace(spans, ids=self._ids_in_view(spans.ids))
        for index, number in enumerate(changed):
            own, found = _spans_of_text(spans, number), _spans_of_text(again, index)
            # They differ when normalising spells a literal token.
            if not np.array_equal(_spans_of_text(expected, number).ids, found.ids):
                own_views[number], found = self._view_by_piece(own_texts[number], own)
            at = slice(*spans.offsets[number : number + 2])
            starts[at], ends[at] = found.starts, found.ends
        views = pc.replace_with_mask(views, is_complex, pa.array(own_views.values(), views.type))
        return replace(spans, view=NormalisedView(views, starts, ends))

    def _run(self, tokenizer: Tokenizer, texts: list[str]) -> PieceSpans:
        try:
            encodings = tokenizer.encode_batch(texts, add_special_tokens=False)
        except Exception as error:  # the library raises nothing narrower
            raise TokenloomError(f"{self.source} cannot encode a document.", str(error)) from None
        offsets = offsets_of(lengths_of(encodings))
        count, joined = offsets[-1], chain.from_iterable
        ids = np.fromiter(joined(map(attrgetter("ids"), encodings)), np.int32, count)
        edges = np.fromiter(joined(joined(map(attrgetter("offsets"), encodings))), np.int32)
        return PieceSpans(offsets, ids, edges[::2], edges[1::2])

    @cached_property
    def _without_normalizer(self) -> Tokenizer:
        return copy_of(self.tokenizer, normalising=False)

    def _ids_in_view(self, ids: Ints) -> Ints:
        """Give each piece's id in the view: an added token that is respelled may have another."""
        in_view = ids.copy()
        for token, other in self._respelled_ids.items():
            in_view[ids == token] = other
        return in_view

    @cached_property
    def _respelled_ids(self) -> dict[int, int]:
        ids = {}
        for token, added in self.tokenizer.get_added_tokens_decoder().items():
            spelled = _as_in_view(added, self.tokenizer).content
            if (in_view := self._without_normalizer.token_to_id(spelled)) not in (None, token):
                ids[token] = in_view
        return ids

    @cached_property
    def _ascii_rule(self) -> tuple[NDArray[np.uint8], str] | None:
        """What each byte of plain ASCII becomes if each stays one, and what a space becomes."""
        mapped = dict(zip(_PLAIN_ASCII, map(self._normalised, _PLAIN_ASCII), strict=True))
        space, mapped[" "] = mapped[" "], " "
        if not normalises_locally(self.tokenizer) or len(space) != 1:
            return None
        if any(len(each.encode()) != 1 for each in mapped.values()):
            return None
        if space != " " and list(mapped.values()).count(" ") > 1:
            return None
        table = bytes.maketrans(_PLAIN_ASCII.encode(), "".join(mapped.values()).encode())
        return np.frombuffer(table, np.uint8), space

    def ascii_view(self, texts: pa.LargeStringArray) -> pa.LargeStringArray | None:
        """Normalise texts of plain ASCII, or return None if that would move their characters."""
        if self._ascii_rule is None:
            return None
        (table, space), documents = self._ascii_rule, Texts(texts)
        views = strings_between(table.take(documents.utf8), documents.byte_offsets)
        return views if space == " " else pc.replace_substring(views, " ", space)

    def _by_character(
        self, texts: pa.LargeStringArray, spans: PieceSpans
    ) -> tuple[pa.LargeStringArray, NDArray[np.bool_]]:
        """Normalise plain ASCII byte by byte, and flag the texts that are not that simple."""
        if (views := self.ascii_view(texts)) is None:
            return texts, np.ones(len(texts), np.bool_)
        is_complex = matches(texts, r"[^\t\n -~]")
        literals = np.flatnonzero(np.isin(spans.ids, list(self._literals)))
        is_complex[spans.offsets.searchsorted(literals, "right") - 1] = True
        return views, is_complex

    def _normalised(self, text: str) -> str:
        return self._normalizer.normalize_str(text) if self._normalizer and text else text

    def _spelled_out(self, text: str, own: PieceSpans) -> Iterator[tuple[int, int, int]]:
        """Yield the index among the pieces, and the span, of each literal token."""
        if self._literals.keys().isdisjoint(own.ids.tolist()):
            return
        for index in np.flatnonzero(np.isin(own.ids, list(self._literals))).tolist():
            start, end = int(own.starts[index]), int(own.ends[index])
            if text[start:end].strip() == self._literals[own.ids[index]].strip():
                yield index, start, end

    def _view_of(self, text: str, own: PieceSpans) -> str:
        parts, done = [], 0
        for _, start, end in self._spelled_out(text, own):
            parts += [self._normalised(text[done:start]), text[start:end]]
            done = end
        return "".join([*parts, self._normalised(text[done:])])

    def _view_by_piece(self, text: str, own: PieceSpans) -> tuple[str, PieceSpans]:
        edges = np.unique(np.concatenate([[0, len(text)], own.starts, own.ends]))
        literal = {start for _, start, _ in self._spelled_out(text, own)}
        parts = [
            text[start:end] if start in literal else self._normalised(text[start:end])
            for start, end in pairwise(edges.tolist())
        ]
        moved = offsets_of(lengths_of(parts))
        starts, ends = (moved[edges.searchsorted(each)] for each in (own.starts, own.ends))
        return "".join(parts), replace(own, starts=starts, ends=ends)

    def _library_shifts(self) -> bool:
        """Test for a fault of SentencePiece's normalizer: it loses count of leading deletions."""
        if not any(step["type"] == "Precompiled" for step in steps_of(self._normalizer)):
            return False
        ends = self._run(self.tokenizer, ["\x01a"]).ends
        return self._normalised("\x01a") == self._normalised("a") and ends[-1:].tolist() == [1]

    def _undo_shift(self, text: str, own: PieceSpans) -> None:
        """Correct that fault in each stretch between literal tokens, which is shifted by itself."""
        literals = [(-1, 0, 0), *self._spelled_out(text, own), (len(own.ids), len(text), 0)]
        for (before, _, start), (after, end, _) in pairwise(literals):
            kept = start
            while kept < end and not self._normalised(text[kept]):
                kept += 1
            if kept > start:
                own.starts[before + 1 : after] += kept - start
                own.ends[before + 1 : after] += kept - start


def _spans_of_text(spans: PieceSpans, number: int) -> PieceSpans:
    """Slice out the pieces of one text, sharing memory with `spans`."""
    at = slice(spans.offsets[number], spans.offsets[number + 1])
    return PieceSpans(spans.offsets[:0], spans.ids[at], spans.starts[at], spans.ends[at])


def copy_of(tokenizer: Tokenizer, *, normalising: bool = True) -> Tokenizer:
    """Copy a tokenizer without truncation, padding or dropout. The large model is shared."""
    model = tokenizer.model
    if getattr(model, "dropout", None):
        model = deepcopy(model)
        model.dropout = None
    copy = Tokenizer(model)
    copy.normalizer = tokenizer.normalizer if normalising else None
    copy.pre_tokenizer, copy.decoder = tokenizer.pre_tokenizer, tokenizer.decoder
    copy.post_processor = tokenizer.post_processor
    copy.encode_special_tokens = tokenizer.encode_special_tokens
    added = tokenizer.get_added_tokens_decoder()
    tokens = [added[token] for token in sorted(added)]
    copy.add_tokens(tokens if normalising else [_as_in_view(each, tokenizer) for each in tokens])
    return copy


def _as_in_view(token: AddedToken, tokenizer: Tokenizer) -> AddedToken:
    """Respell an added token as the normalised text has it."""
    if not (token.normalized and tokenizer.normalizer):
        return token
    content = tokenizer.normalizer.normalize_str(token.content) or token.content
    return AddedToken(content, **{flag: getattr(token, flag) for flag in ADDED_TOKEN_FLAGS})


def steps_of(part: Any) -> list[dict[str, Any]]:
    """List the settings of each step of a normalizer, pre-tokenizer or post-processor."""
    return [] if part is None else list(_flattened(json.loads(part.__getstate__())))


def normalises_locally(tokenizer: Tokenizer) -> bool:
    """Tell whether the normalizer changes each character without looking past white space."""
    return all(
        step["type"] in _LOCAL_NORMALIZERS or step.get("pattern") == {"String": " "}
        for step in steps_of(tokenizer.normalizer)
    )


def _flattened(step: dict[str, Any]) -> Iterator[dict[str, Any]]:
    if step["type"] != "Sequence":
        yield step
        return
    for inner in next(value for value in step.values() if isinstance(value, list)):
        yield from _flattened(inner)
