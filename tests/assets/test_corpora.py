import dagster as dg
import pytest
from tokenloom.assets.definitions import project_definitions
from tokenloom.assets.launch import open_instance

from tests.assets.runs import recorded, run
from tests.project.hospitals import build, stale, write_project
from tests.project.notes import write_corpus_project, write_notes, write_wordpiece
from tokenloom import TokenloomError
from tokenloom.cli.project import run_project

pytestmark = pytest.mark.slow


def test_corpora_alone_run_with_counts_and_no_text_reaches_dagster(tmp_path, capsys):
    write_notes(tmp_path / "data/notes.jsonl", {"mrn-x71": "Zebrafish bite.", "b": "Bite healed."})
    project = write_corpus_project(tmp_path)
    run_project(project._pipeline)
    assert "n: 2 documents, 4 words (0 unknown), a vocabulary of 5" in capsys.readouterr().out
    with open_instance(project.folder) as instance:
        event = instance.get_latest_materialization_event(dg.AssetKey("word_bundle"))
    assert event.asset_materialization.partition == "n"
    assert event.asset_materialization.metadata["words"].value == 4
    history = recorded(project).lower()
    assert "mrn-x71" not in history
    assert "zebrafish" not in history
    assert run(project).fresh == ["documents[n]", "word_bundle[n]", "alignments[n]"]


def test_a_broken_corpus_stops_no_dataset_and_a_datasets_run_leaves_it_alone(tmp_path):
    (tmp_path / "notes.jsonl").write_text('{"text": "Well."}\n{"text": "Zebrafish bite\n')
    project = write_project(tmp_path, corpora={"a": {"source": "notes.jsonl"}})
    with pytest.raises(TokenloomError, match=r"notes\.jsonl, line 2") as raised:
        project.run()
    summary = raised.value.summary
    assert (summary.failed, len(summary.built)) == (["documents[a]"], 7)
    assert "Zebrafish" not in recorded(project)
    assert run(project, "a").fresh == summary.built


def three_corpora(folder):
    write_notes(folder / "notes.jsonl", {"a": "No fevers.", "b": "Zebrafish home."})
    write_wordpiece(folder / "vocab.txt")
    entries = {
        "plain": {},
        "given": {"config": {"subword": {"source": "vocab.txt"}}},
        "own": {"train_tokenizer": {"model": "unigram", "vocab_size": 40, "min_frequency": 1}},
    }
    corpora = {name: {"source": "notes.jsonl", **entry} for name, entry in entries.items()}
    return write_project(folder, datasets=(), corpora=corpora)


def test_reindexing_does_not_hide_the_tokenizers_unknown_pieces(tmp_path, capsys):
    write_notes(tmp_path / "notes.jsonl", {"a": "No fevers.", "b": "Zebrafish home."})
    write_wordpiece(tmp_path / "vocab.txt")
    config = {"subword": {"source": "vocab.txt", "mode": "bundle_reindexed"}}
    corpora = {"given": {"source": "notes.jsonl", "config": config}}
    build(project := write_project(tmp_path, datasets=(), corpora=corpora))
    run_project(project._pipeline)
    assert "9 subwords (1 unknown, 20.00%)" in capsys.readouterr().out


def test_corpora_with_and_without_subwords_run_together_and_report_their_fit(tmp_path, capsys):
    project = three_corpora(tmp_path)
    run_project(project._pipeline)
    printed = capsys.readouterr().out
    assert "given: 2 documents, 9 subwords (1 unknown, 20.00%), 1.25 pieces per word" in printed
    assert "own: a subword tokenizer with a vocabulary of" in printed
    assert "Steps: 12 built." in printed
    with open_instance(project.folder) as instance:
        of_given = dg.AssetRecordsFilter(dg.AssetKey("subword_bundle"), asset_partitions=["given"])
        (record,) = instance.fetch_materializations(of_given, limit=2).records
    metadata = record.asset_materialization.metadata
    assert (metadata["unknown_rate"].value, metadata["pieces_per_word"].value) == (0.2, 1.25)
    assert "zebrafish" not in recorded(project).lower()

    # Unigram may come out differently each time, so a bundle must follow its tokenizer's file.
    (tmp_path / "out/corpora/own/tokenizer/subword_tokenizer.manifest.json").unlink()
    assert run(project).built[0] == "subword_tokenizer[own]"
    assert stale(project) == {}


def test_a_missing_tokenizer_fails_only_the_steps_that_need_it(tmp_path):
    project = write_corpus_project(tmp_path, config={"subword": {"source": "absent.json"}})
    with pytest.raises(TokenloomError, match=r"absent\.json") as raised:
        run(project)
    summary = raised.value.summary
    assert summary.built == ["documents[n]", "word_bundle[n]"]
    assert (summary.failed, summary.skipped) == (["subword_bundle[n]"], ["alignments[n]"])


def test_the_graph_gives_each_corpus_only_the_parents_that_it_has(tmp_path):
    project = three_corpora(tmp_path)
    definitions = project_definitions(project.folder)
    dg.Definitions.validate_loadable(definitions)
    links = {
        dep.asset_key.path[0]: set(
            dep.partition_mapping.downstream_partition_keys_by_upstream_partition_key
        )
        for dep in definitions.get_assets_def("alignments").get_asset_spec().deps
    }
    assert links == {
        "corpus_inputs": {"alignments/plain", "alignments/given", "alignments/own"},
        "word_bundle": {"plain", "given", "own"},
        "subword_bundle": {"given", "own"},
    }


def test_a_copy_fails_the_check_and_is_listed_in_the_view_but_not_in_dagster(tmp_path):
    text = " ".join(f"zebrafish{number}" for number in range(20))
    notes = {"mrn-x71": text, "mrn-x72": text, "mrn-x73": "No complaints."}
    write_notes(tmp_path / "data/notes.jsonl", notes, split=["train", "tuning", "tuning"])
    project = write_corpus_project(tmp_path, split_column="split")
    project.run()
    assert project.sql("FROM copies").rows() == [("n", "mrn-x72", "tuning", "mrn-x71", 1, True)]
    history = recorded(project).lower()
    assert "1 of 1 document outside train" in history
    assert "mrn-x7" not in history
    assert "zebrafish" not in history

    build(project := write_corpus_project(tmp_path))  # now without splits
    assert project.sql("FROM copies").is_empty()
