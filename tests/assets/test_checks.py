import base64
import re
from xml.etree import ElementTree

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from tokenloom.assets.metadata import describe

from tests.project.hospitals import build, write_dataset, write_project
from tests.project.notes import write_corpus_project, write_notes, write_wordpiece
from tokenloom import Project
from tokenloom.io.parquet_pages import encode_part
from tokenloom.project import inspection
from tokenloom.project.manifest import read_manifest
from tokenloom.project.runner import Outcome
from tokenloom.project.stages import STAGES
from tokenloom.text.stored import BundleFileWriter


@pytest.fixture(autouse=True)
def every_code_is_common(monkeypatch):
    monkeypatch.setattr("tokenloom.project.rare_codes.MIN_SUBJECTS", 1)


def built(project):
    build(project)
    return project


def described(project, name, partition):
    step = project._pipeline.step(name, partition)
    return describe(step, Outcome(read_manifest(step.manifest_path), []))


def verdict(project, name, partition, check):
    _, results = described(project, name, partition)
    (result,) = [result for result in results if result.check_name == check]
    return result.passed, result.description


def picture(project, name, partition, entry):
    metadata, _ = described(project, name, partition)
    page = metadata[entry].value
    svg = ElementTree.fromstring(base64.b64decode(re.search(r"base64,(.*)\)", page)[1]))
    return [shape.text for shape in svg if shape.text]


def with_values(folder, values):
    write_dataset(folder / "data/a")
    path = folder / "data/a/meds.parquet"
    events = pq.read_table(path).take([0] * len(values))
    pq.write_table(events.set_column(3, "numeric_value", pa.array(values, pa.float32())), path)
    return built(write_project(folder))


def with_last_row_changed(table, column, change):
    *rows, last = table[column].to_pylist()
    changed = pa.array([*rows, change(last)], table[column].type)
    return table.set_column(table.column_names.index(column), table.field(column), changed)


# Each of these builds a project, with a fault or without, and gives the partition to check. A fault
# that no input can cause is put into the table on its way to the product's own writer.


def held_out_here_and_learned_from_there(folder, faulty, _):
    splits = [("p1", "held_out" if faulty else "train"), ("p2", "held_out")]
    write_dataset(folder / "data/b", splits=splits)
    tokenizers = {"t": {"train_on": ["a"], "apply_to": ["b"]}}
    return built(write_project(folder, ["a", "b"], tokenizers=tokenizers)), "b@t"


def row_without_code(folder, faulty, _):
    (folder / "meds/data/train").mkdir(parents=True)
    events = {"subject_id": [1, 1], "time": pa.array([0, 1], pa.timestamp("us"))}
    codes = ["A", None if faulty else "B"]
    pq.write_table(pa.table({**events, "code": codes}), folder / "meds/data/train/0.parquet")
    (folder / "tokenloom.yaml").write_text("datasets: {m: {meds: meds}}")
    build(project := Project.load(folder), "meds")
    return project, "m"


def tied_values(folder, faulty, _):
    return with_values(folder, [7] * 99 + [8] if faulty else range(100)), "a"


def damaged_timeline(column, change):
    def make(folder, faulty, monkeypatch):
        def encode(table, *codec, **options):
            return encode_part(with_last_row_changed(table, column, change), *codec, **options)

        if faulty:
            monkeypatch.setattr("tokenloom.events.engine.timelines.encode_part", encode)
        project = write_project(folder)
        build(project, "meds", "subject_splits", "bins", "lookup", "tokens_times")
        return project, "a@a"

    return make


def damaged_span(last_ends):
    def make(folder, faulty, monkeypatch):
        sound = BundleFileWriter.write

        def write(writer, table):
            if len(table) and "raw_ends" in table.column_names:
                table = with_last_row_changed(table, "raw_ends", lambda ends: ends[:-1] + last_ends)
            sound(writer, table)

        if faulty:
            monkeypatch.setattr(BundleFileWriter, "write", write)
        project = write_corpus_project(folder, config={"subword": {"source": "core_bpe_en"}})
        build(project, "documents", "word_bundle", "subword_bundle")
        return project, "n"

    return make


def copied_note(folder, faulty, _):
    first, second = (" ".join(f"{word}{n}" for n in range(20)) for word in "ab")
    notes = {"p1": first, "p2": f"{first} again" if faulty else second}
    write_notes(folder / "data/notes.jsonl", notes, split=["train", "held_out"])
    build(project := write_corpus_project(folder, split_column="split"), "documents")
    return project, "n"


def unknown_word(folder, faulty, _):
    write_notes(folder / "data/notes.jsonl", {"a": "no cough" if faulty else "no fever", "e": ""})
    write_wordpiece(folder / "vocab.txt")
    return built(write_corpus_project(folder, config={"subword": {"source": "vocab.txt"}})), "n"


def code_named_otherwise(folder, faulty, _):
    for name in "ab":
        write_dataset(folder / "data" / name, code=f"LAB//{name}" if faulty else "LAB//a")
    tokenizer = {"train_on": ["a"], "apply_to": ["b"], "transfer": {"min_subjects": 1}}
    return built(write_project(folder, ["a", "b"], tokenizers={"t": tokenizer})), "b@t"


SPANS = [
    (damaged_span([10]), "lies outside"),
    (damaged_span([-1]), "reversed"),
    (damaged_span([]), "other numbers"),
]
# By asset and check: the faults that it must find, each with words from its verdict.
FAULTS = {
    ("meds", "dropped_rows"): [(row_without_code, "No code: 1.")],
    ("bins", "collapsed_bins"): [(tied_values, "LAB//sodium")],
    ("tokens_times", "split_overlap"): [(held_out_here_and_learned_from_there, "1 in a")],
    ("tokens_times", "timeline_shape"): [
        (damaged_timeline("times", lambda times: times[:-1]), "other numbers"),
        (damaged_timeline("times", lambda t: [*t[:-1], t[0].replace(year=1999)]), "back in time"),
        # The lookup is UNK, BOS, EOS and two bins, so 5 is the first token outside it.
        (damaged_timeline("tokens", lambda tokens: [*tokens[:-1], 5]), "outside the tokenizer"),
    ],
    ("documents", "no_copies_of_train"): [(copied_note, "1 of 1 document")],
    ("word_bundle", "bundle_offsets"): SPANS,
    ("subword_bundle", "bundle_offsets"): SPANS,
    ("subword_bundle", "unknown_rate"): [(unknown_word, "50.00%")],
    ("transfer_report", "unknown_rate"): [(code_named_otherwise, "42.86%")],
    ("transfer_report", "flagged_codes"): [(code_named_otherwise, "LAB//b")],
}


def test_every_check_has_a_fault_to_find():
    checks = {(asset, check.name) for asset, stage in STAGES.items() for check in stage.checks}
    assert checks == {key for key, faults in FAULTS.items() if faults}


@pytest.mark.parametrize("faulty", [True, False])
@pytest.mark.parametrize(
    ("asset", "check", "make", "words"),
    [(*key, *fault) for key, faults in FAULTS.items() for fault in faults],
)
def test_a_check_fails_on_its_fault_in_a_file_that_the_product_wrote(
    tmp_path, monkeypatch, asset, check, make, words, faulty
):
    project, partition = make(tmp_path, faulty, monkeypatch)
    passed, found = verdict(project, asset, partition, check)
    assert (passed, words in found) == (not faulty, faulty), found
    assert "p1" not in found


def test_pictures_hold_the_counts_and_keep_a_code_as_text(tmp_path):
    write_dataset(tmp_path / "data/a", code="<b>&\x01//x")
    project = built(write_project(tmp_path))
    by_prefix = picture(project, "transfer_report", "a@a", "events_by_prefix")
    assert by_prefix == ["Events by prefix", "<b>& ", "3"]
    lengths = picture(project, "tokens_times", "a@a", "timeline_lengths")
    assert lengths == ["Lengths of 2 timelines", "2 to 3 tokens", "1", "4 to 7 tokens", "1"]


def test_the_picture_of_bins_shows_no_value(tmp_path):
    shown = picture(with_values(tmp_path, [4321] * 3), "bins", "a", "values_by_bin")
    assert shown[1:] == ["LAB//sodium", "1 of 10 bins used"]


def test_the_table_s_rows_and_columns_come_from_the_stored_file(tmp_path):
    metadata, _ = described(built(write_project(tmp_path)), "tokens_times", "a@a")
    assert metadata["dagster/row_count"] == 2
    columns = {column.name: column.type for column in metadata["dagster/column_schema"].columns}
    assert columns["tokens"] == "list<uint32>"


def test_a_large_file_is_sampled_from_end_to_end(tmp_path, monkeypatch):
    monkeypatch.setattr(inspection, "MOST_VALUES", 160)
    path = tmp_path / "lists.parquet"
    pq.write_table(pa.table({"x": [[row] * 2 for row in range(1600)]}), path, row_group_size=100)
    batches = inspection.spread_rows(path, ["x"])
    found = [(first, rows["x"][0][0].as_py(), len(rows)) for first, rows in batches]
    assert found == [(first, first, 10) for first in range(0, 1600, 200)]
