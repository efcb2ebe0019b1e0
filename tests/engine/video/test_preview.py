import io
import json
import shutil
import socket
import time
from http.client import HTTPConnection
from urllib.parse import urlsplit

import numpy as np
import pytest
from PIL import Image

from rs_engine import OutputError
from rs_engine.video.monitor import Monitor
from rs_engine.video.preview import preview

RED, BLUE = (
    np.full((h, 2 * h, 3), colour, np.uint8)
    for h, colour in ((32, (200, 0, 0)), (128, (0, 0, 200)))
)
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@pytest.fixture
def served():
    monitor = Monitor()
    with preview(monitor, "127.0.0.1:0") as url:
        yield monitor, urlsplit(url)


def get(url, path, **headers):
    connection = HTTPConnection(url.netloc)
    connection.request("GET", path, headers=headers)
    response = connection.getresponse()
    return response.status, response.read()


def test_a_stalled_viewer_holds_up_nobody(served):
    monitor, url = served
    with socket.create_connection((url.hostname, url.port)) as stalled:
        stalled.sendall(b"GET /lat")
        monitor.written(time.monotonic(), RED, BLUE)
        assert json.loads(get(url, "/latest")[1])["frames"] == 1


def test_only_the_page_is_served_and_only_under_our_own_name(served):
    _, url = served
    assert [get(url, path)[0] for path in ("/", "/preview.py")] == [200, 404]
    assert get(url, "/latest", Host="elsewhere.example")[0] == 403
    with pytest.raises(OutputError, match="--preview-at"), preview(Monitor(), url.netloc):
        pass


def test_in_a_browser(served):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import expect, sync_playwright

    monitor, url = served
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=QUIET).new_page()
        errors = []
        page.on("console", lambda message: errors.append(message.text))
        page.goto(url.geturl())
        expect(page.locator("#state")).to_have_text("waiting for frames")
        monitor.delay.dropped()
        monitor.written(time.monotonic() - 0.25, RED, BLUE)
        expect(page.locator("#dropped")).to_have_text("1 of 2", timeout=30_000)
        expect(page.locator("#delay")).to_contain_text("25")
        expect(page.locator("#cloud")).to_have_text("0%")
        for x, share in ((320, 0.25), (960, 0.75)):
            page.mouse.click(x, 400)
            row = np.asarray(Image.open(io.BytesIO(page.screenshot())))[400]
            assert np.mean(row[:, 0] > row[:, 2]) == pytest.approx(share, abs=0.02)
        assert not errors
