"""Notes in timelines. Dataset a has events of p1 at 1:00 and 2:00, and of p2 at 3:00."""

import shutil

import dagster as dg
import pytest
from tokenloom.assets.launch import open_instance

from tests.assets.runs import recorded, run
from tests.project.hospitals import build, stale, write_project
from tests.project.notes import write_notes, write_wordpiece
from tokenloom.project.showing import find_timeline
from tokenloom.support.errors import TokenloomError, TokenloomWarning
from tokenloom.views.show.lines import timeline_lines
from tokenloom.views.show.timeline_page import timeline_page

pytestmark = pytest.mark.slow

TEXTS = {"mrn-x71": "No  Fevers\n<b>home", "y": "Zebrafish", "z": "home"}
TIMES = ["2020-01-01 01:30", "2020-01-01 03:00", None]
CORPUS = {
    "source": "notes.jsonl",
    "dataset": "a",
    "subject_column": "who",
    "time_column": "at",
    "config": {"subword": {"source": "vocab.txt"}},
}
WOVEN = {"train_on": ["a"], "notes": {"corpora": ["n"]}}


def project_with(folder, corpora=None, **tokenizers):
    if not (folder / "notes.jsonl").exists():
        write_notes(folder / "notes.jsonl", TEXTS, who=["p1", "p2", "p1"], at=TIMES)
        write_wordpiece(folder / "vocab.txt")
    corpora = corpora or {"n": CORPUS}
    return write_project(folder, ("a", "b"), corpora=corpora, tokenizers=tokenizers)


def words(project, tokenizer):
    return project.sql(f"SELECT word FROM lookup WHERE tokenizer = '{tokenizer}' ORDER BY token")[
        "word"
    ].to_list()


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    made = project_with(
        tmp_path_factory.mktemp("notes"), a={"train_on": ["a"]}, w=WOVEN | {"apply_to": ["b"]}
    )
    run(made)
    return made


def test_a_note_with_no_time_is_one_warning_though_two_steps_meet_it(project):
    notices = run(project).notices.values()
    kinds = [notice.kind for own in notices for notice in own if "without_time" in notice.kind]
    assert kinds == ["documents_without_time"]


def test_without_its_note_tokens_a_timeline_is_the_plain_one(project):
    events = """
        SELECT subject_id, time, token FROM tokens
        ANTI JOIN note_tokens USING (dataset, tokenizer, subject_id, position)
        WHERE dataset = 'a' AND tokenizer = '{}' ORDER BY subject_id, position"""
    assert project.sql(events.format("w")).equals(project.sql(events.format("a")))
    assert project.sql("SELECT DISTINCT dataset, tokenizer FROM note_tokens").rows() == [("a", "w")]
    assert not stale(project)


def test_what_cleaning_removed_from_the_end_of_a_note_is_not_shown_as_cut(tmp_path):
    write_notes(tmp_path / "notes.jsonl", {"a": "No fevers."}, who=["p1"], at=TIMES)
    write_wordpiece(tmp_path / "vocab.txt")
    build(project := project_with(tmp_path, w=WOVEN | {"notes": {"corpora": "n", "max_tokens": 3}}))
    shown = "".join(timeline_lines(find_timeline(project._pipeline.config, "p1", "a", "w")))
    assert "3 subwords" in shown
    assert "without" not in shown


def test_sql_and_python_trace_a_position_to_the_same_raw_text(project):
    rows = project.sql("""
        SELECT position, word, substring(text, raw_start + 1, raw_end - raw_start), raw_start
        FROM note_tokens JOIN tokens USING (dataset, tokenizer, subject_id, position)
        JOIN documents USING (corpus, document_id)
        WHERE document_id = 'mrn-x71' ORDER BY position""").rows()
    assert [row[1:3] for row in (*rows[:4], *rows[-2:])] == [
        ("NOTE//START", None),
        ("NOTE//:no", "No"),
        ("NOTE//:fever", "Fever"),
        ("NOTE//:##s", "s"),
        ("NOTE//:home", "home"),
        ("NOTE//END", None),
    ]
    for position, _, _, start in rows:
        traced = project.trace("p1", position, "a", "w")
        assert (traced.corpus, traced.document_id, traced.raw_start) == ("n", "mrn-x71", start)
    assert project.trace("p1", 0, "a", "w") is None


def test_checks_hold_on_woven_timelines_and_dagster_sees_counts_only(tmp_path):
    project = project_with(tmp_path, w=WOVEN)
    project.run()
    with open_instance(project.folder) as instance:
        records = [
            entry.dagster_event.event_specific_data
            for run_id in instance.get_run_ids()
            for entry in instance.all_logs(run_id, dg.DagsterEventType.ASSET_CHECK_EVALUATION)
        ]
    woven = {check.check_name: check.passed for check in records if check.partition == "a@w"}
    assert {"timeline_shape", "split_overlap"} < woven.keys()
    assert all(woven.values())
    history = recorded(project)
    assert "with no time. Fill in the time_column" in history
    assert "mrn-x71" not in history
    assert "Zebrafish" not in history


def test_show_prints_a_note_as_text_at_its_marker(project):
    timeline = find_timeline(project._pipeline.config, "p1", "a", "w")
    lines = list(timeline_lines(timeline))
    at = next(n for n, line in enumerate(lines) if "NOTE//START" in line)
    assert "mrn-x71 in n, " in lines[at]
    assert [line.strip() for line in lines[at + 1 : at + 3]] == ["| No  Fevers", "| <b>home"]
    assert "NOTE//END" in lines[at + 3]
    assert "are shown" not in lines[0]
    page = timeline_page(timeline)
    assert page.count('<td class="text">') == 1
    assert '<div dir="ltr">&lt;b&gt;home' in page
    assert [each.event.value for each in timeline.tokens if each.event] == [1, 2]


def test_an_extension_follows_the_range_and_a_frozen_tokenizer_keeps_or_gains_it(project, tmp_path):
    for name in "aw":
        shutil.copy(project.output / f"tokenizers/{name}/tokenizer.yaml", tmp_path / f"{name}.yaml")
    notes = {"apply_to": ["a"], "notes": {"corpora": "n"}}
    other = project_with(
        tmp_path,
        gains={"frozen": "a.yaml", **notes},
        keeps={"frozen": "w.yaml", **notes},
        wider={"extends": "keeps", "train_on": ["b"], **notes},
    )
    run(other)
    known = words(project, "w")
    for name in ("gains", "keeps", "wider"):
        assert words(other, name)[: len(known)] == known
        assert other.timelines("a", name).collect().equals(project.timelines("a", "w").collect())
    assert words(other, "wider")[len(known)].startswith("LAB//b")


def test_a_pinned_tokenizer_takes_new_notes_but_no_other_subwords(tmp_path):
    pinned = WOVEN | {"pinned": True, "notes": {"corpora": ["n"], "max_tokens": 2}}
    build(project := project_with(tmp_path, w=pinned))
    assert "2 subwords, without its last 9 characters" in "".join(
        timeline_lines(find_timeline(project._pipeline.config, "p1", "a", "w"))
    )
    write_notes(tmp_path / "notes.jsonl", {"new": "home"}, who=["p1"], at=TIMES)
    build(project, "documents")
    with pytest.warns(TokenloomWarning):  # old spans must not be read in the new texts
        assert project.sql("FROM note_tokens").is_empty()
    assert "lookup[w]" not in build(project)
    assert project.sql("SELECT DISTINCT document_id FROM note_tokens").item() == "new"
    write_wordpiece(tmp_path / "vocab.txt", "zebra")
    with pytest.raises(TokenloomError, match=r"tokenizers\.w\.notes \(n\).*another subword"):
        build(project)
    with pytest.raises(TokenloomError, match="Put back n as the first of notes"):
        build(project_with(tmp_path, w=pinned | {"notes": None}))
    build(project := project_with(tmp_path, w={"train_on": ["a"]}))
    assert project.sql("FROM note_tokens").is_empty()


@pytest.mark.parametrize(
    ("corpora", "message"),
    [
        ({"m": CORPUS}, 'no corpus "n"'),
        ({"n": CORPUS | {"config": {}}}, "has no subwords"),
        ({"n": CORPUS | {"time_column": None}}, "a subject_column and a time_column"),
        ({"n": CORPUS | {"dataset": None}}, "Give the corpus a dataset"),
        ({"n": CORPUS | {"dataset": "b"}}, "List that dataset under apply_to"),
    ],
)
def test_a_corpus_that_cannot_be_woven_is_refused_on_loading(tmp_path, corpora, message):
    with pytest.raises(TokenloomError, match=rf"tokenizers\.w\.notes\.corpora: .*{message}"):
        project_with(tmp_path, corpora, w=WOVEN)
