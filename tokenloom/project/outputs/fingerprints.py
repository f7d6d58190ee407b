"""Short, stable digests of settings and of files' contents."""

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tokenloom.io.publishing import hash_file, publish
from tokenloom.project.location import state_folder
from tokenloom.support.errors import TokenloomError


def fingerprint(value: Any) -> str:
    """The digest of a JSON value. The order of keys does not matter."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


@dataclass(frozen=True)
class FileHashes:
    """Hashes of contents, remembered until a file's size or times change."""

    base: Path  # the project. Entries are keyed relative to it, so that they outlive a move

    @property
    def cache(self) -> Path:
        return state_folder(self.base) / "hashes"

    def of(self, path: Path) -> str | None:
        """None if the file cannot be read."""
        try:
            stamp = _stamp(path)
            with suppress(OSError, ValueError):
                remembered, digest = self._entry(path).read_text("ascii").split()
                if remembered == stamp:
                    return digest
            digest = hash_file(path)
        except OSError:
            return None
        self._store(path, stamp, digest)
        return digest

    def remember(self, path: Path, digest: str) -> None:
        self._store(path, _stamp(path), digest)

    def _store(self, path: Path, stamp: str, digest: str) -> None:
        # Someone who may only read the project still gets the right answer, more slowly.
        with suppress(OSError, TokenloomError), publish(self.cache, tidy=False) as staging:
            staging.path(self._entry(path).name).write_text(f"{stamp} {digest}", "ascii")

    def _entry(self, path: Path) -> Path:
        key = path.relative_to(self.base) if path.is_relative_to(self.base) else path
        return self.cache / hashlib.sha256(os.fsencode(key)).hexdigest()[:32]


def _stamp(path: Path) -> str:
    # ctime gives away a copy that kept the old size and mtime, as `cp -p` and rsync can.
    status = path.stat()
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"
