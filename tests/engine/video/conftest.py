import shutil

import pytest


@pytest.fixture
def gstreamer():
    if not (launcher := shutil.which("gst-launch-1.0")):
        pytest.skip("GStreamer is not installed")
    return lambda pipeline: [launcher, "-q", *pipeline.split()]
