import json
import shutil

import pytest
from tokenloom.assets.definitions import project_definitions

from tests.assets.runs import run
from tests.project.hospitals import build, snapshot, stale, write_dataset, write_project
from tokenloom import TokenloomError
from tokenloom.events.tokenizer_file import read_tokenizer

pytestmark = pytest.mark.slow

SHARED = {"train_on": ["a"], "apply_to": ["b"]}
FILE = "out/tokenizers/t/tokenizer.yaml"


def declare(folder, **entry):
    return write_project(folder, "ab", tokenizers={"t": SHARED | entry})


def new_rows(folder, dataset="a"):
    write_dataset(folder / "data" / dataset, code="LAB//new")


def materialise(project, name="t"):
    definitions = project_definitions(project.folder)
    result = definitions.resolve_job_def("learn_tokenizer").execute_in_process(partition_key=name)
    (made,) = result.asset_materializations_for_node("lookup")
    return {key: entry.value for key, entry in made.metadata.items()}


def told(summary, label="lookup[t]"):
    return " ".join(notice.message for notice in summary.notices.get(label, []))


@pytest.fixture
def pinned(tmp_path):
    project = declare(tmp_path, pinned=True)
    build(project)
    return project


def test_new_training_rows_rebuild_only_their_own_dataset(tmp_path):
    project = declare(tmp_path, pinned=True)
    [learned] = [n for own in run(project).notices.values() for n in own if "now" in n.message]
    assert (learned.kind, learned.needs_action) == ("pinned_tokenizer_learned", True)
    untouched = [project.output / "tokenizers", project.output / "timelines/b@t"]
    before = [snapshot(folder) for folder in untouched]
    new_rows(tmp_path)
    summary = run(project)
    assert list(summary.built) == [
        "meds[a]",
        "tokens_times[a@t]",
        "transfer_report[a@t]",
        "training_export[a@t]",
    ]
    assert summary.counts["tokens_times[a@t]"]["unknown_tokens"] == 3
    assert "learned now" not in told(summary)
    assert [snapshot(folder) for folder in untouched] == before


def test_pinning_rebuilds_nothing_and_only_unpinning_relearns(tmp_path):
    build(declare(tmp_path))
    project = declare(tmp_path, pinned=True)
    assert stale(project) == {}
    before = snapshot(project.output / "tokenizers")
    new_rows(tmp_path)
    assert materialise(project)["work"] == "None: it was up to date."
    assert {"bins[t]", "lookup[t]"} == set(run(project, force=True).fresh)
    assert snapshot(project.output / "tokenizers") == before
    project = declare(tmp_path)
    assert {"lookup[t]", "tokens_times[b@t]"} <= set(build(project))
    assert "LAB//new_Q9" in project.tokenizer("t")


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"config": {"n_bins": 4}}, "its config changed"),
        ({"train_on": ["a", "b"]}, r"Put back train_on: \[a\] with no extends"),
        ({"train_on": ["b"]}, r"Put back train_on: \[a\]"),
    ],
)
def test_a_changed_recipe_is_refused_until_it_is_put_back(tmp_path, pinned, change, said):
    with pytest.raises(TokenloomError, match=f"tokenizers.t is pinned, but .*{said}"):
        run(declare(tmp_path, pinned=True, **change))
    assert pinned.timelines("b").collect().height == 2
    assert stale(declare(tmp_path, pinned=True)) == {}


@pytest.mark.parametrize(
    "name",
    ["tokenizer.yaml", "bins.parquet", "lookup.parquet", "lookup.manifest.json", "the folder"],
)
def test_lost_files_come_back_as_they_were(tmp_path, pinned, name):
    folder = pinned.output / "tokenizers/t"
    files = [folder / name for name in ("tokenizer.yaml", "bins.parquet", "lookup.parquet")]
    before = [path.read_bytes() for path in files]
    new_rows(tmp_path)
    if name == "the folder":
        shutil.rmtree(folder)
    else:
        (folder / name).write_text("damaged")
    summary = run(pinned, "b")
    assert "restored" in told(summary) + told(summary, "bins[t]")
    assert set(summary.built) <= {"bins[t]", "lookup[t]"}
    assert [path.read_bytes() for path in files] == before


def test_a_broken_training_dataset_does_not_hold_up_a_restore(tmp_path, pinned):
    (tmp_path / FILE).unlink()
    new_rows(tmp_path, "b")
    shutil.rmtree(tmp_path / "data/a")
    with pytest.raises(TokenloomError) as failure:
        run(pinned)
    assert {"lookup[t]", "tokens_times[b@t]"} <= set(failure.value.summary.built)


@pytest.mark.parametrize("name", ["tokenizer.yaml", "lookup.manifest.json"])
def test_a_loss_with_no_copy_is_an_error(tmp_path, pinned, name):
    shutil.rmtree(pinned.output / "kept_tokenizers")
    (pinned.output / "tokenizers/t" / name).unlink()
    with pytest.raises(TokenloomError, match=f"{name} is missing.*backup.*remove `pinned: true`"):
        build(pinned)
    assert "lookup[t]" in build(declare(tmp_path))


def test_pins_hold_for_pools_and_extensions(tmp_path):
    tokenizers = {
        "t": {"train_on": ["a"]},
        "held": {"extends": "t", "train_on": ["b"], "pinned": True},
        "pool": {"train_on": ["a", "b"], "pinned": True},
        "loose": {"extends": "pool", "train_on": ["c"]},
    }
    project = write_project(tmp_path, "abc", tokenizers=tokenizers)
    build(project)
    new_rows(tmp_path)
    summary = run(project)
    assert {label.split("[")[1] for label in summary.built} == {"a]", "t]", "a@t]", "a@pool]"}
    assert "still extending an old one: held" in told(summary)
    new_rows(tmp_path, "c")
    assert build(project, "meds", "bins", "lookup") == ["meds[c]", "bins[loose]", "lookup[loose]"]


def test_a_replacement_is_counted_and_the_old_one_gives_the_old_tokens(tmp_path):
    project = declare(tmp_path)
    build(project)
    old, timelines = read_tokenizer(tmp_path / FILE), project.timelines("b").collect()
    project = declare(tmp_path, train_on=["a", "b"], config={"n_bins": 4})
    metadata = materialise(project)
    new = read_tokenizer(tmp_path / FILE).lookup.words
    was = old.lookup.words
    expected = {
        "ids_moved": sum(was.index(word) != new.index(word) for word in was if word in new),
        "words_added": len(set(new) - set(was)),
        "words_removed": len(set(was) - set(new)),
        "codes_with_changed_breaks": 2,
    }
    manifest = json.loads(project._pipeline.step("lookup", "t").manifest_path.read_text())
    assert expected.items() <= manifest["counts"].items()
    assert expected.items() <= metadata.items()
    kept = f"out/kept_tokenizers/t/{old.fingerprint}/tokenizer.yaml"
    project = write_project(tmp_path, "ab", tokenizers={"t": {"frozen": kept, "apply_to": ["b"]}})
    assert "Replaced the tokenizer" in told(run(project))
    assert project.timelines("b").collect().equals(timelines)
    assert "Replaced" not in told(run(project))


def test_a_crash_after_the_bins_loses_nothing(tmp_path):
    build(declare(tmp_path))
    old, text = read_tokenizer(tmp_path / FILE), (tmp_path / FILE).read_bytes()
    new_rows(tmp_path)
    build(declare(tmp_path), "meds", "bins")
    project = declare(tmp_path, pinned=True)
    assert build(project) == [
        "bins[t]",
        "tokens_times[a@t]",
        "transfer_report[a@t]",
        "training_export[a@t]",
    ]
    assert set(project.sql("SELECT code FROM bins")["code"]) == {"LAB//a"}

    build(declare(tmp_path), "bins")
    (tmp_path / FILE).write_text("half published")
    assert "the breaks of 2 codes changed" in told(run(declare(tmp_path)))
    kept = project.output / "kept_tokenizers/t" / old.fingerprint / "tokenizer.yaml"
    assert kept.read_bytes() == text


def test_a_frozen_tokenizer_cannot_be_pinned(tmp_path):
    with pytest.raises(TokenloomError, match="pinned cannot go with frozen"):
        write_project(tmp_path, tokenizers={"t": {"frozen": "x.yaml", "pinned": True}})
