"""Poses as their crop shows them.

In a crop's view, a joint is (right, up, depth): where it appears in the crop, from −1 to 1, and the
depth that the crop would give it. Unlike camera coordinates, these do not depend on where in the
frame the cube lies, which a network cannot see.
"""

import torch
from torch import Tensor


def to_view(pose: Tensor, centre: Tensor, cube_mm: Tensor) -> Tensor:
    """Poses (B, K, 3 J) from camera coordinates to the views of cubes (B, 3) and (B,)."""
    joints, centre = pose.unflatten(-1, (-1, 3)), centre[:, None, None]
    across = joints[..., :2] * (centre[..., 2:] / joints[..., 2:])
    seen = torch.cat([across, joints[..., 2:]], dim=-1)
    return (seen - centre).flatten(-2) / (cube_mm[:, None, None] / 2)


def from_view(view: Tensor, centre: Tensor, cube_mm: Tensor) -> Tensor:
    """The inverse of `to_view`."""
    centre = centre[:, None, None]
    seen = centre + (view * (cube_mm[:, None, None] / 2)).unflatten(-1, (-1, 3))
    across = seen[..., :2] * (seen[..., 2:] / centre[..., 2:])
    return torch.cat([across, seen[..., 2:]], dim=-1).flatten(-2)
