"""Servers on loopback."""

import hashlib
import http.server
import socket
import threading
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


class FileServer(http.server.ThreadingHTTPServer):
    """Serves a folder. Each GET of a tar takes the next of `faults`: ("cut" or "stall", bytes), or a status."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.url = Path(folder), f"http://127.0.0.1:{self.server_port}"
        self.faults, self.sent, self.requests = iter(()), Counter(), []
        self.ranges = self.lengths = True
        self.token = None
        self.closing, self.counting = threading.Event(), threading.Lock()

    def tar_bytes(self):
        return sum(count for name, count in self.sent.items() if ".tar" in name)

    def handle_error(self, request, client_address):
        """Clients hang up on purpose."""


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server, name = self.server, unquote(self.path.partition("?")[0][1:])
        fault = next(server.faults, None) if self.command == "GET" and ".tar" in name else None
        server.requests.append((self.command, name, self.headers["Range"]))
        if self.headers["Authorization"] != server.token:
            return self.send_error(403)
        if isinstance(fault, int) or not (server.folder / name).is_file():
            return self.send_error(fault or 404)
        body = whole = (server.folder / name).read_bytes()
        if self.headers["Range"] and server.ranges:
            start, _, last = self.headers["Range"].removeprefix("bytes=").partition("-")
            if not (body := whole[int(start) : int(last or len(whole)) + 1]):
                return self.send_error(416)
            self.send_response(206)
            self.send_header("Content-Range", f"bytes {start}-{int(start) + len(body) - 1}/{len(whole)}")
        else:
            self.send_response(200)
        if server.lengths:
            self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", hashlib.md5(whole).hexdigest())
        if self.command == "GET":
            body = body[: fault[1]] if fault else body
            with server.counting:  # before the headers, since a client may need no more than those
                server.sent[name] += len(body)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)
            if fault and fault[0] == "stall":
                server.closing.wait(60)
        return None

    do_HEAD = do_GET

    def log_message(self, *args):
        pass


@contextmanager
def serving(folder):
    with FileServer(folder) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
