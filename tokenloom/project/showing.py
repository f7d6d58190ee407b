"""Finding one subject's timeline, or one document, among a project's outputs or in a folder."""

from pathlib import Path

from tokenloom.events.code_maps.rules import CodeMap
from tokenloom.events.provenance import CODE_MAP_KEY
from tokenloom.events.stored import TIMELINES_FILE, TOKENIZER_FILE, read_footer
from tokenloom.events.tokenizer_file import read_tokenizer
from tokenloom.io.collated import EVENTS_FILE
from tokenloom.project.file.outline import Outline
from tokenloom.project.manifest import FileHashes
from tokenloom.project.outputs import readable_folder, viewed
from tokenloom.project.stage import Output
from tokenloom.project.stages.datasets import MEDS
from tokenloom.project.stages.tokenizers import LOOKUP
from tokenloom.support.errors import TokenloomError
from tokenloom.views.folder import viewed_folder
from tokenloom.views.query import connect
from tokenloom.views.show.document import Document, read_document
from tokenloom.views.show.timeline import Source, Timeline, read_timeline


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
            learned = read_tokenizer(folder / TOKENIZER_FILE)
            events = Output(MEDS, name, outline.output).file
            source = Source(name, by, learned, events, "Use `tokenloom run` to bring them in step.")
            if timeline := read_timeline(views, subject, source):
                return timeline
    raise TokenloomError(
        f"No such subject has a timeline in {', '.join(map('@'.join, asked))}. Check the id, or "
        "build the timelines with `tokenloom run`.",
        f'The id given was "{subject}".',
    )


def find_folder_timeline(folder: Path, subject: str, code_map: CodeMap | None) -> Timeline:
    """Read a timeline from a tokenized folder. `code_map` is the one that `tokenize` was given."""
    with viewed_folder(folder) as (outputs, learned):
        if not (learned and outputs.pairs):
            raise TokenloomError(
                f"{folder} has no {TIMELINES_FILE}. Run `tokenloom tokenize` on it first. "
                "A document can be shown only from a project, since a bundle has no raw text."
            )
        if not (folder / EVENTS_FILE).exists():
            remedy = f"Put the {EVENTS_FILE} that was tokenized into {folder}."
        elif CODE_MAP_KEY in read_footer(folder / TIMELINES_FILE):
            remedy = "With --code-map, give the map that `tokenize` was given."
        elif code_map:
            raise TokenloomError(f"{folder} was tokenized with no code map. Leave out --code-map.")
        else:
            remedy = "Tokenize the folder again."
        source = Source(*outputs.pairs[0], learned, folder / EVENTS_FILE, remedy, code_map)
        with connect(outputs) as views:
            if timeline := read_timeline(views, subject, source):
                return timeline
    raise TokenloomError(
        f"No such subject has a timeline in {folder}. Check the id.",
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
