"""Plots hand skeletons over depth crops, and the correlation of joints."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import NDArray

from disco.hands.camera import Camera, xyz_to_uvd
from disco.hands.depth import crop_pixels

_TRUTH, _MODEL = "tab:blue", "tab:red"


@dataclass(frozen=True)
class SampledFrame:
    """A crop, with any label (3 J,), its samples (K, 3 J) and its centre in camera coordinates."""

    crop: NDArray
    centre: NDArray
    cube_mm: float
    truth: NDArray | None
    samples: NDArray
    camera: Camera
    bones: Iterable[Sequence[int]]

    def show(self, axes: Axes, title: str, poses: NDArray | None = None) -> None:
        """Draws the crop. With `poses`, it draws those and the label on top."""
        axes.imshow(self.crop, cmap="gray", vmin=-1.6, vmax=1, interpolation="nearest")
        axes.set(xticks=[], yticks=[], autoscale_on=False)
        axes.set_title(title, parse_math=False)
        if poses is not None:
            count = poses.size // poses.shape[-1]
            alpha = float(np.clip(10 / count, 0.02, 1))
            self._draw(axes, poses, colors=_MODEL, linewidths=1 if count > 1 else 2, alpha=alpha)
        if poses is not None and self.truth is not None:
            self._draw(axes, self.truth, colors=_TRUTH, linewidths=1.5)

    def _draw(self, axes: Axes, poses: NDArray, **style: object) -> None:
        uvd = xyz_to_uvd(poses.reshape(-1, poses.shape[-1] // 3, 3), camera=self.camera)
        centre = xyz_to_uvd(self.centre, camera=self.camera)
        points = crop_pixels(uvd, centre, self.cube_mm, len(self.crop), self.camera)
        bones = LineCollection([pose[list(bone)] for pose in points for bone in self.bones])
        bones.update(style)
        axes.add_collection(bones)


def plot_prediction(frame: SampledFrame, prediction: NDArray) -> Figure:
    figure = _figure_with_legend(9, 4, labelled=frame.truth is not None)
    alone, sampled, chosen = figure.subplots(1, 3)
    frame.show(alone, "Input")
    frame.show(sampled, f"{len(frame.samples)} samples", frame.samples)
    frame.show(chosen, "Prediction", prediction)
    return figure


def plot_samples(frames: Sequence[SampledFrame], titles: Sequence[str]) -> Figure:
    """Plots a column for each frame: its crop, and below that the same with its samples."""
    figure = _figure_with_legend(3 * len(frames), 7)
    columns = figure.subplots(2, len(frames), squeeze=False).T
    for (above, below), frame, title in zip(columns, frames, titles, strict=True):
        frame.show(above, title)
        frame.show(below, "", frame.samples)
    return figure


def plot_noise_draws(frame: SampledFrame, noise: NDArray) -> Figure:
    """Plots the first three samples, each below the noise (K, d_z) that made it."""
    figure, count = _figure_with_legend(11, 4.3), min(3, len(noise))
    strips, panels = figure.subplots(2, count + 1, height_ratios=[1, 8])
    strips[0].axis("off")
    frame.show(panels[0], "input x")
    for k, (strip, panel) in enumerate(zip(strips[1:], panels[1:], strict=True), start=1):
        index = "₁₂₃"[k - 1]
        strip.imshow(noise[k - 1, None], cmap="coolwarm", vmin=-1, vmax=1, aspect="auto")
        strip.set(title=f"noise z{index}", xticks=[], yticks=[])
        frame.show(panel, f"y{index} = G(z{index}, x)", frame.samples[k - 1])
    return figure


def plot_correlations(matrices: Mapping[str, NDArray], names: Sequence[str]) -> Figure:
    """Plots matrices (J, J) under their titles, last joint first as in the paper. NaN is grey."""
    figure = Figure(figsize=(5 * len(matrices) + 1.5, 5.3), layout="constrained")
    panels = figure.subplots(1, len(matrices), sharey=True, squeeze=False)[0]
    for axes, (title, matrix) in zip(panels, matrices.items(), strict=True):
        image = axes.imshow(matrix[::-1, ::-1], cmap="RdBu_r", vmin=-1, vmax=1, origin="lower")
        axes.set(title=title, facecolor="0.7")
        axes.set_xticks(range(len(names)), names[::-1], rotation=90, parse_math=False)
        axes.set_yticks(range(len(names)), names[::-1], parse_math=False)
    figure.colorbar(image, ax=list(panels), label="Pearson's coefficient", shrink=0.8)
    return figure


def _figure_with_legend(width: float, height: float, *, labelled: bool = True) -> Figure:
    figure = Figure(figsize=(width, height), layout="constrained")
    if labelled:
        lines = [Line2D([], [], color=_TRUTH), Line2D([], [], color=_MODEL)]
        figure.legend(lines, ["label", "model"], loc="outside lower center", ncols=2, frameon=False)
    return figure
