"""A corpus of the project file: where its documents are, and how they are read."""

from dataclasses import dataclass
from pathlib import Path

from tokenloom.project.fingerprints import fingerprint
from tokenloom.support.errors import TokenloomError
from tokenloom.text.config import PreprocessConfiguration
from tokenloom.text.documents.finding import find_files


@dataclass(frozen=True)
class CorpusPlan:
    source: Path  # a file, folder or glob
    config: PreprocessConfiguration

    def named_files(self) -> dict[str, Path]:
        """The source's files, under names that hold when the project moves."""
        try:
            files = find_files([self.source])
        except (TokenloomError, OSError):
            return {}  # what is wrong with the source is for the run to say
        # These names reach Dagster, and the name of a text file is its document's id.
        return {
            f"source {fingerprint(f.name)[:16] if f.kind == 'text' else f.name}": f.path
            for f in files
        }
