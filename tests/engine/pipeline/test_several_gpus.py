"""Several GPUs share one job, against the fake driver and its clock."""

from contextlib import closing

import numpy as np
import pytest
from PIL import Image

from rs_engine import BackendError, Engine, InputError
from rs_engine.cli.infer import app
from rs_engine.pipeline.pipeline import Pipeline
from rs_engine.pipeline.runners.multi_gpu import MultiGpuRunner
from support import graphs
from support.doubling import INFO, TILE, assert_doubled, open_runner
from support.graphs import largest_difference, picture, reference


@pytest.fixture
def shared(fake_gpu):
    fake_gpu.speeds = [1, 1]
    with closing(MultiGpuRunner([open_runner(fake_gpu, ordinal) for ordinal in (0, 1)])) as fleet:
        yield Pipeline(fleet, INFO, TILE)


def busy_shares(driver, work):
    began = driver.now
    driver.worked.clear()
    work()
    return [driver.worked[device] / (driver.now - began) for device in (0, 1)]


@pytest.mark.slow
@pytest.mark.parametrize("speeds", [[1, 1], [1, 2], [3, 1], [1, 1.4]])
def test_unequal_devices_both_stay_busy_and_frames_stay_in_order(fake_gpu, shared, speeds):
    fake_gpu.speeds, frames = speeds, [picture(20, 20, seed=i) for i in range(200)]
    assert min(busy_shares(fake_gpu, lambda: assert_doubled(shared.map(frames), frames))) > 0.85


def test_the_tiles_of_one_frame_are_shared_and_land_in_one_pinned_array(fake_gpu, shared):
    fake_gpu.speeds, frame, results = [1, 2.5], picture(400, 400), []
    assert min(busy_shares(fake_gpu, lambda: results.append(shared.start(frame).result()))) > 0.85
    assert_doubled(results, [frame])
    assert fake_gpu.block_at(results[0].ctypes.data).kind == "pinned"


def test_a_far_slower_device_does_not_hold_the_other_up(fake_gpu, shared):
    fake_gpu.speeds, frames = [0.05, 1], [picture(20, 20)] * 600
    assert busy_shares(fake_gpu, lambda: list(shared.map(frames)))[1] > 0.8


def test_a_device_that_has_cooled_gets_its_share_back(fake_gpu, shared):
    frames = [picture(20, 20)] * 250
    for fake_gpu.speeds in ([0.1, 1], [1, 1], [1, 1]):
        shares = busy_shares(fake_gpu, lambda: list(shared.map(frames)))
    assert min(shares) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("device", ["all", "1,0"])
def test_rs_infer_on_several(fake_gpu, tmp_path, capsys, device):
    fake_gpu.speeds, frame = [1, 2], picture(5, 150)
    model = graphs.write(tmp_path, graphs.srvgg)
    Image.fromarray(frame).save(tmp_path / "in.png")
    files = (tmp_path / "in.png", tmp_path / "out.png", "--model", model)
    app([*map(str, files), "--device", device], standalone_mode=False)
    result = np.asarray(Image.open(tmp_path / "out.png"))
    assert largest_difference(result, reference(model, frame)) < 0.9
    assert "Fake GPU and Fake GPU" in capsys.readouterr().out


def test_an_engine_uses_each_device(fake_gpu, tmp_path):
    fake_gpu.speeds, frames = [1, 2], [picture(3, 5, seed=i) for i in range(6)]
    model = graphs.write(tmp_path, graphs.srvgg)
    with Engine(model, device=[0, 1]) as engine:
        assert "Fake GPU and Fake GPU" in str(engine)
        for frame, result in zip(frames, engine.map(frames), strict=True):
            assert largest_difference(result, reference(model, frame)) < 0.9
    assert min(fake_gpu.worked[0], fake_gpu.worked[1]) > 0


@pytest.mark.parametrize(
    ("device", "error"), [([0, 0], InputError), ("0,1", InputError), ([0, 1], BackendError)]
)
def test_a_bad_list_is_refused(fake_gpu, device, error):
    with pytest.raises(error):
        Engine("tiny", device=device)
