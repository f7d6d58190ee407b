"""One numbering of the stems of all runs, built up as they arrive."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tokenloom.events.tuned.runs import StoredRun
from tokenloom.support.arrays import Ints

_LEAST_MERGED = 1 << 19


@dataclass(frozen=True)
class Stems:
    """Stem i is `codes[code[i]]` with `texts[text[i]]`. A null in `texts` stands for no text."""

    codes: pa.Array
    texts: pa.Array
    code: Ints
    text: Ints


class StemCollector:
    """Runs wait until they outweigh what is known, which keeps both time and memory linear."""

    def __init__(self) -> None:
        self._strings = dict.fromkeys(("code", "text"), pa.array([], pa.large_string()))
        self._pairs = np.empty(0, np.int64)
        self._waiting: list[tuple[StoredRun, pa.Table]] = []
        self._waiting_stems = 0

    def add(self, run: StoredRun, stems: pa.Table) -> None:
        """By the time of `finish`, the run has its `kinds`."""
        self._waiting.append((run, stems))
        self._waiting_stems += len(stems)
        if self._waiting_stems >= max(len(self._pairs), _LEAST_MERGED):
            self._merge()

    def finish(self) -> Stems:
        self._merge()
        return Stems(self._strings["code"], self._strings["text"], *np.divmod(self._pairs, 1 << 32))

    def _merge(self) -> None:
        # Arrow numbers values by first occurrence, so what is known keeps its numbers.
        numbers = {}
        for name, known in self._strings.items():
            new = (stems[name].combine_chunks().cast(known.type) for _, stems in self._waiting)
            encoded = pa.concat_arrays([known, *new]).dictionary_encode("encode")
            self._strings[name] = encoded.dictionary
            numbers[name] = encoded.indices[len(known) :].to_numpy().astype(np.int64)
        pairs = np.append(self._pairs, numbers["code"] << 32 | numbers["text"])
        encoded = pa.array(pairs).dictionary_encode()
        kinds, start = encoded.indices.to_numpy(), len(self._pairs)
        for run, stems in self._waiting:
            run.columns |= run.keep("kinds", kinds=kinds[start : start + len(stems)].copy())
            start += len(stems)
        self._pairs, self._waiting, self._waiting_stems = encoded.dictionary.to_numpy(), [], 0
