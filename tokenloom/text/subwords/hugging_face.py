"""The adapter to Hugging Face `tokenizers`."""

import hashlib
import re
from collections.abc import Mapping
from functools import cached_property
from threading import Lock
from typing import TYPE_CHECKING

import pyarrow as pa
from tokenizers import Tokenizer, models

from tokenloom.support.errors import TokenloomError
from tokenloom.text.subwords.tokenizer import PieceSpans, SubwordTokenizer, Template
from tokenloom.text.subwords.whole_texts import WholeTextEncoder, copy_of
from tokenloom.text.subwords.word_rules import word_rules

if TYPE_CHECKING:
    from tokenloom.text.subwords.distinct_words import CachedWordEncoder

# The library encodes this much text in less time than the compiled kernels take to load.
BYTES_BEFORE_KERNELS = 400_000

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
    """Encodes each distinct word once where that gives the same ids, and else whole texts."""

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
        # By whether they split special tokens.
        self._whole_texts: dict[bool, WholeTextEncoder] = {}
        self._by_word: dict[bool, CachedWordEncoder | None] = {}
        self._bytes_seen = 0
        self._lock = Lock()

    @cached_property
    def pieces(self) -> list[str]:
        size = self._tokenizer.get_vocab_size()
        listed = list(filter(None, map(self._tokenizer.id_to_token, range(size))))
        if len(set(listed)) == size:  # as usual, no id is skipped
            return listed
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

    def _cut(
        self, texts: pa.Array, split_special: bool, with_view: bool, spare_memory: int | None
    ) -> PieceSpans:
        encoder = self._encoder(split_special, texts.nbytes)
        if not isinstance(encoder, WholeTextEncoder) and spare_memory is not None:
            encoder.forget_beyond(spare_memory)
        return encoder.encode(texts, with_view)

    def _template(self, add_special_tokens: bool) -> Template:
        """Find the tokens around each text. They never vary, so one probe finds them."""
        probe = Tokenizer(models.WordLevel({"a": 0}, "a"))
        probe.post_processor = self._tokenizer.post_processor
        found = probe.encode("a", add_special_tokens=add_special_tokens)
        if found.special_tokens_mask.count(0) != 1:
            raise TokenloomError(f"{self.source}: its template must hold the text exactly once.")
        return Template(found.ids, found.type_ids, found.special_tokens_mask.index(0))

    def _encoder(self, split_special: bool, size: int) -> "WholeTextEncoder | CachedWordEncoder":
        """Choose the encoder for `size` more bytes of text. Both give the same pieces."""
        with self._lock:
            if split_special not in self._whole_texts:
                tokenizer = copy_of(self._tokenizer)
                tokenizer.encode_special_tokens = split_special
                self._whole_texts[split_special] = WholeTextEncoder(tokenizer, self.source)
            whole_texts = self._whole_texts[split_special]
            self._bytes_seen += size
            if self._bytes_seen >= BYTES_BEFORE_KERNELS and split_special not in self._by_word:
                self._by_word[split_special] = _word_encoder(whole_texts)
            return self._by_word.get(split_special) or whole_texts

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
            found = re.search(rb'"unk_id":(\d+)', model.__getstate__())  # parsing it all is slow
            unknown = int(found[1]) if found else None
        return roles if unknown is None else roles | {"unk": unknown}


def _word_encoder(whole_texts: WholeTextEncoder) -> "CachedWordEncoder | None":
    if (rules := word_rules(whole_texts.tokenizer)) is None:
        return None
    from tokenloom.text.subwords.distinct_words import CachedWordEncoder

    return CachedWordEncoder(whole_texts, rules)
