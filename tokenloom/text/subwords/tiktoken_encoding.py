"""tiktoken encodings, run by their own library."""

import hashlib
from functools import cached_property

import numpy as np
import pyarrow as pa
from tiktoken import Encoding

from tokenloom.support.arrays import Ints, offsets_of
from tokenloom.support.errors import TokenloomError
from tokenloom.text.subwords.byte_spans import cover, spans_of
from tokenloom.text.subwords.tokenizer import Pieces, SubwordTokenizer

_ROLES = {
    "bos": ("<|startoftext|>", "<|begin_of_text|>"),
    "eos": ("<|endoftext|>", "<|end_of_text|>"),
}
# Pieces are bytes. They are spelled as in GPT-2's vocabulary, where a space is Ġ.
_UNPRINTABLE = [*range(33), *range(127, 161), 173]
_SPELLING = {byte: 256 + place for place, byte in enumerate(_UNPRINTABLE)}


class TiktokenTokenizer(SubwordTokenizer):
    format = "tiktoken"

    def __init__(self, encoding: Encoding, source: str) -> None:
        self.source, self._encoding = source, encoding
        # tiktoken's own manual reads these attributes to extend an encoding.
        self._ranks, self._special = encoding._mergeable_ranks, encoding._special_tokens

    @cached_property
    def pieces(self) -> list[str]:
        known = {
            n: token.decode("latin-1").translate(_SPELLING) for token, n in self._ranks.items()
        }
        ordinary = set(known.values())
        # No ordinary piece is spelled with a space, so these names are free.
        known |= {n: f"{t} (special)" if t in ordinary else t for t, n in self._special.items()}
        return [known.get(n) or f"<unused {n}>" for n in range(self._encoding.n_vocab)]

    @property
    def special_tokens(self) -> dict[str, int]:
        own = self._special
        return {role: own[name] for role, names in _ROLES.items() for name in names if name in own}

    @cached_property
    def fingerprint(self) -> str:
        parts = (self._encoding._pat_str, sorted(self._special.items()), self.pieces)
        return hashlib.sha256(ascii(parts).encode()).hexdigest()

    def _encode(
        self,
        texts: pa.LargeStringArray,
        *,
        add_special_tokens: bool = True,
        split_special_tokens: bool = False,
        with_view: bool = False,
        spare_memory: int | None = None,
    ) -> Pieces:
        """tiktoken adds no token and does not normalise."""
        allowed = set() if split_special_tokens else self._encoding.special_tokens_set
        try:
            found = [
                self._encoding.encode_to_numpy(text, allowed_special=allowed, disallowed_special=())
                for text in texts.to_pylist()
            ]
        except (KeyboardInterrupt, SystemExit, MemoryError):
            raise
        except BaseException as error:  # A Rust panic is no Exception.
            raise TokenloomError(
                f"tiktoken could not split a text with the pattern of {self.source}. Check that "
                "the pattern never matches nothing, and shorten runs of a million like characters.",
                private=str(error),
            ) from None
        offsets = offsets_of(np.fromiter(map(len, found), np.int64))
        ids = np.concatenate([np.zeros(0, np.uint32), *found]).astype(np.int32)
        sizes = self._sizes[ids]
        if not cover(texts, sizes, offsets):
            raise TokenloomError(
                f"The pattern of {self.source} skips part of the text, which would be lost. Give "
                "the pattern that the tokenizer was trained with."
            )
        zeros = np.zeros(len(ids), np.int8)
        return Pieces(offsets, ids, *spans_of(texts, sizes, offsets), zeros, zeros, None)

    @cached_property
    def _sizes(self) -> Ints:
        sizes = np.zeros(self._encoding.n_vocab, np.int32)
        sizes[list(self._ranks.values())] = list(map(len, self._ranks))
        sizes[list(self._special.values())] = [len(token.encode()) for token in self._special]
        return sizes
