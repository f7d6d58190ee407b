"""A filter on an id must be applied before lists are unnested. Counted in rows, not timed."""

import json

import pyarrow as pa
import pytest

from tests.project.hospitals import build
from tests.project.notes import write_corpus_project, write_notes
from tests.views.test_views import NOON, store, store_lookup
from tokenloom.project.outputs import viewed
from tokenloom.views.query import connect

FILTERS = [("= '7'", 1), ("IN ('7', '150')", 2), (f"IN {tuple(map(str, range(3, 200, 10)))}", 20)]


def most_unnested(outputs, query):
    def counts(operator):
        if operator["type"] == "UNNEST":
            yield operator["intermediate_rows"]
        for child in operator.get("children", []):
            yield from counts(child)

    with connect(outputs) as connection:
        plan = connection.execute(f"EXPLAIN (ANALYZE, FORMAT json) {query}").fetchone()[1]
        rows = len(connection.sql(query).fetchall())
    return rows, max(counts(json.loads(plan)["operator"][0]))


@pytest.mark.parametrize("kind", [pa.string(), pa.int64(), pa.uint32()], ids=str)
@pytest.mark.parametrize(("condition", "subjects"), [*FILTERS, ("IS NOT NULL", 200)])
def test_only_the_chosen_timelines_are_unnested(outputs, kind, condition, subjects):
    for name in "ab":
        store_lookup(outputs, name)
        store(
            outputs,
            f"timelines/{name}@{name}/tokens_times.parquet",
            "one",
            subject_id=pa.array(range(200)).cast(kind),
            tokens=pa.array([[1, 0, 0, 0, 2]] * 200, pa.list_(pa.uint32())),
            times=[[NOON] * 5] * 200,
        )
    found = most_unnested(outputs, f"FROM tokens WHERE subject_id {condition}")
    assert found == (2 * 5 * subjects, 5 * subjects)


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    write_notes(folder / "data/notes.jsonl", dict.fromkeys(range(200), "no fever " * 10))
    project = write_corpus_project(folder)
    build(project)
    return viewed(project._config)


@pytest.mark.parametrize(
    "view", ["text_tokens", "alignments", "text_tokens JOIN documents USING (corpus, document_id)"]
)
@pytest.mark.parametrize(("condition", "documents"), FILTERS)
def test_only_the_chosen_documents_are_unnested(corpus, view, condition, documents):
    all_rows, all_unnested = most_unnested(corpus, f"FROM {view}")
    found = most_unnested(corpus, f"FROM {view} WHERE document_id {condition}")
    assert all_rows >= 200 * 20
    assert found == (all_rows / 200 * documents, all_unnested / 200 * documents)
