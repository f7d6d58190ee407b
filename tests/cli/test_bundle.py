import subprocess
import sys

from tests.project.notes import write_notes, write_wordpiece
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
