"""The adapter to Hugging Face `tokenizers`."""

import hashlib
import json
from collections.abc import Mapping
from functools import cached_property
from threading import Lock

import numpy as np
import pyarrow as pa
from tokenizers import Tokenizer, models

from tokenloom.support.arrays import offsets_of
from tokenloom.support.errors import TokenloomError
from tokenloom.text.subwords.batches import BatchEncoder, PieceSpans, copy_of, cuts_between_words
from tokenloom.text.subwords.distinct_words import CachedWordEncoder
from tokenloom.text.subwords.tokenizer import Pieces, SubwordTokenizer

_USUAL_SPELLINGS = {
    "unk": ("[UNK]", "<unk>"),
    "pad": ("[PAD]", "<pad>"),
    "bos": ("<s>", "<bos>", "[BOS]", "<|begin_of_text|>", "<|startoftext|>"),
    "eos": ("</s>", "<eos>", "[EOS]", "<|end_of_text|>", "<|endoftext|>"),
    "cls": ("[CLS]", "<cls>"),
    "sep": ("[SEP]", "<sep>"),
    "mask": ("[MASK]", "<mask>"),
}


class HuggingFaceTokenizer(SubwordTokenizer):
    """Encodes with `CachedWordEncoder` where that gives the same ids, else with `BatchEncoder`."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        source: str,
        format: str,
        special_tokens: Mapping[str, str | int] | None = None,
    ) -> None:
        self.source, self.format = source, format
        self._tokenizer = copy_of(tokenizer)
        self._given_special = special_tokens
        self._encoders: dict[bool, BatchEncoder | CachedWordEncoder] = {}
        self._lock = Lock()

    @cached_property
    def pieces(self) -> list[str]:
        ids = self._tokenizer.get_vocab()
        spelled = dict(zip(ids.values(), ids, strict=True))
        return [spelled.get(n, f"<unused id {n}>") for n in range(max(spelled, default=-1) + 1)]

    @cached_property
    def special_tokens(self) -> dict[str, int]:
        given = self._given_special or self._usual_special_tokens()
        ids = {
            role: token if isinstance(token, int) else self._tokenizer.token_to_id(token)
            for role, token in given.items()
        }
        return {role: token for role, token in ids.items() if token is not None}

    @cached_property
    def fingerprint(self) -> str:
        return hashlib.sha256(self._as_json().encode()).hexdigest()

    def _as_json(self) -> str:
        return str(self._tokenizer.to_str())

    def _encode(
        self,
        texts: pa.LargeStringArray,
        *,
        add_special_tokens: bool = True,
        split_special_tokens: bool = False,
        with_view: bool = False,
        spare_memory: int | None = None,
    ) -> Pieces:
        encoder = self._encoder(split_special_tokens)
        if isinstance(encoder, CachedWordEncoder) and spare_memory is not None:
            encoder.forget_beyond(spare_memory)
        spans = encoder.encode(texts, with_view)
        return self._with_added_tokens(spans, add_special_tokens)

    def _encoder(self, split_special_tokens: bool) -> BatchEncoder | CachedWordEncoder:
        with self._lock:
            if split_special_tokens not in self._encoders:
                tokenizer = copy_of(self._tokenizer)
                tokenizer.encode_special_tokens = split_special_tokens
                whole_texts = BatchEncoder(tokenizer, self.source)
                by_word = cuts_between_words(tokenizer)
                self._encoders[split_special_tokens] = (
                    CachedWordEncoder(whole_texts) if by_word else whole_texts
                )
            return self._encoders[split_special_tokens]

    def _usual_special_tokens(self) -> dict[str, str | int]:
        added = self._tokenizer.get_added_tokens_decoder().values()
        special = {token.content for token in added if token.special}
        roles: dict[str, str | int] = {
            role: spelling
            for role, spellings in _USUAL_SPELLINGS.items()
            for spelling in reversed(spellings)
            if spelling in special
        }
        model = self._tokenizer.model
        unknown = getattr(model, "unk_token", None)
        if isinstance(model, models.Unigram):
            unknown = json.loads(model.__getstate__())["unk_id"]
        return roles if unknown is None else roles | {"unk": unknown}

    def _with_added_tokens(self, spans: PieceSpans, add_special_tokens: bool) -> Pieces:
        """Put the special tokens around each text. They never vary, so one probe finds them."""
        probe = Tokenizer(models.WordLevel({"a": 0}, "a"))
        probe.post_processor = self._tokenizer.post_processor
        frame = probe.encode("a", add_special_tokens=add_special_tokens)
        if frame.special_tokens_mask.count(0) != 1:
            raise TokenloomError(f"{self.source}: its template must hold the text exactly once.")
        index, texts = frame.special_tokens_mask.index(0), len(spans.offsets) - 1
        offsets = spans.offsets + offsets_of(np.full(texts, len(frame) - 1))
        around = np.hstack(
            [
                offsets[:-1, None] + np.arange(index),
                offsets[1:, None] + np.arange(index + 1 - len(frame), 0),
            ]
        )
        is_added = np.zeros(offsets[-1], np.int8)
        is_added[around] = 1
        type_ids = np.full(offsets[-1], frame.type_ids[index], np.int8)
        type_ids[around] = np.delete(frame.type_ids, index)
        if len(frame) > 1:
            spans = spans.spread(offsets, is_added == 0)
            spans.ids[around] = np.delete(frame.ids, index)
        return Pieces(offsets, spans.ids, spans.starts, spans.ends, type_ids, is_added, spans.view)
