import re
import subprocess
import sys

import dagster as dg
import pytest

from tests.project.hospitals import build, write_dataset, write_project
from tokenloom import TokenloomError
from tokenloom.cli.project import status
from tokenloom.project.status import Freshness


def states(project):
    found = (Freshness(project._pipeline.hashes).status(step) for step in project._pipeline.steps)
    return {s.label: (s.state, *s.reasons) for s in found if s.state != "fresh"}


def test_status_names_the_file_and_what_waits_for_it(tmp_path):
    project = write_project(tmp_path, ["a", "b"])
    assert states(project)["meds[a]"] == ("missing", "it has not been built")
    build(project)
    assert states(project) == {}
    write_dataset(tmp_path / "data/b", code="LAB//new")
    assert states(project)["meds[b]"] == ("stale", "data/b/meds.parquet changed")
    assert states(project)["bins[b]"] == ("stale", "it waits for meds[b]")
    assert not [label for label in states(project) if "[a" in label]
    build(project, "meds")
    assert states(project)["bins[b]"] == ("stale", "meds[b] was rebuilt since")
    (tmp_path / "data/a/meds.parquet").unlink()
    assert states(project)["meds[a]"][1] == "data/a/meds.parquet is missing or cannot be read"


def test_the_command_names_a_changed_setting_and_imports_no_dagster(tmp_path):
    build(write_project(tmp_path))
    tokenizers = {"a": {"train_on": ["a"], "config": {"n_bins": 3}}}
    write_project(tmp_path, tokenizers=tokenizers, schedule={"cron": "@daily"})
    command = [sys.executable, "-X", "importtime", "-m", "tokenloom", "status"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    printed = " ".join(done.stdout.split())
    assert "stale bins[a] settings changed (n_bins)" in printed
    assert "Steps: 2 fresh, 5 stale." in printed
    assert 'Schedule: "0 0 * * *" in UTC' in printed
    assert " typer" in done.stderr
    assert " dagster" not in done.stderr


def test_status_gives_the_last_failure_without_its_id_until_the_source_changes(tmp_path, capsys):
    write_dataset(tmp_path / "data/a", splits=[("mrn-x71", "train"), ("mrn-x71", "held_out")])
    with pytest.raises(TokenloomError, match="mrn-x71"):
        build(write_project(tmp_path))
    status(tmp_path)
    printed = capsys.readouterr().out
    assert re.search(r"The last attempt failed: .*data/a/subject_splits.parquet", printed)
    assert "Mend subject_splits[a], then" in printed
    assert "mrn-x71" not in printed
    write_dataset(tmp_path / "data/a")
    status(tmp_path)
    assert "`tokenloom run` brings them up to date" in capsys.readouterr().out


def test_status_promises_no_run_that_a_changed_pinned_tokenizer_refuses(tmp_path, capsys):
    pinned = {"train_on": "a", "pinned": True}
    build(write_project(tmp_path, tokenizers={"t": pinned}))
    write_project(tmp_path, tokenizers={"t": pinned | {"config": {"n_bins": 3}}})
    status(tmp_path)
    printed = capsys.readouterr().out
    assert "A run will refuse it: tokenloom.yaml: tokenizers.t is pinned, but its config" in printed
    assert "brings them up to date" not in printed


def test_a_query_imports_nothing_that_builds(tmp_path):
    write_project(tmp_path)
    command = [sys.executable, "-X", "importtime", "-m", "tokenloom", "sql", "FROM events"]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
    assert " duckdb" in log
    assert not re.findall(r" (dagster|polars|tokenloom\.project\.steps)", log)


@pytest.mark.parametrize(
    "cron",
    [
        "*/15 * * * *",
        "00 2 * * MON-fri",
        "0 0 29 feb *",
        "5/20 1-9/2 1,15 * 7",
        "@weekly",
    ],
)
def test_dagster_takes_the_schedules_that_we_take(tmp_path, cron):
    project = write_project(tmp_path, schedule={"cron": cron, "timezone": "america/chicago"})
    ours = project._pipeline.config.schedule
    theirs = dg.ScheduleDefinition(
        job_name="j", cron_schedule=ours.cron, execution_timezone=ours.timezone
    )
    assert theirs.execution_timezone == "America/Chicago"


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        ({"cron": "every night"}, "is not five fields"),
        ({"cron": 2}, "is not five fields"),
        ({"cron": "0 24 * * *"}, '"24" cannot be the hour'),
        ({"cron": "*/0 * * * *"}, "cannot be the minute"),
        ({"cron": "*/90 * * * *"}, "gives one minute only"),
        ({"cron": "0 */36 * * *"}, "gives one hour only"),
        ({"cron": "59/5 * * * *"}, "gives one minute only"),
        ({"cron": "0 0 * * 1-1"}, "gives one day of the week only"),
        ({"cron": "0 0 31 2,4 *"}, "never comes"),
        ({"cron": "0 2 * * *", "timezone": "America/Chicgo"}, 'Did you mean "America/Chicago"'),
        ({"cron": "0 2 * * *", "timezone": "PST"}, "Use the name of a region"),
        ({"timezone": "UTC"}, "cron"),
    ],
)
def test_a_wrong_schedule_gets_a_plain_message(tmp_path, schedule, message):
    with pytest.raises(TokenloomError, match=f"(?s)tokenloom.yaml.*schedule.*{message}"):
        write_project(tmp_path, schedule=schedule)
