"""A small page that shows before and after. Each viewer asks for the latest, at its own pace."""

import base64
import io
import ipaddress
import json
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
from PIL import Image

from rs_engine.config import CLOUD_MODEL
from rs_engine.engine import Engine
from rs_engine.errors import InputError, OutputError, reported_as
from rs_engine.pictures.patterns import as_bytes
from rs_engine.pixels import Pixels
from rs_engine.video.monitor import Monitor

_WIDEST, _CLOUD_WIDTH = 1920, 512
# However many ask, and however often, this is all the work that they can cause.
_PICTURE_SECONDS, _CLOUD_SECONDS = 0.1, 2.0
_POLICY = (
    "default-src 'none'; img-src data:; connect-src 'self'; "
    "style-src 'unsafe-inline'; script-src 'unsafe-inline'"
)


class _Snapshots:
    def __init__(self, monitor: Monitor) -> None:
        self._monitor, self._lock = monitor, threading.Lock()
        self._clouds = Engine(CLOUD_MODEL, backend="cpu")
        self._shown: object = None
        self._facts: dict[str, object] = {}
        self._pictured = self._measured = float("-inf")

    def as_json(self) -> bytes:
        with self._lock:
            latest, now = self._monitor.latest, time.monotonic()
            if latest and latest is not self._shown and now > self._pictured + _PICTURE_SECONDS:
                self._shown, self._pictured = latest, now
                before, after = map(_image, latest)
                self._facts |= {"before": _data_url(before), "after": _data_url(after)}
                if now > self._measured + _CLOUD_SECONDS:
                    small = before.reduce(-(-before.width // _CLOUD_WIDTH))
                    self._facts["cloud"] = float(self._clouds(np.asarray(small)).mean())
                    self._measured = now
            return json.dumps(self._facts | self._monitor.figures()).encode()

    def close(self) -> None:
        with self._lock:
            self._monitor = Monitor()
            self._clouds.close()


@contextmanager
def preview(monitor: Monitor, address: str) -> Iterator[str]:
    """Serves at HOST:PORT, and gives the page's URL."""
    with reported_as(InputError, f"the preview's address is HOST:PORT, not {address!r}"):
        host, _, port = address.rpartition(":")
        place = host or "127.0.0.1", int(port)
    page, snapshots = Path(__file__).with_suffix(".html").read_bytes(), _Snapshots(monitor)

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            if not _is_ours(self.headers.get("Host", ""), place[0]):
                self.send_error(HTTPStatus.FORBIDDEN, "Open the page by its IP address")
            elif self.path == "/":
                self._send(page, "text/html; charset=utf-8")
            elif self.path == "/latest":
                self._send(snapshots.as_json(), "application/json")
            else:
                self.send_error(HTTPStatus.NOT_FOUND)

        def _send(self, body: bytes, kind: str) -> None:
            self.send_response(HTTPStatus.OK)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Content-Security-Policy", _POLICY)
            self.send_header("Cache-Control", "no-store")
            self.end_headers()
            self.wfile.write(body)

        def handle(self) -> None:
            with suppress(ConnectionError):  # a viewer may leave at any moment
                super().handle()

        def log_message(self, *_: object) -> None:
            pass

    with closing(snapshots):
        with reported_as(OutputError, f"cannot serve the preview at {address} (see --preview-at)"):
            server = ThreadingHTTPServer(place, Handler)
        with server:
            threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
            try:
                yield f"http://{place[0]}:{server.server_port}/"
            finally:
                server.shutdown()


def _is_ours(host_header: str, bound: str) -> bool:
    """Another site's name, pointed at this machine, would let that site's pages watch the feed."""
    try:
        name = urlsplit(f"//{host_header}").hostname or ""
        return name in ("localhost", bound.lower()) or bool(ipaddress.ip_address(name))
    except ValueError:
        return False


def _image(pixels: Pixels) -> Image.Image:
    image = Image.fromarray(pixels if pixels.dtype == np.uint8 else as_bytes(pixels))
    return image.reduce(-(-image.width // _WIDEST))


def _data_url(image: Image.Image) -> str:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=90, subsampling=0)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
