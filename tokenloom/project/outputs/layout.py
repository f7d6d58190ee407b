"""What each output of a project is called, and where it is stored."""

from dataclasses import dataclass
from pathlib import Path

# Each level of tokens, and the step that writes it.
LEVEL_STEPS = {"word": "word_bundle", "subword": "subword_bundle"}

_FOLDERS = {
    "meds": "datasets/{}",
    "subject_splits": "datasets/{}",
    "bins": "tokenizers/{}",
    "lookup": "tokenizers/{}",
    "tokens_times": "timelines/{}",
    "transfer_report": "timelines/{}",
    "training_export": "exports/{}",
    "labels": "labels/{}",
    "documents": "corpora/{}",
    "word_bundle": "corpora/{}",
    "alignments": "corpora/{}",
    "subword_bundle": "corpora/{}/subwords",
    "subword_tokenizer": "corpora/{}/tokenizer",
}


@dataclass(frozen=True)
class Output:
    """One asset's files for one partition."""

    name: str
    partition: str
    root: Path  # the project's output folder

    @property
    def label(self) -> str:
        return f"{self.name}[{self.partition}]"

    @property
    def folder(self) -> Path:
        return self.root / _FOLDERS[self.name].format(self.partition)

    @property
    def manifest_path(self) -> Path:
        return self.folder / f"{self.name}.manifest.json"
