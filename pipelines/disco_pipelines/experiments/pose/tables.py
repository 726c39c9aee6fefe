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
from disco_pipelines.experiments.pose.grid import WHOLE, row_name

_PROB_LOSS, _ERROR = (
    Metric("prob_loss", "ProbLoss", 3, 3),
    Metric("joint_error", "Joint error", 4, 4),
)
_LABELS = {
    "marginal": "Ignoring the image",
    "base": "BASE",
    "gaussian": "Gaussian head",
    "disco": "DISCO",
}
_METRICS = [
    _PROB_LOSS,
    _ERROR,
    Metric("pck", "PCK (%)", 1, 1, max),
    Metric("coverage80", "In 80% interval (%)", 1, 1, best=None),
]


def lines_of(results: Results, *, whole: bool) -> dict[str, tuple[str, str]]:
    """The label and subscript of each row of whole images, or of boxes, in the table's order."""
    found = {}
    for row in reversed(results.sweep.rows):
        if (row.kind == WHOLE) == whole:
            kind, gamma = row.settings["kind"], row.settings["gamma"]
            found[row.name] = (_LABELS[kind], f"γ={number(gamma)}" if kind == "disco" else "")
    return found


def rivals(results: Results, *, whole: bool) -> tuple[str, str]:
    """The row of the largest γ, which all others are compared with, and the Gaussian head's."""
    gamma = max(results.sweep.settings["grid"]["gamma"])
    return row_name("disco", gamma, whole=whole), row_name("gaussian", whole=whole)


def has_whole_images(results: Results) -> bool:
    """Whether the models are compared on whole images, which is then the headline."""
    return results.sweep.row(row_name("gaussian", whole=True)) is not None


def tabulate(results: Results) -> list[Table]:
    sweep, dataset = results.sweep, results.sweep.dataset
    own = sweep.settings["data"]["path"]
    headings = {
        True: "Whole images",
        False: "Boxes from the file, or made from the labels"
        if own
        else "Boxes made from the labels",
    }
    blocks, notes = [], list[str]()
    for whole, heading in headings.items():
        titles = lines_of(results, whole=whole)
        lines = [
            selected_line(results, row, label if whole else f"Given a box: {label}", subscript)
            for name, (label, subscript) in titles.items()
            if (row := sweep.row(name))
        ]
        blocks.append(
            Block(f"{heading}. {dataset.description}", dataset.kind, lines, dataset.conditions)
        )
        notes += _differences(results, whole=whole)
    headline = " on whole images, then given a box" if has_whole_images(results) else ""
    table = Table(
        sweep.experiment,
        f"Keypoints{headline}: test scores ± standard error, in units of the box's side",
        _METRICS,
        blocks,
        notes=[*notes, *_caveats(results)],
        over_seeds=_PROB_LOSS,
        headline=True,
        featured=rivals(results, whole=has_whole_images(results)),
    )
    return [table]


def _differences(results: Results, *, whole: bool) -> Iterator[str]:
    names = {row: " ".join(title).strip() for row, title in lines_of(results, whole=whole).items()}
    main, _ = rivals(results, whole=whole)
    for other in (row for row in names if row != main):
        gaps = [paired_difference(results, main, other, m.name) for m in (_PROB_LOSS, _ERROR)]
        if gaps[0] and gaps[1]:
            yield (
                f"{'On whole images' if whole else 'Given a box'}, "
                f"{names[main]} minus {names[other]}, paired: ProbLoss "
                f"{describe_gap(gaps[0], 3)}; joint error {describe_gap(gaps[1], 4)}."
            )


def _caveats(results: Results) -> Iterator[str]:
    data = results.sweep.settings["data"]
    if results.sweep.of_kind(WHOLE):
        yield "On whole images no label enters an input. The box is only the unit of distance."
        if data["path"]:
            yield "Where an image has several instances, such a model cannot know which is meant."
    origin = "The boxes are made from the labels"
    if data["path"]:
        origin = "A box is the file's, or else is made from the labels. Either way it is near them"
    yield (
        f"{origin}, which gives part of the answer away. So each is jittered, by up to about "
        f"{data['jitter']['scale']:.0%} in size and {data['jitter']['shift']:.0%} in place."
    )
    yield (
        "Only labelled joints count. Joint error and PCK are of the samples' mean; PCK is the "
        f"share of joints within {PCK_RADIUS} of the box's side."
    )
