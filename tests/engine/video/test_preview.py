"""The preview's server, and its page in a real browser, on a desktop and a phone."""

import io
import json
import shutil
import socket
import threading
import time
from contextlib import closing, contextmanager
from fractions import Fraction
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlsplit

import av
import numpy as np
import pytest
from PIL import Image

from rs_engine import OutputError
from rs_engine.video import Stream, Upscaled
from rs_engine.video.colour import Colour
from rs_engine.video.conversion import Conversion
from rs_engine.video.monitor import Monitor
from rs_engine.video.preview.scene import Scene
from rs_engine.video.preview.server import Preview
from rs_engine.video.viewport import Box, Viewport
from support.links import until
from support.videos import add_video, put, stream, write_video

pytestmark = pytest.mark.slow

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
SCREENS = {
    "desktop": {"viewport": {"width": 1280, "height": 720}},
    "phone": {
        "viewport": {"width": 390, "height": 800},
        "device_scale_factor": 2,
        "has_touch": True,
    },
}
FRAME = Box(0, 0, 480, 360)
AS_JSON = {"Content-Type": "application/json"}


class Feed:
    """Red before. After, blue stripes one pixel wide, over a green ramp from left to right."""

    def __init__(self, address="127.0.0.1:0"):
        self.monitor, self.viewport = Monitor(), Viewport(FRAME, None, 4)
        self.server, self._count = Preview(self.monitor, address), 0
        self.server.scene.show(self.viewport, (1, 0, 0, 1), 1)
        self.url = urlsplit(self.server.url)

    def write(self, delay=0, red=0):
        after = np.zeros((1440, 1920, 3), np.uint8)
        after[..., 0], after[..., 1], after[:, ::2, 2] = red, np.arange(1920) // 8, 200
        before = av.VideoFrame.from_ndarray(np.full((360, 480, 3), (200, 0, 0), np.uint8))
        conversion, self._count = Conversion(Colour(before, (1440, 1920))), self._count + 1
        picture = av.VideoFrame.from_ndarray(after)
        frame = Upscaled(picture, before, self.viewport.region, self._count, conversion)
        self.monitor.written(time.monotonic() - delay, frame)

    def keep_fresh(self):
        self.monitor.latest = self.monitor.latest[0], time.monotonic()

    def ask(self, path, body=None, **headers):
        with closing(HTTPConnection("127.0.0.1", self.url.port)) as connection:
            connection.request("GET" if body is None else "POST", path, body, headers)
            response = connection.getresponse()
            return response.status, response.read()

    def close(self):
        self.server.close()


@pytest.fixture
def feed():
    with closing(Feed()) as opened:
        yield opened


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@contextmanager
def visiting(browser, url, screen="desktop"):
    with browser.new_context(**SCREENS[screen]) as context:
        page, errors = context.new_page(), []
        page.on("pageerror", errors.append)
        page.goto(url)
        yield page
        assert not errors


def canvas(page, name="view"):
    data = page.evaluate(
        "async (id) => [...new Uint8Array(await (await new Promise("
        "(done) => document.getElementById(id).toBlob(done))).arrayBuffer())]",
        name,
    )
    return np.asarray(Image.open(io.BytesIO(bytes(data)))).astype(int)


def row(page):
    """The middle one of the large picture, in the screen's own pixels."""
    values = page.locator("#view").evaluate(
        "(c) => [...c.getContext('2d').getImageData(0, c.height >> 1, c.width, 1).data]"
    )
    return np.reshape(values, (-1, 4))


def stripes(page):
    return np.abs(np.diff(row(page)[-60:, 2])).min()


def drag(page, name, start, end):
    box = page.locator(name).bounding_box()
    for (x, y), act in ((start, page.mouse.down), (end, page.mouse.up)):
        page.mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"], steps=2)
        act()


def state(page):
    return page.locator("#state").text_content()


def test_a_stalled_viewer_holds_up_nobody(feed):
    with socket.create_connection((feed.url.hostname, feed.url.port)) as stalled:
        stalled.sendall(b"GET /lat")
        feed.write()
        assert json.loads(feed.ask("/latest")[1])["frames"] == 1


def test_only_the_page_is_served_and_only_under_our_own_name(feed):
    assert [feed.ask(path)[0] for path in ("/", "/server.py")] == [200, 404]
    assert feed.ask("/latest", Host="elsewhere.example")[0] == 403
    assert feed.ask("/region", "[0, 0, 8, 6]", Origin="http://a.example", **AS_JSON)[0] == 403
    bad = ("[1]", "{", '"box"', "[0, 0, 999, 6]")
    assert {feed.ask("/region", body, **AS_JSON)[0] for body in bad} == {400}
    assert (feed.ask("/latest?box=1")[0], feed.viewport.region) == (400, FRAME)
    with pytest.raises(OutputError, match="--preview-at"):
        Preview(Monitor(), feed.url.netloc)


def test_beyond_loopback_the_address_carries_a_token():
    with closing(Feed("0.0.0.0:0")) as feed, closing(Feed("0.0.0.0:0")) as other:
        root = feed.url.path
        assert len(root) > 20
        paths = (root, root + "latest", "/", "/latest", other.url.path + "latest")
        assert [feed.ask(path)[0] for path in paths] == [200, 200, 403, 403, 403]
        assert feed.ask("/region", "[0, 0, 8, 6]", **AS_JSON)[0] == 403
        assert feed.ask(root + "region", "[0, 0, 8, 6]", **AS_JSON)[0] == 200


def test_preview_at_alone_serves_it(tmp_path, capsys):
    stream(write_video(tmp_path / "in.mkv", 1), "null", "--preview-at", "127.0.0.1:0")
    assert "preview at http://127.0.0.1:" in capsys.readouterr().out


@pytest.mark.parametrize("screen", SCREENS)
def test_it_shows_every_pixel_and_can_be_moved_paused_and_steered(browser, feed, screen):
    with visiting(browser, feed.url.geturl(), screen) as page:
        until(lambda: state(page) == "waiting for frames")
        feed.monitor.delay.dropped()
        feed.write(delay=0.25)
        until(lambda: stripes(page) > 150)  # which only 1:1 can show
        assert page.locator("#dropped").text_content() == "1 of 2"
        assert int(page.locator("#delay").text_content().removesuffix(" ms")) >= 250
        assert "cloud" not in page.content().lower()
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        for share in (0.25, 0.75):
            page.locator("#split").fill(f"{100 * share:.0f}")
            assert np.mean(row(page)[:, 0] > 100) == pytest.approx(share, abs=0.02)

        page.locator("#pause").click()
        until(lambda: state(page) == "paused", feed.keep_fresh)
        feed.write(red=90)
        green, width = row(page)[-1, 1], len(row(page))
        drag(page, "#view", (0.8, 0.4), (0.4, 0.4))
        until(lambda: stripes(page) > 150)
        assert row(page)[-1, 1] - green == pytest.approx(0.4 * width / 8, abs=6)
        assert row(page)[-1, 0] < 20, "it is still the paused frame"
        page.locator("#pause").click()
        until(lambda: row(page)[-1, 0] > 70)
        page.locator("#fit").click()
        until(lambda: stripes(page) < 50)

        drag(page, "#overview", (0.5, 0.25), (0.5 + 1e-3, 0.25))  # a tap, with nowhere to go
        box = page.locator("#overview").bounding_box()
        reach = 0.25 * min(1, box["height"] * 4 / 3 / box["width"])
        drag(page, "#overview", (0.5, 0.5), (0.5 + reach, 0.75))
        until(lambda: feed.viewport.region != FRAME)
        assert feed.viewport.region == pytest.approx((240, 180, 120, 90), abs=5)
        page.locator("#whole").click()
        until(lambda: feed.viewport.region == FRAME)


def test_a_frozen_source_or_server_is_marked_stale_and_it_recovers(browser, feed, monkeypatch):
    def is_stale_two_seconds_on():
        """By the page's clock, which is moved on so that a busy machine makes no difference."""
        until(lambda: state(page) == "live", feed.keep_fresh)
        interrupt()
        page.clock.fast_forward(2000)
        return state(page) == "stale" and "No new frame" in page.locator("#notice").text_content()

    thawed, facts, entered = threading.Event(), Scene.facts, threading.Event()
    feed.write()
    with visiting(browser, "about:blank") as page:
        page.clock.install()
        page.goto(feed.url.geturl())
        until(lambda: state(page) == "live", feed.keep_fresh)
        feed.monitor.latest = feed.monitor.latest[0], time.monotonic() - 2
        until(lambda: state(page) == "stale")

        def interrupt():
            monkeypatch.setattr(
                Scene, "facts", lambda *a: (entered.set(), thawed.wait(), facts(*a))[2]
            )
            until(entered.is_set, feed.keep_fresh)

        assert is_stale_two_seconds_on()
        thawed.set()
        until(lambda: state(page) == "live", feed.keep_fresh)
        feed.close()
        until(lambda: "cannot be reached" in page.locator("#notice").text_content())
        with closing(Feed(feed.url.netloc)) as again:
            again.write(red=90)
            until(lambda: state(page) == "live" and row(page)[-1, 0] > 70, again.keep_fresh)


def test_it_is_turned_and_stretched_as_a_player_would(browser, tmp_path):
    pixels, done = np.full((32, 48, 3), 60, np.uint8), threading.Event()
    pixels[:16, :24] = 220  # the upper left, which a quarter turn to the left takes to the bottom
    with av.open(tmp_path / "in.mp4", "w") as container:
        video = add_video(container, sample_aspect_ratio=Fraction(2))
        video.set_display_rotation(90)
        put(container, video, pixels, 0)
        container.mux(video.encode())
    source, held = tmp_path / "in.mp4", {"on_frame": lambda _: done.wait()}
    with Stream(source, model="tiny", preview="127.0.0.1:0", **held) as job:
        try:
            with visiting(browser, job.preview_url) as page:
                until(lambda: np.count_nonzero(row(page)[:, 3]) > 100)
                views = canvas(page), canvas(page, "overview")
        finally:
            done.set()
    for shown in views:
        rows, columns = np.nonzero(shown[..., 3] == 255)
        shown = shown[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1, 1]
        height, width = shown.shape
        assert height / width == pytest.approx(3, rel=0.05)
        quarters = shown[height // 4 :: height // 2, width // 4 :: width // 2][:2, :2]
        assert (quarters > 140).tolist() == [[False, False], [True, False]]


def test_another_sites_page_can_neither_watch_nor_steer(browser, feed):
    class Blank(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(404)

        def log_message(self, *_):
            pass

    tries = """async (url) => {
        const post = { method: "POST", body: "[0, 0, 8, 6]" };
        const headers = { "Content-Type": "application/json" };
        const frame = Object.assign(document.createElement("iframe"), { src: url });
        await new Promise((done) => { frame.onload = done; document.body.append(frame); });
        return (await Promise.allSettled([
            fetch(url + "latest"),
            fetch(url + "region", { ...post, headers }),
            fetch(url + "region", { ...post, mode: "no-cors" }),
        ])).slice(0, 2).map((result) => result.status);
    }"""
    feed.write()
    with HTTPServer(("127.0.0.1", 0), Blank) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        with visiting(browser, f"http://127.0.0.1:{site.server_port}/") as page:
            assert page.evaluate(tries, feed.url.geturl()) == ["rejected"] * 2
            assert page.frames[1].locator("#view").count() == 0
        site.shutdown()
    assert feed.viewport.region == FRAME
