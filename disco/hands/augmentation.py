"""Augments depth crops and their poses, and converts poses to and from crop space.

In crop space a joint is (right, up, depth): where it appears in the crop, from −1 to 1, and the
depth value that the crop would give it. Unlike camera coordinates, these do not depend on where in
the frame the cube lies, which a network cannot see.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from disco.errors import InputError

NUM_DRAWS = 8


def to_crop_space(pose: Tensor, centre: Tensor, cube_mm: Tensor) -> Tensor:
    """Converts poses (B, K, 3 J) from camera coordinates, for cubes (B, 3) and (B,)."""
    joints, centre = pose.unflatten(-1, (-1, 3)), centre[:, None, None]
    across = joints[..., :2] * (centre[..., 2:] / joints[..., 2:])
    seen = torch.cat([across, joints[..., 2:]], dim=-1)
    return (seen - centre).flatten(-2) / (cube_mm[:, None, None] / 2)


def from_crop_space(pose: Tensor, centre: Tensor, cube_mm: Tensor) -> Tensor:
    """Converts poses (B, K, 3 J) to camera coordinates: the inverse of `to_crop_space`."""
    centre = centre[:, None, None]
    seen = centre + (pose * (cube_mm[:, None, None] / 2)).unflatten(-1, (-1, 3))
    across = seen[..., :2] * (seen[..., 2:] / centre[..., 2:])
    return torch.cat([across, seen[..., 2:]], dim=-1).flatten(-2)


@dataclass(frozen=True)
class Augmentation:
    """The ranges of the random changes to a cube. Zero switches one off.

    Attributes:
        turn_degrees: The rotation about the line of sight.
        tilt_degrees: That about each of the other two axes. What was hidden stays missing.
        scale: The cube's side changes by a factor between 1 / (1 + scale) and 1 + scale.
        shift_mm: The shift of its centre, along each axis.
        mirror: Whether half of the cubes are mirrored, which makes a left hand of a right one.
    """

    turn_degrees: float = 0.0
    tilt_degrees: float = 0.0
    scale: float = 0.0
    shift_mm: float = 0.0
    mirror: bool = False

    def __post_init__(self) -> None:
        limits = {"turn_degrees": 180, "tilt_degrees": 60, "scale": 1, "shift_mm": 100}
        for name, most in limits.items():
            if not 0 <= getattr(self, name) <= most:
                raise InputError(f"{name} must be in [0, {most}], not {getattr(self, name)}")

    def apply(
        self, crop: Tensor, pose: Tensor, centre: Tensor, cube_mm: Tensor, draws: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Returns augmented crops (B, S, S) and poses (B, 3 J), which are in crop space.

        `draws` (B, 8) are in [−1, 1]: the rotation, the scale, three shifts, two tilts, the mirror.
        """
        turn = math.radians(self.turn_degrees) * draws[:, 0]
        scale = (1 + self.scale) ** draws[:, 1, None, None]
        shift_mm = self.shift_mm * draws[:, None, 2:5]
        # A cube that moves back covers less of the image.
        zoom = (1 + shift_mm[..., 2:] / centre[:, None, 2:]) / scale
        plane = zoom * _rotation(functional.pad(turn[:, None], (2, 0)))[:, :2, :2]
        if self.mirror:
            plane[..., 0] *= torch.where(draws[:, 7:] < 0, -1, 1)
        shift = shift_mm / (cube_mm[:, None, None] / 2)

        joints = pose.unflatten(-1, (-1, 3)) - shift
        joints = torch.cat([joints[..., :2] @ plane, joints[..., 2:] / scale], dim=-1)
        crop = _resample(crop, plane.mT / zoom**2, shift, scale)
        if self.tilt_degrees:
            angles = math.radians(self.tilt_degrees) * draws[:, 5:7]
            tilt = _rotation(functional.pad(angles, (0, 1)))
            crop, joints = _reproject(crop, tilt), joints @ tilt
        return crop, joints.flatten(1)


def rotate_crops(crops: Tensor, plane: Tensor) -> Tensor:
    """Rotates or reflects crops (B, S, S) by a matrix (2, 2) that multiplies rows (right, up)."""
    shift, scale = crops.new_zeros(len(crops), 1, 3), crops.new_ones(())
    return _resample(crops, plane.mT, shift, scale)


def _rotation(vectors: Tensor) -> Tensor:
    """Converts rotation vectors (B, 3) to matrices (B, 3, 3)."""
    axes = torch.eye(3, device=vectors.device)[None]
    cross = torch.linalg.cross(vectors[:, None], axes)
    # Rodrigues's formula. `matrix_exp` would wait for a GPU.
    half_turns = vectors.norm(dim=1)[:, None, None] / math.pi
    return axes + half_turns.sinc() * cross + (half_turns / 2).sinc().square() / 2 * cross @ cross


def _pixel_grid(size: int, device: torch.device) -> Tensor:
    """Returns each pixel's (right, up), as (S², 2), at its top left corner as in `crop_cube`."""
    ticks = torch.arange(size, device=device) * (2 / size) - 1
    return torch.stack(torch.meshgrid(ticks, -ticks, indexing="xy"), dim=-1).view(-1, 2)


def _resample(crop: Tensor, to_source: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    size = crop.shape[-1]
    grid = _pixel_grid(size, crop.device) @ to_source + shift[..., :2]
    grid[..., 1] *= -1
    # Counted from the back of the cube, what lies outside the crop is background too.
    height = functional.grid_sample(
        1 - crop[:, None], grid.view(-1, size, size, 2) + 1 / size, "nearest", align_corners=False
    )[:, 0]
    return torch.where(height > 0, ((1 - height - shift[..., 2:]) / scale).clamp(-1, 1), 1)


def _reproject(crop: Tensor, rotation: Tensor) -> Tensor:
    """Rotates the visible points in 3D, and keeps the nearest in each pixel."""
    size, depths = crop.shape[-1], crop.flatten(1)
    # On a GPU `nonzero` would make the host wait, so there the background is rotated too.
    image, pixel = (depths < 1).nonzero(as_tuple=True) if crop.is_cpu else _all_indices(depths)
    points = torch.cat([_pixel_grid(size, crop.device)[pixel], depths[image, pixel, None]], dim=1)
    right, up, depth = (points[:, :, None] * rotation[image]).sum(1).unbind(1)
    # Points that leave the crop land on a border, which is then cut off.
    row, column = (((1 + x) * size / 2).round().long().clamp(-1, size) + 1 for x in (-up, right))
    canvas = crop.new_ones(len(crop), size + 2, size + 2)
    place = (image * (size + 2) + row) * (size + 2) + column
    depth = depth.clamp(min=-1).where(points[:, 2] < 1, 1)
    canvas.view(-1).scatter_reduce_(0, place, depth, "amin")
    return canvas[:, 1:-1, 1:-1]


def _all_indices(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the row and the column of every entry."""
    places = torch.arange(matrix.numel(), device=matrix.device)
    return places // matrix.shape[1], places % matrix.shape[1]
