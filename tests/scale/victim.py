"""Runs commands in real processes that get a signal at their nth change to the file system.

A host imports once and forks for each command, since starting Python would cost more than the work.
The tests of faults and benchmarks/kills.py both use it, through `hosting`.
"""

import gc
import importlib
import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

from tokenloom.cli import main
from tokenloom.support.compute import Compute

CHANGES = {"open", "os.mkdir", "os.remove", "os.rename", "os.rmdir"}
PRELOADED = [
    "cli.app",
    "events.folder",
    "sources.collating.jobs",
    "sources.meds.exporting",
    "sources.meds.importing",
    "text.jobs",
    "assets.definitions",
    "assets.launch",
]
# Dagster imports these only once a run starts.
LIBRARIES = ["alembic.command", "antlr4", "sqlalchemy.dialects.sqlite", "structlog", "upath"]


@contextmanager
def hosting(notes, *preloaded):
    """Start a host, and give a function that runs a command line in a folder.

    Its keywords are those of `run`. It returns the `status`, the `errors` and the `changes` made.
    """
    program = [sys.executable, "-m", "tests.scale.victim", *preloaded]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(program, cwd=Path(__file__).parents[2], **pipes) as host:

        def command(folder, line, **fault):
            order = {"folder": str(folder), "words": line.split(), "notes": str(notes), **fault}
            print(json.dumps(order), file=host.stdin, flush=True)
            return SimpleNamespace(
                status=int(host.stdout.readline()),
                errors=(notes / "errors").read_text(),
                changes=(notes / "changes").read_text().splitlines(),
            )

        yield command


def send(how, delay):
    """Signal this process: now if `delay` is None, else so many seconds after the coming change."""

    def signal_now(*_):
        os.kill(os.getpid(), signal.Signals[how])

    if delay is None:
        signal_now()
    elif delay:
        threading.Timer(delay, signal_now).start()
    else:  # at the first call or return outside the audit hook, which the profiler does not see
        sys.setprofile(signal_now)


def run(
    folder,
    words,
    notes,
    stop_at=None,
    how="SIGKILL",
    delay=None,
    file_limit=None,
    uncounted="/.tokenloom/",
):
    os.chdir(folder)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    os.dup2(os.open(f"{notes}/errors", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
    log = os.open(f"{notes}/changes", os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    count = 0

    def watch(event, details):
        nonlocal count
        if event not in CHANGES or (event == "open" and not details[2] & os.O_CREAT):
            return
        path = str(details[event == "os.rename"])
        if uncounted in path or not str(Path(path).absolute()).startswith(folder):
            return  # not among the outputs
        count += 1
        if count - 1 == stop_at:
            send(how, delay)
        os.write(log, f"{event} {path}\n".encode())

    if file_limit:
        import resource  # Windows has none, and must still collect the tests that skip there

        resource.setrlimit(resource.RLIMIT_FSIZE, (file_limit, file_limit))
    else:
        sys.addaudithook(watch)
    # No option gives a budget so small that a few thousand rows spill.
    within = Compute.within
    if words[0] in ("tokenize", "bundle"):
        Compute.within = lambda *a, **k: replace(within(*a, **k), memory=1, rows_per_task=500)
    sys.argv = ["tokenloom", *words]
    main()


if __name__ == "__main__":
    for name in [*LIBRARIES, *(f"tokenloom.{name}" for name in PRELOADED + sys.argv[1:])]:
        importlib.import_module(name)
    gc.freeze()  # or each child's collector would touch, and so copy, all of this memory
    while line := sys.stdin.readline():
        if child := os.fork():
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
            continue
        try:
            run(**json.loads(line))
        except SystemExit as stop:
            os._exit(stop.code or 0)
        break
