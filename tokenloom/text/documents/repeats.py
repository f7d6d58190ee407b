"""Finding a repeated id in a stream of any length, at eight bytes an id."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from tokenloom.support.errors import TokenloomError
from tokenloom.text.documents.rows import Place, Row


class SeenIds:
    """Keeps hashes only. When two agree, the source is read again for the ids and their places."""

    def __init__(self, read_again: Callable[[], Iterable[Row]]) -> None:
        self._read_again = read_again
        self._runs: list[NDArray[np.int64]] = []  # each sorted, and over twice as long as the next

    def add(self, ids: Sequence[str]) -> None:
        new = np.sort(np.fromiter(map(hash, ids), np.int64, len(ids)))
        suspects = set(new[1:][new[1:] == new[:-1]].tolist())
        for run in self._runs:
            suspects.update(new[run.take(run.searchsorted(new), mode="clip") == new].tolist())
        if suspects:
            self._refuse_repeats(suspects)
        while self._runs and len(self._runs[-1]) <= 2 * len(new):
            new = np.concatenate([self._runs.pop(), new])
            new.sort(kind="stable")
        self._runs.append(new)

    def _refuse_repeats(self, suspects: set[int]) -> None:
        places: dict[str, Place] = {}
        for row in self._read_again():
            if hash(row.id) not in suspects:
                continue
            if row.id in places:
                raise TokenloomError(
                    f"{places[row.id]} and {row.place} have the same id. Remove one, or set "
                    "id_column to a column that tells documents apart.",
                    private=f'The id is "{row.id[:200]}".',
                )
            places[row.id] = row.place
