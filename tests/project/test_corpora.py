import shutil

import pytest

from tests.project.hospitals import build, stale
from tests.project.notes import NOTES, write_corpus_project, write_notes
from tokenloom import Project, TokenloomError
from tokenloom.support.errors import TokenloomWarning
from tokenloom.text import get_raw_spans, get_token_ids, preprocess_corpus

ALL = ["documents[n]", "word_bundle[n]", "alignments[n]"]


def pieces(project):
    query = "SELECT piece FROM text_tokens ORDER BY document_id, position"
    return " ".join(project.sql(query)["piece"])


def test_a_projects_bundle_is_the_one_that_python_builds(tmp_path):
    project = write_corpus_project(tmp_path)
    with pytest.raises(TokenloomError, match="has not been built"):
        project.bundle("n")
    assert build(project) == ALL
    stored, direct = project.bundle("n"), preprocess_corpus(list(NOTES.values()))
    for read in (get_token_ids, get_raw_spans):
        assert read(stored, "word").tolist() == read(direct, "word").tolist()
    with pytest.raises(TokenloomError, match='no corpus "m"'):
        project.bundle("m")


@pytest.mark.parametrize(
    ("entry", "rebuilt"),
    [
        ({"config": {"lowercase": True}}, []),
        ({"config": {"minimum_token_frequency": 2}}, ALL[1:]),
        ({"config": {"tokenizer_name": "unicode"}}, ALL[1:]),
        ({"config": {"lowercase": False}}, ALL),
        ({"config": {"encoding": "latin-1"}}, ALL),
        ({"text_column": "id"}, ALL),
    ],
)
def test_only_settings_for_reading_and_cleaning_clean_again(tmp_path, entry, rebuilt):
    build(write_corpus_project(tmp_path))
    assert build(write_corpus_project(tmp_path, **entry)) == rebuilt


def test_the_entrys_columns_override_a_config_file_and_only_train_is_learned(tmp_path):
    write_notes(tmp_path / "data/notes.jsonl", part=["train", "held_out"])
    (tmp_path / "text.yaml").write_text("split_column: absent\nlowercase: false")
    project = write_corpus_project(tmp_path, config="text.yaml", split_column="part")
    build(project)
    assert pieces(project) == "Fever today Fever gone Home soon <UNK> <UNK>"


@pytest.mark.parametrize("source", ["data", "data/*.txt", "data/**/*.txt"])
def test_a_corpus_follows_its_files_and_survives_a_move(tmp_path, source):
    folder = tmp_path / "it's [é]"
    (folder / "data").mkdir(parents=True)
    for name in ("mrn-1", "mrn-2"):
        (folder / f"data/{name}.txt").write_text("Well.")
    build(write_corpus_project(folder, source))
    project = Project.load(shutil.move(folder, tmp_path / "moved [2]"))
    assert stale(project) == {}
    (project.folder / "data/mrn-3.txt").write_text("Unwell.")
    assert "mrn" not in str(stale(project))
    assert build(project) == ALL
    assert pieces(project) == "well well unwell"


def test_a_missing_source_fails_its_step_and_not_the_loading(tmp_path):
    project = write_corpus_project(tmp_path, "data/absent.jsonl")
    with pytest.raises(TokenloomError, match=r"absent\.jsonl"):
        build(project)


def test_a_glob_may_not_take_in_the_corpus_own_outputs(tmp_path):
    build(write_corpus_project(tmp_path))
    with pytest.raises(TokenloomError, match="takes in the outputs"):
        build(write_corpus_project(tmp_path, "**/documents.parquet"))


def test_words_are_not_read_against_documents_that_replaced_theirs(tmp_path):
    project = write_corpus_project(tmp_path)
    build(project)
    write_notes(tmp_path / "data/notes.jsonl", {"a": "Other text."})
    build(project, "documents")
    with pytest.raises(TokenloomError, match=r"another documents\[n\]"):
        project.bundle("n")
    counts = (f"(SELECT count(*) FROM {v})" for v in ("documents", "text_tokens", "alignments"))
    with pytest.warns(TokenloomWarning, match="left out of the views"):
        assert project.sql(f"SELECT [{', '.join(counts)}]").item().to_list() == [1, 0, 0]
