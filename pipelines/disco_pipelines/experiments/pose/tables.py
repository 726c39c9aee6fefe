"""The table `pose`."""

from collections.abc import Iterator

from disco.keypoints.metrics import PCK_RADIUS
from disco_pipelines.api import (
    Block,
    Metric,
    Results,
    Table,
    describe_gap,
    number,
    paired_difference,
    selected_line,
)
from disco_pipelines.experiments.pose.grid import WHOLE, main_row

_PROB_LOSS, _ERROR = (
    Metric("prob_loss", "ProbLoss", 3, 3),
    Metric("joint_error", "Joint error", 4, 4),
)
_METRICS = [
    _PROB_LOSS,
    _ERROR,
    Metric("pck", "PCK (%)", 1, 1, max),
    Metric("coverage80", "In 80% interval (%)", 1, 1, best=None),
]


def main_of(results: Results) -> str:
    return main_row(results.sweep.settings["grid"]["gamma"])


def titles(results: Results) -> dict[str, tuple[str, ...]]:
    """Each row's label and any subscript, in the table's order."""
    sweep = results.sweep
    found: dict[str, tuple[str, ...]] = {
        "marginal": ("Ignoring the image",),
        "base": ("BASE",),
        "gaussian": ("Gaussian head",),
    }
    for row in reversed(sweep.of_kind("disco", WHOLE)):
        gamma = f"γ={number(row.settings['gamma'])}"
        found[row.name] = ("DISCO", f"{gamma}, whole image" if row.kind == WHOLE else gamma)
    return found


def tabulate(results: Results) -> list[Table]:
    sweep, dataset = results.sweep, results.sweep.dataset
    lines = [
        selected_line(results, row, *title)
        for name, title in titles(results).items()
        if (row := sweep.row(name))
    ]
    table = Table(
        sweep.experiment,
        "Keypoints: test scores ± SEM over images, in units of the box's side",
        _METRICS,
        [Block(dataset.description, dataset.kind, lines, dataset.conditions)],
        notes=[*_differences(results), *_caveats(results)],
        over_seeds=_PROB_LOSS,
        headline=True,
        featured=[main_of(results), "gaussian"],
    )
    return [table]


def _differences(results: Results) -> Iterator[str]:
    names, main = titles(results), main_of(results)
    for other in (row for row in names if row != main):
        gaps = [paired_difference(results, main, other, m.name) for m in (_PROB_LOSS, _ERROR)]
        if gaps[0] and gaps[1]:
            yield (
                f"{' '.join(names[main])} minus {' '.join(names[other])}, paired: ProbLoss "
                f"{describe_gap(gaps[0], 3)}; joint error {describe_gap(gaps[1], 4)}."
            )


def _caveats(results: Results) -> Iterator[str]:
    data = results.sweep.settings["data"]
    origin = "The boxes are made from the labels"
    if data["path"]:
        origin = "A box is the file's, or else is made from the labels. Either way it is near them"
    yield (
        f"{origin}, which gives part of the answer away. So each is jittered, by up to about "
        f"{data['jitter']['scale']:.0%} in size and {data['jitter']['shift']:.0%} in place."
    )
    if results.sweep.of_kind(WHOLE):
        yield "The row of whole images is given no box, and is measured in the same units."
        if data["path"]:
            yield "Where an image has several instances, that row cannot know which one is meant."
    yield (
        "Only labelled joints count. Joint error and PCK are of the samples' mean; PCK is the "
        f"share of joints within {PCK_RADIUS} of the box's side."
    )
