import shutil

import dagster as dg
import polars as pl
import pytest
from tokenloom.assets.definitions import project_definitions

from tests.assets.runs import run
from tests.docs import pages
from tests.project.hospitals import build, stale, write_dataset, write_project
from tokenloom import Project, TokenloomError

pytestmark = pytest.mark.slow

# Each is listed before its base, by name and so in the file.
CHAIN = {
    "a_widest": {"extends": "b_wider", "train_on": ["c"], "apply_to": ["a"]},
    "b_wider": {"extends": "c_base", "train_on": ["b"]},
    "c_base": {"train_on": ["a"]},
}


def words(project, tokenizer):
    query = f"SELECT word FROM lookup WHERE tokenizer = '{tokenizer}' ORDER BY token"
    return project.sql(query)["word"].to_list()


def definitions(project):
    return project_definitions(project.folder)


@pytest.fixture
def saved(tmp_path):
    project = write_project(tmp_path / "theirs")
    build(project)
    return project


def test_a_chain_of_extensions_keeps_every_id_and_follows_its_base(tmp_path):
    project = write_project(tmp_path, "abc", tokenizers=CHAIN)
    built = run(project).built
    assert [label for label in built if label.startswith("lookup")] == [
        "lookup[c_base]",
        "lookup[b_wider]",
        "lookup[a_widest]",
    ]
    base, widest = words(project, "c_base"), words(project, "a_widest")
    assert widest[: len(base)] == base
    assert {"LAB//b_Q9", "LAB//c_Q9"} <= set(widest[len(base) :])
    assert (
        project.timelines("a", "a_widest")
        .collect()
        .equals(project.timelines("a", "c_base").collect())
    )
    assert stale(project) == {}
    write_dataset(tmp_path / "data/a", code="LAB//new")
    assert stale(project)["bins[a_widest]"] == ["lookup[b_wider] changed"]


def test_a_failed_base_stops_its_extensions(tmp_path):
    write_dataset(tmp_path / "data/a", splits=[("p1", "held_out"), ("p2", "held_out")])
    with pytest.raises(TokenloomError) as raised:
        run(write_project(tmp_path, "abc", tokenizers=CHAIN))
    assert raised.value.summary.failed == ["bins[c_base]"]
    assert {"bins[b_wider]", "lookup[a_widest]"} <= set(raised.value.summary.skipped)


def test_dagster_sees_no_cycle_and_can_start_with_any_tokenizer(tmp_path):
    project = write_project(tmp_path, "abc", tokenizers=CHAIN)
    defs = definitions(project)
    dg.Definitions.validate_loadable(defs)
    spec = defs.get_assets_def("bins").get_asset_spec()
    feeds = {"a": list(CHAIN), "b": ["a_widest", "b_wider"], "c": ["a_widest"]}
    observed, *parents = spec.deps
    assert observed.asset_key == dg.AssetKey("tokenizer_inputs")
    for dep in parents:
        mapping = dep.partition_mapping.downstream_partition_keys_by_upstream_partition_key
        assert {dataset: sorted(names) for dataset, names in mapping.items()} == feeds
    assert {dep.asset_key.to_user_string() for dep in parents} == {"meds", "subject_splits"}

    build(project, "meds", "subject_splits")
    defs.resolve_job_def("learn_tokenizer").execute_in_process(partition_key="a_widest")
    assert "LAB//a_Q9" in project.tokenizer("a_widest")


def test_a_frozen_file_gives_the_same_tokens_and_can_be_extended(tmp_path, saved):
    shutil.copy(saved.output / "tokenizers/a/tokenizer.yaml", tmp_path)
    tokenizers = {
        "borrowed": {"frozen": "tokenizer.yaml", "apply_to": ["a"]},
        "wider": {"extends": "borrowed", "train_on": ["b"]},
    }
    project = write_project(tmp_path, "ab", tokenizers=tokenizers)
    summary = run(project)
    assert project.timelines("a").collect().equals(saved.timelines("a").collect())
    for view in ("bins", "lookup"):
        query = f"SELECT * EXCLUDE (tokenizer) FROM {view} WHERE tokenizer != 'wider' ORDER BY ALL"
        assert project.sql(query).equals(saved.sql(query))
    added = words(project, "wider")[len(words(saved, "a")) :]
    assert summary.counts["lookup[wider]"]["added_words"] == len(added) > 0
    assert all(word.startswith("LAB//b_") for word in added)

    (tmp_path / "tokenizer.yaml").write_text("lookup: {}")
    assert stale(project)["bins[wider]"] == ["lookup[borrowed] changed"]
    with pytest.raises(TokenloomError, match=r"bins\[borrowed\] failed: .*tokenizer.yaml has no"):
        run(project)


def test_a_shared_file_shows_withheld_counts_as_null(tmp_path, shared):
    datasets = f"datasets: {{clif: {{collated: '{shared / 'data/clif_demo/collated'}'}}}}\n"
    (tmp_path / "tokenloom.yaml").write_text(datasets)
    build(Project.load(tmp_path), "meds", "subject_splits", "bins", "lookup")
    share = "tokenloom share out/tokenizers/clif/tokenizer.yaml --min-subjects 10 -o shared.yaml"
    pages.run(share.split(), tmp_path)
    frozen = "tokenizers: {theirs: {frozen: shared.yaml, apply_to: clif}}"
    (tmp_path / "tokenloom.yaml").write_text(datasets + frozen)
    project = Project.load(tmp_path)
    assert run(project).counts["tokens_times[clif@theirs]"]["timelines"] == 310
    counts = project.sql("SELECT count FROM bins")["count"]
    assert counts.null_count() > 0
    assert counts.min() >= 0


def test_a_pooled_tokenizer_equals_one_from_the_datasets_concatenated(tmp_path):
    for name in "ab":
        write_dataset(tmp_path / "data" / name)
    scaled = tmp_path / "data/b/meds.parquet"
    pl.read_parquet(scaled).with_columns(pl.col("numeric_value") * 7).write_parquet(scaled)
    (tmp_path / "data/both").mkdir()
    for file in ("meds.parquet", "subject_splits.parquet"):
        parts = [
            pl.read_parquet(tmp_path / "data" / name / file).with_columns(
                pl.col("subject_id") + name
            )
            for name in "ab"
        ]
        pl.concat(parts).write_parquet(tmp_path / "data/both" / file)
    # Both datasets call their training subject p1, and BOS is kept only if those are two.
    config = {"min_training_subjects": 2, "n_bins": 2}
    tokenizers = {
        "pooled": {"train_on": ["a", "b"], "config": config},
        "joined": {"train_on": ["both"], "config": config},
    }
    project = write_project(tmp_path, ["a", "b", "both"], tokenizers=tokenizers)
    build(project, "meds", "subject_splits", "bins", "lookup")
    assert "BOS" in words(project, "pooled")
    for view in ("bins", "lookup"):
        pooled, joined = (
            project.sql(f"SELECT * EXCLUDE (tokenizer) FROM {view} WHERE tokenizer = '{name}'")
            for name in tokenizers
        )
        assert pooled.equals(joined)


def test_the_order_of_patterns_counts_as_a_setting(tmp_path):
    write_project(tmp_path)
    file = "datasets: {a: {collated: data/a}}\ntokenizers: {t: {train_on: a, config: t.yaml}}"
    (tmp_path / "tokenloom.yaml").write_text(file)
    (tmp_path / "t.yaml").write_text("bins_by_code: {'LAB*': 2, '*': 3}")
    build(Project.load(tmp_path))
    (tmp_path / "t.yaml").write_text("bins_by_code: {'*': 3, 'LAB*': 2}")
    assert stale(Project.load(tmp_path))["bins[t]"] == ["settings changed"]
