"""Dagster's web server and daemon for one project, as child processes."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from tokenloom.project.location import PROJECT_VARIABLE
from tokenloom.project.state import prepare_instance
from tokenloom.support.errors import TokenloomError

HOST = "127.0.0.1"
UI_VARIABLE = "TOKENLOOM_UI"  # set for the children

_WORKSPACE = """\
load_from:
  - python_module:
      module_name: tokenloom.assets.definitions
      location_name: tokenloom
"""


def serve(project: Path, port: int, on_ready: Callable[[], None]) -> None:
    """Serve until interrupted, and return once every child has stopped."""
    _require_free(port)
    home = prepare_instance(project)
    (home / "workspace.yaml").write_text(_WORKSPACE, "utf-8")
    log = home / "ui.log"
    # This also undoes the ignored SIGINT that a background shell hands down to its children.
    stops = [
        getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
    ]
    for stop in stops:
        if stop.name != "SIGHUP" or signal.getsignal(stop) != signal.SIG_IGN:  # respect nohup
            signal.signal(stop, signal.default_int_handler)
    options = ["-w", "workspace.yaml", "--host", HOST, "--port", str(port)]
    variables = {"DAGSTER_HOME": str(home), PROJECT_VARIABLE: str(project), UI_VARIABLE: "1"}
    with log.open("wb") as output:
        server = subprocess.Popen(
            [sys.executable, "-m", "dagster", "dev", *options],
            # Not the project's folder, whose files Python would be free to import.
            cwd=home,
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            # Ctrl-C then reaches it once, through us, and it stops its own children in order.
            start_new_session=True,
        )
    try:
        while server.poll() is None and not _answers(port):
            time.sleep(0.2)
        if server.poll() is None:
            on_ready()
        server.wait()
    except KeyboardInterrupt:
        return
    finally:
        for stop in stops:
            signal.signal(stop, signal.SIG_IGN)
        # On Windows, the console has already sent Ctrl-C to the child.
        if os.name == "posix":
            server.send_signal(signal.SIGINT)
        server.wait()
    raise TokenloomError(f"Dagster stopped by itself. Its log is {log}.")


def _require_free(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else str(error)
        raise TokenloomError(
            f"Port {port} cannot be used ({reason}). Choose another with --port."
        ) from error


def _answers(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
