"""HTTP servers on loopback: a proxy, and mocks of Google's and Azure's stores."""

import http.client
import json
import subprocess
import sys
import threading
import zlib
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape

HOST = "127.0.0.1"


def files_in(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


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
    """Serves `folder` as the bucket `hospital`, and refuses while it holds a file `REFUSE`."""

    @property
    def objects(self):
        return files_in(self.server.folder)

    @property
    def refuses(self):
        return (self.server.folder / "REFUSE").exists()

    def listing(self, query):
        """Give the names of the objects under a prefix, and of the folders."""
        prefix, objects, folders = query.get("prefix", ""), [], set()
        for name in sorted(n for n in self.objects if n.startswith(prefix)):
            step, slash, _ = name.removeprefix(prefix).partition("/")
            if slash and query.get("delimiter"):
                folders.add(f"{prefix}{step}/")
            else:
                objects.append(name)
        return objects, sorted(folders)

    def version(self, name):
        return zlib.crc32(self.objects[name])

    def download(self, name, headers):
        content = self.objects[name]
        asked = self.headers["x-ms-range"] or self.headers["Range"]
        if not asked:
            return self.send(200, content, headers)
        first, last = asked.removeprefix("bytes=").split("-")
        part = content[int(first) : int(last) + 1 if last else None]
        span = f"bytes {first}-{int(first) + len(part) - 1}/{len(content)}"
        return self.send(206, part, headers | {"Content-Range": span})


class Google(Mock):
    @property
    def objects(self):
        """With the empty objects by which the console marks the folders that it makes."""
        return super().objects | {"notes/": b"", "notes/marked/": b""}

    def respond(self, path, query):
        name = path.partition("/b/hospital/o/")[2]
        if self.refuses:
            self.send(403, b'{"error": {"code": 403, "message": "No."}}')
        elif path.endswith("/b/hospital"):
            self.send(200, b'{"name": "hospital"}')
        elif path.endswith("/b/hospital/o"):
            objects, folders = self.listing(query)
            found = {"items": [*map(self.describe, objects)], "prefixes": folders}
            self.send(200, json.dumps(found).encode())
        elif name not in self.objects:
            self.send(404, b'{"error": {"code": 404, "message": "Not found."}}')
        elif query.get("alt") == "media":
            self.download(name, {"x-goog-generation": self.version(name)})
        else:
            self.send(200, json.dumps(self.describe(name)).encode())

    def describe(self, name):
        size, generation = str(len(self.objects[name])), str(self.version(name))
        time = f"2020-01-01T00:00:00.{zlib.crc32(self.objects[name]) % 1000:03}Z"
        about = {"size": size, "generation": generation, "timeCreated": time, "updated": time}
        return {"bucket": "hospital", "name": name, **about}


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
        if self.refuses:
            self.send(403, headers={"x-ms-error-code": "AuthenticationFailed"})
        elif query.get("action") == "getAccessControl":
            self.send(400, headers={"x-ms-error-code": "HierarchicalNamespaceNotEnabled"})
        elif query.get("comp") == "list":
            objects, folders = self.listing(query)
            found = [f"<BlobPrefix><Name>{escape(each)}</Name></BlobPrefix>" for each in folders]
            found += map(self.describe, objects)
            page = f"<EnumerationResults><Blobs>{''.join(found)}</Blobs></EnumerationResults>"
            self.send(200, page.encode(), {"Content-Type": "application/xml"})
        elif path.rstrip("/") == "/account/hospital":
            self.send(200, headers=headers | {"ETag": '"0"'})
        elif name in self.objects:
            self.download(name, headers | {"ETag": f'"{self.version(name)}"'})
        else:
            self.send(404, headers={"x-ms-error-code": "BlobNotFound"})

    def describe(self, name):
        return (
            f"<Blob><Name>{escape(name)}</Name><Properties><Last-Modified>{self.DATE}"
            f"</Last-Modified><Content-Length>{len(self.objects[name])}</Content-Length>"
            "<BlobType>BlockBlob</BlobType></Properties></Blob>"
        )


@contextmanager
def mocking(handler, folder):
    """Give a mock's URL. It has its own process, since Arrow holds the GIL in some requests."""
    command = [sys.executable, __file__, handler.__name__, folder]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as mock:
        yield mock.stdout.readline().strip()


if __name__ == "__main__":
    with serving(globals()[sys.argv[1]], folder=Path(sys.argv[2])) as server:
        sys.stdout.write(f"{server.url}\n")
        sys.stdout.flush()
        sys.stdin.read()
