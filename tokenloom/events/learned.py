"""Everything that decides which tokens an event gets."""

import hashlib
import json
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property

import numpy as np

from tokenloom.events.bins import Bins
from tokenloom.events.lookup import Lookup
from tokenloom.events.settings import TokenizerSettings


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


@dataclass(frozen=True, eq=False)
class Learned:
    settings: TokenizerSettings
    bins: Bins
    lookup: Lookup
    created_dttm: str = field(default_factory=_now)

    @cached_property
    def fingerprint(self) -> str:
        """Equal for tokenizers that give equal tokens, whenever and from whom they were learned."""
        sizes = [len(breaks) for breaks in self.bins.breaks]
        described = [self.settings.identity(), self.lookup.words, list(self.bins.codes), sizes]
        digest = hashlib.sha256(json.dumps(described, sort_keys=True).encode())
        if sizes:
            digest.update(np.concatenate(self.bins.breaks).astype("<f4").tobytes())
        return digest.hexdigest()[:32]
