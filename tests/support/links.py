"""Loopback ports, and waiting for what a loaded machine may be slow to do."""

import socket
import time

import pytest


def free_port(kind=socket.SOCK_DGRAM):
    with socket.socket(type=kind) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def until(condition, meanwhile=lambda: None):
    deadline = time.monotonic() + 90
    while not (found := condition()):
        if time.monotonic() > deadline:
            pytest.fail("it never happened")
        meanwhile()
        time.sleep(0.04)
    return found
