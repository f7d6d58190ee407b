"""What notes add to the steps of a tokenizer and of its timelines."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tokenloom.events.learned import Learned
from tokenloom.events.note_range import with_notes
from tokenloom.io.publishing import Staging
from tokenloom.project.location import PROJECT_FILE
from tokenloom.project.pipeline import Pipeline
from tokenloom.project.stage import Step
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError
from tokenloom.training.notes.index import NoteSource, note_pieces
from tokenloom.training.notes.weaving import Woven, weave

DEFAULT_MAX_TOKENS = 256


@dataclass(frozen=True)
class NoteCorpus:
    """A corpus of notes: the dataset that they are about, and the steps that store them."""

    dataset: str | None
    documents: Step
    subwords: Step

    @property
    def source(self) -> NoteSource:
        return NoteSource(self.documents.partition, self.documents.file, self.subwords.file)


def note_corpora(pipeline: Pipeline, tokenizer: str) -> list[NoteCorpus]:
    """The corpora that the tokenizer weaves in, as it lists them."""
    notes = pipeline.config.tokenizers[tokenizer].notes
    return [
        NoteCorpus(
            pipeline.config.corpora[name].dataset,
            pipeline.step("documents", name),
            pipeline.step("subword_bundle", name),
        )
        for name in dict.fromkeys(notes.corpora if notes else ())
    ]


def with_note_tokens(pipeline: Pipeline, name: str, learned: Learned) -> Learned:
    """The tokenizer with tokens for its first corpus's subwords. Refused if it has others."""
    notes, corpora = pipeline.config.tokenizers[name].notes, note_corpora(pipeline, name)[:1]
    if notes is None:
        return learned
    kept = learned.notes.max_tokens if learned.notes else DEFAULT_MAX_TOKENS
    with _naming(name, corpora):
        pieces = note_pieces([corpus.source for corpus in corpora])
        return with_notes(learned, pieces, notes.max_tokens or kept)


def weave_notes(
    tokenizer: str,
    plain: Path,
    corpora: Sequence[NoteCorpus],
    learned: Learned,
    staging: Staging,
    compute: Compute,
) -> Woven:
    with _naming(tokenizer, corpora):
        return weave(plain, [corpus.source for corpus in corpora], learned, staging, compute)


@contextmanager
def _naming(tokenizer: str, corpora: Sequence[NoteCorpus]) -> Iterator[None]:
    try:
        yield
    except TokenloomError as error:
        names = ", ".join(corpus.documents.partition for corpus in corpora)
        where = f"{PROJECT_FILE}: tokenizers.{tokenizer}.notes ({names})"
        raise TokenloomError(f"{where}: {error.shareable}", error.private) from error
