"""Tiny projects with one corpus, written in place."""

import json

import yaml

from tokenloom import Project

NOTES = {"a": "Fever today. Fever gone.\n\nHome soon.", "b": "No fever."}


def write_notes(path, notes=NOTES, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = [
        {"id": name, "text": text, **{key: values[row] for key, values in columns.items()}}
        for row, (name, text) in enumerate(notes.items())
    ]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def write_corpus_project(folder, source="data/notes.jsonl", **entry):
    if not (folder / "data").exists():
        write_notes(folder / "data/notes.jsonl")
    corpora = {"n": {"source": source, **entry}}
    (folder / "tokenloom.yaml").write_text(yaml.safe_dump({"corpora": corpora}))
    return Project.load(folder)


def write_wordpiece(path, *more):
    path.parent.mkdir(parents=True, exist_ok=True)
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "no", "fever", "##s", "home", *more]
    path.write_text("\n".join(pieces) + "\n")
