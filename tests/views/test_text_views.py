import csv
import io
import json
import shutil

import duckdb
import pytest

from tests.project.hospitals import build
from tests.project.notes import NOTES, write_corpus_project, write_notes
from tokenloom.cli.queries import Format, sql
from tokenloom.project.outputs import viewed
from tokenloom.views.query import connect

RAW_WORDS = """
    SELECT piece, substring(text, raw_start + 1, raw_end - raw_start)
    FROM text_tokens JOIN documents USING (corpus, document_id) ORDER BY document_id, position"""


def built(folder, notes=NOTES, **config):
    write_notes(folder / "data/notes.jsonl", notes)
    project = write_corpus_project(folder, config=config)
    build(project)
    return project


def test_a_span_gives_the_raw_word_back_after_astral_and_combining_characters(tmp_path):
    notes = {"a": "𠮷𠮷 Cafe\u0301s,  FEVER (x@example.org) ok", "b": ""}
    assert built(tmp_path / "it's [é] {x}", notes).sql(RAW_WORDS).rows() == [
        ("𠮷𠮷", "𠮷𠮷"),
        ("cafes", "Cafe\u0301s"),
        ("fever", "FEVER"),
        ("<EMAIL>", "x@example.org"),
        ("ok", "ok"),
    ]


def test_documents_hold_the_raw_and_the_cleaned_text(tmp_path):
    found = built(tmp_path, {"a": "No Fever.", "b": ""}).sql("FROM documents")
    assert found.drop("subject_id", "time", "time_utc").rows() == [
        ("n", "a", "No Fever.", None, "no fever"),
        ("n", "b", "", None, ""),
    ]
    assert found["subject_id"].null_count() == found["time"].null_count() == 2


def test_alignments_count_within_each_document(tmp_path):
    links = built(tmp_path, record_paragraph_offsets=True).sql("""
        SELECT document_id, source_level, target_level,
            list(target_position ORDER BY source_position)
        FROM alignments GROUP BY ALL ORDER BY ALL""")
    assert links.rows() == [
        ("a", "sentence", "paragraph", [0, 0, 1]),
        ("a", "word", "paragraph", [0, 0, 0, 0, 1, 1]),
        ("a", "word", "sentence", [0, 0, 1, 1, 2, 2]),
        ("b", "sentence", "paragraph", [0]),
        ("b", "word", "paragraph", [0, 0]),
        ("b", "word", "sentence", [0, 0]),
    ]


@pytest.mark.parametrize("view", ["text_tokens", "alignments"])
def test_a_filter_on_one_document_does_not_unnest_the_rest(tmp_path, view):
    project = built(tmp_path, {"long": "word " * 5000, "short": "Two words"})
    profile = tmp_path / "profile.json"
    with connect(viewed(project._config)) as connection:
        connection.execute(f"SET enable_profiling = 'json'; SET profiling_output = '{profile}'")
        assert len(connection.execute(f"FROM {view} WHERE document_id = 'short'").fetchall()) == 2
        assert 2 <= max(rows_by_operator(json.loads(profile.read_text()))) < 100


def rows_by_operator(node):
    if isinstance(node, dict):
        yield from (
            node[key] for key in ("operator_cardinality", "intermediate_rows") if key in node
        )
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            yield from rows_by_operator(child)


def test_tokens_are_never_decoded_with_another_bundles_vocabulary(tmp_path):
    ours, other = built(tmp_path / "ours"), built(tmp_path / "other", {"a": "Quite different."})
    vocabulary = "corpora/n/vocabulary.parquet"
    with connect(viewed(ours._config)) as connection:
        assert connection.sql(RAW_WORDS).fetchall()[0] == ("fever", "Fever")
        shutil.copy(other.output / vocabulary, ours.output / vocabulary)
        with pytest.raises(duckdb.Error, match="cannot be decoded"):
            connection.sql(RAW_WORDS).fetchall()


def test_markup_and_formulas_in_a_note_stay_text_in_csv(tmp_path, capsys):
    script, formula = '<script>alert("x")</script>,\nok', "=SUM(A1:A9) mg"
    built(tmp_path, {"a": script, "=b": formula})
    sql("SELECT document_id, text FROM documents ORDER BY text", tmp_path, None, Format.CSV)
    out, err = capsys.readouterr()
    assert list(csv.reader(io.StringIO(out)))[1:] == [["a", script], ["'=b", f"'{formula}"]]
    assert err == ""
