"""One server on loopback that imitates a web server, S3, Google Cloud Storage and the Hugging Face Hub."""

import gzip
import hashlib
import http.server
import json
import threading
from contextlib import contextmanager
from urllib.parse import parse_qs, unquote, urlsplit

PREFIXES = {"http": None, "s3": "s3://bucket", "gs": "gs://bucket", "hf": "hf://datasets/owner/corpus"}


def blob_id(content):
    """Of the LFS pointer that git holds for the content."""
    digest = hashlib.sha256(content).hexdigest()
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{digest}\nsize {len(content)}\n".encode()
    return hashlib.sha1(b"blob %d\0%s" % (len(pointer), pointer)).hexdigest()


class Store(http.server.ThreadingHTTPServer):
    """Serves `files`. Each download takes the next of `faults`: bytes to cut after, or a status and its headers."""

    request_queue_size = 256

    def __init__(self, kind):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        self.url = PREFIXES[kind] or f"{self.endpoint}/bucket"
        self.files, self.encodings, self.faults = {}, {}, iter(())
        self.requests, self.clients, self.sent = [], set(), []
        self.refuse_head = self.barrier = None
        self.options = {
            "s3": {
                "key": "dummy",
                "secret": "dummy",
                "endpoint_url": self.endpoint,
                "client_kwargs": {"region_name": "us-east-1"},
                "config_kwargs": {"retries": {"total_max_attempts": 1}},
            },
            "gs": {"token": "anon", "project": "dummy", "endpoint_url": self.endpoint},
            "hf": {"token": "dummy", "endpoint": self.endpoint},
        }

    def put_gzipped(self, name, content):
        self.files[name], self.encodings[name] = gzip.compress(content), "gzip"

    def handle_error(self, request, client_address):
        """Clients hang up on purpose."""


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_GET(self):
        store, url = self.server, urlsplit(self.path)
        path, query = unquote(url.path), parse_qs(url.query)
        name = path.rpartition("/")[2]
        if path.startswith("/api/"):
            self.hub_api(path)
        elif path == "/storage/v1/b/bucket/o":
            prefix = query.get("prefix", [""])[0]
            items = [self.gcs_object(each) for each in store.files if each.startswith(prefix)]
            self.send_json({"kind": "storage#objects", "items": items})
        elif self.command == "HEAD" and store.refuse_head:
            self.send(store.refuse_head)
        elif path.endswith("/"):
            self.send(200, {"Content-Type": "text/html"}, b"<html></html>")
        elif any(each.startswith(f"{name}/") for each in store.files) and store.url.startswith("http"):
            self.send(301, {"Location": f"{path}/"})
        elif name not in store.files:
            self.send(404)
        elif path.startswith("/storage/"):
            store.requests.append(("HEAD", name))
            self.send_json(self.gcs_object(name))
        elif "/resolve/" in path:
            linked = hashlib.sha256(store.files[name]).hexdigest()
            self.send(302, {"Location": f"/cdn/{name}", "X-Linked-Etag": f'"{linked}"'})
        else:
            self.download(name)

    do_HEAD = do_GET

    def hub_api(self, path):
        store = self.server
        if "/tree/" not in path:
            self.send_json({"id": "owner/corpus"})
        else:
            files = store.files.items()
            self.send_json([{"type": "file", "path": name, "size": len(it), "oid": blob_id(it)} for name, it in files])

    def gcs_object(self, name):
        content = self.server.files[name]
        about = {"name": name, "bucket": "bucket", "size": str(len(content)), "etag": hashlib.md5(content).hexdigest()}
        return about | {"contentEncoding": self.server.encodings.get(name, "")}

    def download(self, name):
        store = self.server
        store.requests.append((self.command, name))
        store.clients.add(self.client_address)
        if store.barrier:
            store.barrier.wait(20)
        fault = next(store.faults, None) if self.command == "GET" else None
        if isinstance(fault, tuple):
            return self.send(*fault)
        content = store.files[name]
        headers = {"ETag": f'"{hashlib.md5(content).hexdigest()}"'}
        if name in store.encodings:
            headers["Content-Encoding"] = store.encodings[name]
        if not self.headers["Range"]:
            return self.send(200, headers, content, fault)
        first, _, last = self.headers["Range"].removeprefix("bytes=").partition("-")
        if not (part := content[int(first) : int(last or len(content)) + 1]):
            return self.send(416)
        headers["Content-Range"] = f"bytes {first}-{int(first) + len(part) - 1}/{len(content)}"
        return self.send(206, headers, part, fault)

    def send_json(self, value):
        self.send(200, {"Content-Type": "application/json"}, json.dumps(value).encode())

    def send(self, code, headers=(), body=b"", cut=None):
        self.send_response_only(code)
        for key, value in {**dict(headers), "Content-Length": str(len(body))}.items():
            self.send_header(key, value)
        if self.command == "GET":
            self.server.sent.append(len(body[:cut]))  # before the headers, since a client may need no more than those
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:cut])
        if cut is not None:
            self.close_connection = True

    def log_message(self, *args):
        pass


@contextmanager
def storing(kind):
    with Store(kind) as store:
        threading.Thread(target=store.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield store
        finally:
            store.shutdown()
