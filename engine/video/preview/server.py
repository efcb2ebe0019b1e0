"""Serves the page to those who were given its address, and to no other site's pages."""

import ipaddress
import json
import secrets
import socket
import threading
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from rs_engine.errors import InputError, OutputError, reported_as
from rs_engine.video.monitor import Monitor
from rs_engine.video.preview.pictures import View
from rs_engine.video.preview.scene import Scene
from rs_engine.video.viewport import Box

_FILES = {"": ("page.html", "text/html"), "page.js": ("page.js", "text/javascript")}
_JSON, _LONGEST_BODY = "application/json", 1000
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; img-src data:; connect-src 'self'; "
    "style-src 'unsafe-inline'; script-src 'self'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Preview(ThreadingHTTPServer):
    """Serves at HOST:PORT until it is closed. Beyond loopback, `url` holds a random token."""

    def __init__(self, monitor: Monitor, address: str) -> None:
        with reported_as(InputError, f"the preview's address is HOST:PORT, not {address!r}"):
            host, _, port = address.rpartition(":")
            self.host, number = host.strip("[]") or "127.0.0.1", int(port)
        self.address_family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        with reported_as(OutputError, f"cannot serve the preview at {address} (see --preview-at)"):
            super().__init__((self.host, number), _Handler)
        self.scene, bound = Scene(monitor), ipaddress.ip_address(self.socket.getsockname()[0])
        self.root = "/" if bound.is_loopback else f"/{secrets.token_urlsafe(16)}/"
        name = socket.gethostname() if bound.is_unspecified else host or self.host
        self.url = f"http://{name}:{self.server_port}{self.root}"
        threading.Thread(target=self.serve_forever, args=(0.1,), daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: Preview
    timeout = 10

    def do_GET(self) -> None:
        self._answer()

    def do_POST(self) -> None:
        self._answer()

    def _answer(self) -> None:
        path, _, query = self.path.partition("?")
        root = self.server.root
        name, scene = path[len(root) :], self.server.scene
        if not self._is_allowed(path[: len(root)], name):
            return self._send_json("open the address that rs-stream printed", HTTPStatus.FORBIDDEN)
        try:
            match self.command, name:
                case "GET", _ if name in _FILES:
                    file, kind = _FILES[name]
                    self._send(Path(__file__).with_name(file).read_bytes(), kind)
                case "GET", "latest":
                    asked = dict(parse_qsl(query))
                    held, shown = asked.get("held", ""), asked.get("shown", "")
                    self._send_json(scene.facts(_view(asked), held, shown))
                case "POST", "hold":
                    self._body()
                    self._send_json(scene.hold())
                case "POST", "region":
                    scene.move(json.loads(self._body()))
                    self._send_json("moved")
                case _:
                    self._send_json("there is no such page", HTTPStatus.NOT_FOUND)
        except (InputError, ValueError) as error:
            self._send_json(str(error), HTTPStatus.BAD_REQUEST)

    def _is_allowed(self, root: str, name: str) -> bool:
        host = self.headers.get("Host", "")
        if not secrets.compare_digest(root.encode(), self.server.root.encode()):
            return False
        if root == "/" and not _is_ours(host, self.server.host):
            return False
        # Another site may link to the page, and ask for nothing else.
        if name and self.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin"):
            return False
        if self.headers.get("Origin", f"://{host}").partition("://")[2] != host:
            return False
        # A browser sends JSON to another site only with that site's consent, which is never given.
        return self.command == "GET" or self.headers.get_content_type() == _JSON

    def _body(self) -> bytes:
        length = int(self.headers.get("Content-Length", 0))
        return self.rfile.read(max(0, min(length, _LONGEST_BODY)))

    def _send_json(self, value: object, status: HTTPStatus = HTTPStatus.OK) -> None:
        self._send(json.dumps(value).encode(), _JSON, status)

    def _send(self, body: bytes, kind: str, status: HTTPStatus = HTTPStatus.OK) -> None:
        self.send_response(status)
        own = {"Content-Type": f"{kind}; charset=utf-8", "Content-Length": str(len(body))}
        for name, value in (own | _HEADERS).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def handle(self) -> None:
        with suppress(ConnectionError):  # a viewer may leave at any moment
            super().handle()

    def log_message(self, *_: object) -> None:
        pass


def _view(asked: dict[str, str]) -> View:
    numbers, zoom = asked.get("box", "0,0,2,2").split(","), float(asked.get("zoom", 1))
    if len(numbers) != 4 or not zoom > 0:
        raise InputError("a view is a box of four numbers, and a zoom above 0")
    return View(Box(*map(int, numbers)), zoom)


def _is_ours(host_header: str, bound: str) -> bool:
    """Another site's name, pointed at this machine, would let that site's pages watch the feed."""
    try:
        name = urlsplit(f"//{host_header}").hostname or ""
        return name in ("localhost", bound.lower()) or bool(ipaddress.ip_address(name))
    except ValueError:
        return False
