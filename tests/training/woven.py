"""Tiny corpora woven into tiny datasets, by the jobs that a project runs."""

from pathlib import Path

import polars as pl

from tests.events.tiny import event, write
from tokenloom import text
from tokenloom.events.folder import tokenize_folder
from tokenloom.events.note_range import with_notes
from tokenloom.events.settings import TokenizerSettings
from tokenloom.io.collated import Collated
from tokenloom.io.publishing import publish
from tokenloom.support.compute import Compute
from tokenloom.text import jobs
from tokenloom.text.documents.subjects import SubjectColumns, SubjectReader
from tokenloom.training.notes.weaving import NoteSource, note_pieces, weave

WORDS = ["fever", "cough", "rash", "pain", "mild", "no"]
COMPUTE = Compute(threads=2)


def corpus(folder, notes, *, zone=None, words=WORDS):
    """Notes are (subject, time, text), with ids from n0. With a zone, times are given in UTC."""
    folder.mkdir()
    vocabulary, source = folder / "vocab.txt", folder / "source.parquet"
    vocabulary.write_text("\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]))
    schema = {"who": pl.String, "at": pl.Datetime("us"), "text": pl.String}
    frame = pl.DataFrame(notes, schema=schema, orient="row").cast({"at": pl.Datetime("us", zone)})
    frame.with_columns(id=pl.format("n{}", pl.int_range(pl.len()))).write_parquet(source)
    config = text.PreprocessConfiguration(
        cleaning_profile="subword_cooperative",
        id_column="id",
        subword=text.SubwordOptions(source=vocabulary),
    )
    documents = folder / "documents.parquet"
    clock = Collated.in_folder(write(folder / "clock", [event("A")], zone=zone)) if zone else None
    subjects = SubjectReader(source, SubjectColumns("who", "at", None), clock)
    jobs.write_documents(source, config, documents, COMPUTE, subjects)
    with publish(folder / "subwords") as staging:
        jobs.write_subword_bundle(documents, config, staging, COMPUTE)
    return NoteSource(folder.name, documents, folder / "subwords" / "subword.parquet")


def tokenize(folder, compute=COMPUTE, **settings):
    plainest = {"insert_clocks": False, "insert_spacers": False}
    return tokenize_folder(folder, TokenizerSettings(**plainest | settings), compute)[0]


class Weave:
    """The tokenized folder `events` with notes in it, written to `folder`."""

    def __init__(self, events: Path, learned, sources, folder, max_tokens=8, compute=COMPUTE):
        self.folder, self.learned = folder, with_notes(learned, note_pieces(sources), max_tokens)
        with publish(folder) as staging:
            made = weave(events / "tokens_times.parquet", sources, self.learned, staging, compute)
        self.counts, self.notices = made.counts, {n.kind: n.count for n in made.notices}
        self.timelines = pl.read_parquet(folder / "tokens_times.parquet")

    def column(self, name, subject="a"):
        return self.timelines.filter(subject_id=subject)[name][0].to_list()

    def spelled(self, subject="a"):
        said = " ".join(self.learned.lookup.words[t] for t in self.column("tokens", subject))
        return said.replace("NOTE//START", "<").replace("NOTE//END", ">").replace("NOTE//:", "")
