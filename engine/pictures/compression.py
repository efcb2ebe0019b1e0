"""What a lossy codec makes of an 8-bit RGB picture."""

import io

import numpy as np
from PIL import Image

from rs_engine.pixels import Pixels

# swscale's bilinear, with full chroma interpolation both ways and accurate rounding.
_EXACT_COLOUR = 0x2 | 0x2000 | 0x4000 | 0x40000


def through_jpeg(picture: Pixels, quality: int, subsampling: int) -> Pixels:
    """`subsampling` is 0 for 4:4:4, 1 for 4:2:2 and 2 for 4:2:0."""
    Image.fromarray(picture).save(
        file := io.BytesIO(), "JPEG", quality=quality, subsampling=subsampling
    )
    return np.array(Image.open(file))


def through_h264(picture: Pixels, qp: int) -> Pixels:
    """As a key frame in 4:2:0."""
    import av  # late, as it is an extra

    height, width = picture.shape[:2]
    even = np.pad(picture, [(0, height % 2), (0, width % 2), (0, 0)], "edge")
    encoder, decoder = av.CodecContext.create("libx264", "w"), av.CodecContext.create("h264", "r")
    (encoder.height, encoder.width), encoder.pix_fmt = even.shape[:2], "yuv420p"
    encoder.thread_count = decoder.thread_count = 1
    encoder.options = {"qp": str(qp), "preset": "veryfast"}
    sent = av.VideoFrame.from_ndarray(even).reformat(format="yuv420p", interpolation=_EXACT_COLOUR)
    packets = [*encoder.encode(sent), *encoder.encode(), None]
    (frame,) = (frame for packet in packets for frame in decoder.decode(packet))
    received: Pixels = frame.reformat(format="rgb24", interpolation=_EXACT_COLOUR).to_ndarray()
    return received[:height, :width]
