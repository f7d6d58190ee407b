"""What notes add to the steps of a tokenizer and of its timelines."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tokenloom.events.learned import Learned
from tokenloom.events.note_range import with_notes
from tokenloom.io.publishing import Staging
from tokenloom.project.file.config import ProjectConfig
from tokenloom.project.location import PROJECT_FILE
from tokenloom.project.stages.step import Step
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError
from tokenloom.text.stored import DOCUMENTS_FILE, level_file
from tokenloom.training.notes.weaving import NoteSource, Woven, note_pieces, weave

DEFAULT_MAX_TOKENS = 256


@dataclass(frozen=True)
class NoteCorpus:
    dataset: str | None
    documents: Step
    subwords: Step

    @property
    def source(self) -> NoteSource:
        return NoteSource(
            self.documents.partition,
            self.documents.folder / DOCUMENTS_FILE,
            self.subwords.folder / level_file("subword"),
        )


def note_corpora(plan: ProjectConfig, tokenizer: str, texts: Sequence[Step]) -> list[NoteCorpus]:
    """The corpora that the tokenizer weaves in, as it lists them."""
    notes, steps = plan.tokenizers[tokenizer].notes, {(s.name, s.partition): s for s in texts}
    return [
        NoteCorpus(
            plan.corpora[name].dataset, steps["documents", name], steps["subword_bundle", name]
        )
        for name in dict.fromkeys(notes.corpora if notes else ())
    ]


def with_range(
    plan: ProjectConfig, name: str, learned: Learned, corpora: Sequence[NoteCorpus]
) -> Learned:
    """The tokenizer with tokens for the corpora's subwords. Refused if it has other subwords."""
    notes = plan.tokenizers[name].notes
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
        place = f"{PROJECT_FILE}: tokenizers.{tokenizer}.notes ({names})"
        raise TokenloomError(f"{place}: {error.shareable}", error.private) from error
