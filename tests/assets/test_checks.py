import base64
import re
from xml.etree import ElementTree

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from tokenloom.assets import sampling
from tokenloom.assets.metadata import describe

from tests.project.hospitals import build, write_dataset, write_project
from tests.project.notes import write_corpus_project, write_notes, write_wordpiece
from tokenloom import Project
from tokenloom.project.outputs.manifest import read_manifest
from tokenloom.project.steps.building import Outcome


def built(project):
    build(project)
    return project


def described(project, name, partition):
    step = project._pipeline.step(name, partition)
    return describe(step, Outcome(read_manifest(step.manifest_path), []))


def verdict(project, name, partition, check):
    result = described(project, name, partition).check_result_named(check)
    return result.passed, result.description


def picture(project, name, partition, entry):
    page = described(project, name, partition).metadata[entry].value
    svg = ElementTree.fromstring(base64.b64decode(re.search(r"base64,(.*)\)", page)[1]))
    return [shape.text for shape in svg if shape.text]


def change_last_row(path, column, change):
    table = pq.read_table(path)
    *rows, last = table[column].to_pylist()
    changed = pa.array([*rows, change(last)], table[column].type)
    place = table.column_names.index(column)
    pq.write_table(table.set_column(place, column, changed), path, row_group_size=1)


def with_values(folder, values):
    write_dataset(folder / "data/a")
    path = folder / "data/a/meds.parquet"
    events = pq.read_table(path).take([0] * len(values))
    pq.write_table(events.set_column(3, "numeric_value", pa.array(values, pa.float32())), path)
    return built(write_project(folder))


@pytest.mark.parametrize(("split", "passes"), [("held_out", False), ("train", True)])
def test_split_overlap_finds_a_subject_held_out_here_and_learned_from_there(
    tmp_path, split, passes
):
    write_dataset(tmp_path / "data/b", splits=[("p1", split), ("p2", "held_out")])
    tokenizers = {"t": {"train_on": ["a"], "apply_to": ["b"]}}
    project = built(write_project(tmp_path, ["a", "b"], tokenizers=tokenizers))
    passed, found = verdict(project, "tokens_times", "b@t", "split_overlap")
    assert (passed, "1 in a" in found, "p1" in found) == (passes, not passes, False)


@pytest.mark.parametrize(("code", "passes"), [(None, False), ("B", True)])
def test_dropped_rows_fails_with_the_reason(tmp_path, code, passes):
    (tmp_path / "meds/data/train").mkdir(parents=True)
    events = {"subject_id": [1, 1], "time": pa.array([0, 1], pa.timestamp("us"))}
    pq.write_table(
        pa.table({**events, "code": ["A", code]}), tmp_path / "meds/data/train/0.parquet"
    )
    (tmp_path / "tokenloom.yaml").write_text("datasets: {m: {meds: meds}}")
    project = Project.load(tmp_path)
    build(project, "meds")
    passed, found = verdict(project, "meds", "m", "dropped_rows")
    assert (passed, "No code: 1." in found) == (passes, not passes)


@pytest.mark.parametrize(("values", "passes"), [([7] * 99 + [8], False), (range(100), True)])
def test_collapsed_bins_fails_on_tied_values(tmp_path, values, passes):
    passed, found = verdict(with_values(tmp_path, values), "bins", "a", "collapsed_bins")
    assert (passed, "LAB//sodium" in found) == (passes, not passes)


@pytest.mark.parametrize(
    ("column", "change", "expected"),
    [
        ("times", lambda times: times[:-1], "other numbers"),
        ("times", lambda times: [*times[:-1], times[0].replace(year=1999)], "back in time"),
        ("tokens", lambda tokens: [*tokens[:-1], 999], "outside the tokenizer"),
    ],
)
def test_timeline_shape_fails_on_a_damaged_timeline(tmp_path, column, change, expected):
    project = built(write_project(tmp_path))
    assert verdict(project, "tokens_times", "a@a", "timeline_shape")[0]
    change_last_row(project.output / "timelines/a@a/tokens_times.parquet", column, change)
    passed, found = verdict(project, "tokens_times", "a@a", "timeline_shape")
    assert (passed, expected in found) == (False, True)


@pytest.mark.parametrize("level", ["word", "subword"])
@pytest.mark.parametrize("last_ends", [[10], [-1], []])
def test_bundle_offsets_fails_on_a_damaged_span(tmp_path, level, last_ends):
    project = built(write_corpus_project(tmp_path, config={"subword": {"source": "core_bpe_en"}}))
    name = f"{level}_bundle"
    assert verdict(project, name, "n", "bundle_offsets")[0]
    path = project._pipeline.step(name, "n").folder / f"{level}.parquet"
    change_last_row(path, "raw_ends", lambda ends: ends[:-1] + last_ends)
    assert not verdict(project, name, "n", "bundle_offsets")[0]


@pytest.mark.parametrize(("text", "passes"), [("no cough", False), ("no fever", True)])
def test_unknown_rate_fails_on_subwords_that_do_not_fit(tmp_path, text, passes):
    write_notes(tmp_path / "data/notes.jsonl", {"a": text, "empty": ""})
    write_wordpiece(tmp_path / "vocab.txt")
    project = built(write_corpus_project(tmp_path, config={"subword": {"source": "vocab.txt"}}))
    assert verdict(project, "subword_bundle", "n", "unknown_rate")[0] == passes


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
    metadata = described(built(write_project(tmp_path)), "tokens_times", "a@a").metadata
    assert metadata["dagster/row_count"] == 2
    columns = {column.name: column.type for column in metadata["dagster/column_schema"].columns}
    assert columns["tokens"] == "list<uint32>"


def test_a_large_file_is_sampled_from_end_to_end(tmp_path, monkeypatch):
    monkeypatch.setattr(sampling, "MOST_VALUES", 160)
    path = tmp_path / "lists.parquet"
    pq.write_table(pa.table({"x": [[row] * 2 for row in range(1600)]}), path, row_group_size=100)
    batches = sampling.spread_rows(path, ["x"])
    found = [(first, rows["x"][0][0].as_py(), len(rows)) for first, rows in batches]
    assert found == [(first, first, 10) for first in range(0, 1600, 200)]
