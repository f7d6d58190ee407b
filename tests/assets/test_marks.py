"""The web server's marks against `tokenloom status`. The tests share one server and project."""

import dagster as dg
import pytest
from filelock import FileLock
from tokenloom.assets.launch import open_instance

from tests.assets.server import LOCATION, served, wait_for
from tests.project.hospitals import write_dataset, write_project
from tokenloom.project.pipeline import Pipeline
from tokenloom.project.status import Freshness

pytestmark = pytest.mark.slow

ASSETS = "{ assetNodes { assetKey { path } isMaterializable isPartitioned } }"
MARKS = """query($keys: [AssetKeyInput!]) {
  assetNodes(assetKeys: $keys) { assetKey { path } partitionKeys staleStatusByPartition }
}"""
WAREHOUSE = """{
  assetNodeOrError(assetKey: {path: ["warehouse"]}) { ... on AssetNode { staleStatus } }
}"""
FAILED = "{ assetNodes { assetKey { path } partitionStats { numFailed } } }"
RELOAD = """mutation {
  reloadRepositoryLocation(repositoryLocationName: "tokenloom") {
    ... on WorkspaceLocationEntry { locationOrLoadError { ... on PythonError { message } } }
  }
}"""
SENSE = """mutation($sensor: SensorSelector!) {
  sensorDryRun(selectorData: $sensor, cursor: "") {
    ... on Error { message }
    ... on DryRunInstigationTick { evaluationResult { skipReason } }
  }
}"""
TERMINATE = "mutation($run: String!) { terminateRun(runId: $run) { __typename } }"


def configure(folder, datasets=("a", "b"), n_bins=4):
    tokenizers = {
        "a": {"train_on": ["a"], "apply_to": list(datasets[1:]), "config": {"n_bins": n_bins}},
        "held": {"train_on": ["b"], "pinned": True},
        "wider": {"extends": "a", "train_on": ["b"]},
    }
    return write_project(folder, datasets, tokenizers=tokenizers)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    configure(folder := tmp_path_factory.mktemp("study")).run()
    return folder


@pytest.fixture(scope="module")
def server(folder):
    with served(folder) as server:
        yield server


def marks(server):
    built = [node for node in server.ask(ASSETS) if node["isMaterializable"]]
    keys = [node["assetKey"] for node in built if node["isPartitioned"]]
    return {
        f"{node['assetKey']['path'][0]}[{partition}]": mark.lower()
        for node in server.ask(MARKS, keys=keys)
        for partition, mark in zip(
            node["partitionKeys"], node["staleStatusByPartition"], strict=True
        )
    }


def states(folder):
    pipeline = Pipeline(folder)
    look = Freshness(pipeline.hashes)
    return {step.label: look.status(step).state for step in pipeline.steps}


def marked(server, folder):
    """Assert that the UI and `status` agree on every partition, and give those not fresh."""
    found = marks(server)
    assert found == states(folder)
    return {label: mark for label, mark in found.items() if mark != "fresh"}


def assert_all_fresh(server, folder):
    assert marked(server, folder) == {}
    assert server.ask(WAREHOUSE) == {"staleStatus": "FRESH"}


def failed(server):
    nodes = [node for node in server.ask(FAILED) if node["partitionStats"]]
    return {node["assetKey"]["path"][0] for node in nodes if node["partitionStats"]["numFailed"]}


def reload(server):
    assert server.ask(RELOAD) == {"locationOrLoadError": {}}


def sense(server):
    """Evaluate the sensor now, which spares the wait for its next tick."""
    tick = server.ask(SENSE, sensor=LOCATION | {"sensorName": "observe_project"})
    assert "Looked at" in str(tick)


def refresh(server):
    assert server.ending(server.launch("refresh_project")) == "SUCCESS"


def test_a_first_run_leaves_no_mark(server, folder):
    assert_all_fresh(server, folder)
    assert {"meds[b]", "lookup[wider]", "training_export[b@a]"} <= set(marks(server))


def test_a_changed_source_is_marked_by_the_daemon_until_a_refresh(server, folder):
    write_dataset(folder / "data/b", code="LAB//new")
    wait_for(lambda: marks(server) == states(folder))
    found = marked(server, folder)
    assert {"meds[b]", "lookup[wider]", "training_export[b@held]"} <= set(found)
    assert not {"meds[a]", "subject_splits[b]", "lookup[held]", "tokens_times[a@a]"} & set(found)
    refresh(server)
    assert_all_fresh(server, folder)


def test_a_changed_setting_marks_only_what_it_feeds_until_that_is_built(server, folder):
    project = configure(folder, n_bins=2)
    reload(server)
    sense(server)
    before = marked(server, folder)
    assert {"bins[a]", "lookup[wider]", "tokens_times[b@a]"} <= set(before)
    assert not [label for label in before if "meds" in label or "held" in label]

    # This builds the base tokenizer too.
    assert server.ending(server.launch("learn_tokenizer", "wider")) == "SUCCESS"
    built = set(before) - set(marked(server, folder))
    assert built == {"bins[a]", "lookup[a]", "bins[wider]", "lookup[wider]"}
    project.run()
    assert_all_fresh(server, folder)


def test_an_added_dataset_is_missing_and_marks_nothing_else(server, folder):
    project = configure(folder, ["a", "b", "c"], n_bins=2)
    reload(server)
    sense(server)
    found = marked(server, folder)
    assert found["meds[c]"] == found["tokens_times[c@a]"] == "missing"
    assert all("[c" in label for label in found)
    project.run()
    assert_all_fresh(server, folder)


def test_a_damaged_output_is_marked_until_it_is_built_again(server, folder):
    Pipeline(folder).step("tokens_times", "a@a").file.write_text("not Parquet")
    sense(server)
    assert marked(server, folder) == {"tokens_times[a@a]": "stale"}
    assert server.ending(server.launch("tokenize_dataset", "a@a")) == "SUCCESS"
    assert_all_fresh(server, folder)


def test_a_failed_partition_is_green_once_its_file_is_restored(server, folder):
    source = folder / "data/a/meds.parquet"
    whole = source.read_bytes()
    source.write_text("not Parquet")
    assert server.ending(server.launch("ingest_dataset", "a")) == "FAILURE"
    assert "meds" in failed(server)
    source.write_bytes(whole)
    refresh(server)
    assert failed(server) == set()
    assert_all_fresh(server, folder)


def test_a_refresh_is_terminated_and_what_it_had_built_stays(server, folder):
    write_dataset(folder / "data/b", code="LAB//newer")
    step = Pipeline(folder).step("tokens_times", "b@a")
    # The run stops at this step, as it would behind another run.
    with FileLock(step.folder / f".{step.name}.lock"), open_instance(folder) as instance:
        run = server.launch("refresh_project")
        waiting = f"Building {step.label}."
        wait_for(lambda: any(log.user_message == waiting for log in instance.all_logs(run)))
        assert server.ask(TERMINATE, run=run) == {"__typename": "TerminateRunSuccess"}
        assert server.ending(run) == "CANCELED"
        going = dg.RunsFilter(statuses=[dg.DagsterRunStatus.STARTED])
        assert instance.get_runs(going) == []
    found = marked(server, folder)
    assert step.label in found
    assert "meds[b]" not in found
    refresh(server)
    assert_all_fresh(server, folder)
