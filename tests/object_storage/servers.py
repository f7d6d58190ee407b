"""A real S3 server on loopback, and an environment that leads nowhere else."""

import base64
import json
import os
import re
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

import yaml
from pyarrow import fs

from tests.object_storage.mocks import HOST
from tokenloom import Project

KEY, SECRET = "TESTKEY4TOKENLOOM", "secret/of+the/test/server"
AZURE_KEY = base64.b64encode(b"key of the mock").decode()


def only_loopback(patch):
    """Leave no variable or file that could lead a client to a real cloud or a metadata address."""
    for name in [*os.environ]:
        if re.match(r"AWS_|AZURE_|GOOGLE_|(CLOUD_)?STORAGE_|\w+_proxy$", name, re.IGNORECASE):
            patch.delenv(name)
    settings = {
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
    }
    for name, value in settings.items():
        patch.setenv(name, value)


def free_ports(count):
    with ExitStack() as held:
        sockets = [held.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


@contextmanager
def seaweed(folder):
    """Run an S3 server with one empty bucket, `hospital`. Gives its port and a client."""
    credentials = [{"accessKey": KEY, "secretKey": SECRET}]
    identity = {"name": "tests", "credentials": credentials, "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"{part}.port{end}" for part in ("s3", "master", "volume", "filer") for end in GRPC]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = ["weed", "server", "-s3", "-s3.config=s3.json", "-dir=.", *FLAGS]
    command += [f"-{name}={port}" for name, port in ports.items()]
    with (
        (folder / "log").open("wb") as log,
        subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as server,
    ):
        try:
            client = partial(
                fs.S3FileSystem,
                access_key=KEY,
                secret_key=SECRET,
                region="us-east-1",
                endpoint_override=f"http://{HOST}:{ports['s3.port']}",
                allow_bucket_creation=True,
                allow_delayed_open=True,
                request_timeout=60,
            )
            deadline = time.monotonic() + 90
            while not _accepts_objects(client(retry_strategy=fs.AwsDefaultS3RetryStrategy(1))):
                running = server.poll() is None and time.monotonic() < deadline
                assert running, (folder / "log").read_text()[-2000:]
                time.sleep(0.2)
            # On a busy machine the server fails some of the uploads that arrive together.
            yield ports["s3.port"], client(retry_strategy=fs.AwsDefaultS3RetryStrategy(10))
        finally:
            server.kill()


GRPC = ("", ".grpc")
FLAGS = [
    *(f"-{name}={HOST}" for name in ("ip", "ip.bind", "s3.ip.bind")),
    "-master.telemetry=false",
    "-s3.port.iceberg=0",
    "-master.raftHashicorp",  # which elects its leader sooner
    "-master.electionTimeout=1s",
    "-s3.localSocket=s3.sock",
    "-filer.localSocket=filer.sock",
]


def _accepts_objects(client):
    with suppress(OSError):
        client.create_dir("hospital")
        put(client, "ready", b"yes")
        return True
    return False


def put(client, key, content):
    with client.open_output_stream(f"hospital/{key}", compression=None) as stream:
        stream.write(content)


def upload(client, prefix, files):
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda name: put(client, f"{prefix}/{name}", files[name]), files))


def project_of(folder, **sections):
    folder.mkdir(exist_ok=True)
    (folder / "tokenloom.yaml").write_text(yaml.safe_dump(sections))
    return Project.load(folder)
