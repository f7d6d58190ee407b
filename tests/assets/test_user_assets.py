"""What users build on a project: assets that take ours as arguments, SQL, and the Component."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import dagster as dg
import polars as pl
import pyarrow as pa
import pytest
import yaml
from tokenloom.assets.datasets import dataset_assets
from tokenloom.assets.definitions import project_definitions, project_partitions
from tokenloom.assets.graph import Job, ProjectGraph
from tokenloom.resources.duckdb import DuckDBResource

from tests.docs.pages import DOCS, blocks
from tests.project.hospitals import build, write_dataset, write_project
from tokenloom import Project, TimelineDataset, Tokenizer, TokenloomError
from tokenloom.demo.project import write_demo
from tokenloom.project.stage import PARTITION_KINDS
from tokenloom.project.stages import STAGES
from tokenloom.text import PreprocessBundle

pytestmark = pytest.mark.slow

EXAMPLE = DOCS.parent / "examples" / "next_token_project"


def built(folder):
    folder.mkdir(exist_ok=True)
    (folder / "note.txt").write_text("She went home.")
    project = write_project(folder, ["a", "b"], corpora={"notes": {"source": "note.txt"}})
    build(project)
    return project


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return built(tmp_path_factory.mktemp("project"))


def materialise(defs, names, partition=None):
    keys = [dg.AssetKey(name) for name in names]
    job = defs.resolve_implicit_job_def_def_for_assets(keys)
    return job.execute_in_process(
        asset_selection=keys,
        partition_key=partition,
        resources={"io_manager": dg.InMemoryIOManager()},
    )


def loaded(project, asset, annotation, kind=None, partition=None, prefix=None, **metadata):
    """What a user's asset receives. It has the partitions of `kind`, or none."""
    received = []

    @dg.asset(
        partitions_def=kind and getattr(project_partitions(project.folder), kind),
        ins={"value": dg.AssetIn([prefix, asset] if prefix else asset, metadata=metadata)},
    )
    def mine(value: annotation) -> None:
        received.append(value)

    ours = project_definitions(project.folder, key_prefix=prefix)
    materialise(dg.Definitions.merge(ours, dg.Definitions([mine])), ["mine"], partition)
    return received[0]


@pytest.mark.parametrize("annotation", [pl.LazyFrame, pl.DataFrame, pa.Table])
def test_an_argument_is_its_own_partition_in_the_annotated_type(project, annotation):
    events = loaded(project, "meds", annotation, "datasets", "b")
    assert isinstance(events, annotation)
    frame = events.collect() if annotation is pl.LazyFrame else pl.DataFrame(events)
    assert frame["code"].to_list() == ["LAB//b"] * 3


def test_a_path_is_the_partition_s_folder(project):
    folder = loaded(project, "tokens_times", Path, "pairs", "b@b", prefix="north")
    assert folder == project.output / "timelines" / "b@b"


def test_a_lookup_loads_as_its_tokenizer(project):
    tokenizer = loaded(project, "lookup", Tokenizer, "tokenizers", "b")
    assert tokenizer.lookup.equals(project.tokenizer("b").lookup)
    assert not tokenizer.lookup.equals(project.tokenizer("a").lookup)


def test_a_bundle_loads_as_the_project_gives_it(project):
    bundle = loaded(project, "word_bundle", PreprocessBundle, "corpora", "notes")
    assert bundle == project.bundle("notes")


def test_an_export_is_the_training_split_unless_the_metadata_says_otherwise(project):
    export = (project, "training_export", TimelineDataset, "pairs", "a@a")
    assert loaded(*export).subject_ids == ["p1"]
    held_out = loaded(*export, split="held_out", window=9)
    assert (held_out.subject_ids, len(held_out[0]["tokens"])) == (["p2"], 9)


def test_an_export_has_an_item_for_each_label_of_the_task_in_its_metadata(tmp_path):
    config = {"outcome_tokens": ["LAB//*"], "threshold": {"duration_s": 1}}
    build(project := write_project(tmp_path, tasks={"soon": {"config": config}}))
    outcome = project.labels("soon", "a").collect()["outcome"][0]
    export = (project, "training_export", TimelineDataset, "pairs", "a@a")
    items = loaded(*export, task="soon", outcome=outcome)
    rows = project.labels("soon", "a").filter(split="train", outcome=outcome).collect()
    assert [item["label"] for item in items] == rows["value"].to_list() != []
    with pytest.raises(dg.Failure, match="soon"):
        loaded(*export, task="son")


@pytest.mark.parametrize("asset", ["tokens_times", "training_export"])
def test_a_split_that_would_not_be_applied_is_refused(project, asset):
    with pytest.raises(dg.Failure, match="metadata split, which only a TimelineDataset"):
        loaded(project, asset, pl.LazyFrame, "pairs", "a@a", split="train")


def test_several_partitions_come_as_a_dict(project):
    events = loaded(project, "meds", dict[str, pl.DataFrame])
    assert {name: own["code"][0] for name, own in events.items()} == {"a": "LAB//a", "b": "LAB//b"}


@pytest.mark.parametrize(
    ("asset", "annotation", "advice"),
    [
        ("meds", pl.LazyFrame, r"2 partitions of meds.*dict\[str, LazyFrame\]"),
        ("meds", Tokenizer, "one of: LazyFrame, DataFrame, Table, Path"),
        ("meds", dict, "one of: LazyFrame, DataFrame, Table, Path"),
        ("training_export", Tokenizer, "one of: LazyFrame, .*, TimelineDataset, Path"),
    ],
)
def test_an_annotation_that_cannot_be_met_is_explained(project, asset, annotation, advice):
    with pytest.raises(dg.Failure, match=advice):
        loaded(project, asset, annotation)


def test_timelines_of_a_replaced_tokenizer_are_refused(tmp_path):
    project = built(tmp_path)
    write_dataset(tmp_path / "data/a", code="LAB//other")
    build(project, "meds", "subject_splits", "bins", "lookup")
    with pytest.raises(dg.Failure, match=r"made with another lookup\[a\]"):
        loaded(project, "tokens_times", pl.LazyFrame, "pairs", "a@a")


def test_an_asset_reads_what_the_same_run_built(tmp_path):
    write_project(tmp_path)

    @dg.asset(partitions_def=project_partitions(tmp_path).datasets)
    def rows(meds: pl.DataFrame) -> int:
        return len(meds)

    defs = dg.Definitions.merge(project_definitions(tmp_path), dg.Definitions([rows]))
    assert materialise(defs, ["meds", "rows"], "a").output_for_node("rows") == 3


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """A project with a partition of every asset."""
    folder = tmp_path_factory.mktemp("whole")
    (folder / "note.txt").write_text("She went home.")
    corpus = {"source": "note.txt", "train_tokenizer": {}, "export": True}
    task = {"config": {"outcome_tokens": ["LAB//*"], "threshold": {"duration_s": 60}}}
    project = write_project(folder, corpora={"notes": corpus}, tasks={"first": task})
    build(project)
    return project


def test_the_exported_partitions_are_those_of_the_project_file(whole):
    partitions = project_partitions(whole.folder)
    assert {kind: getattr(partitions, kind).get_partition_keys() for kind in PARTITION_KINDS} == {
        "datasets": ["a"],
        "tokenizers": ["a"],
        "pairs": ["a@a"],
        "corpora": ["notes"],
        "tasks": ["first/a@a"],
    }


def test_a_mapping_gives_a_pair_its_own_dataset_and_tokenizer(tmp_path):
    tokenizers = {"x": {"train_on": ["a"], "apply_to": ["b"]}, "y": {"train_on": ["b"]}}
    build(project := write_project(tmp_path, ["a", "b"], tokenizers=tokenizers))
    partitions = project_partitions(tmp_path)
    ins = {
        "lookup": dg.AssetIn(partition_mapping=partitions.mapping("tokenizers", "pairs")),
        "meds": dg.AssetIn(partition_mapping=partitions.mapping("datasets", "pairs")),
    }

    @dg.asset(partitions_def=partitions.pairs, ins=ins)
    def mine(lookup: Tokenizer, meds: pl.DataFrame):
        return lookup, meds

    defs = dg.Definitions.merge(project_definitions(tmp_path), dg.Definitions([mine]))
    tokenizer, events = materialise(defs, ["mine"], "b@x").output_for_node("mine")
    assert tokenizer.lookup.equals(project.tokenizer("x").lookup)
    assert events["code"][0] == "LAB//b"
    assert partitions.mapping("pairs", "tokenizers") == dg.StaticPartitionMapping(
        {"a@x": ["x"], "b@x": ["x"], "b@y": ["y"]}
    )


def test_a_mapping_gives_a_task_its_pair(whole):
    mapping = project_partitions(whole.folder).mapping("pairs", "tasks")
    assert mapping == dg.StaticPartitionMapping({"a@a": ["first/a@a"]})


@pytest.mark.parametrize("upstream", ["corpora", "lookup"])
def test_a_mapping_of_unrelated_sets_is_refused(project, upstream):
    with pytest.raises(TokenloomError, match="The sets are: datasets, tokenizers"):
        project_partitions(project.folder).mapping(upstream, "pairs")


def test_a_kind_that_the_project_lacks_has_no_partitions(project):
    assert project_partitions(project.folder).tasks.get_partition_keys() == []


@pytest.mark.parametrize("name", STAGES)
def test_every_asset_can_be_an_argument(whole, name):
    (step,) = (step for step in whole._pipeline.steps if step.name == name)
    own = (step.stage.partitions, step.partition)
    if step.file.suffix == ".parquet":
        assert loaded(whole, name, pl.LazyFrame, *own).collect().equals(pl.read_parquet(step.file))
    else:
        assert loaded(whole, name, Path, *own) == step.folder


def test_projects_with_prefixes_keep_their_outputs_apart(project, tmp_path):
    write_dataset(tmp_path / "data/a", code="LAB//south")
    write_project(tmp_path)
    ins = {name: dg.AssetIn([name, "meds"]) for name in ("north", "south")}

    @dg.asset(ins=ins, partitions_def=project_partitions(tmp_path).datasets)
    def codes(north: pl.DataFrame, south: pl.DataFrame, south_tokenloom_duckdb: DuckDBResource):
        queried = south_tokenloom_duckdb.sql("SELECT DISTINCT code FROM events").item()
        return north["code"][0], south["code"][0], queried

    defs = dg.Definitions.merge(
        project_definitions(project.folder, key_prefix="north"),
        project_definitions(tmp_path, key_prefix="south"),
        dg.Definitions([codes]),
    )
    dg.Definitions.validate_loadable(defs)
    refresh = defs.resolve_job_def("south_refresh_project").execute_in_process()
    assert {e.asset_key.path[0] for e in refresh.get_asset_materialization_events()} == {"south"}
    received = materialise(defs, ["codes"], "a").output_for_node("codes")
    assert received == ("LAB//a", "LAB//south", "LAB//south")


@pytest.mark.parametrize("prefix", ["north-site", "north/site", "2024", "Nørd", ""])
def test_a_prefix_that_cannot_start_a_name_is_refused(project, prefix):
    with pytest.raises(TokenloomError, match=r"key_prefix.*letters, digits and underscores"):
        project_definitions(project.folder, key_prefix=prefix)


def test_a_stage_without_an_asset_function_is_named(project, monkeypatch):
    monkeypatch.setattr("tokenloom.assets.definitions._DOMAINS", [dataset_assets])
    with pytest.raises(NotImplementedError, match=r"bins.*tokens_times"):
        project_definitions(project.folder)


def test_a_new_asset_that_takes_another_s_observed_inputs_is_told_so(project):
    graph = ProjectGraph(project._pipeline)
    dataset_assets(graph)
    with pytest.raises(ValueError, match="Give bins its own ObservedInputs"):
        graph.options("bins", Job("learn", ""), graph.names.observed["meds"])


DEPLOYMENT = """
import os
from pathlib import Path

import dagster as dg
import polars as pl
from tokenloom.assets.definitions import project_definitions, project_partitions

HERE = Path(__file__).parent


@dg.asset(
    partitions_def=project_partitions(HERE).pairs,
    ins={"tokens_times": dg.AssetIn(key_prefix="north")},
)
def model(tokens_times: pl.LazyFrame) -> None:
    tokens_times.sink_parquet(HERE / "received.parquet")
    (HERE / "pid").write_text(str(os.getpid()))


defs = dg.Definitions.merge(
    dg.Definitions([model], executor=dg.multiprocess_executor),
    project_definitions(HERE, key_prefix="north"),
)
"""


def test_an_argument_comes_from_a_step_in_another_process(tmp_path):
    project = write_project(tmp_path, ["a", "b"])
    build(project, "meds", "subject_splits", "bins", "lookup")
    (tmp_path / "deployment.py").write_text(DEPLOYMENT)
    (tmp_path / "dagster.yaml").write_text("telemetry: {enabled: false}")
    command = [sys.executable, "-m", "dagster", "asset", "materialize", "-f", "deployment.py"]
    command += ["--select", "north/tokens_times,model", "--partition", "b@b"]
    home = os.environ | {"DAGSTER_HOME": str(tmp_path)}
    with subprocess.Popen(command, cwd=tmp_path, env=home) as run:
        assert run.wait() == 0
    assert int((tmp_path / "pid").read_text()) != run.pid
    assert pl.read_parquet(tmp_path / "received.parquet").equals(project.timelines("b").collect())


def test_an_empty_query_gives_an_empty_frame(project):
    assert DuckDBResource(folder=str(project.folder)).sql("-- to do").is_empty()


def test_a_query_takes_parameters(project):
    query = "SELECT DISTINCT code FROM events WHERE dataset = ?"
    assert DuckDBResource(folder=str(project.folder)).sql(query, ["b"]).rows() == [("LAB//b",)]


def test_a_failed_query_names_its_own_mistakes_but_no_value(project):
    views = DuckDBResource(folder=str(project.folder))
    with pytest.raises(dg.Failure, match="nonsense"):
        views.sql("SELECT nonsense FROM events")
    with pytest.raises(dg.Failure, match="ConversionException") as raised:
        views.sql("SELECT subject_id::INTEGER FROM events")
    assert "p1" not in str(raised.value)
    assert raised.value.__context__ is None


def test_the_manual_s_assets_run(project):
    (example,) = (b.text for b in blocks("reference/operations.md") if b.language == "python")
    names = {}
    exec(example.replace('"/srv/study"', repr(str(project.folder))), names)
    # BOS and EOS around two events, and around one.
    assert materialise(names["defs"], ["model"], "a@a").output_for_node("model") == (4 + 3) / 2
    assert materialise(names["defs"], ["event_count"]).output_for_node("event_count") == 6


@pytest.fixture
def example(tmp_path, monkeypatch):
    """A copy of the example project, importable until the test ends."""
    root = shutil.copytree(
        EXAMPLE, tmp_path / "example", ignore=shutil.ignore_patterns(".*", "__pycache__")
    )
    shutil.rmtree(root / "study", ignore_errors=True)
    monkeypatch.syspath_prepend(root / "src")
    yield root
    for name in [name for name in sys.modules if name.partition(".")[0] == "next_token"]:
        del sys.modules[name]


def test_components_with_prefixes_share_a_deployment(example):
    write_project(example / "study")
    (second := example / "src/next_token/defs/north").mkdir()
    write_project(example / "other", ["b"])
    attributes = {"folder": "../../../../other", "key_prefix": "north", "compute": {"threads": 1}}
    component = {"type": "tokenloom.assets.component.TokenloomComponent", "attributes": attributes}
    (second / "defs.yaml").write_text(yaml.safe_dump(component))
    defs = dg.load_from_defs_folder(path_within_project=example / "src")
    dg.Definitions.validate_loadable(defs)
    graph = defs.resolve_asset_graph()
    keys = [dg.AssetKey("meds"), dg.AssetKey(["north", "meds"])]
    assert [graph.get(key).partitions_def.get_partition_keys() for key in keys] == [["a"], ["b"]]
    assert defs.resources["north_tokenloom_compute"].threads == 1


def test_the_example_s_model_beats_its_baseline(example):
    write_demo(example / "study")
    build(Project.load(example / "study"))
    defs = dg.load_from_defs_folder(path_within_project=example / "src")
    result = materialise(defs, ["model", "evaluation"], "lakeside@lakeside")
    losses = result.asset_materializations_for_node("evaluation")[0].metadata
    assert losses["held_out_loss"].value < 0.7 * losses["unigram_loss"].value
    counts = materialise(defs, ["token_counts"]).asset_materializations_for_node("token_counts")
    assert counts[0].metadata["lakeside@lakeside"].value > 60_000
