"""The dense CRF's time and memory, by the pixels: `python benchmarks/crf_growth.py PHOTO`.

Each size runs in a process of its own, on one thread. The memory is Linux's count of the peak.
"""

import os
import re
import sys
import time
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from disco.structured import DenseCRF

SIZES = [(152, 114), (480, 360), (1518, 1138)]
NUM_LABELS, REPEATS = 11, 5


def measure(path: str, size: tuple[int, int], *, backward: bool) -> tuple[float, ...]:
    """The median seconds, those without the system's part, and the megabytes beyond the input."""
    torch.set_num_threads(1)
    torch.set_grad_enabled(backward)
    image = torch.tensor(np.asarray(Image.open(path).convert("RGB").resize(size)))
    image, crf = image.permute(2, 0, 1)[None], DenseCRF(NUM_LABELS)
    logits = torch.randn(1, NUM_LABELS, *image.shape[2:], requires_grad=True)

    def once(side: int | None = None) -> tuple[float, float]:
        began, used = time.perf_counter(), os.times().user
        found = crf(logits[..., :side, :side], image[..., :side, :side])
        if backward:
            found[:, 0].sum().backward()
        return time.perf_counter() - began, os.times().user - used

    once(side=8)  # Loads torch's kernels.
    before = _megabytes("VmRSS")
    seconds = np.median([once() for _ in range(REPEATS)], axis=0)
    return *seconds, _megabytes("VmHWM") - before


def _megabytes(name: str) -> float:
    return int(re.findall(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


if __name__ == "__main__":
    for backward in (False, True):
        for width, height in SIZES:
            with get_context("spawn").Pool(1) as pool:
                arguments = (sys.argv[1], (width, height))
                seconds, own, megabytes = pool.apply(measure, arguments, {"backward": backward})
            work = "with gradients" if backward else "forward"
            cost = f"{seconds:8.3f} s ({own:.2f} in user mode){megabytes:7.0f} MB"
            print(f"{work:<15}{width:>5} × {height:<5}{cost}")
