"""The code blocks of the README and the docs, and a folder with the files that they name."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from rs_engine.models.files import READY_MODELS
from rs_engine.pictures.patterns import generated_tiles
from rs_export.catalogue import CATALOGUE
from rs_export.checkpoints import save_generator
from support import published, rasters
from support.generators import small_generator, write_vgg19
from support.graphs import picture
from support.sentinel import write_product
from support.videos import write_video

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
DEEP = ("rrdb_wgan", "edge_gan", "wavelet_gan")


def blocks(language):
    """By a name for each."""
    return {
        f"{page.stem}-{number}": text
        for page in PAGES
        for number, text in enumerate(
            re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.S | re.M), 1
        )
    }


def commands_in(block):
    """Each as its words, less any variables that it sets."""
    for line in block.replace("\\\n", "").splitlines():
        words = shlex.split(line, comments=True)
        while words and re.match(r"[A-Z_]+=", words[0]):
            del words[0]
        if words:
            yield words


def furnish(folder):
    """Small stand-ins. The deep models' shipped weights have shallow ones in `shallow`."""
    for name in ("ortho.tif", "scene.tif", "in.tif", "district.vrt"):
        rasters.write(folder / name, picture(40, 48), driver="GTiff")
    Image.fromarray(picture(12, 16)).save(folder / "in.png")
    product = write_product(folder, picture(36, 36, bands=4).astype(np.uint16) * 40)
    product.rename(folder / "S2B_MSIL2A_20240601.SAFE")
    write_video(folder / "flight.ts", 25)
    large = list(generated_tiles(3, 192, 192, 3))
    sets = dict.fromkeys(("my_imagery", "aerial/train", "cloudless", "labelled/images"), large)
    sets["labelled/masks"] = [(tile[..., 0] > 128) * np.uint8(255) for tile in large]
    for name in ("photos", "flight", "aerial/test"):
        sets[name] = [large[0][:48, :48]]
    sets |= {"set5/HR": [large[0][:96, :96]], "set5/LR_x4": [large[0][:96:4, :96:4]]}
    for name, pictures in sets.items():
        (folder / name).mkdir(parents=True)
        for i, pixels in enumerate(pictures):
            Image.fromarray(pixels).save(folder / name / f"{i}.png")
    shutil.copytree(folder / "labelled", folder / "clouds/test")

    for name in DEEP:
        save_generator(small_generator(name), folder / f"shallow/{name}.safetensors", {})
    shutil.copytree(folder / "shallow", folder / "earlier")
    shutil.copy(CATALOGUE["tiny"].weights, folder / "earlier/compact.safetensors")
    shutil.copy(READY_MODELS["tiny"], folder / "rrdb_wgan.onnx")
    shutil.copy(READY_MODELS["tiny"].with_suffix(".int8.onnx"), folder / "mine.int8.onnx")
    torch.save(published.rrdb(torch.zeros(1, 3, 4, 4))[0], folder / "RealESRGAN_x4plus.pth")
    write_vgg19(folder / "features.pth")
