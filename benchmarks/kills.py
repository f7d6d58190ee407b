"""Kill each writing command at seeded moments, and check that every output is the old or the new.

A trial starts with old outputs in place and changed inputs. The command gets SIGKILL at one of its
changes to the file system: just before it, just after it, or some milliseconds later. Then:

1. A program that knows nothing of Tokenloom may miss files, but finds no old ones beside new ones.
2. Once one of Tokenloom's readers has opened it, each output is wholly old or wholly new.
3. The command, run again, leaves exactly the files and folders that an undisturbed one leaves.

Every other trial skips the reader, so that the second run meets the half-made change itself.
The project's `.tokenloom/` is killed in too, but not compared: its run history always differs.
"""

import argparse
import hashlib
import json
import shutil
import signal
import sys
import tempfile
import time
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from random import Random
from typing import Any

import duckdb
import polars as pl
import typer

from benchmarks import harness
from tests.scale.victim import hosting
from tokenloom import Project, TimelineDataset, Tokenizer, TokenloomError
from tokenloom.cli.app import app
from tokenloom.demo.project import MARKER
from tokenloom.io.collated import Collated
from tokenloom.text import load_bundle

Files = dict[str, str]  # each file's path within the trial's folder, and a digest of its contents
Outputs = dict[str, Files]  # the files that must change together, under a name
Host = Callable[..., Any]

CONFIGS = Path(__file__).parents[1] / "tests" / "formats" / "inputs"
PRELOADED = [
    "demo.project",
    "events.transfer.jobs",
    "project.cleaning",
    "project.showing",
    "training.folder",
    "training.tasks.aces",
    "training.text_export",
    "views.folder",
    "views.show.timeline_page",
]
# A cache with a change for every file read, which would draw most of a project's kills.
UNCOUNTED = "/.tokenloom/hashes"
MEAN_DELAY_SECONDS = 0.005

TASK = """\
predicates: {lab: {code: {regex: ^LAB}}, death: {code: DSCG//expired}}
trigger: lab
windows:
  ahead: {start: trigger, end: start + 72h, start_inclusive: false, end_inclusive: true,
    label: death, index_timestamp: start}
"""
# The second dataset's name follows the seed, so `run` has new views and `clean` has work.
PROJECT = """\
datasets:
  here: {tables: raw, collation: collation.yaml}
  SITE: {tables: other, collation: collation.yaml}
tokenizers:
  words: {train_on: [here], apply_to: [SITE], notes: {corpora: [notes]}}
corpora:
  notes: {source: notes.jsonl, dataset: here, subject_column: stay, time_column: written,
    config: text.yaml, export: true}
tasks:
  death: {aces: task.yaml, timelines: [here@words]}
"""


def write_inputs(folder: Path, seed: int) -> None:
    """Write two small hospitals, notes and configs, whose times, codes and values follow `seed`."""
    shutil.copytree(CONFIGS, folder, dirs_exist_ok=True)
    draw = Random(seed)
    # The stays keep their ids and order: a report of moved splits would differ in a second run.
    admitted = {f"{n:03}": datetime(2024, seed, 1, 8) + timedelta(days=n) for n in range(20)}
    stays = [
        (stay, start, start + timedelta(days=3), draw.choice(["home", "expired"]))
        for stay, start in admitted.items()
    ]
    for site in ("raw", "other"):
        labs = [
            (stay, start + timedelta(hours=hour), f"test{seed + hour % 5}", draw.random())
            for stay, start in admitted.items()
            for hour in range(60)
        ]
        for name, rows in {"stays": stays, "labs": labs}.items():
            path = folder / site / f"{name}.csv"
            pl.DataFrame(rows, pl.read_csv(path).columns, orient="row").write_csv(path)
    words = ["no", "fever", "kidney", f"word{seed}"]
    notes = [(s, s, str(at), " ".join(draw.choices(words, k=200))) for s, at in admitted.items()]
    table = pl.DataFrame(notes, ["id", "stay", "written", "text"], orient="row")
    table.write_ndjson(folder / "notes.jsonl")
    (folder / "task.yaml").write_text(TASK, "utf-8")
    (folder / "tokenloom.yaml").write_text(PROJECT.replace("SITE", f"site{seed}"), "utf-8")
    (folder / MARKER).write_text("format_version: 1\n", "utf-8")  # so `demo` runs this project


def as_one(folder: Path, files: Files) -> Outputs:
    return {"the folder": files}


def by_stage(folder: Path, files: Files) -> Outputs:
    """`pipeline` is three commands in turn, each with an output of its own."""
    outputs: Outputs = defaultdict(dict)
    for name, digest in files.items():
        stage = "tokenize" if "token" in name else "collate"
        outputs["winnow" if "labels" in name or "inference" in name else stage][name] = digest
    return outputs


def by_step(folder: Path, files: Files) -> Outputs:
    """A project's output is a manifest and the files that it lists. Other files stand alone."""
    outputs, listed = {}, set()
    for manifest in (Path(name) for name in files if name.endswith(".manifest.json")):
        recorded = json.loads((folder / manifest).read_bytes())["files"]
        names = {str(manifest), *(str(manifest.parent / name) for name in recorded)}
        outputs[str(manifest)] = {name: files[name] for name in names & files.keys()}
        listed |= names
    return outputs | {name: {name: files[name]} for name in files.keys() - listed}


def read_project(folder: Path) -> None:
    Project.load(folder).sql("SELECT count(*) FROM tokens")


def read_timelines(folder: Path) -> None:
    Tokenizer.load(folder / "p/tokenizer.yaml").read_timelines(folder / "p/tokens_times.parquet")


def read_labels(folder: Path) -> None:
    try:
        TimelineDataset(folder / "tensors", "held_out", labels=folder / "out")
    except TokenloomError as error:
        # The tensors are always new, so old labels are rightly refused once they have been read.
        if "made from other timelines" not in str(error):
            raise


@dataclass(frozen=True)
class Case:
    line: str
    reader: Callable[[Path], object] | None  # opens the outputs, given the trial's folder
    before: Sequence[str] = ()  # the commands that make its inputs
    outputs: Callable[[Path, Files], Outputs] = as_one
    read_by: str = ""  # a command that opens them too
    lost: Sequence[str] = ()  # folders to delete first, for a command that replaces nothing
    deletes: bool = False  # an output with a file gone is refused by its manifest, so it is gone
    refusal: str = ""  # what a second run may say, if the killed one had finished


COLLATE, TOKENIZE = "collate -c collation.yaml -r raw -p p", "tokenize -p p"
WINNOW, EXPORT = "winnow -c winnowing.yaml -p p", "export -p p -o tensors"
CASES = {
    "run": Case("run", read_project, outputs=by_step, read_by="status"),
    "demo": Case(
        "demo .",
        read_project,
        outputs=by_step,
        read_by="status",
        lost=["data/hillcrest", ".tokenloom"],
    ),
    "clean": Case("clean", read_project, ["run"], by_step, read_by="status", deletes=True),
    "init": Case("init new", None, lost=["new"], refusal="already exists"),
    "collate": Case(COLLATE, lambda folder: Collated.in_folder(folder / "p")),
    "tokenize": Case(TOKENIZE, read_timelines, [COLLATE]),
    "tokenize -t": Case(
        "tokenize -p p -t theirs/tokenizer.yaml",
        read_timelines,
        [COLLATE, "collate -c collation.yaml -r other -p theirs", "tokenize -p theirs"],
    ),
    "winnow": Case(WINNOW, lambda folder: Collated.in_folder(folder / "p"), [COLLATE, TOKENIZE]),
    "pipeline": Case(
        "pipeline --collation-config collation.yaml --winnowing-config winnowing.yaml -r raw -p p",
        lambda folder: Collated.in_folder(folder / "p"),
        outputs=by_stage,
    ),
    "label --aces": Case(
        "label -p p -o out --aces task.yaml", read_labels, [COLLATE, TOKENIZE, EXPORT]
    ),
    "label --labels": Case(
        "label -p p -o out --labels p/meds_labels", read_labels, [COLLATE, TOKENIZE, WINNOW, EXPORT]
    ),
    "export": Case(EXPORT, lambda folder: TimelineDataset(folder / "tensors"), [COLLATE, TOKENIZE]),
    "export of a bundle": Case(
        EXPORT,
        lambda folder: TimelineDataset(folder / "tensors"),
        ["bundle notes.jsonl -o p -c text.yaml"],
    ),
    "bundle": Case("bundle notes.jsonl -o p", lambda folder: load_bundle(folder / "p")),
    "share": Case(
        "share p/tokenizer.yaml --min-subjects 2 -o shared.yaml",
        lambda folder: Tokenizer.load(folder / "shared.yaml"),
        [COLLATE, TOKENIZE],
    ),
    "show --html": Case("show 001 -p p --html stay.html", None, [COLLATE, TOKENIZE]),
    "export-meds": Case(
        "export-meds -p p -o meds", None, [COLLATE], read_by="import-meds meds -p ../read"
    ),
    "import-meds": Case(
        "import-meds meds -p out",
        lambda folder: Collated.in_folder(folder / "out"),
        [COLLATE, "export-meds -p p -o meds"],
    ),
}
# These write no output. A run that is started from the UI goes through the runner of `run`.
READ_ONLY = {"status", "sql", "ui"}


def unlisted_commands() -> set[str]:
    killed = {case.line.split()[0] for case in CASES.values()}
    return set(typer.main.get_command(app).commands) - killed - READ_ONLY


def entries(folder: Path) -> Iterator[Path]:
    """Every file and folder, hidden or not, outside a project's own state."""
    found = (path.relative_to(folder) for path in folder.rglob("*"))
    return (path for path in found if ".tokenloom" not in path.parts)


def visible_files(folder: Path) -> Files:
    shown = (path for path in entries(folder) if not any(part[0] == "." for part in path.parts))
    return {str(path): digest(folder / path) for path in shown if (folder / path).is_file()}


def digest(path: Path) -> str:
    """Digest what a file says, leaving out when it was written."""
    if path.suffix == ".parquet":
        content = pl.read_parquet(path).write_json().encode()
    elif path.suffix == ".duckdb":
        with duckdb.connect(path, read_only=True) as database:
            content = str(sorted(database.sql("SELECT sql FROM duckdb_views").fetchall())).encode()
    elif path.name.endswith(".manifest.json"):
        content = json.loads(path.read_bytes())["fingerprint"].encode()
    else:
        content = b"\n".join(x for x in path.read_bytes().split(b"\n") if b"created_" not in x)
    return hashlib.sha256(content).hexdigest()


class DamageError(Exception):
    """A kill left something that is neither the old output nor the new."""


class Trials:
    """A folder with old outputs and new inputs, and what an undisturbed command makes of it."""

    def __init__(self, case: Case, host: Host, scratch: Path) -> None:
        self.case, self.host = case, host
        self.start, self.folder = scratch / "start", scratch / "work"
        for seed, lines in [(1, [*case.before, case.line]), (2, case.before)]:
            write_inputs(self.folder, seed)
            for line in lines:
                self._run(line)
        for name in case.lost:
            shutil.rmtree(self.folder / name)
        shutil.copytree(self.folder, self.start)
        self.old = self._outputs()
        self.changes = self._run(case.line).changes
        self.new, self.entries = self._outputs(), set(entries(self.folder))
        self.changing = [n for n in self.old | self.new if self.old.get(n) != self.new.get(n)]
        if not self.changing:
            sys.exit(f"`{case.line}` changed no output, so its kills would show nothing.")

    def draw_moment(self, draw: Random) -> dict[str, Any]:
        """Choose a change and a delay. Half are renames or deletions, where a mixture could be."""
        anywhere = range(len(self.changes))
        risky = "os.remove" if self.case.deletes else "os.rename"
        if draw.random() < 0.5:
            among = [n for n in anywhere if risky in self.changes[n]]
            return {"stop_at": draw.choice(among), "delay": draw.choice([None, 0])}
        # Only a delay can land inside a write by Arrow, DuckDB or SQLite.
        delay = draw.choice([0, round(draw.expovariate(1 / MEAN_DELAY_SECONDS), 4)])
        return {"stop_at": draw.choice(anywhere), "delay": delay}

    def kill(self, moment: dict[str, Any], read: bool) -> list[str]:
        """Run one trial, and give the columns that it counts in, or raise `DamageError`."""
        shutil.rmtree(self.folder)
        shutil.copytree(self.start, self.folder)
        ended = self.host(self.folder, self.case.line, uncounted=UNCOUNTED, **moment)
        if ended.status not in (0, -signal.SIGKILL):
            raise DamageError(f"it failed by itself: {ended.errors}")
        in_renames = self._check_no_mixture()
        if read:
            self._read()
        left = self._left(whole=read)
        self._run(self.case.line, self.case.refusal if left == "new" else "")
        if self._left(whole=True) != "new":
            raise DamageError("a second run did not give the new outputs")
        if differing := set(entries(self.folder)) ^ self.entries:
            raise DamageError(f"after a second run, these differ: {sorted(map(str, differing))}")
        return [left if ended.status else "had ended", *["among the renames"] * in_renames]

    def _check_no_mixture(self) -> bool:
        """Check what is there before any reader mends it, and say whether files are missing."""
        found, missing = visible_files(self.folder), False
        for name in self.old | self.new:
            sides = self.old.get(name, {}), self.new.get(name, {})
            present = {file: found[file] for file in sides[0] | sides[1] if file in found}
            if not any(present.items() <= side.items() for side in sides):
                raise DamageError(f"{name} has old files beside new ones, or a damaged one")
            missing |= present not in sides and not self.case.deletes
        return missing

    def _left(self, whole: bool) -> str:
        """Say which outputs are there. Unless they must be `whole`, an unfinished one is new."""
        found, sides = self._outputs(), set()
        for name in found | self.old | self.new:
            files, old, new = (outputs.get(name, {}) for outputs in (found, self.old, self.new))
            is_going = self.case.deletes and not new and files.items() <= old.items()
            if whole and files not in (old, new) and not is_going:
                wrong = sorted({file for file, _ in files.items() ^ new.items()})
                raise DamageError(
                    f"{name} is neither old nor new. These are not the new ones: {wrong}"
                )
            if name in self.changing:
                sides.add("old" if files == old else "new")
        return sides.pop() if len(sides) == 1 else "some of each"

    def _read(self) -> None:
        if self.case.read_by:
            self._run(self.case.read_by)
        try:
            if self.case.reader:
                self.case.reader(self.folder)
        except TokenloomError as error:
            raise DamageError(f"its reader failed: {error}") from error

    def _outputs(self) -> Outputs:
        return self.case.outputs(self.folder, visible_files(self.folder))

    def _run(self, line: str, refusal: str = "") -> Any:
        ended = self.host(self.folder, line, uncounted=UNCOUNTED)
        if ended.status and not (refusal and refusal in ended.errors):
            raise DamageError(f"`{line}` ended with status {ended.status}: {ended.errors}")
        return ended


COLUMNS = ["old", "new", "some of each", "had ended", "faults", "among the renames"]


def try_case(name: str, kills: int, seed: int, host: Host, scratch: Path) -> Counter[str]:
    trials, counts = Trials(CASES[name], host, scratch), Counter(kills=kills)
    for turn in range(kills):
        moment = trials.draw_moment(Random(f"{seed} {name} {turn}"))
        try:
            counts.update(trials.kill(moment, read=turn % 2 == 0))
        except DamageError as fault:
            counts["faults"] += 1
            print(
                f"{name}, {moment}, {trials.changes[moment['stop_at']]}: {fault}", file=sys.stderr
            )
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    # Some commands end before the signal comes, and at least 200 should meet it.
    parser.add_argument("--kills", type=int, default=234, help="shared evenly among the commands")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES), metavar="CASE")
    args = parser.parse_args()
    if unlisted := unlisted_commands():
        sys.exit(f"Add these commands to CASES or to READ_ONLY: {sorted(unlisted)}")
    warnings.simplefilter("ignore")  # readers warn of the outputs that a killed run left stale

    results, started = {}, time.perf_counter()
    with tempfile.TemporaryDirectory() as scratch, hosting(Path(scratch), *PRELOADED) as host:
        for place, name in enumerate(args.only):
            kills, began = len(range(place, args.kills, len(args.only))), time.perf_counter()
            results[name] = try_case(
                name, kills, args.seed, host, Path(scratch, str(place)).resolve()
            )
            print(f"{name}: {time.perf_counter() - began:.1f} s", file=sys.stderr)
    results["all"] = total = sum(results.values(), Counter())
    print(harness.describe_machine("tokenloom"))
    print(f"Seed {args.seed}, {time.perf_counter() - started:.0f} s.\n")
    rows = [
        {"command": name, **{column: str(counts[column]) for column in ["kills", *COLUMNS]}}
        for name, counts in results.items()
    ]
    print(harness.markdown_table(rows))
    print(
        '\n"Some of each" is for commands with several outputs, of which each was old or new. '
        '"Among the renames" counts the kills that left files missing until the next reader or run.'
    )
    if total["faults"]:
        sys.exit(f"{total['faults']} kills left a fault.")


if __name__ == "__main__":
    main()
