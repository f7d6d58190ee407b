"""Encoding one text, outside a bundle or as its word tokenizer."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from tokenloom.support.arrays import Ints
from tokenloom.support.errors import TokenloomError
from tokenloom.text.subwords.loading import load_tokenizer
from tokenloom.text.subwords.tokenizer import SubwordTokenizer


@dataclass(frozen=True)
class EncodeResult:
    """The subwords of one text. `offsets` index `tokenization_text`, in code points."""

    ids: list[int]
    pieces: list[str]
    offsets: list[tuple[int, int]] | None
    attention_mask: list[int] | None
    token_type_ids: list[int] | None
    special_tokens_mask: list[int] | None
    tokenization_text: str


def encode_result(
    tokenizer: Any,
    text: str,
    *,
    add_special_tokens: bool = True,
    split_special_tokens: bool = False,
    apply_tokenization_view: bool = True,
    return_offsets: bool = True,
    return_masks: bool = True,
) -> EncodeResult:
    """Encode one `text`, without cleaning it.

    `tokenizer` is any source that `load_tokenizer` takes. The options are as in `SubwordOptions`.

    >>> encode_result("core_bpe_en", "the water", add_special_tokens=False).offsets
    [(0, 3), (3, 9)]
    """
    loaded = load_tokenizer(tokenizer)
    own = loaded._encode(
        _one_text(text),
        add_special_tokens=add_special_tokens,
        split_special_tokens=split_special_tokens,
        with_view=apply_tokenization_view,
    )
    ids, spans = own.ids.tolist(), own.view or own
    offsets = list(zip(spans.starts.tolist(), spans.ends.tolist(), strict=True))
    masks = (np.ones_like(own.ids), own.type_ids, own.is_added)
    attention, type_ids, is_added = (mask.tolist() if return_masks else None for mask in masks)
    return EncodeResult(
        ids=ids,
        pieces=list(map(loaded.pieces.__getitem__, ids)),
        offsets=offsets if return_offsets else None,
        attention_mask=attention,
        token_type_ids=type_ids,
        special_tokens_mask=is_added,
        tokenization_text=own.view.texts[0].as_py() if own.view else text,
    )


@dataclass(frozen=True)
class PieceSplitter:
    """A subword tokenizer in the form of a word tokenizer."""

    _tokenizer: SubwordTokenizer

    def __call__(self, text: str) -> list[str]:
        return self.spans(text)[0]

    def spans(self, text: str) -> tuple[list[str], Ints, Ints]:
        own = self._tokenizer._encode(_one_text(text), add_special_tokens=False)
        return list(map(self._tokenizer.pieces.__getitem__, own.ids.tolist())), own.starts, own.ends


def as_callable(tokenizer: Any) -> PieceSplitter:
    """Wrap a subword `tokenizer` for the setting `tokenizer_name`, so that pieces count as words.

    It may be any source that `load_tokenizer` takes. No special token is added.
    """
    return PieceSplitter(load_tokenizer(tokenizer))


def _one_text(text: object) -> pa.LargeStringArray:
    if not isinstance(text, str):
        raise TokenloomError(f"Expected one text, but got {type(text).__name__}.")
    try:
        return pa.array([text], pa.large_string())
    except UnicodeEncodeError:
        raise TokenloomError(
            "The text holds half of a surrogate pair: it is not Unicode."
        ) from None
