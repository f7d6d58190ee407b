"""Servers on loopback: SeaweedFS for S3, a proxy before it, and mocks of Google's and Azure's."""

import base64
import http.client
import json
import os
import re
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape

import yaml
from pyarrow import fs

from tokenloom import Project

HOST = "127.0.0.1"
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
            client = fs.S3FileSystem(
                access_key=KEY,
                secret_key=SECRET,
                region="us-east-1",
                endpoint_override=f"http://{HOST}:{ports['s3.port']}",
                allow_bucket_creation=True,
                allow_delayed_open=True,
                retry_strategy=fs.AwsDefaultS3RetryStrategy(1),
            )
            deadline = time.monotonic() + 90
            while not _accepts_objects(client):
                running = server.poll() is None and time.monotonic() < deadline
                assert running, (folder / "log").read_text()[-2000:]
                time.sleep(0.2)
            yield ports["s3.port"], client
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


def files_in(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def upload(client, prefix, files):
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda name: put(client, f"{prefix}/{name}", files[name]), files))


@contextmanager
def serving(handler, **state):
    server = ThreadingHTTPServer((HOST, 0), handler, bind_and_activate=False)
    server.request_queue_size = 64
    server.server_bind()
    server.server_activate()
    vars(server).update(state, url=f"http://{HOST}:{server.server_port}")
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    with server:
        try:
            yield server
        finally:
            server.shutdown()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        url = urlsplit(self.path)
        self.respond(unquote(url.path), dict(parse_qsl(url.query, keep_blank_values=True)))

    do_HEAD = do_GET  # noqa: N815

    def log_message(self, *_):
        pass

    def send(self, status, body=b"", headers=None):
        self.send_response_only(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)


class Proxy(Handler):
    """Passes requests to the port `upstream`, and records `queries` and `downloads`.

    It calls `cuts` with each download's path, and hangs up halfway if that returns true.
    """

    def respond(self, path, query):
        server = self.server
        is_download = self.command == "GET" and not query
        is_cut = is_download and server.cuts(path)
        upstream = http.client.HTTPConnection(HOST, server.upstream)
        upstream.request(self.command, self.path, headers=dict(self.headers))
        with upstream.getresponse() as answer:
            body = answer.read()
        upstream.close()
        server.queries.append(query)
        if is_download:
            server.downloads.append((path, len(body)))
        headers = {name: v for name, v in answer.getheaders() if name != "Transfer-Encoding"}
        self.close_connection = is_cut
        self.send(answer.status, body[: len(body) // 2] if is_cut else body, headers)


class Mock(Handler):
    """Serves `objects`, a mapping of names to contents, as the bucket `hospital`."""

    def listing(self, query):
        """Give the names of the objects under a prefix, and of the folders."""
        prefix, objects, folders = query.get("prefix", ""), [], set()
        for name in sorted(n for n in self.server.objects if n.startswith(prefix)):
            step, slash, _ = name.removeprefix(prefix).partition("/")
            if slash and query.get("delimiter"):
                folders.add(f"{prefix}{step}/")
            else:
                objects.append(name)
        return objects, sorted(folders)

    def version(self, name):
        return abs(hash(self.server.objects[name]))

    def download(self, name, headers):
        content = self.server.objects[name]
        asked = self.headers["x-ms-range"] or self.headers["Range"]
        if not asked:
            return self.send(200, content, headers)
        first, last = asked.removeprefix("bytes=").split("-")
        part = content[int(first) : int(last) + 1 if last else None]
        span = f"bytes {first}-{int(first) + len(part) - 1}/{len(content)}"
        return self.send(206, part, headers | {"Content-Range": span})


class Google(Mock):
    def respond(self, path, query):
        name = path.partition("/b/hospital/o/")[2]
        if self.server.refuses:
            self.send(403, b'{"error": {"code": 403, "message": "No."}}')
        elif path.endswith("/b/hospital"):
            self.send(200, b'{"name": "hospital"}')
        elif path.endswith("/b/hospital/o"):
            objects, folders = self.listing(query)
            found = {"items": [*map(self.describe, objects)], "prefixes": folders}
            self.send(200, json.dumps(found).encode())
        elif name not in self.server.objects:
            self.send(404, b'{"error": {"code": 404, "message": "Not found."}}')
        elif query.get("alt") == "media":
            self.download(name, {"x-goog-generation": self.version(name)})
        else:
            self.send(200, json.dumps(self.describe(name)).encode())

    def describe(self, name):
        size, generation = str(len(self.server.objects[name])), str(self.version(name))
        return {"bucket": "hospital", "name": name, "size": size, "generation": generation}


class Azure(Mock):
    DATE = "Wed, 01 Jan 2020 00:00:00 GMT"

    def respond(self, path, query):
        name = path.partition("/account/hospital/")[2]
        headers = {
            "Last-Modified": self.DATE,
            "x-ms-creation-time": self.DATE,
            "x-ms-blob-type": "BlockBlob",
            "x-ms-server-encrypted": "true",
            "x-ms-lease-state": "available",
            "x-ms-lease-status": "unlocked",
            "x-ms-has-immutability-policy": "false",
            "x-ms-has-legal-hold": "false",
            "x-ms-default-encryption-scope": "none",
        }
        if self.server.refuses:
            self.send(403, headers={"x-ms-error-code": "AuthenticationFailed"})
        elif query.get("action") == "getAccessControl":
            self.send(400, headers={"x-ms-error-code": "HierarchicalNamespaceNotEnabled"})
        elif query.get("comp") == "list":
            objects, folders = self.listing(query)
            found = [f"<BlobPrefix><Name>{escape(each)}</Name></BlobPrefix>" for each in folders]
            found += map(self.describe, objects)
            page = f"<EnumerationResults><Blobs>{''.join(found)}</Blobs></EnumerationResults>"
            self.send(200, page.encode())
        elif path.rstrip("/") == "/account/hospital":
            self.send(200, headers=headers | {"ETag": '"0"'})
        elif name in self.server.objects:
            self.download(name, headers | {"ETag": f'"{self.version(name)}"'})
        else:
            self.send(404, headers={"x-ms-error-code": "BlobNotFound"})

    def describe(self, name):
        return (
            f"<Blob><Name>{escape(name)}</Name><Properties><Last-Modified>{self.DATE}"
            f"</Last-Modified><Content-Length>{len(self.server.objects[name])}</Content-Length>"
            "<BlobType>BlockBlob</BlobType></Properties></Blob>"
        )


def project_of(folder, **sections):
    folder.mkdir(exist_ok=True)
    (folder / "tokenloom.yaml").write_text(yaml.safe_dump(sections))
    return Project.load(folder)
