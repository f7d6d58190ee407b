"""Warnings go to standard error once. Notes go with the results."""

import json
import logging
from dataclasses import replace

import dagster as dg
import pytest
from tokenloom.assets.launch import open_instance

from tests.project.hospitals import build, write_project
from tokenloom import Project
from tokenloom.cli.console import report, warning_once
from tokenloom.cli.pipeline import pipeline
from tokenloom.cli.project import run_project, status
from tokenloom.project import runner
from tokenloom.project.summary import without_repeats
from tokenloom.support.notices import Notice

NOTE = Notice("tied", 1, "Tied.", needs_action=False)
EARLY = Notice("early", 2, "2 rows are early.")
EARLY_REWORDED = Notice("early", 2, "2 events are early.")
TASK = {"config": {"outcome_tokens": ["LAB//a*"], "threshold": {"duration_s": 60}}}


def test_a_note_is_a_result_and_a_warning_is_not(capsys):
    report([EARLY, NOTE, EARLY])
    assert capsys.readouterr() == ("Note: Tied.\n", "Warning: 2 rows are early.\n")


def test_a_later_stage_does_not_repeat_a_fault_but_a_later_command_does(capsys):
    with warning_once():
        report([EARLY, replace(EARLY, message="More are early."), NOTE])
        report([EARLY_REWORDED, Notice("tied", 1, "Too tied.")])
    report([EARLY_REWORDED])
    assert capsys.readouterr().err.splitlines() == [
        "Warning: 2 rows are early.",
        "Warning: More are early.",
        "Warning: Too tied.",
        "Warning: 2 events are early.",
    ]


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ({"labels[x/a@t]": EARLY_REWORDED, "meds[a]": EARLY}, ["meds[a]"]),
        ({"labels[x/a@t]": EARLY_REWORDED, "tokens_times[a@t]": EARLY}, ["tokens_times[a@t]"]),
        ({"tokens_times[a@t]": EARLY, "tokens_times[a@u]": EARLY}, ["tokens_times[a@t]"]),
        ({"labels[x/a@t]": EARLY, "labels[y/a@t]": EARLY}, ["labels[x/a@t]"]),
        ({"bins[t]": EARLY, "bins[u]": EARLY}, ["bins[t]"]),
        # None of these is a repeat: another dataset, another task's own fault, and notes.
        ({"meds[a]": EARLY, "tokens_times[b@t]": EARLY}, None),
        ({"labels[x/a@t]": EARLY, "labels[y/a@t]": EARLY_REWORDED}, None),
        ({"meds[a]": replace(EARLY, needs_action=False), "tokens_times[a@t]": EARLY}, None),
        ({"bins[t]": NOTE, "bins[u]": NOTE}, None),
    ],
)
def test_a_fault_of_one_dataset_is_kept_at_its_first_step(tmp_path, given, kept):
    tokenizers = {"t": {"train_on": ["a"], "apply_to": ["b"]}, "u": {"train_on": ["a"]}}
    tasks = {"x": TASK, "y": TASK}
    project = write_project(tmp_path, ["a", "b"], tokenizers=tokenizers, tasks=tasks)
    steps = {step.label: step for step in project._pipeline.steps}
    told = without_repeats({steps[label]: [notice] for label, notice in given.items()})
    assert [step.label for step, own in told.items() if own] == (kept or list(given))


def write_faulty_tables(folder):
    """One placeholder date and one infinite value. Gives the collation config and the task's."""
    (folder / "raw").mkdir()
    stays = [f"{n},2019-01-0{n} 08:00,2019-01-0{n} 20:00" for n in range(1, 10)]
    labs = [f"{n},2019-01-0{n} {hour}:30,k,{n}" for n in range(1, 10) for hour in (10, 15)]
    labs += ["1,1900-01-01 00:00,k,4", "2,2019-01-02 11:30,k,1e300"]
    (folder / "raw/stays.csv").write_text("\n".join(["id,start,end", *stays]))
    (folder / "raw/labs.csv").write_text("\n".join(["id,at,test,result", *labs]))
    (folder / "collation.yaml").write_text(
        "subject_id: id\n"
        "reference: {table: stays, start_time: start, end_time: end}\n"
        "entries: [{table: labs, prefix: LAB, code: test, numeric_value: result, time: at}]"
    )
    task = "{outcome_tokens: ['LAB//k*'], threshold: {after_start_time_s: 14400}}"
    (folder / "winnowing.yaml").write_text(task)
    return folder / "collation.yaml", folder / "winnowing.yaml"


def test_pipeline_warns_once_of_faults_that_several_stages_meet(tmp_path, capsys):
    collation, task = write_faulty_tables(tmp_path)
    pipeline(str(collation), str(tmp_path / "raw"), tmp_path / "out", winnowing=task)
    told = capsys.readouterr().err
    assert (told.count("cannot be true"), told.count("infinite")) == (1, 1), told


def test_pipeline_does_not_call_stale_the_labels_that_it_is_about_to_replace(tmp_path, capsys):
    collation, task = write_faulty_tables(tmp_path)
    for _ in range(2):
        pipeline(str(collation), str(tmp_path / "raw"), tmp_path / "out", winnowing=task)
        with (tmp_path / "raw/labs.csv").open("a") as labs:
            labs.write("\n3,2019-01-03 11:30,k,7")
    assert "Stale" not in capsys.readouterr().err


def test_a_project_warns_once_of_faults_that_several_steps_meet(tmp_path):
    write_faulty_tables(tmp_path)
    (tmp_path / "tokenloom.yaml").write_text(
        "datasets: {a: {tables: raw, collation: collation.yaml}}\n"
        "tokenizers: {t: {train_on: [a]}, u: {train_on: [a]}}\n"
        "tasks: {x: {config: winnowing.yaml}, y: {config: winnowing.yaml}}"
    )
    build(project := Project.load(tmp_path))
    notices = project.run().notices.values()
    kinds = [notice.kind for own in notices for notice in own if notice.needs_action]
    assert sorted(kinds) == ["impossible_times", "not_finite"]


@pytest.mark.slow
def test_a_project_gives_a_warning_once_wherever_it_shows_it(tmp_path, monkeypatch, capsys):
    planted = {"meds": [EARLY], "bins": [NOTE], "tokens_times": [EARLY_REWORDED]}
    manifest = runner.Manifest
    monkeypatch.setattr(
        runner,
        "Manifest",
        lambda **fields: manifest(**fields | {"notices": planted.get(fields["step"], [])}),
    )
    project = write_project(tmp_path)
    run_project(project._pipeline)
    printed = capsys.readouterr()
    warning = "Warning: meds[a]: 2 rows are early."
    assert [line for line in printed.err.splitlines() if "Warning" in line] == [warning]
    assert "Note: bins[a]: Tied.\n" in printed.out
    status(tmp_path)
    assert capsys.readouterr().err == warning + "\n"
    assert project.run().notices == {"meds[a]": [EARLY], "bins[a]": [NOTE]}

    with open_instance(tmp_path) as instance:
        logs = [log for run in instance.get_runs() for log in instance.all_logs(run.run_id)]
        latest = instance.get_latest_materialization_events([dg.AssetKey(n) for n in planted])
    assert [log.user_message for log in logs if log.level == logging.WARNING] == [EARLY.message]
    assert [log.level for log in logs if log.user_message == NOTE.message] == [logging.INFO]
    assert {
        (asset.to_user_string(), name): entry.value
        for asset, event in latest.items()
        for name, entry in event.asset_materialization.metadata.items()
        if name in ("warnings", "remarks")
    } == {("meds", "warnings"): EARLY.message, ("bins", "remarks"): NOTE.message}


def test_the_first_release_s_notices_open_as_warnings_or_notes_by_their_kind(tmp_path):
    build(project := write_project(tmp_path))
    path = project._pipeline.step("bins", "a").manifest_path
    old = [{"kind": kind, "count": 1, "message": kind} for kind in ("collapsed_bins", "bad_time")]
    path.write_text(json.dumps(json.loads(path.read_bytes()) | {"notices": old}))
    summary = project.run()
    assert summary.built == []
    assert [notice.needs_action for notice in summary.notices["bins[a]"]] == [False, True]
