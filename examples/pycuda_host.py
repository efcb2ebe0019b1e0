"""A host with a PyCUDA context of its own, whose frames never leave the GPU on the way through.

pip install ".[pycuda,cuda12]"
"""

import numpy as np
import pycuda.autoinit  # noqa: F401 (it makes the host's context)
from pycuda import driver, gpuarray

from rs_engine import Engine


def upscale(frames):
    height, width, bands = frames[0].shape
    stream = driver.Stream()
    small = gpuarray.empty((height, width, bands), np.uint8)
    large = gpuarray.empty((4 * height, 4 * width, bands), np.uint8)
    results = []
    with Engine("tiny") as engine:
        for frame in frames:
            small.set_async(frame, stream)  # here a host would run its decoder
            done = engine.submit(small, out=large, stream=stream)
            results.append(large.get_async(stream))  # and here its display kernels
            stream.synchronize()
            done.result()  # raises if the frame failed
    return results


if __name__ == "__main__":
    noise = np.random.default_rng(0).integers(0, 256, (3, 360, 640, 3), np.uint8)
    print([result.shape for result in upscale(noise)])
