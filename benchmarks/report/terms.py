"""What the pages' terms mean, for a reader who has not seen the manual."""
# ruff: noqa: E501 (prose reads best unbroken)

SPEED = {
    "MP/s": "Megapixels of input a second. The output has the scale squared times as many.",
    "On the device": "The network alone, with its input already on the GPU.",
    "Host to host": "From an array in memory to the result in memory, with any copies to a GPU.",
    "fp32, fp16, bf16, int8": "The arithmetic: 32-bit floats, two kinds of 16-bit, or 8-bit integers.",
    "dB from FP32": "How close the picture is to the exact one. Over 45 cannot be seen; 60 is the same but for rounding.",
    "p50, p95, p99": "The time that half, 95% and 99% of single frames beat. It is left out where there were too few frames. On a GPU a rival's is of its network alone.",
    "Share of peak": "The model's arithmetic, against the most that this machine was measured to do.",
    "Cold and warm start": "Seconds to the first result, with empty and with full caches.",
    "J/MP": "Joules for each input megapixel.",
}  # fmt: skip
QUALITY = {
    "Method": "Samples of your imagery are reduced, enlarged again, and compared with what they were. That tests one scale coarser than your own, so also look at your pixels enlarged as they are.",
    "dB": "The gain in PSNR over bicubic: 1 dB is an error 11% smaller. In brackets are the 10th and 90th percentiles of the samples.",
    "Clean, camera, link": "Reduced by bicubic; by a lens, a noisy sensor and JPEG; or by bicubic and H.264.",
    "Field score": "The mean gain over those three, in the visible bands.",
    "Error": "The root mean square difference from the truth, on clean inputs.",
    "Shift": "How far the mean of each 8 x 8 of your pixels moves when they are enlarged, in 255ths of their range.",
    "Invented stripe": "The depth of the strongest fine pattern that it draws into plain grain, in the same levels.",
}  # fmt: skip
