"""The distinct pairs of code and text value, which are all that the engine keeps as strings."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tokenloom.io.parquet_input import one_chunk
from tokenloom.support import arrays
from tokenloom.support.arrays import Ints

_LEAST_MERGED = 1 << 19


@dataclass(frozen=True)
class CodeTexts:
    """Code-text i is `codes[code[i]]` with `texts[text[i]]`. A null text stands for none."""

    codes: pa.Array
    texts: pa.Array
    code: Ints
    text: Ints

    def count_by_code(self, code_texts: Ints, counts: Ints) -> Counter[str]:
        """Sum `counts` by the code of each of these code-texts."""
        totals = arrays.totals(self.code[code_texts], counts, len(self.codes))
        names = self.codes.filter(totals > 0).to_pylist()
        return Counter(dict(zip(names, totals[totals > 0].tolist(), strict=True)))

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in vars(self).values())

    def table(self) -> pa.Table:
        return pa.table({"code": self.codes.take(self.code), "text": self.texts.take(self.text)})


class CodeTextNumbering:
    """Gives the rows of many tables of `code` and `text` common numbers.

    Tables wait until they outweigh what is known, which keeps both time and memory linear.
    """

    def __init__(self) -> None:
        self._strings = dict.fromkeys(("code", "text"), pa.array([], pa.large_string()))
        self._known = np.empty(0, np.int64)  # a code's number above a text's
        self._waiting: list[pa.Table] = []
        self._waiting_rows = 0
        self._ids: list[Ints] = []

    def add(self, code_texts: pa.Table) -> None:
        self._waiting.append(code_texts)
        self._waiting_rows += len(code_texts)
        if self._waiting_rows >= max(len(self._known), _LEAST_MERGED):
            self._merge()

    def finish(self) -> tuple[CodeTexts, list[Ints]]:
        """Return the distinct code-texts, and for each table the numbers of its rows."""
        self._merge()
        code, text = np.divmod(self._known, 1 << 32)
        return CodeTexts(self._strings["code"], self._strings["text"], code, text), self._ids

    def _merge(self) -> None:
        # Arrow numbers values by first occurrence, so what is known keeps its numbers.
        numbers = {}
        for name, known in self._strings.items():
            new = (one_chunk(table[name]).cast(known.type) for table in self._waiting)
            encoded = pa.concat_arrays([known, *new]).dictionary_encode("encode")
            self._strings[name] = encoded.dictionary
            numbers[name] = encoded.indices[len(known) :].to_numpy().astype(np.int64)
        keys = np.append(self._known, numbers["code"] << 32 | numbers["text"])
        encoded = pa.array(keys).dictionary_encode()
        ids = encoded.indices[len(self._known) :].to_numpy().copy()
        ends = np.cumsum([len(table) for table in self._waiting], dtype=int)
        self._ids += np.split(ids, ends)[:-1]
        self._known, self._waiting, self._waiting_rows = encoded.dictionary.to_numpy(), [], 0
