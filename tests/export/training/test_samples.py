from collections import Counter

import numpy as np
import pytest
from PIL import Image

from rs_engine import InputError
from rs_engine.files.read.labels import labelled_images, read_labels
from rs_engine.pictures.metrics import psnr
from rs_export.training import degradation, imagery
from rs_export.training.cloud_samples import CloudSamples, _over_other_ground
from rs_export.training.imagery import Imagery, Patch
from rs_export.training.samples import UpscaleSamples
from support.graphs import picture
from support.rasters import write


@pytest.mark.slow
@pytest.mark.parametrize("held", [0, 10**9], ids=["from disk", "from memory"])
def test_validation_ground_is_never_trained_on_and_nodata_never_shown(tmp_path, monkeypatch, held):
    monkeypatch.setattr(imagery, "_MOST_BYTES_HELD", held)
    y, x = np.indices((780, 780)) // 4 + 1
    places = np.dstack([y, x, y]).astype(np.uint8)
    places[:, :200] = 0
    write(tmp_path / "scene.tif", places, nodata=0)
    source, random = Imagery({tmp_path / "scene.tif": None}, 64), np.random.default_rng(0)
    seen = np.zeros((2, 256, 256), bool)
    for i in range(200):
        pixels = source.patch(64, random, validation=i % 4 == 0).pixels
        assert pixels.all()
        seen[int(i % 4 == 0), pixels[..., 0], pixels[..., 1]] = True
    assert not (seen[0] & seen[1]).any()
    assert seen[0].sum() > 3 * seen[1].sum() > 0


def test_a_deep_scene_is_shown_in_its_own_range(tmp_path):
    write(tmp_path / "scene.tif", picture(512, 512, bands=5).astype(np.uint16) * 12)
    samples = UpscaleSamples([Imagery({tmp_path / "scene.tif": None}, 64)], 16, 4, 0.5, seed=0)
    small, truth = samples.validation()
    assert (small.shape[1:], truth.shape[1:]) == ((3, 16, 16), (3, 64, 64))
    assert 90 < truth.float().mean() < 165
    assert (samples[7][0] == samples[7][0]).all()
    assert (samples[7][0] != samples[8][0]).any()


@pytest.mark.parametrize("kind", ["camera", "link"])
def test_field_inputs_are_worse_than_clean_ones_but_in_the_same_place(kind):
    truth, random = picture(128, 128), np.random.default_rng(0)
    clean = degradation.clean(truth, 4, random)
    for _ in range(5):
        field = degradation.DEGRADATIONS[kind](truth, 4, random)
        assert psnr(field[1:], clean[:-1]) + 2 < psnr(field, clean) < 45


def test_sources_are_mixed_in_equal_parts_with_a_little_grain(tmp_path):
    sources = []
    for level, side in ((10, 512), (245, 1024)):
        write(tmp_path / f"{level}.tif", np.full((side, side, 3), level, np.uint8))
        sources.append(Imagery({tmp_path / f"{level}.tif": None}, 32))
    samples = UpscaleSamples(sources, 8, 4, 0, seed=0)
    levels = Counter(int(samples[i][1].median()) for i in range(300))
    assert 115 < levels[10] < 165 > levels[245] > 115
    assert 8 < 300 - levels[10] - levels[245] < 36
    assert Counter(int(truth.median()) for truth in samples.validation()[1]) == {10: 72, 245: 72}


def test_a_mask_turns_and_zooms_with_its_image(tmp_path):
    cloud = np.random.default_rng(0).random((32, 32)).repeat(16, 0).repeat(16, 1) > 0.5
    for folder, array in (
        ("images", np.where(cloud, 200, 30)),
        ("masks", cloud * 255),
        ("shadows", ~cloud * 255),
    ):
        (tmp_path / folder).mkdir()
        Image.fromarray(array.astype(np.uint8)).save(tmp_path / folder / "a.png")
    samples = CloudSamples(
        [Imagery(labelled_images(tmp_path), 64, widest=86, rgb=True)],
        [],
        0,
        64,
        seed=0,
        shadows=True,
    )
    for image, mask in (samples[i] for i in range(10)):
        bright = image[0] > (int(image[0].min()) + int(image[0].max())) / 2
        assert image.shape == (3, 64, 64)
        assert (bright == (mask[0] > 0)).float().mean() > 0.95
        assert ((mask[0] > 0) != (mask[1] > 0)).float().mean() > 0.98


def test_other_ground_shows_through_all_but_thick_cloud():
    random, image = np.random.default_rng(0), np.full((16, 16, 3), 40, np.float32)
    image[:8] = 200
    ground = random.integers(20, 60, image.shape, np.uint8)
    clear = Patch(ground, np.zeros((16, 16), np.uint8), ground, 40)
    mixed = _over_other_ground(image, 40, clear, random)
    assert np.array_equal(mixed[:8], image[:8])
    assert np.corrcoef(mixed[8:, :, 0].ravel(), ground[8:, :, 0].ravel())[0, 1] > 0.99
    clear.labels[3, 3] = 1  # its cloud would come without its label
    assert np.array_equal(_over_other_ground(image, 40, clear, random), image)


@pytest.mark.parametrize(
    ("values", "nodata", "cloud", "labelled"),
    [
        ([0, 255, 255], None, [0, 1, 1], [1, 1, 1]),
        ([0, 1, 255], 255, [0, 1, 0], [1, 1, 0]),
        ([0, 1, 1], 0, [0, 1, 1], [1, 1, 1]),
    ],
)
def test_masks_as_people_save_them(tmp_path, values, nodata, cloud, labelled):
    write(tmp_path / "mask.tif", np.array(values, np.uint8)[None, :, None], nodata=nodata)
    assert np.array_equal(read_labels(tmp_path / "mask.tif", (1, 3)), [[cloud], [labelled]])


def test_an_ambiguous_mask_is_refused(tmp_path):
    write(tmp_path / "mask.tif", np.array([0, 1, 255], np.uint8)[None, :, None])
    with pytest.raises(InputError, match="values 0, 1, 255"):
        read_labels(tmp_path / "mask.tif", (1, 3))
    with pytest.raises(InputError, match="not the size of its image"):
        read_labels(tmp_path / "mask.tif", (2, 3))
