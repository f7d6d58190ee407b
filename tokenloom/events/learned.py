"""Everything that decides which tokens an event gets."""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenloom.events.bins import Bins
from tokenloom.events.lookup import Lookup
from tokenloom.events.settings import TokenizerSettings, identity


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


@dataclass(frozen=True)
class NoteRange:
    """The tokens of two markers, then of `size` subwords, whose strings have this fingerprint."""

    first: int
    size: int
    fingerprint: str
    max_tokens: int

    @property
    def opening(self) -> int:
        return self.first

    @property
    def closing(self) -> int:
        return self.first + 1

    @property
    def first_subword(self) -> int:
        return self.first + 2

    @property
    def end(self) -> int:
        return self.first_subword + self.size

    def holds(self, tokens: NDArray[Any]) -> NDArray[np.bool_]:
        return (tokens >= self.first) & (tokens < self.end)


@dataclass(frozen=True, eq=False)
class Learned:
    settings: TokenizerSettings
    bins: Bins
    lookup: Lookup
    created_dttm: str = field(default_factory=_now)
    notes: NoteRange | None = None

    @cached_property
    def fingerprint(self) -> str:
        """Equal for tokenizers that give equal tokens, whenever and from whom they were learned."""
        sizes = [len(breaks) for breaks in self.bins.breaks]
        described = [identity(self.settings), self.lookup.words, list(self.bins.codes), sizes]
        if self.notes:
            described.append(asdict(self.notes))
        digest = hashlib.sha256(json.dumps(described, sort_keys=True).encode())
        if sizes:
            digest.update(np.concatenate(self.bins.breaks).astype("<f4").tobytes())
        return digest.hexdigest()[:32]
