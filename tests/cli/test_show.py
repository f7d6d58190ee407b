import os
import subprocess
import sys
from html.parser import HTMLParser

import polars as pl
import pytest

from tests.events.tiny import after, event, write
from tests.project.hospitals import build, write_project
from tests.project.notes import write_notes

HOSTILE = '"><script>alert(1)</script>'
NOTE = f"Fever 🩺 today.\n{HOSTILE} Home & rest."


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    events = [event("LAB//k_Q1", after(hours=n), value) for n, value in enumerate([0.1, 3.5, 9])]
    events += [event(f"{HOSTILE}//x", text="two\nlines"), event("SEX", None, subject="b")]
    (folder / "data").mkdir()
    write(folder / "data/a", events)
    others = [event("SEX", subject="b"), event("LAB//k_Q1", value=9, subject="b")]
    write(folder / "data/other", others, {"b": "train"})
    described = pl.DataFrame({"code": ["LAB//k_Q1"], "description": [f"Potassium {HOSTILE}"]})
    described.write_parquet(folder / "data/other/code_descriptions.parquet")
    write_notes(folder / "data/notes.jsonl", {HOSTILE: NOTE, "empty": ""})
    tokenizers = {
        "a": {"train_on": "a", "apply_to": "other", "config": {"n_bins": 3}},
        "apart": {"train_on": "a", "config": {"n_bins": 2, "fused": False}},
    }
    config = {"cleaning_profile": "cooperative", "subword": {"source": "core_bpe_en"}}
    corpora = {"n": {"source": "data/notes.jsonl", "config": config}}
    build(write_project(folder, ("a", "other"), tokenizers=tokenizers, corpora=corpora))
    return folder


def show(folder, *arguments):
    command = [sys.executable, "-m", "tokenloom", "show", "--project", folder, *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def rows(done):
    assert (done.returncode, done.stderr) == (0, "")
    return [" ".join(line.split()) for line in done.stdout.splitlines()[3:]]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.text = ""
        self.feed(path.read_text("utf-8"))

    def handle_data(self, data):
        self.text += data


def test_a_timeline_has_times_and_the_ranges_of_its_bins(folder):
    assert rows(show(folder, "a")) == [
        "0 2024-01-10 12:00:00 2 BOS",
        f"1 2024-01-10 12:00:00 1 {HOSTILE}//x_two\\nlines",
        "2 2024-01-10 12:00:00 4 LAB//k_Q1_Q0 < 3.5",
        "3 2024-01-10 13:00:00 5 LAB//k_Q1_Q2 >= 3.5",
        "4 2024-01-10 14:00:00 5 LAB//k_Q1_Q2 >= 3.5",
        "5 2024-01-10 14:00:00 3 EOS",
    ]


def test_a_code_has_the_description_that_its_dataset_gives(folder, tmp_path):
    lines = rows(show(folder, "b", "--dataset", "other"))
    assert lines[2].endswith(f"LAB//k_Q1_Q2 >= 3.5 Potassium {HOSTILE}")
    show(folder, "b", "--dataset", "other", "--html", tmp_path / "page.html")
    for path in (tmp_path / "page.html", folder / "out/timelines/other@a/transfer_report.html"):
        page = Page(path)
        assert f"Potassium {HOSTILE}" in page.text and HOSTILE not in path.read_text("utf-8")


def test_an_unfused_bin_takes_the_range_of_the_code_before_it(folder):
    assert rows(show(folder, "a", "--tokenizer", "apart"))[4].endswith("Q0 < 3.5")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["b"], "Choose with --dataset"),
        (["' OR '1'='1"], "No such subject"),
        (["a", "--dataset", "othr"], 'Did you mean "other"'),
        (["b", "--dataset", "other", "--tokenizer", "apart"], "Its pairs are"),
        (["a", "--corpus", "n"], "no such document"),
    ],
)
def test_what_cannot_be_shown_says_why(folder, arguments, message):
    done = show(folder, *arguments)
    assert (done.returncode, done.stdout) == (1, "")
    assert message in done.stderr


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        (["a"], f"{HOSTILE}//x_two\nlines"),
        (["b", "--dataset", "a"], "no time"),
        ([HOSTILE, "--corpus", "n"], NOTE),
        (["empty", "--corpus", "n"], "0 characters"),
    ],
)
def test_a_page_keeps_users_text_as_text(folder, tmp_path, arguments, text):
    assert show(folder, *arguments, "--html", tmp_path / "page.html").returncode == 0
    page = Page(tmp_path / "page.html")
    assert HOSTILE not in (tmp_path / "page.html").read_text("utf-8")
    assert text in page.text


def test_a_document_lists_words_and_subwords_with_their_raw_text(folder):
    lines = rows(show(folder, HOSTILE, "--corpus", "n"))
    assert lines[0].startswith("word 0 0 ") and lines[0].endswith(" Fever 0:5 Fever")
    assert any(line.startswith("subword ") and line.endswith("6:7 🩺") for line in lines)


def test_a_page_replaces_no_file_of_another_kind(folder, tmp_path):
    table = tmp_path / "labs.csv"
    table.write_text("id,value\n")
    done = show(folder, "1", "--html", table)
    assert (done.returncode, table.read_text()) == (2, "id,value\n")
    assert "exists and is not a page" in done.stderr


@pytest.mark.slow
def test_a_folder_with_accents_is_read_in_an_ascii_locale(tmp_path):
    folder = write(tmp_path / "données", [event("LAB//é", subject="é")], {"é": "train"})

    def run(*arguments, folder=folder):
        command = [sys.executable, "-m", "tokenloom", *arguments, "-p", folder]
        ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0"}
        return subprocess.run(command, capture_output=True, encoding="utf-8", env=ascii_only)

    assert run("tokenize").returncode == 0
    query = "SELECT dataset FROM tokens WHERE word = 'LAB//é'"
    assert run("sql", query, "--format", "csv").stdout.split() == ["dataset", "données"]
    assert rows(run("show", "é"))[1].endswith("LAB//é")
    assert "are for a project" in run("show", "é", "--dataset", "a").stderr
    latin1 = folder.rename(tmp_path / os.fsdecode(b"donn\xe9es"))
    assert "whose name is not UTF-8" in run("sql", query, folder=latin1).stderr
