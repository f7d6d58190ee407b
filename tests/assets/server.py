"""`tokenloom ui` on a free port, and its GraphQL interface."""

import json
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

PATIENCE = 240  # seconds, which only a failure or a very slow machine uses up
LOCATION = {"repositoryLocationName": "tokenloom", "repositoryName": "__repository__"}

LAUNCH = """mutation($params: ExecutionParams!) {
  launchRun(executionParams: $params) {
    ... on LaunchRunSuccess { run { id } }
    ... on Error { message }
  }
}"""
RUN = "query($run: ID!) { runOrError(runId: $run) { ... on Run { status } } }"


@dataclass
class Server:
    url: str

    def ask(self, query, **variables):
        """The answer to a query that has one field."""
        body = json.dumps({"query": query, "variables": variables}).encode()
        request = Request(f"{self.url}/graphql", body, {"Content-Type": "application/json"})
        try:
            response = build_opener(ProxyHandler({})).open(request)
        except HTTPError as refusal:
            response = refusal  # its body names the cause
        with response:
            answer = json.load(response)
        assert "errors" not in answer, answer
        (field,) = answer["data"].values()
        return field

    def launch(self, job, partition=None):
        """Start a run as the UI's buttons do, and give its id."""
        tags = [{"key": "dagster/partition", "value": partition}] if partition else []
        params = {"selector": LOCATION | {"jobName": job}, "executionMetadata": {"tags": tags}}
        launched = self.ask(LAUNCH, params=params)
        assert "run" in launched, launched
        return launched["run"]["id"]

    def ending(self, run):
        """The run's status, once it has ended."""
        endings = {"SUCCESS", "FAILURE", "CANCELED"}
        return wait_for(lambda: endings & {self.ask(RUN, run=run)["status"]}).pop()


@contextmanager
def served(folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "tokenloom", "ui", "--port", str(port)]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = f"http://127.0.0.1:{port}"
            assert url in process.stdout.readline()
            yield Server(url)
        finally:
            process.send_signal(signal.SIGINT)


def wait_for(look):
    """Call `look` until it gives something, and return that."""
    deadline = time.monotonic() + PATIENCE
    while not (found := look()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(1)
    return found
