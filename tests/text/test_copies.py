"""Copies across splits. The notes written out here are model-written."""

import json
from dataclasses import replace
from random import Random

import pyarrow.parquet as pq
import pytest

from tests.project.notes import write_notes
from tokenloom.support.compute import Compute
from tokenloom.text import PreprocessConfiguration, load_bundle, save_bundle
from tokenloom.text.jobs import bundle_to_folder

NOTE = (
    "Seen on the ward after a fall at home. Left wrist is swollen and tender over the radius. "
    "X-ray shows no fracture. Splint applied, and review in clinic in ten days."
)


def search(folder, train, others, compute=None, **settings):
    """Bundle the texts. Give the result, and each copy's original, overlap and exactness."""
    splits = ["held_out"] * len(others) + ["train"] * len(train)
    write_notes(folder / "notes.jsonl", others | train, split=splits)
    config = PreprocessConfiguration(**{"split_column": "split"} | settings)
    result = bundle_to_folder(
        [folder / "notes.jsonl"], config, folder / "out", compute or Compute()
    )
    rows = pq.read_table(folder / "out/copies.parquet").drop_columns("split").to_pylist()
    return result, {row.pop("document_id"): tuple(row.values()) for row in rows}


def words(name, count):
    return " ".join(f"{name}x{number}" for number in range(count))


def edited(text, random):
    """Replace, drop or add one word in fifteen."""
    pieces = text.split()
    for at in random.sample(range(len(pieces)), len(pieces) // 15):
        pieces[at] = random.choice(["changed", "", f"{pieces[at]} added"])
    return " ".join(pieces)


def test_twenty_planted_copies_are_found_among_the_abstracts_and_nothing_else(shared, tmp_path):
    lines = (shared / "data/ncbi_disease/abstracts.jsonl").read_text("utf-8").splitlines()
    rows, random = list(map(json.loads, lines)), Random(0)
    train = {row["id"]: row["text"] for row in rows if row["split"] == "train"}
    others = {row["id"]: row["text"] for row in rows if row["split"] != "train"}
    expected = {}
    for number, original in enumerate(random.sample(sorted(train), 20)):
        is_exact = number < 10
        others[f"copy{number}"] = train[original] if is_exact else edited(train[original], random)
        expected[f"copy{number}"] = (original, is_exact)
    result, found = search(tmp_path, train, others)
    assert {name: (original, exact) for name, (original, _, exact) in found.items()} == expected
    assert (result.counts["copies"], result.counts["exact_copies"]) == (20, 10)
    one_thread = replace(Compute(), threads=1)
    assert search(tmp_path, train, others, one_thread)[1] == found


def test_the_overlap_is_the_share_of_a_document_s_phrases_in_one_training_document(tmp_path):
    train = {"a": words("a", 43), "long": words("l", 5000), "c": words("c", 30), "note": NOTE}
    others = {
        "restyled": NOTE.upper().replace(". ", " ;\n"),
        "excerpt": words("l", 15),
        "half new": f"{words('a', 23)} {words('new', 20)}",  # 20 of 40 phrases
        "mostly new": f"{words('a', 23)} {words('new', 21)}",
        "of three": f"{words('a', 20)} {words('l', 20)} {words('c', 20)}",
        "long, with more": f"{words('l', 4000)} {words('new', 1000)}",
        "said twice": f"{words('c', 30)} " * 400,  # 27 of 30 distinct phrases
    }
    assert search(tmp_path, train, others, remove_punctuation=False)[1] == {
        "restyled": ("note", 1, True),
        "excerpt": ("long", 1, False),
        "half new": ("a", 0.5, False),
        "long, with more": ("long", pytest.approx(0.8, abs=0.1), False),
        "said twice": ("c", 0.9, False),
    }


@pytest.mark.parametrize("text", ["No complaints.", words("w", 14), "", "... ---"])
def test_short_notes_are_counted_and_raise_no_warning(tmp_path, text):
    result, found = search(tmp_path, {"a": text, "b": NOTE}, {"c": text})
    assert (found, result.counts["too_short_to_compare"]) == ({}, 1)
    assert "copies_of_training_documents" not in [notice.kind for notice in result.notices]


def test_a_template_is_no_copy_and_hides_none(tmp_path):
    def form(name):
        return f"{words('head', 100)} {words(name, 30)} {words('foot', 50)}"

    train = {f"t{n}": form(f"t{n}") for n in range(300)}
    others = {f"o{n}": form(f"o{n}") for n in range(50)}
    others["copy"] = train["t150"].replace("t150x9 ", "").replace("headx5 ", "")
    _, found = search(tmp_path, train, others)
    assert {name: original for name, (original, *_) in found.items()} == {"copy": "t150"}


def test_identical_training_notes_count_as_one_and_so_are_no_template(tmp_path):
    train = {f"t{n}": NOTE for n in range(500)}
    _, found = search(tmp_path, train, {"same": NOTE, "near": NOTE.replace("days", "weeks")})
    assert found == {"same": ("t0", 1, True), "near": ("t0", 0.964, False)}


def test_a_note_that_is_carried_forward_is_paired_with_a_neighbouring_day(tmp_path):
    days = [" ".join(words(f"d{n}", 6) for n in range(day, day + 20)) for day in range(30)]
    train = {f"day{n}": text for n, text in enumerate(days) if n != 15}
    train |= {f"other{n}": words(f"o{n}", 20) for n in range(300)}
    assert search(tmp_path, train, {"day15": days[15]})[1]["day15"][0] in ("day14", "day16")


def test_other_scripts_are_compared_by_their_own_words(tmp_path):
    chinese = "患者三天前受凉后出现咳嗽。今日体温正常。双肺呼吸音清。继续口服药物并于一周后复诊。"
    russian = " ".join(f"слово{n}" for n in range(20))
    others = {"zh": chinese.replace("三", "五"), "ru": russian.upper().replace(" ", "\u2014")}
    train = {"zh0": chinese, "ru0": russian}
    _, found = search(tmp_path, train, others, remove_punctuation=False)
    assert {name: (original, exact) for name, (original, _, exact) in found.items()} == {
        "zh": ("zh0", False),
        "ru": ("ru0", True),
    }


def test_the_warning_has_counts_and_the_list_s_place_but_no_id(tmp_path):
    folder = tmp_path / "it's [1]" / "split=x"
    result, _ = search(folder, {"mrn-1": NOTE}, {"mrn-2": NOTE})
    (message,) = [n.message for n in result.notices if n.kind == "copies_of_training_documents"]
    assert message.startswith("1 document outside train repeats a training document (1 word for")
    assert str(folder / "out/copies.parquet") in message
    assert "mrn" not in message


def test_the_list_goes_when_another_bundle_takes_the_folder(tmp_path):
    out, notes = tmp_path / "out", tmp_path / "notes.jsonl"
    search(tmp_path, {"a": NOTE}, {"b": NOTE})
    assert (
        "copies" not in bundle_to_folder([notes], PreprocessConfiguration(), out, Compute()).counts
    )
    assert not (out / "copies.parquet").exists()
    unsplit = load_bundle(out)
    search(tmp_path, {"a": NOTE}, {"b": NOTE})
    save_bundle(unsplit, out)
    assert not (out / "copies.parquet").exists()
