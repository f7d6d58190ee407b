"""Runs commands in real processes that get a signal at their nth change to the file system.

It imports once and forks for each command, since starting Python would cost more than the work.
"""

import gc
import importlib
import json
import os
import resource
import signal
import sys
from dataclasses import replace
from pathlib import Path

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


def run(folder, words, notes, stop_at=None, how="SIGKILL", file_limit=None):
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
        if "/.tokenloom/" in path or not str(Path(path).absolute()).startswith(folder):
            return  # not among the outputs
        count += 1
        if count - 1 == stop_at:
            os.kill(os.getpid(), signal.Signals[how])
        os.write(log, f"{event} {path}\n".encode())

    if file_limit:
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
    for name in [*LIBRARIES, *(f"tokenloom.{name}" for name in PRELOADED)]:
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
