"""ST 0601 for a region, against a pinhole camera over flat ground."""

import struct

import av
import numpy as np
import pytest

from rs_engine.video.klv import KEY, UNIVERSAL_KEY, restated
from support.videos import add_video, numbered, put, put_data, read, stream

REGION = (0.5, 0.25, 0.25, 0.5)
CORNERS = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])


def checksum(data):
    """ST 0601's: the sum of 16-bit words."""
    return (sum(byte << 8 * (1 - i % 2) for i, byte in enumerate(data)) % 65536).to_bytes(2, "big")


def items_in(local_set):
    """Of a sound ST 0601 set, whose tags and items are all short."""
    assert local_set[-2:] == checksum(local_set[:-2])
    body, items = local_set[17 + (local_set[16] & 0x7F) * (local_set[16] >> 7) : -4], {}
    while body:
        items[body[0]], body = body[2 : 2 + body[1]], body[2 + body[1] :]
    return items


def ground(x, y, longitude=20):
    """Where a camera that is tilted 40 degrees from the vertical sees that share of its frame."""
    right, up, tilt = (2 * x - 1) * np.tan(np.pi / 6), (1 - 2 * y) * 0.3, np.radians(40)
    north, down = np.sin(tilt) + up * np.cos(tilt), np.cos(tilt) - up * np.sin(tilt)
    return np.array([10 + 0.01 * north / down, (longitude + 0.01 * right / down + 180) % 360 - 180])


def numbers(first_tag, points, limits, size):
    scaled = np.rint(np.ravel(np.divide(points, limits)) * (2 ** (8 * size - 1) - 1))
    return {first_tag + i: int(n).to_bytes(size, "big", signed=True) for i, n in enumerate(scaled)}


def degrees(items, tags, limits):
    values = [
        int.from_bytes(items[t], "big", signed=True) / 2 ** (8 * len(items[t]) - 1) for t in tags
    ]
    return np.reshape(values, (-1, 2)) * limits


def local_set(items):
    body = b"".join(bytes([tag, len(value)]) + value for tag, value in items.items())
    head = KEY + bytes([0x82, 0, len(body) + 4]) + body + b"\x01\x02"
    return head + checksum(head)


def telemetry(form, longitude=20):
    corners, centre = [ground(x, y, longitude) for x, y in CORNERS], ground(0.5, 0.5, longitude)
    items = {2: bytes(range(8)), 13: b"here", 16: b"\x55\x55", 18: b"aims", 21: b"far!"}
    items |= numbers(23, centre, (90, 180), 4)
    offsets = numbers(26, corners - centre, 0.075, 2) if form == "offsets" else {}
    return items | offsets | (numbers(82, corners, (90, 180), 4) if form == "corners" else {})


@pytest.mark.parametrize(("form", "longitude"), [("offsets", 20), ("corners", 179.999)])
def test_the_centre_corners_and_field_of_view_are_the_regions(form, longitude):
    sent = telemetry(form, longitude)
    items = items_in(restated(local_set(sent), REGION))
    centre = degrees(items, (23, 24), (90, 180))
    if form == "offsets":
        corners = centre + degrees(items, range(26, 34), 0.075)
    else:
        corners = degrees(items, range(82, 90), (90, 180))
    expected = [ground(*(corner * REGION[2:] + REGION[:2]), longitude) for corner in CORNERS]
    assert corners == pytest.approx(np.array(expected), abs=1e-5)
    assert centre[0] == pytest.approx(ground(0.625, 0.5, longitude), abs=1e-5)
    across = int.from_bytes(items[16], "big") / 0xFFFF * 180
    assert across == pytest.approx(np.degrees(np.arctan(np.tan(np.pi / 6) / 2)), abs=0.01)
    assert (items[2], items[13], items.keys() & {18, 21}) == (sent[2], sent[13], set())


def test_with_no_corners_only_a_centred_region_keeps_its_centre():
    sent = telemetry("neither")
    assert items_in(restated(local_set(sent), REGION)).keys() == {2, 13, 16}
    centred = items_in(restated(local_set(sent), (0.25, 0.25, 0.5, 0.5)))
    assert centred == sent | {16: centred[16]} != sent


def test_the_older_universal_set_is_restated_too():
    def universal(corners, centre, *more):
        names = [f"0701020103{7 + i // 2 + i % 2 * 4:02x}0100" for i in range(8)]
        names += ["0701020103020000", "0701020103040000", "0701020102040200", "0701080101000000"]
        body = b"".join(
            KEY[:4] + bytes.fromhex(f"01010103{name}08") + struct.pack(">d", value)
            for name, value in zip(names, [*np.ravel(corners), *centre, *more], strict=False)
        )
        return UNIVERSAL_KEY + struct.pack(">BH", 0x82, len(body)) + body

    def parts(data):
        return np.frombuffer(data[19:], [("key", "S17"), ("value", ">f8")])

    # The sensor's own latitude stays, and the slant range goes.
    found = restated(universal([ground(*c) for c in CORNERS], ground(0.5, 0.5), 9.9, 500), REGION)
    corners = [ground(*(corner * REGION[2:] + REGION[:2])) for corner in CORNERS]
    expected = parts(universal(corners, ground(0.625, 0.5), 9.9))
    assert parts(found)["key"].tolist() == expected["key"].tolist()
    assert parts(found)["value"] == pytest.approx(expected["value"], abs=1e-9)


def test_other_sets_pass_and_damage_is_not_hidden():
    whole, other = local_set(telemetry("corners")), bytes(range(40))
    assert restated(other + whole[:-9], REGION) == other
    assert restated(other + whole + whole, REGION) == other + 2 * restated(whole, REGION)
    damaged = restated(whole.replace(b"here", b"gone"), REGION)
    assert damaged[-2:] != checksum(damaged[:-2])


def test_a_stream_restates_it_only_for_a_region(tmp_path):
    sent = local_set(telemetry("corners"))
    with av.open(tmp_path / "in.ts", "w") as container:
        video, track = add_video(container), container.add_data_stream("klv")
        for i in range(3):
            put(container, video, numbered(i), 1000 + 40 * i)
            put_data(container, track, sent, 1000 + 40 * i)
        container.mux(video.encode())
    for roi, expected in (("24,8,12,16", restated(sent, REGION)), ("0,0,48,32", sent)):
        stream(tmp_path / "in.ts", tmp_path / "out.ts", "--roi", roi, "--overwrite")
        assert [data for _, data in read(tmp_path / "out.ts").data] == [expected] * 3
