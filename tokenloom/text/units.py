"""Where each level's units lie in the cleaned text, and so in the raw text."""

from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from tokenloom.text.cleaned import Cleaned, Ints, Ragged, offsets_of
from tokenloom.text.encoded import Encoded


@dataclass(frozen=True, eq=False)
class Units:
    """Document d has units `offsets[d]:offsets[d + 1]`. Spans count within the document."""

    documents: Cleaned
    starts: Ints
    ends: Ints
    offsets: Ints

    @property
    def document_of(self) -> Ints:
        return np.repeat(np.arange(len(self.documents), dtype=np.int32), np.diff(self.offsets))

    def on_one_line(self) -> tuple[Ints, Ints]:
        """Starts and ends with all documents end to end, one position apart."""
        origins = offsets_of(self.documents.lengths + 1)
        starts, ends = (
            Ragged(edge, self.offsets).shifted(origins) for edge in (self.starts, self.ends)
        )
        return starts, ends


def find_units(source: Encoded, level: str) -> Units:
    documents = source.documents
    if level in source.tokens:
        starts, offsets = source.lists(level, "starts")
        return Units(documents, starts, source.lists(level, "ends").values, offsets)
    if level == "document":
        return Units(
            documents,
            np.zeros_like(documents.lengths),
            documents.lengths,
            np.arange(len(source) + 1),
        )
    if level in ("sentence", "paragraph"):
        words, firsts = find_units(source, "word"), word_offsets(source, level)
        offsets = source.lists("word", f"{level}_starts").offsets
        return Units(documents, words.starts[firsts[:-1]], words.ends[firsts[1:] - 1], offsets)

    characters = offsets_of(documents.lengths)
    if level == "byte":
        places, offsets = character_of_bytes(documents), documents.byte_offsets
    else:
        places, offsets = np.arange(characters[-1]), characters
    starts = Ragged(places, offsets).shifted(-characters).astype(np.int32)
    return Units(documents, starts, starts + 1, offsets)


def word_offsets(source: Encoded, level: str) -> Ints:
    """The first word of each sentence or paragraph, then the number of words."""
    documents = source.offsets("word")
    return np.append(source.lists("word", f"{level}_starts").shifted(documents), documents[-1])


def opens_character(documents: Cleaned) -> NDArray[np.bool_]:
    opens: NDArray[np.bool_] = documents.utf8 & 0b1100_0000 != 0b1000_0000
    return opens


def character_of_bytes(documents: Cleaned) -> Ints:
    return np.cumsum(opens_character(documents)) - 1


def find_raw_spans(source: Encoded, level: str) -> NDArray[np.int32]:
    if level == "document":  # all of it, with whatever cleaning trimmed from its edges
        lengths = source.documents.table["raw_length"].to_numpy()
        return np.column_stack([np.zeros_like(lengths), lengths])
    if level not in source.tokens:
        units = find_units(source, level)
        return source.documents.raw_spans(units.starts, units.ends, units.offsets)
    spans = np.empty((source.offsets(level)[-1], 2), np.int32)
    for side, name in enumerate(("raw_starts", "raw_ends")):
        chunks = pc.list_flatten(source.tokens[level][name]).chunks
        np.concatenate(
            [spans[:0, side], *(chunk.to_numpy() for chunk in chunks)], out=spans[:, side]
        )
    return spans
