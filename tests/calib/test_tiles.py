import numpy as np
import pytest
import rasterio
from PIL import Image

from rs_calib.tiles import choose_tiles
from rs_engine import InputError
from rs_engine.graph.info import ModelInfo
from support.graphs import picture

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
INFO = ModelInfo(4, 3, 3, 8, 0.0)


def write(path, frame, **options):
    height, width, count = frame.shape
    with rasterio.open(path, "w", None, width, height, count, dtype=frame.dtype, **options) as file:
        file.write(frame.transpose(2, 0, 1))
    return path


def test_seeded_and_kept_apart(imagery):
    first, again, other = (choose_tiles(imagery, INFO, 20, seed) for seed in (0, 0, 1))
    assert (len(first.calibration), len(first.kept_apart)) == (15, 5)
    assert len({tile.tobytes() for tile in first.calibration + first.kept_apart}) == 20
    assert np.array_equal(first.calibration, again.calibration)
    assert not np.array_equal(first.calibration, other.calibration)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "gap", "declared"),
    [("u1", 7, 7), ("u1", 0, None), ("u2", 65535, 65535), ("f4", np.nan, None)],
)
def test_one_raster_gives_only_its_valid_ground(tmp_path, dtype, gap, declared):
    frame = picture(1280, 2048).clip(8, 254).astype(dtype) * (1 if dtype == "u1" else 16)
    frame[:, :1024] = gap
    tiles = choose_tiles(write(tmp_path / "ortho.tif", frame, nodata=declared), INFO, 16)
    chosen = np.array(tiles.calibration + tiles.kept_apart)
    assert (chosen.shape, chosen.dtype) == ((16, 64, 64, 3), np.uint8)
    assert 110 < chosen.mean() < 145
    assert chosen.std(axis=(1, 2, 3)).min() > 15


def test_grey_images_and_a_broken_file(tmp_path, caplog):
    Image.fromarray(picture(256, 256)[..., 0]).save(tmp_path / "grey.png")
    (tmp_path / "broken.jpg").write_text("x")
    tiles = choose_tiles(tmp_path, INFO)
    assert len(tiles.calibration) == 12
    assert (np.ptp(tiles.calibration, axis=3) == 0).all()
    assert "broken.jpg" in caplog.text


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (picture(128, 128), "4 useful tiles"),
        (np.full((512, 512, 3), 90, np.uint8), "64 more were blank"),
        (np.tile(picture(64, 64), (8, 8, 1)), "63 more were blank, nodata or repeats"),
        (picture(9, 9), "0 useful tiles"),
    ],
)
def test_too_few_or_useless_tiles(tmp_path, frame, cause):
    Image.fromarray(frame).save(tmp_path / "only.png")
    with pytest.raises(InputError, match=cause):
        choose_tiles(tmp_path, INFO)
