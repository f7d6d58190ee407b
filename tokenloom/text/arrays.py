"""Numbers for many documents in one array, cut into documents by offsets."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tokenloom.support.arrays import Ints, lists, offsets_of

POSITIONS = pa.list_(pa.int32())


def list_offsets(column: pa.Array | pa.ChunkedArray) -> NDArray[np.int64]:
    return offsets_of(pc.list_value_length(column).fill_null(0).to_numpy())


class Ragged(NamedTuple):
    """A list of numbers for each document: number d has `values[offsets[d]:offsets[d + 1]]`."""

    values: Ints
    offsets: Ints

    @classmethod
    def from_arrow(cls, column: pa.Array | pa.ChunkedArray) -> "Ragged":
        return cls(pc.list_flatten(column).to_numpy(), list_offsets(column))

    def to_arrow(self, kind: pa.DataType = POSITIONS) -> pa.Array:
        return lists(self.offsets, pa.array(self.values, kind.value_type))

    def shifted(self, by_document: Ints) -> NDArray[np.int64]:
        """The values, with a number added to those of each document."""
        shifts = by_document[: len(self.offsets) - 1].astype(np.int64, copy=False)
        shifted = np.repeat(shifts, np.diff(self.offsets))
        shifted += self.values
        return shifted
