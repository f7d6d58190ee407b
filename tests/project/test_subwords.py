import re
import shutil
from pathlib import Path

import pytest
from tokenizers import Tokenizer

from tests.project.hospitals import build, stale
from tests.project.notes import NOTES, write_corpus_project, write_notes, write_wordpiece
from tokenloom import Project, TokenloomError
from tokenloom.support.errors import TokenloomWarning
from tokenloom.text import get_raw_spans, get_token_ids, load_bundle, preprocess_corpus, save_bundle

BUILT_IN = {"cleaning_profile": "subword_cooperative", "subword": {"source": "core_bpe_en"}}
SUBWORDS = ["subword_bundle[n]", "alignments[n]"]
TRAINING = {"vocab_size": 60, "min_frequency": 1}


def levels(project):
    query = "SELECT level FROM text_tokens UNION ALL SELECT DISTINCT source_level FROM alignments"
    return set(project.sql(query)["level"])


def test_a_projects_subword_bundle_is_the_one_that_python_builds(tmp_path):
    project = write_corpus_project(tmp_path, config=BUILT_IN)
    build(project)
    stored, direct = project.bundle("n", "subword"), preprocess_corpus([*NOTES.values()], BUILT_IN)
    for read in (get_token_ids, get_raw_spans):
        assert read(stored, "subword").tolist() == read(direct, "subword").tolist()
    assert len(list((tmp_path / "out").rglob("documents.parquet"))) == 1
    assert "subword" not in project.bundle("n").levels
    with pytest.raises(TokenloomError, match='No bundle has the level "subwords"'):
        project.bundle("n", "subwords")
    save_bundle(stored, tmp_path / "copy")
    shutil.rmtree(tmp_path / "out")
    alone = load_bundle(tmp_path / "copy")
    assert get_raw_spans(alone, "subword").tolist() == get_raw_spans(direct, "subword").tolist()


@pytest.mark.slow
def test_the_default_cleaning_of_subwords_is_warned_of_until_it_is_chosen(tmp_path):
    write_wordpiece(tmp_path / "vocab.txt")
    for chosen, expected in (({}, 1), ({"cleaning_profile": "classic"}, 0)):
        config = {"subword": {"source": "vocab.txt"}, **chosen}
        notices = write_corpus_project(tmp_path, config=config).run().notices
        kinds = [notice.kind for own in notices.values() for notice in own]
        assert kinds.count("punctuation_removed") == expected


def test_the_views_give_each_piece_its_raw_text_word_and_sentence(tmp_path):
    write_notes(tmp_path / "data/notes.jsonl", {"a": "Home.", "b": "No  FÉVERS!  Zzz home."})
    write_wordpiece(tmp_path / "vocab.txt")
    project = write_corpus_project(tmp_path, config={"subword": {"source": "vocab.txt"}})
    build(project)
    rows = project.sql("""
        SELECT piece, substring(text, raw_start + 1, raw_end - raw_start) AS raw,
            max(target_position) FILTER (target_level = 'word') AS word,
            max(target_position) FILTER (target_level = 'sentence') AS sentence
        FROM text_tokens t JOIN documents USING (corpus, document_id)
        LEFT JOIN alignments a
            ON (a.document_id, source_level, source_position) = (t.document_id, level, position)
        WHERE level = 'subword' AND t.document_id = 'b'
        GROUP BY position, piece, raw ORDER BY position""").rows()
    assert rows == [
        ("[CLS]", "", None, None),
        ("no", "No", 0, 0),
        ("fever", "FÉVER", 1, 0),
        ("##s", "S", 1, 0),
        ("[UNK]", "Zzz", 2, 1),
        ("home", "home", 3, 1),
        ("[SEP]", "", None, None),
    ]


def test_subwords_come_change_and_go_without_cleaning_or_splitting_words_again(tmp_path):
    def configured(**subword):
        return write_corpus_project(tmp_path, config={"subword": subword or None})

    build(configured())
    added = configured(source="core_bpe_en")
    assert levels(added) == {"word"}
    assert build(added) == SUBWORDS
    assert levels(added) == {"word", "subword"}
    assert build(configured(source="core_bpe_en", level_name="pieces")) == SUBWORDS
    removed = configured()
    assert levels(removed) == {"word"}
    with pytest.raises(TokenloomError, match='"n" has no subwords'):
        removed.bundle("n", "subword")
    assert build(removed) == ["alignments[n]"]


@pytest.mark.parametrize(
    "source", ["model/vocab.txt", "./model", "{format: wordpiece, vocab: model/vocab.txt}"]
)
def test_a_tokenizer_is_found_beside_its_config_and_followed_through_a_move(tmp_path, source):
    write_wordpiece(tmp_path / "old/configs/model/vocab.txt")
    (tmp_path / "old/configs/text.yaml").write_text(f"subword: {{source: {source}}}")
    build(write_corpus_project(tmp_path / "old", config="configs/text.yaml"))
    project = Project.load(shutil.move(tmp_path / "old", tmp_path / "it's [new]"))
    assert stale(project) == {}
    write_wordpiece(project.folder / "configs/model/vocab.txt", "today")
    assert build(project) == SUBWORDS
    assert "today" in project.sql("FROM text_tokens WHERE level = 'subword'")["piece"]


def test_files_named_in_the_project_file_are_found_beside_it(tmp_path):
    write_wordpiece(tmp_path / "pieces")
    source = {"format": "wordpiece", "vocab": "pieces"}
    project = write_corpus_project(tmp_path, config={"subword": {"source": source}})
    build(project)
    assert "fever" in project.sql("FROM text_tokens WHERE level = 'subword'")["piece"]


def test_subwords_are_not_read_against_documents_that_replaced_theirs(tmp_path):
    project = write_corpus_project(tmp_path, config=BUILT_IN)
    build(project)
    write_notes(tmp_path / "data/notes.jsonl", {"a": "Other text."})
    build(project, "documents", "word_bundle")
    with pytest.raises(TokenloomError, match=r"another documents\[n\]"):
        project.bundle("n", "subword")
    with pytest.warns(TokenloomWarning, match="left out of the views"):
        assert levels(project) == {"word"}


def test_a_corpus_trains_on_its_training_documents_and_is_encoded_with_the_result(tmp_path):
    notes = {"a": "Fever, fever gone.", "b": "Zzz fever."}
    write_notes(tmp_path / "data/notes.jsonl", notes, part=["train", "held_out"])
    entry = {"split_column": "part", "config": {"cleaning_profile": "subword_cooperative"}}
    project = write_corpus_project(tmp_path, train_tokenizer=TRAINING, **entry)
    build(project)
    trained = Tokenizer.from_file(str(tmp_path / "out/corpora/n/tokenizer/tokenizer.json"))
    assert "F" in trained.get_vocab()
    assert "Z" not in trained.get_vocab()
    expected = [token for text in notes.values() for token in trained.encode(text).ids]
    assert get_token_ids(project.bundle("n", "subword"), "subword").tolist() == expected

    entry["config"]["subword"] = {"add_special_tokens": False}
    assert build(write_corpus_project(tmp_path, train_tokenizer=TRAINING, **entry)) == SUBWORDS
    retrained = write_corpus_project(tmp_path, train_tokenizer={}, **entry)
    assert build(retrained) == ["subword_tokenizer[n]", *SUBWORDS]


def test_the_manuals_project_trains_a_tokenizer_where_it_says(tmp_path):
    page = (Path(__file__).parents[2] / "docs/reference/subwords.md").read_text("utf-8")
    (tmp_path / "tokenloom.yaml").write_text(re.search(r"(?s)```yaml\n(.*?)```", page)[1])
    write_notes(tmp_path / "data/notes.jsonl", split=["train", "held_out"])
    assert "subword_bundle[notes]" in build(Project.load(tmp_path))
    assert (tmp_path / re.search(r"`(out/\S+)`", page)[1]).is_file()


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"train_tokenizer": {}, "config": BUILT_IN}, r"corpora\.n: train_.*subword\.source"),
        ({"config": {"subword": {}}}, r"corpora\.n: subword has no source"),
        ({"train_tokenizer": {"model": "bep"}}, r"line \d+.*train_tokenizer\.model"),
        ({"config": {"subword": {"sorce": "core_bpe_en"}}}, r"line \d+.*sorce"),
    ],
)
def test_a_mistake_about_subwords_stops_the_project_from_loading(tmp_path, entry, message):
    with pytest.raises(TokenloomError, match=rf"tokenloom\.yaml.*{message}"):
        write_corpus_project(tmp_path, **entry)


@pytest.mark.slow
def test_changed_numbers_are_warned_of_until_a_profile_is_chosen(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/notes.jsonl").write_text('{"text": "Gave 0.5 mg."}\n{"text": "Well."}\n')
    for config, expected in (({}, [1]), ({"cleaning_profile": "classic"}, [])):
        notices = write_corpus_project(tmp_path, config=config).run().notices.values()
        assert [n.count for own in notices for n in own if n.kind == "numbers_changed"] == expected
