"""The schedule and re-execution, against the real daemon and web server."""

import os
from pathlib import Path

import dagster as dg
import pytest
import yaml
from tokenloom.assets.launch import open_instance

from tests.assets.server import served, wait_for
from tests.project.hospitals import snapshot, stale, write_dataset, write_project

pytestmark = pytest.mark.slow

REEXECUTE = """mutation($run: String!) {
  launchRunReexecution(reexecutionParams: {parentRunId: $run, strategy: ALL_STEPS}) {
    ... on LaunchRunSuccess { run { id } }
    ... on Error { message }
  }
}"""
LAUNCHER = """
import dagster as dg

class OwnLauncher(dg.DefaultRunLauncher):
    def launch_run(self, context):
        self._instance.add_run_tags(context.dagster_run.run_id, {"launcher": "own"})
        super().launch_run(context)

    @classmethod
    def from_config_value(cls, inst_data, config_value):
        return cls(inst_data=inst_data)
"""


def use_own_launcher(folder, monkeypatch):
    (code := folder / "code").mkdir()
    (code / "own_launcher.py").write_text(LAUNCHER)
    monkeypatch.syspath_prepend(code)
    monkeypatch.setenv("PYTHONPATH", str(code), prepend=os.pathsep)
    launcher = {"run_launcher": {"module": "own_launcher", "class": "OwnLauncher"}}
    with Path(folder, ".tokenloom/dagster/dagster.yaml").open("a") as settings:
        yaml.safe_dump(launcher, settings)


def materialised(instance, run):
    logs = instance.all_logs(run, dg.DagsterEventType.ASSET_MATERIALIZATION)
    events = [log.asset_materialization for log in logs]
    return sorted(f"{event.asset_key.path[-1]}[{event.partition or ''}]" for event in events)


def test_a_tick_takes_the_instance_s_queue_and_launcher_and_builds_only_what_changed(
    tmp_path, monkeypatch
):
    project = write_project(tmp_path, ["a", "b"], schedule={"cron": "* * * * *"})
    project.run()
    before = snapshot(project.output)
    write_dataset(tmp_path / "data/b", code="LAB//new")
    use_own_launcher(tmp_path, monkeypatch)
    ticks = dg.RunsFilter(tags={"dagster/schedule_name": "scheduled_refresh"})
    with open_instance(project.folder) as instance:
        with served(tmp_path) as server:
            tick = wait_for(lambda: instance.get_runs(ticks))[-1].run_id
            assert server.ending(tick) == "SUCCESS"
            repeated = server.ask(REEXECUTE, run=tick)
            assert "run" in repeated, repeated
            assert server.ending(repeated["run"]["id"]) == "SUCCESS"
        assert instance.all_logs(tick, dg.DagsterEventType.PIPELINE_ENQUEUED)
        assert instance.get_run_by_id(tick).tags["launcher"] == "own"
        assert {run.job_name for run in instance.get_runs()} == {"refresh_project"}
        assert materialised(instance, repeated["run"]["id"]) == []
        assert materialised(instance, tick) == [
            "bins[b]",
            "lookup[b]",
            "meds[b]",
            "tokens_times[b@b]",
            "training_export[b@b]",
            "transfer_report[b@b]",
            "warehouse[]",
        ]
    assert stale(project) == {}
    after = snapshot(project.output)
    changed = {path.parent for path in before if after.get(path) != before[path]}
    assert {step.partition for step in project._pipeline.steps if step.folder in changed} == {
        "b",
        "b@b",
    }
    assert project.sql("SELECT DISTINCT code FROM events WHERE dataset = 'b'").item() == "LAB//new"
