"""An HTTP server on loopback that is as slow as an object store. It costs little CPU, so that it takes none from us."""

import asyncio
import multiprocessing
import os
import re
import socket
import time
from contextlib import contextmanager, suppress
from pathlib import Path

LATENCY, BYTES_A_SECOND = 0.05, 100e6
_PIECE = 256 << 10


class SlowServer:
    """`/NAME` is a file of the folder, and so is `/copy7/NAME`."""

    def __init__(self, folder):
        self._folder, self._socket = Path(folder), socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}"
        self.is_slow, self.sent, self.requests = (multiprocessing.RawValue("q", 0) for _ in range(3))
        self._free_at = 0.0

    @contextmanager
    def running(self):
        process = multiprocessing.get_context("fork").Process(target=lambda: asyncio.run(self._serve()), daemon=True)
        process.start()
        try:
            yield self
        finally:
            process.kill()

    async def _serve(self):
        await (await asyncio.start_server(self._connection, sock=self._socket)).serve_forever()

    async def _connection(self, reader, writer):
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                await self._answer((await reader.readuntil(b"\r\n\r\n")).decode(), writer)
        writer.close()

    async def _answer(self, request, writer):
        method, target, _ = request.split(maxsplit=2)
        self.requests.value += 1
        await asyncio.sleep(LATENCY * self.is_slow.value)
        with open(self._folder / re.sub(r"^/(copy\d+/)?", "", target), "rb") as file:
            found = os.fstat(file.fileno())
            start, end, head = 0, found.st_size, "200 OK"
            if span := re.search(r"(?i)range: bytes=(\d+)-(\d*)", request):
                start, end = int(span[1]), min(int(span[2] or end) + 1, end)
                head = f"206 Partial Content\r\nContent-Range: bytes {start}-{end - 1}/{found.st_size}"
            version = f'ETag: "{found.st_mtime_ns}"'
            writer.write(f"HTTP/1.1 {head}\r\n{version}\r\nContent-Length: {end - start}\r\n\r\n".encode())
            for at in range(start, end, _PIECE) if method == "GET" else ():
                piece = os.pread(file.fileno(), min(_PIECE, end - at), at)
                await self._pass_through_link(len(piece))
                writer.write(piece)
                await writer.drain()

    async def _pass_through_link(self, size):
        """All connections share one link. It may run a few milliseconds ahead, since sleeping is not exact."""
        self.sent.value += size
        if self.is_slow.value:
            self._free_at = max(self._free_at, time.monotonic() - 0.005) + size / BYTES_A_SECOND
            await asyncio.sleep(self._free_at - time.monotonic())
