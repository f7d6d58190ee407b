import dagster as dg
import pytest
from tokenloom.assets.running import open_instance

from tests.assets.test_runs import recorded
from tests.project.hospitals import write_project
from tests.project.notes import write_corpus_project, write_notes
from tokenloom import TokenloomError
from tokenloom.cli.run import run_project


def test_corpora_alone_run_with_counts_and_no_text_reaches_dagster(tmp_path, capsys):
    write_notes(tmp_path / "data/notes.jsonl", {"mrn-x71": "Zebrafish bite.", "b": "Bite healed."})
    project = write_corpus_project(tmp_path)
    run_project(project)
    assert "n: 2 documents, 4 words (0 unknown), a vocabulary of 5" in capsys.readouterr().out
    with open_instance(project) as instance:
        event = instance.get_latest_materialization_event(dg.AssetKey("word_bundle"))
    assert event.asset_materialization.partition == "n"
    assert event.asset_materialization.metadata["words"].value == 4
    history = recorded(project).lower()
    assert "mrn-x71" not in history
    assert "zebrafish" not in history
    assert project.run().fresh == ["documents[n]", "word_bundle[n]", "alignments[n]"]


def test_a_broken_corpus_stops_no_dataset_and_a_datasets_run_leaves_it_alone(tmp_path):
    (tmp_path / "notes.jsonl").write_text('{"text": "Well."}\n{"text": "Zebrafish bite\n')
    project = write_project(tmp_path, corpora={"a": {"source": "notes.jsonl"}})
    with pytest.raises(TokenloomError, match=r"notes\.jsonl, line 2") as raised:
        project.run()
    summary = raised.value.summary
    assert (summary.failed, len(summary.built)) == (["documents[a]"], 5)
    assert "Zebrafish" not in recorded(project)
    assert project.run("a").fresh == summary.built
