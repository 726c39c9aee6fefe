"""A small network that finds the hand in a whole depth frame."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from disco.errors import InputError
from disco.hands.camera import Camera, FrameSize
from disco.hands.depth import NEAREST_MM
from disco.hands.hourglass import STRIDE, Hourglass
from disco.training.batches import Batch
from disco.training.noise import Noise, derive_seed

_WIDTHS = (16, 32, 48)
_PIXELS = 64 * 48
"""About how many pixels a thumbnail has."""
_MAX_SIDE = 1024
_ANGLE, _ZOOM, _SHIFT, _DEPTH_SCALE = math.radians(20), 1.25, 0.15, 1.25
"""The largest random changes in training. The shift is a share of the thumbnail's side."""
_RADIUS = (8, 8, 0.15)
"""Roughly a hand's radius, in a thumbnail's columns and rows and in the log of its depth."""
_HAND_CELLS = 2.5
"""Cells that lie farther from the likeliest one have no vote, since they may see another hand."""


class Locator(nn.Module):
    """Finds the mean of a hand's joints, in a thumbnail of the frame.

    Each cell of a coarse map that shows a surface votes for that point, with a learnt weight.
    A thumbnail's pixel covers a fixed angle, so one locator serves cameras of any resolution.

    Args:
        pitch: The tangent of that angle.
        distance_mm: A typical hand's distance from the camera.
    """

    pitch: Tensor
    distance_mm: Tensor

    def __init__(self, pitch: float = 0.0, distance_mm: float = 0.0) -> None:
        super().__init__()
        self.register_buffer("pitch", torch.tensor(pitch, dtype=torch.float64))
        self.register_buffer("distance_mm", torch.tensor(distance_mm))
        self.network = Hourglass(1, _WIDTHS, 1, 4)

    def locate(self, depth: NDArray, camera: Camera) -> NDArray[np.float64]:
        """Returns the hand's centre (u, v, d) in a frame (H, W) of millimetres."""
        return self.centres(self.whole_thumbnail(depth, camera)[None], camera)[0]

    @torch.no_grad()
    def centres(self, thumbnails: NDArray, camera: Camera) -> NDArray[np.float64]:
        """Returns the hands' centres (B, 3) for a batch of thumbnails."""
        scores, votes, cells = self._vote(torch.from_numpy(thumbnails))
        near = (cells - cells[scores.argmax(1), None]).norm(dim=-1) <= _HAND_CELLS * STRIDE
        found = (scores.where(near, -math.inf).softmax(-1)[:, None] @ votes)[:, 0].double().numpy()
        return np.column_stack([found[:, :2] * self._steps(camera), np.exp(found[:, 2])])

    def whole_thumbnail(self, depth: NDArray, camera: Camera) -> NDArray[np.float32]:
        """Returns the thumbnail at the frame's own size, and refuses an empty frame."""
        thumbnail = self.thumbnail(depth, camera, (depth.shape[1], depth.shape[0]))
        if not thumbnail.any():
            raise InputError("the frame shows nothing at a hand's distance")
        return thumbnail

    def thumbnail(self, depth: NDArray, camera: Camera, size: FrameSize) -> NDArray[np.float32]:
        """Subsamples a frame of about `size`, as inverse depth: 1 at `distance_mm`, 0 if empty."""
        steps = self._steps(camera)
        sides = [
            STRIDE * math.ceil(side / step / STRIDE) for side, step in zip(size, steps, strict=True)
        ]
        if max(sides) > _MAX_SIDE:
            raise InputError(f"{camera} cannot be right: its focal lengths must be in pixels")
        columns, rows = (
            np.rint(np.arange(side) * step).astype(int)
            for side, step in zip(sides, steps, strict=True)
        )
        seen = depth[rows[rows < depth.shape[0], None], columns[columns < depth.shape[1]]]
        inverse_depth = np.zeros(sides[::-1], np.float32)
        distance = float(self.distance_mm)
        measured = (seen >= NEAREST_MM) & (seen < 4 * distance)
        np.divide(distance, seen, out=inverse_depth[: len(seen), : seen.shape[1]], where=measured)
        return inverse_depth

    def target(self, centre_uvd: NDArray, camera: Camera) -> NDArray[np.float32]:
        """Converts a centre to a training target: the thumbnail's column and row, and log depth."""
        pixel = centre_uvd[:2] / self._steps(camera)
        return np.append(pixel, math.log(centre_uvd[2])).astype(np.float32)

    def forward(self, batch: Batch, noise: Noise) -> Tensor:
        """Returns the loss of each `thumbnail` with its `target`, after augmenting both."""
        images, target = _augment(batch["thumbnail"], batch["target"], noise.uniform(5))
        scores, votes, cells = self._vote(images)
        distances = (cells - target[:, None, :2]).square().sum(-1) / STRIDE**2
        wanted = (-distances).where(scores > -1e3, -1e4).softmax(-1)
        errors = ((votes - target[:, None]) / votes.new_tensor(_RADIUS)).norm(dim=-1)
        return (wanted * (5 * errors - scores.log_softmax(-1))).sum(-1)

    def _steps(self, camera: Camera) -> tuple[float, float]:
        """Returns how many of the frame's columns and rows one pixel of the thumbnail covers."""
        return camera.fx * float(self.pitch), camera.fy * float(self.pitch)

    def _vote(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns each cell's score (B, N), its vote (B, N, 3), and its column and row (N, 2)."""
        maps = self.network(images[:, None].clamp(max=3))[0]
        scores, offsets = maps.flatten(2).mT.tensor_split([1], dim=-1)
        rows, columns = (STRIDE * (torch.arange(side) + 0.5) - 0.5 for side in maps.shape[2:])
        cells = torch.cartesian_prod(rows, columns).flip(-1)
        nearest = functional.max_pool2d(images, STRIDE).flatten(1)
        log_depths = (self.distance_mm / nearest.clamp(min=0.1)).log()
        surfaces = torch.cat([cells.expand(len(images), -1, -1), log_depths[..., None]], dim=-1)
        votes = surfaces + offsets * offsets.new_tensor(_RADIUS)
        return scores[..., 0].where(nearest > 0, -1e4), votes, cells


def new_locator(camera: Camera, size: FrameSize, distance_mm: float, seed: int) -> Locator:
    """Returns an untrained locator for frames of this camera and size."""
    with torch.random.fork_rng([]):
        torch.manual_seed(derive_seed(seed, "locator"))
        return Locator(math.sqrt(size[0] / camera.fx * size[1] / camera.fy / _PIXELS), distance_mm)


def _augment(images: Tensor, target: Tensor, draws: Tensor) -> tuple[Tensor, Tensor]:
    """Rotates, zooms and shifts each image about its hand, and scales its depths."""
    height, width = images.shape[1:]
    size = torch.tensor([width, height])
    angle, zoom, scale = _ANGLE * draws[:, 0], _ZOOM ** draws[:, 1], _DEPTH_SCALE ** draws[:, 2]
    moved = (target[:, :2] + _SHIFT * size * draws[:, 3:]).clamp(0 * size, size - 1)
    rotation = torch.stack([angle.cos(), -angle.sin(), angle.sin(), angle.cos()], -1).view(-1, 2, 2)
    pixels = torch.cartesian_prod(torch.arange(height), torch.arange(width)).flip(-1)
    source = (pixels - moved[:, None]) @ rotation / zoom[:, None, None] + target[:, None, :2]
    grid = ((2 * source + 1) / size - 1).view(-1, height, width, 2)
    warped = functional.grid_sample(images[:, None], grid, "nearest", align_corners=False)[:, 0]
    # A hand that looks larger is nearer, apart from the change to its real size.
    nearer = zoom / scale
    log_depth = target[:, 2] - nearer.log()
    return warped * nearer[:, None, None], torch.cat([moved, log_depth[:, None]], dim=1)
