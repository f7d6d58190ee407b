"""Finding one subject's timeline, or one document, among a project's outputs."""

from tokenloom.events.stored import TOKENIZER_FILE
from tokenloom.events.tokenizer_file import read_tokenizer
from tokenloom.project.file.outline import Outline
from tokenloom.project.manifest import FileHashes
from tokenloom.project.outputs import readable_folder, viewed
from tokenloom.project.stage import Output
from tokenloom.project.stages.tokenizers import LOOKUP
from tokenloom.support.errors import TokenloomError
from tokenloom.views.query import connect
from tokenloom.views.show.document import Document, read_document
from tokenloom.views.show.timeline import Timeline, read_timeline


def find_timeline(
    outline: Outline, subject: str, dataset: str | None, tokenizer: str | None
) -> Timeline:
    """A dataset's own tokenizer is preferred, as it is the one that knows its words."""
    if dataset is not None:
        outline.require("dataset", dataset, outline.datasets)
    if tokenizer is not None:
        outline.require("tokenizer", tokenizer, outline.tokenizers)
    asked = [(d, t) for d, t in outline.pairs if dataset in (None, d) and tokenizer in (None, t)]
    if not asked:
        pairs = ", ".join(map("@".join, outline.pairs)) or "none"
        raise TokenloomError(f"The project has no such timelines. Its pairs are: {pairs}.")
    with connect(viewed(outline)) as views:
        query = "SELECT dataset, tokenizer FROM tokens_times WHERE subject_id = ?"
        holding = views.execute(query, [subject]).fetchall()
        found = [pair for pair in asked if pair in holding]
        if len(datasets := sorted({name for name, _ in found})) > 1:
            raise TokenloomError(
                f"{' and '.join(datasets)} each have a subject with that id. Choose with --dataset."
            )
        own = [pair for pair in found if pair[0] == pair[1]] or found
        if len(own) > 1:
            names = ", ".join(name for _, name in own)
            raise TokenloomError(
                f"Choose one of the subject's tokenizers with --tokenizer: {names}."
            )
        for name, by in own:
            folder = readable_folder(Output(LOOKUP, by, outline.output), FileHashes(outline.folder))
            fused = read_tokenizer(folder / TOKENIZER_FILE).settings.fused
            if timeline := read_timeline(views, subject, name, by, fused):
                return timeline
    raise TokenloomError(
        f"No such subject has a timeline in {', '.join(map('@'.join, asked))}. Check the id, or "
        "build the timelines with `tokenloom run`.",
        f'The id given was "{subject}".',
    )


def find_document(outline: Outline, document: str, corpus: str) -> Document:
    outline.require("corpus", corpus, outline.corpora)
    with connect(viewed(outline)) as views:
        if found := read_document(views, document, corpus):
            return found
    raise TokenloomError(
        f"The corpus {corpus} has no such document. Check the id, or use `tokenloom run`.",
        f'The id given was "{document}".',
    )
