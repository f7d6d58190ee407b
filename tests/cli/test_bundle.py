import subprocess
import sys

import pytest

from tests.project.notes import write_notes, write_wordpiece
from tokenloom import TokenloomError
from tokenloom.cli.bundle import bundle as command
from tokenloom.text import get_token_ids, load_bundle

# The command, in a process where importing Dagster fails.
PROGRAM = "import sys; sys.modules['dagster'] = None; from tokenloom.cli import main; main()"


def bundle(folder, *arguments):
    command = [sys.executable, "-c", PROGRAM, "bundle", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8")


def test_several_inputs_become_one_bundle_without_dagster(tmp_path):
    write_notes(tmp_path / "notes.jsonl", {"a": "Fever, fever."})
    (tmp_path / "letter.txt").write_text("No fever.")
    (tmp_path / "text.yaml").write_text("minimum_token_frequency: 2")
    done = bundle(tmp_path, "notes.jsonl", "*.txt", "-o", "é [1]", "-c", "text.yaml", "--threads=1")
    assert done.returncode == 0, done.stderr
    assert "2 documents, 4 words (1 unknown), a vocabulary of 3" in done.stdout
    assert get_token_ids(load_bundle(tmp_path / "é [1]"), "word").tolist() == [2, 2, 0, 2]


@pytest.mark.slow
def test_bad_input_is_refused_with_its_place_and_keeps_the_earlier_bundle(tmp_path):
    write_notes(tmp_path / "notes.jsonl", {"a": "Well."})
    assert bundle(tmp_path, "notes.jsonl", "-o", "out").returncode == 0
    (tmp_path / "notes.jsonl").write_text('{"text": "One two."}\n{"text": \n')
    done = bundle(tmp_path, "notes.jsonl", "-o", "out")
    assert (done.returncode, done.stdout) == (1, "")
    assert "notes.jsonl, line 2" in done.stderr
    assert "Traceback" not in done.stderr
    assert len(get_token_ids(load_bundle(tmp_path / "out"), "word")) == 1


def test_no_input_is_wrong_usage(tmp_path):
    assert bundle(tmp_path, "-o", "out").returncode == 2


def test_subwords_come_from_a_tokenizer_beside_the_config(tmp_path):
    write_notes(tmp_path / "notes.jsonl", {"a": "No fevers today."})
    write_wordpiece(tmp_path / "configs/vocab.txt")
    (tmp_path / "configs/text.yaml").write_text("subword: {source: vocab.txt}")
    done = bundle(tmp_path, "notes.jsonl", "-o", "out", "-c", "configs/text.yaml")
    assert done.returncode == 0, done.stderr
    assert "1 document, 6 subwords (1 unknown, 25.00%), 1.33 pieces per word" in done.stdout
    assert get_token_ids(load_bundle(tmp_path / "out"), "subword").tolist() == [2, 5, 6, 7, 1, 3]


@pytest.fixture
def notes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_wordpiece(tmp_path / "vocab.txt")
    (folder := tmp_path / "year=2020").mkdir()
    (folder / "n.csv").write_text("text\nNo fevers.\n")
    return folder


def test_overrides_change_the_config_and_paths_may_hold_an_equals_sign(notes, tmp_path):
    (notes / "n.csv").write_text("text\nFièvre fièvre\n", encoding="cp1252")
    (config := tmp_path / "text.yaml").write_text("lowercase: false\nminimum_token_frequency: 9")
    for source in ("year=2020", "year=2020/*.csv"):
        command([source, "encoding=cp1252", "~minimum_token_frequency"], tmp_path / "out", config)
        assert get_token_ids(load_bundle("out"), "word").tolist() == [2, 3]
    with pytest.raises(TokenloomError, match='Did you mean "encoding"'):
        command(["year=2020", "encodng=cp1252"], tmp_path / "out")


@pytest.mark.parametrize(
    ("chosen", "warnings"),
    [
        ([], 1),
        (["lowercase=false"], 1),
        (["~subword"], 0),
        (["cleaning_profile=classic"], 0),
        (["cleaning_profile=subword_cooperative"], 0),
        (["remove_punctuation=true"], 0),
    ],
)
def test_subwords_warn_of_punctuation_that_nobody_chose_to_remove(notes, capsys, chosen, warnings):
    command([str(notes), "subword.source=vocab.txt", *chosen], notes.parent / "out")
    assert capsys.readouterr().err.count("subword_cooperative") == warnings


def test_a_bundle_inside_its_input_is_not_read_as_documents(notes, capsys):
    out = notes / "b"
    for sources in ([notes], [notes], [notes / "**/*"], [out, notes / "n.csv"]):
        command(list(map(str, sources)), out)
        assert "1 document, 2 words" in capsys.readouterr().out
    with pytest.raises(TokenloomError, match="holds only the output"):
        command([str(out)], out)
    with pytest.raises(TokenloomError, match="input inside the output"):
        command([str(out / "documents.parquet")], out)
    (out / "letter.txt").write_text("Not to be skipped in silence.")
    with pytest.raises(TokenloomError, match="input inside the output"):
        command([str(notes)], out)
