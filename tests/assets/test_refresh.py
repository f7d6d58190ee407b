import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import dagster as dg
import pytest
from dagster._core import remote_origin
from filelock import FileLock
from tokenloom.assets.definitions import project_definitions
from tokenloom.assets.launch import open_instance
from tokenloom.resources.compute import ComputeResource

from tests.docs.pages import blocks
from tests.project.hospitals import build, snapshot, stale, write_dataset, write_project

pytestmark = pytest.mark.slow

NIGHTLY = {"cron": "0 2 * * *", "timezone": "Europe/Paris"}
TERMINATED_IN_THE_WAREHOUSE = """
import os, signal, threading
import duckdb
from tokenloom.cli import main
from tokenloom.project import outputs

def endless(path, statements):
    connection = duckdb.connect(config={"threads": 1})
    threading.Timer(1, os.kill, [os.getpid(), signal.SIGTERM]).start()
    connection.execute("SELECT max(hash(range)) FROM range(10000000000000)")

outputs.create_database = endless
main()
"""


@pytest.fixture
def instance(tmp_path):
    (tmp_path / "foreign").mkdir()
    quiet = {"telemetry": {"enabled": False}}
    with dg.DagsterInstance.local_temp(str(tmp_path / "foreign"), overrides=quiet) as made:
        yield made


def refresh(definitions, instance):
    job = definitions.resolve_job_def("refresh_project")
    return job.execute_in_process(instance=instance, raise_on_error=False)


def tick(definitions, instance, hours=0):
    when = datetime.now(UTC) + timedelta(hours=hours)
    context = dg.build_schedule_context(instance, scheduled_execution_time=when)
    return definitions.resolve_schedule_def("scheduled_refresh").evaluate_tick(context)


def versions(instance, name):
    records = instance.fetch_observations(dg.AssetKey(name), limit=99, ascending=True).records
    return {r.partition_key: r.asset_observation.tags["dagster/data_version"] for r in records}


def test_a_refresh_follows_edits_and_a_broken_dataset_fails_alone(tmp_path, instance):
    write_project(tmp_path, ["a"])
    definitions = project_definitions(tmp_path)
    assert refresh(definitions, instance).success
    write_dataset(tmp_path / "data/a", splits=[("mrn-x71", "train"), ("mrn-x71", "held_out")])
    project = write_project(tmp_path, ["a", "b"])
    result = refresh(definitions, instance)
    assert not result.success
    assert (
        "subject_splits[a] failed"
        in result.get_step_failure_events()[0].step_failure_data.error.message
    )
    assert [label for label in stale(project) if "[a" not in label] == []
    counts = project.sql("SELECT dataset, count(*) FROM tokens GROUP BY 1 ORDER BY 1").rows()
    assert counts == [("a", 7), ("b", 7)]
    events = [event for run in instance.get_runs() for event in instance.all_logs(run.run_id)]
    assert "mrn-x71" not in "".join(map(dg.serialize_value, events))
    assert not (tmp_path / ".tokenloom/dagster").exists()


def test_a_source_s_version_follows_its_contents_however_it_is_observed(tmp_path):
    project = write_project(tmp_path, ["a", "b"], tokenizers={})
    project.run()
    definitions = project_definitions(tmp_path)
    graph = definitions.resolve_asset_graph()
    assert graph.get(dg.AssetKey("meds")).parent_keys == {dg.AssetKey("event_files")}
    write_dataset(tmp_path / "data/a", code="LAB//a")  # the same bytes, newer
    write_dataset(tmp_path / "data/b", code="LAB//other")
    source = definitions.resolve_assets_def("event_files")
    observing = dg.Definitions([source], jobs=[dg.define_asset_job("look", [source])])
    with open_instance(project.folder) as instance:
        before = versions(instance, "event_files")
        assert set(before) == {"a", "b"}
        observing.resolve_job_def("look").execute_in_process(instance=instance, partition_key="a")
        after = versions(instance, "event_files")
    assert after["a"] == before["a"]
    assert after["b"] != before["b"]
    project.run(force=True)
    with open_instance(project.folder) as instance:
        assert versions(instance, "event_files") == after


@pytest.mark.filterwarnings("error::DeprecationWarning")
def test_the_definitions_use_nothing_deprecated(tmp_path):
    write_project(tmp_path, schedule=NIGHTLY)
    dg.Definitions.validate_loadable(project_definitions(tmp_path))


def test_a_tick_is_skipped_while_a_refresh_works_or_once_unscheduled(tmp_path, instance):
    write_project(tmp_path, schedule=NIGHTLY)
    definitions = project_definitions(tmp_path)
    assert (
        definitions.resolve_schedule_def("scheduled_refresh").execution_timezone == "Europe/Paris"
    )
    assert len(tick(definitions, instance).run_requests) == 1
    with FileLock(tmp_path / ".tokenloom/refresh.lock"):
        assert "has not finished" in tick(definitions, instance).skip_message
        assert refresh(definitions, instance).success
    assert not (tmp_path / "out/datasets").exists()
    write_project(tmp_path)
    assert "no longer has a schedule" in tick(definitions, instance).skip_message
    assert not project_definitions(tmp_path).schedules


def test_a_killed_refresh_does_not_hold_up_later_ones(tmp_path, instance):
    write_project(tmp_path, schedule=NIGHTLY)
    definitions = project_definitions(tmp_path)
    started = dg.DagsterRunStatus.STARTED
    job = definitions.resolve_job_def("refresh_project")
    instance.create_run_for_job(job, status=started, tags={"tokenloom/command": "run"})
    instance.create_run_for_job(job, status=started)
    tick(definitions, instance)  # so soon, it may still be about to take the lock
    assert [run.status for run in instance.get_runs()] == [started] * 2
    assert len(tick(definitions, instance, hours=1).run_requests) == 1
    # `tokenloom run` takes no lock, so it may still be working.
    assert [run.is_failure for run in instance.get_runs()] == [True, False]


def test_a_tick_is_skipped_while_a_refresh_is_queued(tmp_path, instance):
    write_project(tmp_path, schedule=NIGHTLY)
    definitions = project_definitions(tmp_path)
    job = definitions.resolve_job_def("refresh_project")
    # Dagster queues only a run that names its code location.
    location = remote_origin.RegisteredCodeLocationOrigin("tokenloom")
    origin = remote_origin.RemoteRepositoryOrigin(location, "project").get_job_origin(job.name)
    instance.create_run_for_job(job, status=dg.DagsterRunStatus.QUEUED, remote_job_origin=origin)
    assert "has not finished" in tick(definitions, instance).skip_message


def test_the_schedule_s_job_builds_with_the_deployment_s_compute(tmp_path, instance):
    tasks = []

    class Watched(ComputeResource):
        @contextmanager
        def yield_for_execution(self, context):
            with super().yield_for_execution(context) as compute:
                yield replace(compute, progress=lambda *task: tasks.append(task))

    project = write_project(tmp_path, schedule=NIGHTLY)
    definitions = project_definitions(tmp_path, Watched(threads=1))
    job = definitions.resolve_schedule_def("scheduled_refresh").job_name
    assert definitions.resolve_job_def(job).execute_in_process(instance=instance).success
    assert tasks
    assert stale(project) == {}
    assert instance.get_runs_count() == 1


def test_the_warehouse_is_recorded_once_by_a_run_that_builds(tmp_path, instance):
    write_project(tmp_path, ["a", "b"])
    definitions = project_definitions(tmp_path)
    for _ in range(2):
        assert refresh(definitions, instance).success
        assert len(instance.fetch_materializations(dg.AssetKey("warehouse"), 99).records) == 1


@pytest.mark.parametrize("fail", [False, True])
def test_a_transfer_check_is_a_warning_unless_it_must_pass(tmp_path, instance, fail):
    tokenizer = {"train_on": ["a"], "apply_to": ["b"], "transfer": {"fail": fail}}
    write_project(tmp_path, ["a", "b"], tokenizers={"a": tokenizer})
    definitions = project_definitions(tmp_path)
    specs = definitions.resolve_assets_def("transfer_report").check_specs
    assert {spec.blocking for spec in specs} == {fail}
    result = refresh(definitions, instance)
    assert result.success != fail
    checks = result.get_asset_check_evaluations()
    failed = {(c.check_name, c.partition, c.severity.value) for c in checks if not c.passed}
    assert ("unknown_rate", "b@a", "ERROR" if fail else "WARN") in failed


def test_a_check_s_latest_result_is_its_warning_though_a_later_partition_passes(tmp_path, instance):
    tokenizers = {"a": {"train_on": ["a"], "apply_to": ["b"]}, "b": {"train_on": ["b"]}}
    write_project(tmp_path, ["a", "b"], tokenizers=tokenizers)
    checks = refresh(project_definitions(tmp_path), instance).get_asset_check_evaluations()
    results = [(c.partition, c.passed) for c in checks if c.check_name == "unknown_rate"]
    assert results == [("a@a", True), ("b@b", True), ("b@a", False)]


@pytest.mark.parametrize("is_built", [False, True])
def test_sigterm_during_the_warehouse_s_query_stops_the_command(tmp_path, is_built):
    project = write_project(tmp_path, tokenizers={})
    if is_built:  # then the command does without Dagster and its handlers
        build(project)
    command = [sys.executable, "-c", TERMINATED_IN_THE_WAREHOUSE, "run"]
    stopped = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=90)
    assert (stopped.returncode, stopped.stderr.splitlines()[-1]) == (130, "Interrupted.")
    assert not (project.output / "tokenloom.duckdb").exists()
    with open_instance(project.folder) as instance:
        assert [run.is_finished for run in instance.get_runs()] == ([] if is_built else [True])


def test_the_definitions_merge_with_a_deployment_s_own(tmp_path, instance):
    write_project(tmp_path, tokenizers={}, schedule=NIGHTLY)

    @dg.asset(deps=["meds"])
    def model(project: dg.ResourceParam[str]): ...

    theirs = dg.Definitions(
        [model], resources={"project": "theirs"}, executor=dg.multiprocess_executor
    )
    merged = dg.Definitions.merge(theirs, project_definitions(tmp_path))
    dg.Definitions.validate_loadable(merged)
    job = merged.resolve_job_def("ingest_dataset")
    assert job.execute_in_process(instance=instance, partition_key="a").success
    assert (tmp_path / "out/datasets/a/meds.parquet").exists()


def test_the_manual_s_deployment_loads(tmp_path):
    write_project(tmp_path)
    (example,) = (b.text for b in blocks("reference/operations.md") if b.language == "python")
    names = {}
    exec(example.replace('"/srv/study"', repr(str(tmp_path))), names)
    graph = names["defs"].resolve_asset_graph()
    assert graph.get(dg.AssetKey("tokens_times")).is_materializable
    assert graph.get(dg.AssetKey("model")).parent_keys == {dg.AssetKey("tokens_times")}
    assert names["defs"].resources["tokenloom_compute"].memory == "8GB"


def test_a_second_run_rewrites_no_file(tmp_path):
    (tmp_path / "note.txt").write_text("The patient is well. She went home.")
    project = write_project(tmp_path, corpora={"notes": {"source": "note.txt"}})
    first = project.run()
    before = snapshot(project.output)
    write_dataset(tmp_path / "data/a", code="LAB//a")  # the same bytes, newer
    second = project.run()
    assert (second.built, sorted(second.fresh)) == ([], sorted(first.built))
    assert snapshot(project.output) == before


def test_two_processes_at_once_leave_what_one_would(tmp_path):
    alone, shared = (write_project(tmp_path / name, ["a", "b"]) for name in ("alone", "shared"))
    build(alone)
    command = [sys.executable, "-m", "tokenloom", "run", "--force"]
    both = [subprocess.Popen(command, cwd=shared.folder) for _ in range(2)]
    assert [process.wait() for process in both] == [0, 0]
    assert stale(shared) == {}
    assert not list(shared.output.rglob(".tokenloom-staging-*"))
    query = "SELECT * FROM tokens ORDER BY ALL"
    assert shared.sql(query).equals(alone.sql(query))
