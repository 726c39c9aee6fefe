"""Plots keypoint skeletons over photographs."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import NDArray
from PIL.Image import Image

from disco.keypoints.views import View
from disco.skeleton import Skeleton

_SIDES = {-1: ("left", "#00b7ff"), 1: ("right", "#ff3d1f"), 0: ("middle", "#ffc400")}
_PICTURE_SIZE = 512


def draw_poses(axes: Axes, poses: NDArray, skeleton: Skeleton) -> None:
    """Draws poses (K, J, 2), the fainter the more there are. Points that are NaN are left out."""
    alpha, width = max(0.25, len(poses) ** -0.4), 2.2 if len(poses) == 1 else 1.1
    sides, edges = np.array(skeleton.sides), np.array(skeleton.edges, int).reshape(-1, 2)
    colours = [_SIDES[side][1] for side in np.sign(sides[edges].sum(1))] * len(poses)
    lines = poses[:, edges].reshape(-1, 2, 2)
    axes.add_collection(LineCollection(list(lines), colors=colours, lw=width, alpha=alpha), False)
    if any(sides):
        colours = [_SIDES[side][1] for side in sides]
    else:
        colours = [f"C{at}" for at in range(len(sides))]
    size = (3 if len(edges) else 9) * width**2
    x, y = poses.reshape(-1, 2).T
    # With no lines, the dots alone must stand out from the picture.
    style: dict[str, Any]
    style = {"alpha": alpha, "lw": 0} if len(edges) else {"alpha": 0.85, "lw": 0.4, "ec": "white"}
    axes.scatter(x, y, size, colours * len(poses), zorder=3, **style)


def show_picture(axes: Axes, picture: NDArray, extent: tuple[float, float, float, float]) -> None:
    """Draws a picture dimmed, so that lines stand out. `extent` is left, right, bottom, top."""
    axes.imshow(picture / 255 * 0.75, extent=extent, interpolation="bicubic")
    axes.set(xticks=[], yticks=[], xlim=extent[:2], ylim=extent[2:])


def add_legend(figure: Figure, skeleton: Skeleton) -> None:
    """Adds the colours' legend: left and right if the names give sides, or else ten keypoints."""
    meanings = [_SIDES[side] for side in _SIDES if side in skeleton.sides]
    if not any(skeleton.sides):
        meanings = [(name, f"C{at}") for at, name in enumerate(skeleton.names[:10])]
    handles = [Line2D([], [], color=colour, marker="o", linestyle="") for _, colour in meanings]
    names = [name for name, _ in meanings]
    key = figure.legend(handles, names, loc="outside lower center", ncols=5, frameon=False)
    for text in key.get_texts():
        text.set_parse_math(False)


def plot_prediction(
    photo: Image, view: View, point: NDArray, samples: NDArray, skeleton: Skeleton
) -> Figure:
    """Plots the model's view twice: with its prediction (J, 2), and its samples (K, J, 2)."""
    figure = Figure(figsize=(9, 5.3), layout="constrained")
    (left, top), (right, bottom) = view.to_pixels([[-0.5, -0.5], [0.5, 0.5]])
    picture = view.crop(photo, _PICTURE_SIZE)
    shown = {"Prediction": point[None], f"{len(samples)} samples": samples}
    for axes, (title, poses) in zip(figure.subplots(1, 2), shown.items(), strict=True):
        show_picture(axes, picture, (left, right, bottom, top))
        draw_poses(axes, poses, skeleton)
        axes.set_title(title)
    add_legend(figure, skeleton)
    return figure
