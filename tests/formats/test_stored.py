"""What each release stored must open, whole, in every later one. Never edit the v* folders."""

import json
import shutil
from datetime import UTC, datetime
from pathlib import Path

import polars as pl
import pytest
from tokenizers import Tokenizer as LibraryTokenizer

from tests.formats.write import tokenloom
from tokenloom import Project, TimelineDataset, Tokenizer
from tokenloom.text import get_raw_spans, get_subword_offsets, get_token_ids, load_bundle

RELEASES = sorted(Path(__file__).parent.glob("v[0-9]*"))
LOW, HIGH = "LAB-RES//creatinine_Q0", "LAB-RES//creatinine_Q1"
TIMELINES = {
    "001": ["BOS", LOW, HIGH, "DSCG//home", "EOS"],
    "002": ["BOS", HIGH, "DSCG//expired", "EOS"],
    "003": ["BOS", LOW, "DSCG//home", "EOS"],
    "004": ["BOS", HIGH, "DSCG//expired", "EOS"],
}
FIRST_EVENT = datetime(2024, 1, 3, 15, tzinfo=UTC)


@pytest.fixture(params=RELEASES, ids=lambda release: release.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


def decoded(tokenizer, timelines):
    rows = timelines.select("subject_id", "tokens").rows()
    return {subject: tokenizer.decode(tokens) for subject, tokens in rows}


def pieces(bundle, level):
    strings = bundle.levels[level].vocabulary.id_to_token_strings
    return [strings[token] for token in get_token_ids(bundle, level)]


def test_the_first_release_is_here():
    assert RELEASES[0].name == "v1"


@pytest.mark.parametrize("folder", ["processed", "transferred"])
def test_a_folders_timelines(stored, folder):
    tokenizer = Tokenizer.load(stored / folder / "tokenizer.yaml")
    timelines = tokenizer.read_timelines(stored / folder / "tokens_times.parquet").collect()
    assert decoded(tokenizer, timelines) == TIMELINES
    assert timelines["times"].explode().min() == FIRST_EVENT


def test_a_folders_events_tokenize_as_they_did(stored):
    folder = stored / "processed"
    tokenizer = Tokenizer(processed_data_home=folder).load(folder / "tokenizer.yaml")
    assert decoded(tokenizer, tokenizer.get_all().collect()) == TIMELINES


@pytest.mark.slow
def test_a_folders_timelines_give_the_labels_and_tensors_that_they_gave(stored):
    tokenloom("winnow -c winnowing.yaml -p processed -o labelled", stored)
    tokenloom("export -p processed -o exported", stored)
    for name in ["labels.parquet", "held_out_for_inference.parquet"]:
        then = pl.read_parquet(stored / "processed" / name)
        assert pl.read_parquet(stored / "labelled" / name, columns=then.columns).equals(then)
    tokens = [TimelineDataset(stored / name).tokens.tolist() for name in ["tensors", "exported"]]
    assert tokens[0] == tokens[1]


def test_a_shared_tokenizer(stored):
    shared = Tokenizer.load(stored / "shared.yaml")
    assert shared.decode([1, 2, 6]) == ["BOS", "WITHHELD//2", HIGH]


def test_tensors(stored):
    words = LibraryTokenizer.from_file(str(stored / "tensors/tokenizer.json"))
    train = TimelineDataset(stored / "tensors")
    assert list(train.subject_ids) == ["001", "002"]
    assert [words.id_to_token(token) for token in train[0]["tokens"]] == TIMELINES["001"]
    assert train[0]["times"][0] == FIRST_EVENT.timestamp() * 1e6


@pytest.mark.parametrize("release", RELEASES[1:], ids=lambda release: release.name)
def test_tensors_with_numeric_values(release):
    values = TimelineDataset(release / "tensors_with_values")[0]["numeric_values"]
    timelines = pl.read_parquet(release / "imported/tokens_times.parquet")
    assert pl.Series(values).fill_nan(None).equals(timelines["numeric_values"][0])
    assert timelines["numeric_values"][0].count() == 2


@pytest.mark.parametrize("release", RELEASES[1:], ids=lambda release: release.name)
def test_tensors_of_a_corpus(release):
    notes = TimelineDataset(folder := release / "out/corpora/notes/export")
    pieces = LibraryTokenizer.from_file(str(folder / "tokenizer.json"))
    assert notes.subject_ids[0] == "a"
    assert [pieces.id_to_token(token) for token in notes[0]["tokens"][1:3]] == ["No", "fever"]


def test_a_meds_folder(stored):
    tokenloom("import-meds meds -p again", stored)
    columns = ["subject_id", "code", "numeric_value"]
    then, now = (
        pl.read_parquet(stored / name / "meds.parquet") for name in ["transferred", "again"]
    )
    assert now.select(columns).sort(columns).equals(then.select(columns).sort(columns))


def test_bundles(stored):
    words = load_bundle(stored / "word_bundle")
    assert list(words.document_ids) == ["a", "b"]
    assert " ".join(pieces(words, "word")) == "no fever kidney fine fievre kidney failing"
    assert get_raw_spans(words, "word")[4].tolist() == [0, 6]

    subwords = load_bundle(stored / "subword_bundle")
    assert pieces(subwords, "subword")[:6] == ["[CLS]", "no", "fever", ".", "kid", "##ney"]
    assert get_subword_offsets(subwords, 0)[5].tolist() == [13, 16]

    extras = load_bundle(stored / "bundle_with_extras").extras
    assert (extras["weights"].tolist(), extras["about"]) == ([[1.5], [2.5]], {"site": "here"})


def test_a_project_reads_with_no_run(stored):
    project = Project.load(stored)
    assert decoded(project.tokenizer("words"), project.timelines("there").collect()) == TIMELINES
    assert project.collation_report("here") == json.loads(
        (stored / "processed/collation_report.json").read_bytes()
    )
    assert project.transfer_report("there")["unknown_rate"] == 0
    assert project.labels("death", "here").collect()["seconds_to_outcome"].to_list() == [77 * 3600]
    assert project.for_inference("death", "here").collect()["subject_id"].to_list() == ["004"]
    assert list(project.training_export("here", split="tuning").subject_ids) == ["003"]
    assert pieces(project.bundle("notes", "subword"), "subword")[1:3] == ["No", "fever"]
    assert project.documents("notes").collect_schema().names() == [
        "document_id",
        "text",
        "split",
        "cleaned_text",
        "subject_id",
        "time",
    ]
    fever = project.trace("001", 4, "here")
    assert (fever.document_id, fever.raw_start, fever.raw_end) == ("a", 3, 8)

    rows = {"events": 36, "subject_splits": 16, "bins": 2, "tokens": 46, "transfer": 6}
    rows |= {"documents": 2, "text_tokens": 22, "note_tokens": 12, "labels": 1}
    assert {view: project.sql(f"FROM {view}").height for view in rows} == rows


@pytest.mark.slow
@pytest.mark.parametrize("pinned", ["true", "false"])
def test_a_whole_project_refreshes_with_its_ids_unchanged(stored, pinned):
    file = stored / "tokenloom.yaml"
    file.write_text(file.read_text("utf-8").replace("pinned: true", f"pinned: {pinned}"), "utf-8")
    queries = [
        "SELECT tokenizer, token, word FROM lookup",
        "SELECT dataset, subject_id, position, token, time FROM tokens",
        "SELECT document_id, level, position, token, piece FROM text_tokens",
    ]

    def ids():
        return [Project.load(stored).sql(f"{query} ORDER BY ALL").rows() for query in queries]

    before = ids()
    assert "tokens_times[here@words]" in Project.load(stored).run(force=True).built
    assert ids() == before
    assert not Project.load(stored).run().built


@pytest.mark.slow
def test_a_pinned_tokenizer_keeps_its_ids_when_its_data_changes(stored):
    before = Project.load(stored).sql("FROM lookup ORDER BY token")
    with (stored / "raw/labs.csv").open("a", encoding="utf-8") as labs:
        labs.write("001,2024-01-03 09:30,Albumin,3.9\n")
    project = Project.load(stored)
    assert "tokens_times[here@words]" in project.run().built
    assert project.sql("FROM lookup ORDER BY token").equals(before)
