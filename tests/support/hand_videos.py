"""Rendered videos of a hand, in the layouts of a user's own frames and of CVAR."""

import numpy as np
from PIL import Image

from disco.datasets.synthetic_hands import render_depth, sample_pose
from disco.hands import Camera, xyz_to_uvd
from disco.hands.camera import NYU

CAMERA = Camera(NYU.fx / 4, NYU.fy / 4, 80, 50)
"""A quarter of NYU's resolution, without the top and bottom rows: 160 × 100."""
JOINTS = [0, 6, 12, 18, 24, 32, 35]
BACKGROUND = 32001


def render(joints, rng):
    depth = render_depth(joints, rng)[40:440:4, ::4]
    return np.where(depth > 2000, BACKGROUND, depth).astype(np.uint16)


def write_videos(folder, lengths, joints=JOINTS, name="{}.png"):
    """Writes the frames, and returns a line of labels for each."""
    rng, lines = np.random.default_rng(0), []
    for video, length in lengths.items():
        (folder / video).mkdir(parents=True)
        for number in range(length):
            pose, path = sample_pose(rng), f"{video}/{name.format(number)}"
            Image.fromarray(render(pose, rng)).save(folder / path)
            uvd = xyz_to_uvd(pose[joints], camera=CAMERA)
            lines.append(" ".join([path, *(f"{value:.3f}" for value in uvd.flat)]))
    return lines
