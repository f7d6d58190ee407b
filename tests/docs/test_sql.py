"""The manual's queries on the demo, checked against its files as Polars reads them."""

from datetime import timedelta

import duckdb
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.docs import pages
from tests.project.hospitals import build
from tokenloom import Project
from tokenloom.demo.project import write_demo
from tokenloom.project.outputs import write_warehouse

pytestmark = pytest.mark.slow

PAGE = "reference/queries.md"
QUERIES = [block.text for block in pages.blocks(PAGE) if block.language == "sql"]
PAIRS = [
    ("hillcrest", "hillcrest"),
    ("hillcrest", "lakeside"),
    ("lakeside", "lakeside"),
    ("lakeside", "with_notes"),
    ("lakeside_patients", "whole_patient"),
]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual") / "tokenloom-demo"
    write_demo(folder)
    project = Project.load(folder)
    build(project)
    write_warehouse(project._config)
    return project


def answer(demo, number):
    return demo.sql(QUERIES[number - 1])


def decoded(demo, dataset="lakeside", tokenizer="lakeside"):
    lookup = pl.read_parquet(demo.output / "tokenizers" / tokenizer / "lookup.parquet")
    tokens = demo.timelines(dataset, tokenizer).collect().explode("tokens", "times")
    words = pl.col("tokens").replace_strict(lookup["token"], lookup["word"])
    return tokens.with_columns(word=words)


def with_splits(demo, dataset, rows):
    return rows.join(demo.subject_splits(dataset).collect(), on="subject_id")


def test_the_file_gives_the_same_ten_answers(demo):
    assert len(QUERIES) == 10
    with duckdb.connect(demo.output / "tokenloom.duckdb", read_only=True) as connection:
        for query in QUERIES:
            assert_frame_equal(connection.sql(query).pl(), demo.sql(query))


def test_the_python_example_counts_events(demo, monkeypatch, capsys):
    monkeypatch.chdir(demo.folder.parent)
    (example,) = (block.text for block in pages.blocks(PAGE) if block.language == "python")
    exec(example, {})
    assert str(demo.events("lakeside").collect().height) in capsys.readouterr().out


def test_sizes_of_splits(demo):
    assert answer(demo, 1).rows() == [
        (name, *row)
        for name in ("hillcrest", "lakeside", "lakeside_patients")
        for row in with_splits(demo, name, demo.events(name).collect())
        .group_by("split")
        .agg(pl.col("subject_id").n_unique(), pl.len())
        .sort("split")
        .rows()
    ]


def test_one_timeline(demo):
    own = decoded(demo).filter(subject_id="L0001").with_row_index()
    times = pl.col("times").dt.replace_time_zone(None)
    assert answer(demo, 2).rows() == own.select("index", times, "tokens", "word").rows()


def test_lengths(demo):
    lengths = {pair: demo.timelines(*pair).collect()["tokens"].list.len() for pair in PAIRS}
    assert answer(demo, 3).rows() == [
        (*pair, len(n), (n <= 256).sum(), n.median(), n.max()) for pair, n in lengths.items()
    ]


def test_common_words(demo):
    counts = decoded(demo)["word"].value_counts().sort("count", "word", descending=[True, False])
    assert answer(demo, 4).rows() == counts.head(10).rows()


def test_a_bin_holds_the_training_values_that_it_counts(demo):
    ((lower, upper, count),) = answer(demo, 5).rows()
    events = with_splits(demo, "lakeside", demo.events("lakeside").collect())
    values = events.filter(code="LAB-RES//creatinine", split="train")["numeric_value"]
    assert (upper, count) == (np.inf, (values >= lower).sum())
    assert count / len(values) == pytest.approx(0.1, abs=0.02)


def test_unknown_rates(demo):
    assert answer(demo, 6).rows() == [
        (*pair, split, pytest.approx(rate))
        for pair in PAIRS
        for split, rate in with_splits(demo, pair[0], decoded(demo, *pair))
        .group_by("split")
        .agg((pl.col("tokens") == 0).mean())
        .sort("split")
        .rows()
    ]


def test_the_planted_differences_are_found(demo):
    flagged = {code.split("//")[1] for code in answer(demo, 7)["code"]}
    assert flagged == {"creatinine", "haemoglobin", "noradrenaline", "paracetamol"}
    ((code, lakeside, hillcrest),) = answer(demo, 8).rows()
    assert code == "LAB-RES//creatinine"
    assert hillcrest / lakeside == pytest.approx(88.4, rel=0.2)


def test_an_early_intensive_care_cohort(demo):
    time = pl.col("time").dt.replace_time_zone(None)
    stays = demo.events("lakeside").group_by("subject_id")
    stays = stays.agg(first=time.min(), icu=time.filter(pl.col("code") == "XFR-IN//icu").min())
    early = stays.filter(pl.col("icu") - pl.col("first") <= timedelta(hours=24)).collect()
    assert early.height
    assert answer(demo, 9).rows() == early.select("subject_id", "icu").sort("subject_id").rows()


def test_words_beside_their_raw_text(demo):
    rows = answer(demo, 10).rows()
    notes = pl.read_parquet(demo.folder / "data/lakeside_notes.parquet")
    text = notes.filter(id="L0001-01")["text"].item()
    assert rows[0] == ("Admission", "Admission")
    assert "".join(raw for _, raw in rows) == "".join(text.split())


def test_copies_beside_their_originals_and_the_documents_that_are_safe(demo):
    blocks = pages.blocks("concepts/text.md")
    pairs, safe = (demo.sql(block.text) for block in blocks if block.language == "sql")
    outside = demo.documents("lakeside_notes").filter(pl.col("split") != "train").collect()
    assert pairs.columns == ["overlap", "text", "training_text"]
    assert pairs.height + safe.height == outside.height > 0
