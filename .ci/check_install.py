"""Install Tokenloom as a user would, then run the demo, a query and the UI.

    python .ci/check_install.py dist/tokenloom-0.1.0-py3-none-any.whl
    python .ci/check_install.py git+file:///path/to/tokenloom

It makes a new environment from the Python that runs it, with no extras and no constraints.
"""

import argparse
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
import venv
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

AWKWARD_NAME = "Hôpital São José "
HOST = "127.0.0.1"
PATIENCE_SECONDS = 300
ASSETS = {"bins", "meds", "tokens_times", "warehouse", "word_bundle"}
QUERY = "SELECT count(*) AS n FROM tokens"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("source", help="a wheel, a source archive or a git URL")
    parser.add_argument("--pip", action="store_true", help="install with pip even if uv is here")
    args = parser.parse_args()
    source = str(Path(args.source).resolve()) if Path(args.source).exists() else args.source
    # These could lead Python or Tokenloom back to a checkout.
    for name in ("PYTHONPATH", "VIRTUAL_ENV", "TOKENLOOM_PROJECT", "DAGSTER_HOME"):
        os.environ.pop(name, None)

    with tempfile.TemporaryDirectory(prefix=AWKWARD_NAME) as name:
        folder = Path(name)
        program = install(source, folder / "venv", uv=None if args.pip else shutil.which("uv"))
        project = folder / "tokenloom-demo"
        output(folder, program, "demo")
        table = output(folder, program, "sql", "--project", project, "--format", "csv", QUERY)
        tokens = int(table.split()[-1])
        if not tokens:
            sys.exit("The demo made no tokens.")
        with serving(program, project) as url:
            assets = listed_assets(url)
            if b"<html" not in fetch(url):
                sys.exit("The UI has no page.")
        if missing := ASSETS - assets:
            sys.exit(f"The UI does not list {sorted(missing)}. It lists {sorted(assets)}.")
    version = sys.version.split()[0]
    print(
        f"On Python {version}, the demo made {tokens} tokens and the UI lists {len(assets)} assets."
    )


def install(source: str, environment: Path, uv: str | None) -> Path:
    """Returns the installed command."""
    venv.create(environment, with_pip=not uv, symlinks=os.name != "nt")
    scripts = environment / ("Scripts" if os.name == "nt" else "bin")
    if uv:
        output(environment, uv, "pip", "install", "--python", environment, source)
    else:
        output(environment, scripts / "python", "-m", "pip", "install", source)
    return scripts / "tokenloom"


def output(folder: Path, *command: str | Path) -> str:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    if done.returncode:
        sys.exit(f"{done.stdout}{done.stderr}This failed: {' '.join(map(str, command))}")
    return done.stdout


@contextmanager
def serving(program: Path, project: Path) -> Iterator[str]:
    with socket.create_server((HOST, 0)) as free:
        port = free.getsockname()[1]
    url = f"http://{HOST}:{port}"
    command = [str(program), "ui", "--project", str(project), "--port", str(port)]
    with subprocess.Popen(command, cwd=project.parent, stdout=subprocess.PIPE) as server:
        try:
            if not server.stdout or url.encode() not in server.stdout.readline():
                sys.exit("The UI did not start.")
            yield url
        except BaseException:
            for log in project.rglob("ui.log"):
                sys.stderr.buffer.write(log.read_bytes())
            raise
        finally:
            if sys.platform == "win32":
                # Ctrl-C cannot be sent to one process there.
                subprocess.run(["taskkill", "/T", "/F", "/PID", str(server.pid)])
            else:
                server.send_signal(signal.SIGINT)


def listed_assets(url: str) -> set[str]:
    """The server may answer before it has loaded the definitions."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    query = json.dumps({"query": "{ assetNodes { assetKey { path } } }"}).encode()
    while time.monotonic() < deadline:
        with suppress(OSError):
            if nodes := json.loads(fetch(f"{url}/graphql", query))["data"]["assetNodes"]:
                return {node["assetKey"]["path"][-1] for node in nodes}
        time.sleep(1)
    sys.exit("The UI lists no assets.")


def fetch(url: str, body: bytes | None = None) -> bytes:
    request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(request, timeout=PATIENCE_SECONDS) as response:
        return bytes(response.read())


if __name__ == "__main__":
    main()
