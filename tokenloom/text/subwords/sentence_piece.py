"""SentencePiece models, run by their own library."""

import hashlib
from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from sentencepiece import SentencePieceProcessor

from tokenloom.support.arrays import Ints, Ragged, offsets_of
from tokenloom.support.errors import TokenloomError
from tokenloom.text.subwords.files import read_as, read_bytes
from tokenloom.text.subwords.tokenizer import (
    NormalisedView,
    PieceSpans,
    SubwordTokenizer,
    Template,
    pieces_cover,
    spans_of,
)
from tokenloom.text.utf8 import lengths_of


def read_sentencepiece(path: Path, source: str) -> "SentencePieceTokenizer":
    with read_as(path, "sentencepiece"):
        return SentencePieceTokenizer(SentencePieceProcessor(model_proto=read_bytes(path)), source)


class SentencePieceTokenizer(SubwordTokenizer):
    format = "sentencepiece"

    def __init__(self, processor: SentencePieceProcessor, source: str) -> None:
        self.source = source
        if not (model := processor.serialized_model_proto()):
            raise TokenloomError(f"{source} holds no SentencePiece model. Check its file.")
        self._processor = SentencePieceProcessor(model_proto=model, num_threads=1)
        # A model file adds nothing, but a processor can be made with add_bos or add_eos.
        added = processor.encode("", return_type=int, enable_sampling=False)
        self._before = [each for each in added if each == processor.bos_id()]
        self._after = [each for each in added if each != processor.bos_id()]
        self._digest = hashlib.sha256(model + repr(added).encode()).hexdigest()
        self._is_byte = np.array(self._processor.is_byte(list(range(len(self.pieces)))))

    @cached_property
    def pieces(self) -> list[str]:
        return list(self._processor.id_to_piece(list(range(self._processor.vocab_size()))))

    @property
    def special_tokens(self) -> dict[str, int]:
        own = self._processor
        ids = {"unk": own.unk_id(), "pad": own.pad_id(), "bos": own.bos_id(), "eos": own.eos_id()}
        return {role: number for role, number in ids.items() if number >= 0}

    @property
    def fingerprint(self) -> str:
        return self._digest

    def _cut(
        self, texts: pa.Array, split_special: bool, with_view: bool, spare_memory: int | None
    ) -> PieceSpans:
        """Cut each text into pieces. A control token in the text is always ordinary text."""
        strings = texts.to_pylist()
        ids, offsets = _ragged(self._processor.encode(strings, return_type="numpy"))
        normalised = self._processor.normalize(strings, with_offsets=True)
        view = pa.array([text for text, _ in normalised], pa.large_string())
        sizes = self._sizes(strings, ids, offsets)
        if not pieces_cover(view, sizes, offsets):
            raise TokenloomError(
                f"The pieces of {self.source} do not spell its normalised text, so they cannot be "
                "placed. Use a Unigram or BPE model."
            )
        in_view = spans_of(view, sizes, offsets)
        origins = [each for _, each in normalised]
        starts, ends = _spans_in_texts(origins, *in_view, offsets)
        shown = NormalisedView(view, *in_view) if with_view else None
        return PieceSpans(offsets, ids, starts, ends, shown)

    def _template(self, add_special_tokens: bool) -> Template:
        before, after = (self._before, self._after) if add_special_tokens else ([], [])
        ids = [*before, 0, *after]
        return Template(ids, [0] * len(ids), len(before))

    @cached_property
    def _piece_sizes(self) -> Ints:
        return np.where(self._is_byte, 1, pc.binary_length(pa.array(self.pieces)).to_numpy())

    def _sizes(self, strings: list[str], ids: Ints, offsets: Ints) -> Ints:
        """Measure each piece in bytes of normalised text. For unknown ones, ask the library."""
        sizes = self._piece_sizes[ids]
        unknown = offsets_of(ids == self._processor.unk_id())
        affected = np.diff(unknown[offsets]) > 0
        if affected.any():
            again = [strings[index] for index in np.flatnonzero(affected)]
            spelled = chain.from_iterable(self._processor.encode(again, return_type=bytes))
            sizes[np.repeat(affected, np.diff(offsets))] = np.fromiter(map(len, spelled), np.int64)
        return sizes


def _ragged(arrays: Sequence[Ints]) -> Ragged:
    return Ragged(np.concatenate([np.zeros(0, np.int32), *arrays]), offsets_of(lengths_of(arrays)))


def _spans_in_texts(
    origins: list[list[int]], starts: Ints, ends: Ints, offsets: Ints
) -> tuple[Ints, Ints]:
    """Map spans of the normalised texts to spans of the given ones.

    `origins` has each normalised character's position in its text, and then the end's. The
    library's own spans are empty for all but the last piece of a character such as ½.
    """
    edges = offsets_of(lengths_of(origins))
    positions = np.fromiter(chain.from_iterable(origins), np.int32, edges[-1])
    counts = np.diff(offsets)
    firsts, lasts = np.repeat(edges[:-1], counts), np.repeat(edges[1:] - 1, counts)
    moves = np.append(np.flatnonzero(np.diff(positions)) + 1, len(positions))
    following = moves[np.searchsorted(moves, firsts + ends)]
    return positions[firsts + starts], positions[np.minimum(following, lasts)]
