"""A tokenizer's stored files, and the copies that outlive their loss or replacement."""

import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tokenloom.events.learned import Learned
from tokenloom.events.stored import TOKENIZER_FILE
from tokenloom.events.tokenizer_file import read_tokenizer
from tokenloom.io.publishing import hash_file, publish
from tokenloom.project.outputs.manifest import Manifest, read_manifest
from tokenloom.support.errors import TokenloomError

BINS_FILE = "bins.parquet"
LOOKUP_FILE = "lookup.parquet"
_MANIFEST_FILE = "lookup.manifest.json"


@dataclass(frozen=True)
class TokenizerStore:
    output: Path
    name: str

    @property
    def folder(self) -> Path:
        return self.output / "tokenizers" / self.name

    @property
    def file(self) -> Path:
        return self.folder / TOKENIZER_FILE

    @property
    def kept(self) -> Path:
        """Apart from `folder`, so that deleting that loses nothing and `frozen` may point here."""
        return self.output / "kept_tokenizers" / self.name

    @property
    def spare(self) -> Path:
        return self.kept / "current"

    def record(self) -> Manifest | None:
        """The last complete tokenizer. Bins that no lookup followed do not count as one."""
        stored = read_manifest(self.folder / _MANIFEST_FILE)
        return stored or read_manifest(self.spare / _MANIFEST_FILE)

    def files(self) -> list[Path]:
        found = [self.file, self.spare / TOKENIZER_FILE, *self.kept.glob(f"*/{TOKENIZER_FILE}")]
        return [path for path in dict.fromkeys(found) if path.is_file()]

    def intact_file(self, record: Manifest) -> Path | None:
        digest = record.files[TOKENIZER_FILE].sha256
        return next((path for path in self.files() if hash_file(path) == digest), None)

    def copy_to_spare(self) -> None:
        with publish(self.spare) as staging:
            for name in (TOKENIZER_FILE, _MANIFEST_FILE):
                shutil.copyfile(self.folder / name, staging.path(name))

    def keep(self, path: Path, learned: Learned) -> Path:
        """A whole copy is never rewritten, since a `frozen` tokenizer may rest on its bytes."""
        target = self.kept / learned.fingerprint / TOKENIZER_FILE
        already = read_if_whole(target)
        if already is None or already.fingerprint != learned.fingerprint:
            with publish(target.parent) as staging:
                shutil.copyfile(path, staging.path(TOKENIZER_FILE))
        return target


def read_if_whole(path: Path) -> Learned | None:
    with suppress(TokenloomError):
        return read_tokenizer(path)
    return None
