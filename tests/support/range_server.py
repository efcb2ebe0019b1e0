"""A server on loopback that gives one file, by ranges, under any name."""

import multiprocessing
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace


def _serve(path, events):
    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self._answer(200, b"", {"Content-Length": path.stat().st_size})

        def do_GET(self):
            first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            with path.open("rb") as file:
                file.seek(first)
                data = file.read(last + 1 - first)
            span = f"bytes {first}-{first + len(data) - 1}/{path.stat().st_size}"
            self._answer(
                206 if data else 416, data, {"Content-Length": len(data), "Content-Range": span}
            )

        def _answer(self, status, data, headers):
            events.put((self.path, self.headers["Authorization"], len(data)))
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(data)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        events.put(server.server_port)
        server.serve_forever()


@contextmanager
def serving(path):
    """In a process of its own, since GDAL holds the GIL in some requests.

    Its `requests` and the bytes `sent` are known afterwards.
    """
    context = multiprocessing.get_context("spawn")
    events = context.SimpleQueue()
    process = context.Process(target=_serve, args=(path, events), daemon=True)
    process.start()
    server = SimpleNamespace(url=f"http://127.0.0.1:{events.get()}", requests=[], sent=0)
    try:
        yield server
    finally:
        process.terminate()
        process.join()
        while not events.empty():
            *request, size = events.get()
            server.requests.append(request)
            server.sent += size
