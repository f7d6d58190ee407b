"""Limits on documents, text settings and tokenizer files."""

import gzip
import json
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.limits.case import Case

DOCUMENT = 20_000_000
MILLION = 1_000_000
SUBWORDS = "cleaning_profile: subword_cooperative\nsubword: {source: core_bpe_en}"
SENTENCE = "The patient is well, and went home today. "

Prepare = Callable[[Path], list[str]]


def prose(characters: int) -> str:
    return (SENTENCE * (characters // len(SENTENCE) + 1))[:characters]


def bundling(folder: Path, source: str, config: str = "") -> list[str]:
    (folder / "text.yaml").write_text(config, "utf-8")
    return ["bundle", source, "-o", "out", "-c", "text.yaml"]


def document(name: str, content: Callable[[], str], config: str = "") -> Prepare:
    def prepare(folder: Path) -> list[str]:
        (folder / name).write_text(content(), "utf-8")
        return bundling(folder, name, config)

    return prepare


def endless_line(name: str, opening: str) -> Prepare:
    """Four billion characters in a few megabytes of gzip."""

    def prepare(folder: Path) -> list[str]:
        members = gzip.compress(opening.encode()) + gzip.compress(b"a" * 10 * MILLION) * 400
        (folder / name).write_bytes(members)
        return bundling(folder, name)

    return prepare


def long_parquet(folder: Path) -> list[str]:
    pq.write_table(pa.table({"text": [prose(DOCUMENT + 1)]}), folder / "notes.parquet")
    return bundling(folder, "notes.parquet")


def tokenizer(content: Callable[[], str]) -> Prepare:
    def prepare(folder: Path) -> list[str]:
        (folder / "tokenizer.json").write_text(content(), "utf-8")
        return document("note.txt", lambda: "aa", "subword: {source: tokenizer.json}")(folder)

    return prepare


def with_last_id(token: int) -> str:
    model = {"type": "WordLevel", "vocab": {"?": 0, "aa": token}, "unk_token": "?"}
    return json.dumps({"model": model})


def long_training(folder: Path) -> list[str]:
    (folder / "note.txt").write_text(SENTENCE, "utf-8")
    project = "corpora:\n  notes: {source: note.txt, train_tokenizer: {vocab_size: 1000001}}"
    (folder / "tokenloom.yaml").write_text(project, "utf-8")
    return ["run"]


def nested(depth: int) -> str:
    return f'{{"text": "a", "other": {"[" * depth}{"]" * depth}}}'


CASES = [
    Case("a document of 20 million characters", document("note.txt", lambda: prose(DOCUMENT))),
    Case("the same, to subwords", document("note.txt", lambda: prose(DOCUMENT), SUBWORDS)),
    Case("the same, as one word", document("note.txt", lambda: "a" * DOCUMENT)),
    Case("a document of one more", document("note.txt", lambda: prose(DOCUMENT + 1)), "20,000,000"),
    Case("the same, in Parquet", long_parquet, "20,000,000"),
    Case(
        "a CSV quote that stays open",
        document("notes.csv", lambda: 'id,text\n1,"' + f"{prose(999)}\n" * 21_000),
        "opens a quote",
    ),
    Case("a gzipped text of 4 billion characters", endless_line("note.txt.gz", ""), "20,000,000"),
    Case("the same, as a line of CSV", endless_line("notes.csv.gz", "id,text\n1,"), "45,000,000"),
    Case("the same, of JSON Lines", endless_line("notes.jsonl.gz", '{"text": "'), "125,000,000"),
    Case("a JSON line nested 500 deep", document("notes.jsonl", lambda: nested(500))),
    Case(
        "a JSON line nested a million deep",
        document("notes.jsonl", lambda: nested(MILLION)),
        "nested too deeply",
    ),
    Case(
        "HTML and Markdown nested 100,000 deep",
        document(
            "note.txt",
            lambda: "<div>[*" * 100_000 + "a" + "*](b)</div>" * 100_000,
            "strip_html_tags: true\nstrip_markdown: true",
        ),
    ),
    Case(
        "a sentinel of 65 characters",
        document("note.txt", lambda: "a", f"url_sentinel: {'U' * 65}"),
        "1 to 64",
    ),
    Case("a tokenizer file over 128 MiB", tokenizer(lambda: " " * (2**27 + 1)), "128 MiB"),
    Case("a tokenizer id of 5 million", tokenizer(lambda: with_last_id(5 * MILLION))),
    Case(
        "a tokenizer id of 4 billion",
        tokenizer(lambda: with_last_id(4000 * MILLION)),
        "5,000,000",
    ),
    Case("a tokenizer file nested a million deep", tokenizer(lambda: nested(MILLION)), "as JSON"),
    Case("training 1,000,001 pieces", long_training, "vocab_size"),
]
