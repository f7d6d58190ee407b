"""The schedule and re-execution, against the real daemon and web server."""

import json
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from urllib.request import ProxyHandler, Request, build_opener

import dagster as dg
import pytest
from tokenloom.assets.launch import open_instance

from tests.project.hospitals import snapshot, stale, write_dataset, write_project

pytestmark = pytest.mark.slow

REEXECUTE = """mutation($run: String!) {
  launchRunReexecution(reexecutionParams: {parentRunId: $run, strategy: ALL_STEPS}) {
    ... on LaunchRunSuccess { run { id repositoryOrigin { repositoryName } } }
    ... on Error { message }
  }
}"""


@contextmanager
def serving(folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def ask(query, **variables):
        body = json.dumps({"query": query, "variables": variables}).encode()
        url = f"http://127.0.0.1:{port}/graphql"
        request = Request(url, body, {"Content-Type": "application/json"})
        with build_opener(ProxyHandler({})).open(request) as response:
            return json.load(response)["data"]

    command = [sys.executable, "-m", "tokenloom", "ui", "--port", str(port)]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert "Serving" in server.stdout.readline()
            yield ask
        finally:
            server.terminate()


def finished(instance, **which):
    """The earliest such run, once it has ended."""
    deadline = time.monotonic() + 300
    while not ((runs := instance.get_runs(dg.RunsFilter(**which))) and runs[-1].is_finished):
        assert time.monotonic() < deadline, f"no run with {which} ended"
        time.sleep(0.5)
    return runs[-1]


def test_a_tick_rebuilds_only_what_a_changed_source_feeds_and_runs_can_be_repeated(tmp_path):
    project = write_project(tmp_path, ["a", "b"], schedule={"cron": "* * * * *"})
    project.run()
    before = snapshot(project.output)
    write_dataset(tmp_path / "data/b", code="LAB//new")
    with open_instance(project.folder) as instance:
        first = instance.get_runs(dg.RunsFilter(job_name="ingest_dataset"))[-1]
        with serving(tmp_path) as ask:
            launch = ask(REEXECUTE, run=first.run_id)["launchRunReexecution"]
            assert "run" in launch, launch
            repeated = finished(instance, run_ids=[launch["run"]["id"]])
            tick = finished(instance, tags={"dagster/schedule_name": "scheduled_refresh"})
        assert (repeated.is_success, repeated.tags["dagster/partition"]) == (True, "a")
        assert tick.is_success
        runs = instance.get_runs(dg.RunsFilter(tags={"tokenloom/refresh": tick.run_id}))
    rebuilt = {
        f"{key.to_user_string()}[{run.tags['dagster/partition']}]"
        for run in runs
        for key in run.asset_selection
    }
    assert rebuilt == {
        "meds[b]",
        "bins[b]",
        "lookup[b]",
        "tokens_times[b@b]",
        "transfer_report[b@b]",
        "training_export[b@b]",
    }
    assert stale(project) == {}
    after = snapshot(project.output)
    changed = {path.parent for path in before if after.get(path) != before[path]}
    assert {step.partition for step in project._pipeline.steps if step.folder in changed} == {
        "b",
        "b@b",
    }
    assert project.sql("SELECT DISTINCT code FROM events WHERE dataset = 'b'").item() == "LAB//new"
