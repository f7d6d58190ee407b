"""Where each level's units lie in the cleaned text, and so in the raw text."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tokenloom.support.arrays import Ints, offsets_of
from tokenloom.text.arrays import Ragged, list_offsets
from tokenloom.text.cleaned import Cleaned
from tokenloom.text.encoded import Encoded


@dataclass(frozen=True, eq=False)
class Units:
    """Document d has units `offsets[d]:offsets[d + 1]`. Spans count within the document."""

    starts: Ints
    ends: Ints
    offsets: Ints

    @property
    def document_of(self) -> Ints:
        return np.repeat(np.arange(len(self.offsets) - 1, dtype=np.int32), np.diff(self.offsets))

    def on_one_line(self) -> tuple[Ints, Ints]:
        """Starts and ends with the documents one after another, far apart."""
        origins = np.arange(len(self.offsets)) << 32
        starts, ends = (
            Ragged(edge, self.offsets).shifted(origins) for edge in (self.starts, self.ends)
        )
        return starts, ends


def stored_units(table: pa.Table, level: str | None = None) -> Units:
    """The tokens of a level's table, or the sentences or paragraphs that they form."""
    (starts, offsets), ends = (
        Ragged.from_arrow(table["starts"]),
        Ragged.from_arrow(table["ends"]).values,
    )
    if level is None:
        return Units(starts, ends, offsets)
    firsts = word_offsets(table, level)
    return Units(starts[firsts[:-1]], ends[firsts[1:] - 1], list_offsets(table[f"{level}_starts"]))


def find_units(source: Encoded, level: str) -> Units:
    documents = source.documents
    if level in source.tokens:
        return stored_units(source.tokens[level])
    if level == "document":
        return Units(
            np.zeros_like(documents.lengths),
            documents.lengths,
            np.arange(len(source) + 1),
        )
    if level in ("sentence", "paragraph"):
        return stored_units(source.tokens["word"], level)

    characters = offsets_of(documents.lengths)
    if level == "byte":
        places, offsets = character_of_bytes(documents), documents.byte_offsets
    else:
        places, offsets = np.arange(characters[-1]), characters
    starts = Ragged(places, offsets).shifted(-characters).astype(np.int32)
    return Units(starts, starts + 1, offsets)


def word_offsets(words: pa.Table, level: str) -> Ints:
    """The first word of each sentence or paragraph, then the number of words."""
    documents = list_offsets(words["starts"])
    return np.append(Ragged.from_arrow(words[f"{level}_starts"]).shifted(documents), documents[-1])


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
