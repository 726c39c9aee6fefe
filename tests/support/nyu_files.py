"""Rendered frames in the layout of NYU's archive."""

import zipfile

import numpy as np
import scipy.io
from PIL import Image

from disco.datasets.synthetic_hands import render_depth, sample_pose
from disco.hands import xyz_to_uvd


def write_depth(path, depth):
    green, blue = np.divmod(depth.astype(np.uint16), 256)
    Image.fromarray(np.uint8(np.stack([0 * green, green, blue], axis=-1))).save(path)


def write_nyu(folder, *, train, test):
    """Returns each part's joints, in camera coordinates."""
    rng, joints = np.random.default_rng(0), {}
    for part, count in {"train": train, "test": test}.items():
        inside = folder / "dataset" / part
        inside.mkdir(parents=True)
        joints[part] = np.array([sample_pose(rng) for _ in range(count)])
        uvd = xyz_to_uvd(joints[part])
        scipy.io.savemat(inside / "joint_data.mat", {"joint_uvd": [uvd, uvd + 50, uvd - 50]})
        for number, pose in enumerate(joints[part], start=1):
            write_depth(inside / f"depth_1_{number:07d}.png", render_depth(pose, rng))
            for decoy in ("depth_2", "synthdepth_1", "rgb_1"):
                (inside / f"{decoy}_{number:07d}.png").write_bytes(b"never read")
    return joints


def zip_folder(folder, archive):
    archive.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as zipped:
        for path in sorted(folder.rglob("*")):
            zipped.write(path, path.relative_to(folder))
