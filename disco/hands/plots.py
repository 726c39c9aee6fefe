"""Skeletons over depth crops."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import NDArray

from disco.hands.camera import xyz_to_uvd
from disco.hands.cube import crop_coordinates
from disco.hands.skeleton import CHAINS, NUM_SCORED

_TRUTH, _PREDICTION = "tab:blue", "tab:red"


def plot_prediction(
    crop: NDArray,
    centre: NDArray,
    cube_mm: float,
    *,
    truth: NDArray,
    samples: NDArray,
    prediction: NDArray,
    title: str,
) -> Figure:
    """A crop alone, under a model's samples (K, 42), and under its prediction (42,).

    The cube's centre and all poses are in camera coordinates.
    """

    def draw(axes: Axes, poses: NDArray, colour: str, width: float, alpha: float = 1.0) -> None:
        uvd = xyz_to_uvd(poses.reshape(-1, NUM_SCORED, 3))
        points = crop_coordinates(uvd, xyz_to_uvd(centre), cube_mm, len(crop))
        bones = [pose[list(chain)] for pose in points for chain in CHAINS]
        axes.add_collection(LineCollection(bones, colors=colour, linewidths=width, alpha=alpha))

    figure = Figure(figsize=(9, 4), layout="constrained")
    panels = figure.subplots(1, 3)
    names = ("Input", f"{len(samples)} samples", "Prediction (MEU)")
    for axes, name in zip(panels, names, strict=True):
        axes.imshow(crop, cmap="gray", vmin=-1, vmax=1, interpolation="nearest")
        axes.set(title=name, xticks=[], yticks=[], autoscale_on=False)
    draw(panels[1], samples, _PREDICTION, 1, alpha=float(np.clip(10 / len(samples), 0.02, 1)))
    draw(panels[2], prediction, _PREDICTION, 2)
    for axes in panels[1:]:
        draw(axes, truth, _TRUTH, 2)
    keys = [
        Line2D([], [], color=_TRUTH, label="label"),
        Line2D([], [], color=_PREDICTION, label="model"),
    ]
    figure.legend(handles=keys, loc="outside lower center", ncols=2, frameon=False)
    figure.suptitle(title)
    return figure
