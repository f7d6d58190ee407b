"""Real commands that are killed, interrupted, or run out of room."""

import os
import random
import shutil
import signal
from pathlib import Path

import polars as pl
import pytest
import yaml

from tests.events import tiny
from tests.scale.victim import hosting
from tokenloom.io.collated import Collated
from tokenloom.io.publishing import RECORD_FILE, finish_commit

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and signals"),
]

COLLATION = {
    "subject_id": "id",
    "reference": {"table": "stays", "start_time": "at", "end_time": "at"},
    "entries": [{"table": "stays", "prefix": "S", "code": "note", "time": "at"}],
}
# A command, and the folder that it writes.
COMMANDS = {
    "tokenize": ("tokenize -p data", "data"),
    "collate": ("collate -c collation.yaml -r raw -p out", "out"),
    "export": ("export-meds -p data -o meds", "meds"),
    "import": ("import-meds meds -p out", "out"),
    "bundle": ("bundle notes.jsonl -o out", "out"),
    "run": ("run", "out/datasets/a"),
}


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    with hosting(tmp_path_factory.mktemp("notes")) as hosted:

        def run(folder, line, expect=0, **fault):
            ended = hosted(folder, line, **fault)
            assert ended.status == expect, (fault, ended.errors)
            return ended

        yield run


def write_inputs(folder, seed, subjects=30):
    draw, ids = random.Random(seed), [f"s{seed}-{n}" for n in range(subjects)]
    events = [
        tiny.event(f"LAB//{seed}{draw.randrange(9)}", tiny.after(hours=n), draw.random(), None, who)
        for n in range(100)
        for who in ids
    ]
    (folder / "raw").mkdir(parents=True, exist_ok=True)
    tiny.write(folder / "data", events, dict.fromkeys(ids, "train"))
    notes = [draw.randbytes(200).hex(" ", 2) for _ in ids]
    stays = pl.DataFrame({"id": ids, "at": tiny.NOON, "note": notes})
    stays.write_csv(folder / "raw/stays.csv")
    stays.select(text="note").write_ndjson(folder / "notes.jsonl")
    (folder / "collation.yaml").write_text(yaml.safe_dump(COLLATION))
    (folder / "tokenloom.yaml").write_text("datasets: {a: {collated: data}}\n")


def outputs(folder):
    """What a program that knows nothing of Tokenloom would find, less the times of writing."""
    found = {}
    for path in folder.rglob("[!.]*"):
        name = path.relative_to(folder).as_posix()
        if path.is_file() and ".tokenloom-" not in name:
            if path.suffix == ".parquet":
                found[name] = pl.read_parquet(path).to_dict(as_series=False)
            else:
                found[name] = [x for x in path.read_text().splitlines() if "created_" not in x]
    return found


def leftovers(folder):
    return [path for path in folder.rglob(".tokenloom-*") if "/.tokenloom/" not in str(path)]


class Trial:
    """A folder with old outputs and new inputs, and what an undisturbed command makes of it."""

    def __init__(self, command, tmp_path, name):
        self.line, written = COMMANDS[name]
        self.start, self.folder = tmp_path / "start", tmp_path / "work"
        self.out = self.folder / written
        for seed in (1, 2):
            write_inputs(self.folder, seed)
            if name == "import":
                command(self.folder, COMMANDS["export"][0])
            if seed == 1:
                command(self.folder, self.line)
        shutil.copytree(self.folder, self.start)
        self.old = outputs(self.out)
        self.changes = command(self.folder, self.line).changes
        self.new = outputs(self.out)
        assert self.old != self.new

    def reset(self):
        shutil.rmtree(self.folder)
        shutil.copytree(self.start, self.folder)

    def points(self, count):
        """First some among the renames of the first commit, then seeded ones anywhere."""
        record = [n for n, change in enumerate(self.changes) if change.endswith(RECORD_FILE)]
        renames = [n for n in range(record[1] + 1, record[2]) if "os.rename" in self.changes[n]]
        draw = random.Random(0)
        chosen = draw.sample(renames, min(len(renames), count // 2))
        others = sorted(set(range(len(self.changes))) - set(chosen))
        return chosen + draw.sample(others, count - len(chosen))


@pytest.mark.parametrize(
    ("name", "count"),
    [("tokenize", 20), ("collate", 8), ("import", 6), ("export", 6), ("bundle", 6)],
)
@pytest.mark.parametrize("how", ["SIGKILL", "SIGINT"])
def test_a_stopped_command_leaves_old_or_new_outputs(command, tmp_path, name, count, how):
    trial, killed, seen = Trial(command, tmp_path, name), how == "SIGKILL", []
    for turn, point in enumerate(trial.points(count if killed else 3)):
        trial.reset()
        code = -signal.SIGKILL if killed else 130
        stopped = command(trial.folder, trial.line, code, stop_at=point, how=how)
        found = outputs(trial.out)
        if killed:
            assert any(found.items() <= whole.items() for whole in (trial.old, trial.new)), point
        else:
            assert found in (trial.old, trial.new), point
            assert stopped.errors.strip() == "Interrupted."
        if turn % 2 == 0:  # else it is left to the next run
            finish_commit(trial.folder) if name == "export" else Collated.in_folder(trial.out)
            seen.append(outputs(trial.out))
            assert seen[-1] in (trial.old, trial.new), point
        command(trial.folder, trial.line)
        assert outputs(trial.out) == trial.new, point
        assert not leftovers(trial.folder), point
    assert trial.new in seen


def test_a_killed_project_is_finished_by_the_next_run(command, tmp_path):
    trial = Trial(command, tmp_path, "run")
    timelines = trial.folder / "out/timelines"
    expected = {name: rows for name, rows in outputs(timelines).items() if ".parquet" in name}
    assert expected
    for point in trial.points(3):
        trial.reset()
        command(trial.folder, "run", -signal.SIGKILL, stop_at=point)
        command(trial.folder, "run")
        assert outputs(trial.out) == trial.new
        assert expected.items() <= outputs(timelines).items()
        assert not leftovers(trial.folder), point


def shards(changes):
    return {Path(c).name for c in changes if c.startswith("os.rename") and "-shard-" in c}


@pytest.fixture
def halfway(command, tmp_path):
    """A tokenizing that was killed with some of its shards finished."""
    trial = Trial(command, tmp_path, "tokenize")
    trial.reset()
    places = [n for n, change in enumerate(trial.changes) if shards([change])]
    command(trial.folder, trial.line, -signal.SIGKILL, stop_at=places[len(places) // 2 + 1])
    trial.shards = shards(trial.changes)
    trial.kept = [p for p in trial.out.glob(".tokenloom-work-*/*") if p.name in trial.shards]
    assert 1 < len(trial.kept) < len(trial.shards)
    return trial


def test_a_rerun_makes_only_the_unfinished_and_the_damaged_shards(command, halfway):
    damaged, *whole = halfway.kept
    damaged.write_bytes(bytes(64) + damaged.read_bytes()[64:])
    made = shards(command(halfway.folder, halfway.line).changes)
    assert made == halfway.shards - {path.name for path in whole}
    assert outputs(halfway.out) == halfway.new


@pytest.mark.parametrize("changed", ["input", "settings"])
def test_a_changed_job_reuses_nothing(command, halfway, changed):
    line = halfway.line + (" n_bins=3" if changed == "settings" else "")
    if changed == "input":
        events = halfway.out / "meds.parquet"
        pl.read_parquet(events).with_columns(pl.col("time").reverse()).write_parquet(events)
    after_the_kill = command(halfway.folder, line).changes
    found = outputs(halfway.out)
    assert not leftovers(halfway.folder)
    from_nothing = command(halfway.folder, line).changes
    assert shards(after_the_kill) == shards(from_nothing)
    assert found == outputs(halfway.out) != halfway.new


@pytest.mark.parametrize("name", ["tokenize", "collate", "import", "export", "bundle"])
def test_a_full_disk_gives_one_line_and_keeps_the_old_outputs(command, tmp_path, name):
    trial = Trial(command, tmp_path, name)
    trial.reset()
    (line,) = command(trial.folder, trial.line, 1, file_limit=2000).errors.splitlines()
    named = trial.folder if name == "export" else trial.out.name
    assert line.startswith(f"Error: {named}: no room to write")
    assert outputs(trial.out) == trial.old
    assert not leftovers(trial.folder)
