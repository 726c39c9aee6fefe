"""From a zip of depth frames to located and stored cubes, beside decoding the same PNGs alone."""

import atexit
import io
import os
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from harness import Pair
from PIL import Image

from disco.datasets.nyu import Nyu, decode_frame
from disco.datasets.synthetic_hands import render_depth, sample_pose
from disco.hands import crop_cube
from disco.hands.camera import NYU, NYU_FRAME
from disco.hands.crops import Cropper, Frame
from disco.hands.locator import new_locator
from disco.training.split_files import read_split, write_split

DISTINCT = 16


def cubes(scale: int) -> Pair:
    rng, count = np.random.default_rng(0), 1000 * scale
    poses = [sample_pose(rng) for _ in range(DISTINCT)]
    depths = [render_depth(pose, rng).astype(np.uint16) for pose in poses]
    pngs = list(map(_encode, depths))
    scratch = tempfile.TemporaryDirectory()
    atexit.register(scratch.cleanup)
    archive, split = Path(scratch.name, "nyu.zip"), Path(scratch.name, "train.h5")
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as zipped:
        for at in range(count):
            zipped.writestr(f"train/depth_1_{at + 1:07d}.png", pngs[at % DISTINCT])
    nyu, cropper = Nyu(archive), Cropper(NYU, 128, new_locator(NYU, NYU_FRAME, 800, 0))

    def ours() -> None:
        frames = (
            Frame(
                "", poses[at % DISTINCT], partial(decode_frame, nyu.frame("train", at + 1)[0]), 300
            )
            for at in range(count)
        )
        write_split(split, list(map(str, range(count))), cropper.crop_all(frames))

    def peer() -> list[int]:
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:  # Pillow frees the GIL.
            return list(pool.map(lambda at: len(_decode(pngs[at % DISTINCT])), range(count)))

    def check(*_: object) -> None:
        pixels = _decode(pngs[1]).astype(int)
        depth = 256 * pixels[..., 1] + pixels[..., 2]
        wanted = crop_cube(depth, cropper.locator.locate(depth, NYU))
        np.testing.assert_allclose(read_split(split)[1]["depth"][1], wanted, atol=1e-3)

    return Pair("Pillow's decoding alone", 1 / 1.25, ours, peer, check, repeats=5, items=count)


def _encode(depth: np.ndarray) -> bytes:
    green, blue = np.divmod(depth, 256)
    Image.fromarray(np.uint8(np.stack([0 * green, green, blue], -1))).save(
        file := io.BytesIO(), "PNG"
    )
    return file.getvalue()


def _decode(content: bytes) -> np.ndarray:
    return np.asarray(Image.open(io.BytesIO(content)))
