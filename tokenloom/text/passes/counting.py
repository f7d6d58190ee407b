"""Counting strings over batches that each number them in their own way."""

import numpy as np
import pyarrow as pa

from tokenloom.support.arrays import Ints
from tokenloom.text.passes.spool import Spool

_FEWEST_TO_MERGE = 1 << 18


class TokenCounter:
    """Gives each string a number for good. Each batch's numbers go to `numbers`, in order."""

    def __init__(self, numbers: Spool) -> None:
        self.strings = pa.array([], pa.large_string())
        self.counts = np.zeros(0, np.int64)
        self._numbers = numbers
        self._waiting: list[tuple[pa.Array, Ints]] = []

    def add(self, distinct: pa.Array, counts: Ints) -> None:
        self._waiting.append((distinct, counts))
        # A merge hashes the known strings again, so it waits for as many new ones.
        if sum(len(strings) for strings, _ in self._waiting) > len(self.strings) + _FEWEST_TO_MERGE:
            self.merge()

    def merge(self) -> None:
        waiting, self._waiting = self._waiting, []
        if not waiting:
            return
        known = len(self.strings)
        # Strings are numbered as they first appear, so the known ones keep their numbers.
        encoded = pa.concat_arrays([self.strings, *(s for s, _ in waiting)]).dictionary_encode()
        self.strings = encoded.dictionary
        self.counts = np.append(self.counts, np.zeros(len(self.strings) - known, np.int64))
        for strings, counts in waiting:
            numbers = encoded.indices.slice(known, len(strings))
            np.add.at(self.counts, numbers.to_numpy(), counts)
            self._numbers.write({"numbers": pa.table({"number": numbers})})
            known += len(strings)
