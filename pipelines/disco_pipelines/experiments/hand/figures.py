"""The paper's Figures 2 to 5, calibration, and the real frame."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from disco.hands import plots
from disco.hands.metrics import DISTANCES_MM, WITHIN_MM
from disco.hands.skeleton import numbered_joints
from disco_pipelines.api import REFIT, Drawn, Line, Results, plot_search
from disco_pipelines.experiments.hand.experiment import (
    ADAPTIVE,
    CGAN_FIXED,
    DISCO,
    EQUAL_TIME,
    GAMMA_ZERO,
    GAUSSIAN,
    MODERN,
)
from disco_pipelines.experiments.hand.extras import DRAWN, UNCERTAINTIES, real_frame_of
from disco_pipelines.experiments.hand.migrations import bones_of, camera_of
from disco_pipelines.experiments.hand.tables import (
    PROB_LOSS,
    centre_of,
    data_settings,
    published_lines,
    trained_lines,
)

_BINS = 10
_COLOURS = {
    GAMMA_ZERO: "tab:gray",
    DISCO: "tab:red",
    REFIT: "tab:brown",
    CGAN_FIXED: "tab:olive",
    EQUAL_TIME: "tab:pink",
    MODERN: "tab:cyan",
    GAUSSIAN: "tab:purple",
}


def draw(results: Results) -> Drawn:
    """Yields the figures. One whose rows are absent, or have failed, is left out."""
    for name, title, figure, shown in _figures(results):
        about = f"data: {results.sweep.dataset.kind}; centre: {_centres(results, shown)}"
        figure.suptitle(f"{title} ({about})", parse_math=False, wrap=True)
        yield name, figure
    if (adaptive := results.sweep.row(ADAPTIVE)) and not adaptive.screening:
        yield "search", plot_search(results, adaptive, PROB_LOSS)


def _centres(results: Results, shown: Sequence[Line]) -> str:
    on_palm = [line.title for line in shown if centre_of(results, line) == "labelled_palm"]
    if 0 < len(on_palm) < len(shown):
        return f"labelled_palm for {' and '.join(on_palm)}, else label_free"
    return "labelled_palm" if on_palm else "label_free"


def _figures(results: Results) -> Iterator[tuple[str, str, Figure, Sequence[Line]]]:
    """Yields each figure's name, its title, the figure, and the lines that it shows."""
    for line in trained_lines(results, [DISCO, MODERN]):
        gallery = results.examples(f"gallery_{line.name}")
        frames = [_frame(gallery.columns, index) for index in range(len(gallery.ids))]
        titles = [
            f"{level} uncertainty\n{name}"
            for level, name in zip(UNCERTAINTIES, gallery.ids, strict=True)
        ]
        title = f"{len(frames[0].samples)} samples of {line.title}"
        yield f"samples_{line.name}", title, plots.plot_samples(frames, titles), [line]
        if line.name == DISCO:
            draws = plots.plot_noise_draws(frames[-1], gallery.columns["noise"][-1])
            yield "noise_draws", f"{line.title} on {gallery.ids[-1]}", draws, [line]
    for line in trained_lines(results, [REFIT, MODERN]):
        if results.examples_path(name := real_frame_of(line.name)).exists():
            columns = results.examples(name).columns
            title = f"NYU's real test frame 1: MeJEE {columns['mejee'][0]:.1f} mm\n"
            figure = plots.plot_prediction(_frame(columns, 0), columns["pose_mejee"][0])
            yield name, f"{title}{line.title}, trained on rendered depth", figure, [line]
    if shown := trained_lines(results, [GAMMA_ZERO, DISCO]):
        matrices = {line.subscript: _correlations(results, line) for line in shown}
        count = len(matrices[shown[0].subscript])
        names = data_settings(results).joint_names or numbered_joints(count)
        figure = plots.plot_correlations(matrices, names)
        yield "correlations", "Joints' correlation over samples", figure, shown
    shown = trained_lines(results, DRAWN)
    title = "Frames whose worst joint is within d"
    yield "fraction_of_frames", title, _fractions(results, shown), shown
    if shown := trained_lines(results, [GAMMA_ZERO, DISCO, CGAN_FIXED, GAUSSIAN, MODERN]):
        yield "calibration", "Calibration on the test frames", _calibration(results, shown), shown
    if shown := trained_lines(results, [EQUAL_TIME, MODERN]):
        yield "training_time", "Each seed's progress", _progress(results, shown), shown


def _frame(columns: dict[str, NDArray], index: int) -> plots.SampledFrame:
    depth, cube, truth, samples = (columns[k][index] for k in ("depth", "cube", "truth", "samples"))
    camera, bones = camera_of(columns), bones_of(columns)
    return plots.SampledFrame(depth, cube[:3], cube[3], truth, samples, camera, bones)


def _correlations(results: Results, line: Line) -> NDArray:
    by_frame = results.examples(f"figures_{line.name}").columns["correlations"]
    mean = np.ma.masked_invalid(by_frame).mean(0).filled(np.nan)
    if centre_of(results, line) == "labelled_palm":
        mean[-1] = mean[:, -1] = np.nan  # Its label never varies, and its samples hardly do.
    return mean


def _fractions(results: Results, own: Sequence[Line]) -> Figure:
    """Plots the paper's Figure 5. Curves from different data get separate panels."""

    def curve(axes: Axes, line: Line, by_frame: NDArray) -> None:
        colour = _COLOURS.get(line.name)
        axes.plot(DISTANCES_MM, by_frame.mean(0), ".-", label=line.title, color=colour)

    together = results.sweep.dataset.kind == "original"
    figure = Figure(figsize=(10, 4.5), layout="constrained")
    panels = figure.subplots(1, 1 if together else 2, sharey=True, squeeze=False)[0]
    markers = iter("sD^v*")
    for line in published_lines(results):
        if line.quoted:
            share, label = line.cells["ff80"].mean, f"{line.title} (quoted)"
            panels[-1].plot(WITHIN_MM, share, f"k{next(markers)}", fillstyle="none", label=label)
        else:
            worst = results.examples(line.name).columns["majee"]
            curve(panels[-1], line, 100 * (worst[:, None] <= DISTANCES_MM))
    for line in own:
        if results.shown(f"{line.name}_meu"):  # Its table has the best decision instead.
            worst = results.examples(line.name, line.trial).columns["majee"]
            curve(panels[0], line, 100 * (worst[:, None] <= DISTANCES_MM))
        else:
            curve(panels[0], line, results.examples(f"figures_{line.name}").columns["fractions"])
    panels[0].set(title="This run's test frames", ylabel="frames (%)")
    panels[-1].set(title="NYU's test set (data: original)")
    for axes in panels:
        axes.set(xlabel="d (mm)", xlim=(0, WITHIN_MM + 3), ylim=(0, 100))
        axes.grid(alpha=0.3)
        if axes.lines:
            axes.legend(loc="upper left", fontsize="small")
    return figure


def _calibration(results: Results, shown: Sequence[Line]) -> Figure:
    figure = Figure(figsize=(10, 4.5), layout="constrained")
    ranks, errors = figure.subplots(1, 2)
    for line in shown:
        columns, colour = results.examples(line.name, line.trial).columns, _COLOURS[line.name]
        shares = columns["ranks"].mean(0)
        edges = np.arange(len(shares) + 1) - 0.5
        ranks.stairs(shares * len(shares), edges, baseline=None, color=colour, label=line.title)
        order = np.argsort(columns["spread"])
        groups = np.array_split(order, min(_BINS, len(order)))
        spread, distance = ([columns[k][g].mean() for g in groups] for k in ("spread", "distance"))
        errors.plot(spread, distance, ".-", color=colour)
    ranks.axhline(1, color="black", linestyle="dotted", label="calibrated")
    ranks.set(title="Rank histogram", yscale="log", xlabel="samples below the label's coordinate")
    ranks.set(ylabel="frequency, relative to flat")
    errors.axline((0, 0), slope=1, color="black", linestyle="dotted")
    errors.set(title="Frames in tenths, by their spread", xlim=(0, None), ylim=(0, None))
    errors.set(xlabel="distance between samples (mm)", ylabel="distance from the truth (mm)")
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return figure


def _progress(results: Results, shown: Sequence[Line]) -> Figure:
    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axes = figure.subplots()
    for line in shown:
        for trial in map(results.trial, line.trials):
            points = [(e["seconds"], e["validation"]["prob_loss"]) for e in trial.epochs]
            label = line.title if trial.id == line.trial else None
            axes.plot(*zip(*points, strict=True), ".-", color=_COLOURS[line.name], label=label)
    axes.set(xlabel="training time (s)", ylabel="validation ProbLoss (mm)", ylim=(0, None))
    axes.legend()
    return figure
