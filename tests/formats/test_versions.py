"""Today's files are laid out as the newest sample, and files of a later version are refused."""

import hashlib
import json
import shutil

import pyarrow.parquet as pq
import pytest

from tests.formats.test_stored import RELEASES
from tests.formats.write import write
from tokenloom import Project, TokenloomError
from tokenloom.io.versions import VERSION_KEY
from tokenloom.text import load_bundle

LIBRARY_FILES = ("tokenizer.json", "tokenizer_config.json")  # in Hugging Face's formats


def layout(folder):
    """Each file's columns and footer keys, or the keys at its top."""
    found = {}
    for path in folder.glob("*/**/*.*"):
        name = path.relative_to(folder).as_posix()
        if path.suffix == ".parquet":
            marks = [key.decode() for key in pq.read_metadata(path).metadata or {}]
            columns = [f"{field.name}: {field.type}" for field in pq.read_schema(path)]
            found[name] = columns + sorted(key for key in marks if key.startswith("tokenloom."))
        elif path.suffix == ".json" and path.name not in LIBRARY_FILES:
            found[name] = sorted(json.loads(path.read_bytes()))
    return found


@pytest.mark.slow
def test_a_change_of_layout_needs_a_new_sample_and_every_file_has_a_version(tmp_path):
    write(tmp_path / "today")
    today = layout(tmp_path / "today")
    assert today == layout(RELEASES[-1])
    # A MEDS folder is in the standard's format, and has our version once, in dataset.json.
    ours = {name: keys for name, keys in today.items() if not name.startswith("meds/")}
    assert [name for name in ours if not {VERSION_KEY, "format_version"} & set(ours[name])] == []


def from_a_later_release(path):
    before = path.read_bytes()
    if path.suffix == ".json":
        path.write_text(json.dumps(json.loads(before) | {"format_version": 99}))
    else:
        table = pq.read_table(path)
        pq.write_table(table.replace_schema_metadata({VERSION_KEY: "99"}), path)
    old, new = (hashlib.sha256(content).hexdigest() for content in (before, path.read_bytes()))
    for manifest in path.parent.glob("*.manifest.json"):
        manifest.write_text(manifest.read_text("utf-8").replace(old, new), "utf-8")


@pytest.mark.parametrize(
    ("file", "reader", "arguments"),
    [
        ("datasets/here/meds.parquet", "events", ["here"]),
        ("datasets/here/subject_splits.parquet", "subject_splits", ["here"]),
        ("datasets/here/collation_report.json", "collation_report", ["here"]),
        ("datasets/here/meds.manifest.json", "events", ["here"]),
        ("datasets/ready/code_descriptions.parquet", "sql", ["FROM codes"]),
        ("tokenizers/words/lookup.parquet", "sql", ["FROM lookup"]),
        ("timelines/here@words/tokens_times.parquet", "timelines", ["here"]),
        ("timelines/here@words/note_tokens.parquet", "trace", ["001", 4, "here"]),
        ("timelines/here@words/transfer_report.json", "transfer_report", ["here"]),
        ("labels/death/here@words/labels.parquet", "labels", ["death", "here"]),
        ("exports/here@words/export.json", "training_export", ["here"]),
        ("corpora/notes/documents.parquet", "documents", ["notes"]),
        ("corpora/notes/word.parquet", "sql", ["FROM text_tokens"]),
        ("corpora/notes/bundle.json", "bundle", ["notes"]),
    ],
)
def test_a_later_version_is_refused(tmp_path, file, reader, arguments):
    folder = shutil.copytree(RELEASES[-1], tmp_path / "stored")
    from_a_later_release(folder / "out" / file)
    with pytest.raises(TokenloomError, match=r"version 99.*Upgrade Tokenloom"):
        getattr(Project.load(folder), reader)(*arguments)


def test_a_bundle_with_a_later_setting_says_to_upgrade(tmp_path):
    folder = shutil.copytree(RELEASES[-1] / "word_bundle", tmp_path / "bundle")
    manifest = json.loads((folder / "bundle.json").read_bytes())
    manifest["configuration"]["expand_units"] = True
    (folder / "bundle.json").write_text(json.dumps(manifest))
    with pytest.raises(TokenloomError, match=r"bundle\.json has the setting expand_units.*Upgrade"):
        load_bundle(folder)
