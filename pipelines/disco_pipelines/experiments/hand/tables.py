"""The paper's Tables 2 to 4, and the tables that look further into them."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePosixPath

from numpy.typing import NDArray

from disco.scoring.uncertainty import BLOCK
from disco_pipelines.api import (
    REFIT,
    Block,
    Examples,
    Line,
    Metric,
    Results,
    Table,
    describe_gap,
    mean_cells,
    paired_difference,
    search_table,
)
from disco_pipelines.experiments.hand import grid
from disco_pipelines.experiments.hand.extras import (
    LOCATOR,
    POINTWISE,
    RULES,
    SUBJECTS,
    WIDENING,
    real_frame_of,
)
from disco_pipelines.experiments.hand.lines import (
    POINT_METRICS,
    PROB_LOSS,
    SPREAD,
    blocks,
    data_settings,
    lines,
    paper_rows,
    published_lines,
)
from disco_pipelines.experiments.hand.occlusion import VISIBILITY
from disco_pipelines.experiments.hand.references import RANDOM_POSES
from disco_pipelines.experiments.hand.scoring import LEVELS

COLLAPSE = 0.1
"""The ratio of spread to distance below which a model has collapsed. Calibrated ones have 1."""

_MOST_SUBJECTS = 12
_BEYOND = (grid.LABEL_FREE, grid.EQUAL_TIME, grid.GAUSSIAN, grid.MODERN)
_METRICS = (PROB_LOSS, *POINT_METRICS)


def tabulate(results: Results) -> list[Table]:
    adaptive = results.sweep.row(grid.ADAPTIVE)
    tables = (_hand, _cgan, _reference, _decisions, _subjects, _calibration, _task)
    found = [
        *(table(results) for table in tables),
        *_occlusion(results),
        search_table("hand_search", results, adaptive, _METRICS),
    ]
    return [replace(table, papers_sem=True) for table in found]


def _hand(results: Results) -> Table:
    chance = results.examples(RANDOM_POSES).cells()["prob_loss"]
    sem = "" if chance.sem is None else f" ± {chance.sem:.3f}"
    beyond = lines(results, _BEYOND)
    notes = [
        "Each of the paper's rows is the one trial with the lowest ProbLoss on validation.",
        f"Random training poses have a ProbLoss of {chance.mean:.1f}{sem}.",
    ]
    for line in lines(results, (name for name in paper_rows(results) if name != grid.DISCO)):
        if gap := paired_difference(results, grid.DISCO, line.name, PROB_LOSS.name):
            notes.append(f"ProbLoss, paired: γ=0.5 minus {line.title} is {describe_gap(gap, 1)}.")
    cells = {line.name: line.cells["prob_loss"] for line in beyond if line.cells}
    means = {name: cell.mean for name, cell in cells.items() if not cell.failed}
    if means.keys() >= {grid.MODERN, grid.EQUAL_TIME}:
        share = means[grid.MODERN] / means[grid.EQUAL_TIME]
        notes.append(
            f"Over the seeds, the modern recipe has {share:.0%} of the ProbLoss of its control, "
            "the paper's recipe at γ=0.5. training_time.png shows how long each took."
        )
    if means.keys() >= {grid.MODERN, grid.GAUSSIAN}:
        notes += [
            "The modern rows' point metrics are of the best decision, and the other rows' of MEU.",
            "The modern rows are two heads of one network. Over its seeds, DISCO's ProbLoss minus "
            f"the Gaussian's is {means[grid.MODERN] - means[grid.GAUSSIAN]:+.2f}.",
        ]
    if locator := results.shown(LOCATOR):
        error = locator.cells()["error"].mean
        notes.append(f"The label-free centre is {error:.1f} mm from the joints' mean, on average.")
    return Table(
        "hand",
        "Hand pose: test metrics ± standard error (the paper's Table 2)",
        _METRICS,
        [
            *blocks(results, lines(results, paper_rows(results))),
            *blocks(results, beyond, "Beyond the paper, on the same frames"),
        ],
        notes,
        over_seeds=PROB_LOSS,
        headline=True,
        featured=[
            min(rows, key=lambda row: row.loss or math.inf).name
            for rows in map(results.sweep.of_kind, (grid.GAMMA, grid.BASE))
            if rows
        ],
    )


def _cgan(results: Results) -> Table:
    chance = results.examples(RANDOM_POSES).cells()["prob_loss"].mean

    def diagnosed(line: Line) -> Line:
        if not line.cells:
            return line
        notes, ratio = [line.note], line.cells["spread"].mean / line.cells["distance"].mean
        if ratio < COLLAPSE:
            notes.append(f"collapsed, with a spread of {ratio:.1%} of its distance from the truth")
        if line.cells["prob_loss"].mean >= chance:
            notes.append("no better than random training poses, which ignore the image")
        return replace(line, note="; ".join(filter(None, notes)))

    cgans = list(map(diagnosed, lines(results, (grid.CGAN, grid.CGAN_FIXED))))
    return Table(
        "hand_cgan",
        "Conditional GANs: test metrics ± standard error (the paper's Table 3)",
        (*_METRICS, SPREAD),
        blocks(results, cgans + lines(results, [grid.DISCO] if cgans else [])),
        notes=(
            "In init, fixed, both players keep a DISCO Net's convolutions, whose steps count.",
            "The spread is the mean distance between two samples of a frame.",
        ),
        over_seeds=PROB_LOSS,
        headline=True,
    )


def _reference(results: Results) -> Table:
    published = published_lines(results)
    refit = lines(results, [REFIT]) or [
        Line(REFIT, "DISCO", note="all of its trials failed, so none was refitted")
    ]
    real = [
        Line(name, line.label, line.subscript, results.examples(name).cells(), trial=line.trial)
        for line in lines(results, (REFIT, grid.MODERN))
        if results.examples_path(name := real_frame_of(line.name)).exists()
    ]
    title = "Models that were trained on rendered depth, on NYU's real test frame 1"
    return Table(
        "hand_reference",
        "Hand pose beside published methods, ± standard error (the paper's Table 4)",
        POINT_METRICS,
        [
            Block(
                "Published methods on NYU's test set",
                "original",
                published,
                {"centre": "as published"},
            ),
            *blocks(results, refit),
            *(replace(block, data="substitute") for block in blocks(results, real, title)),
        ],
        notes=(
            "Blocks come from different data or protocols: compare within a block.",
            "Quoted rows repeat the paper. Other published rows are computed from their authors' "
            "released predictions.",
            "A quoted ± takes frames as independent, and so is far too small. The CSV has that "
            "formula for all rows, as paper_sem_over_frames.",
            "The refit is the best DISCO trial on validation, trained again on the training and "
            "validation frames together.",
        ),
        headline=True,
    )


def _decisions(results: Results) -> Table:
    def variant(line: Line, name: str, label: str) -> Line:
        return Line(name, label, cells=results.examples(name).cells(), trial=line.trial)

    def with_best(line: Line) -> list[Line]:
        """The row's own results are those of one of the two rules."""
        meu, best = f"{line.name}_meu", f"{line.name}_best"
        if line.averaged > 1:  # The other rule was tried on its selected trial alone.
            cells = results.examples(line.name, line.trial).cells()
            line = Line(line.name, line.label, line.subscript, cells, trial=line.trial)
        if results.shown(meu):
            by_meu = replace(variant(line, meu, "MEU of DISCO"), subscript=line.subscript)
            return [by_meu, Line(best, "Best decision", cells=line.cells, trial=line.trial)]
        by_meu = replace(line, label="MEU of DISCO")
        return [by_meu, variant(line, best, "Best decision")] if results.shown(best) else [by_meu]

    shown = []
    trained = [line for line in lines(results, paper_rows(results)) if line.cells]
    for line in (line for line in trained if line.name == grid.DISCO):
        shown += with_best(line)
        shown += [variant(line, f"{line.name}_{rule}", label) for rule, label in RULES.items()]
    bases = [row.name for row in results.sweep.of_kind(grid.BASE)]
    for line in [line for line in trained if line.name in bases][:1]:
        shown += [replace(line, label="MEU of BASE"), variant(line, POINTWISE, "Pointwise")]
    for line in (line for line in lines(results, [grid.MODERN]) if line.cells):
        shown += with_best(line)
    return Table(
        "hand_decisions",
        "One pose from many samples: test metrics ± standard error",
        POINT_METRICS,
        blocks(results, shown),
        notes=(
            "Each row that follows an MEU row is the same trial under another rule.",
            "MEU picks the sample with the least expected loss, and the best decision any pose.",
        ),
    )


def _subjects(results: Results) -> Table:
    examples, data = results.examples(SUBJECTS), data_settings(results)
    subjects = examples.columns["subject"]
    trained = [line for line in lines(results, (*paper_rows(results), *_BEYOND)) if line.cells]
    numbers, found = sorted(set(subjects.tolist())), []
    for subject in numbers[:_MOST_SUBJECTS]:
        own = subjects == subject
        shown = [
            Line(
                f"{line.name}_subject{subject}",
                line.label,
                line.subscript,
                mean_cells([_of_subject(seed, own) for seed in results.shown_seeds(line.name)]),
                trial=line.trial,
            )
            for line in trained
        ]
        if data.has_videos:
            title = f"The video {PurePosixPath(examples.ids[own.argmax()]).parent}"
        elif data.source == "kinematic":
            title = f"The {'larger' if subject == 1 else 'smaller'} generated hands"
        else:
            title = f"NYU's test subject {subject}"
        found += blocks(results, shown, f"{title}: {own.sum():,} frames")
    caption = "by video" if data.has_videos else "by subject"
    notes = [f"These are the first of {len(numbers):,}."] if numbers[_MOST_SUBJECTS:] else []
    return Table(
        "hand_subjects", f"Test metrics {caption}, ± standard error", _METRICS, found, notes
    )


def _of_subject(examples: Examples, own: NDArray) -> Examples:
    """One video is one group, so its error is over its own stretches of frames."""
    columns = {name: values for name, values in examples.columns.items() if name != BLOCK}
    return replace(examples, columns=columns).take(own)


def _occlusion(results: Results) -> list[Table]:
    shown, notes = [], []
    for line in lines(results, (grid.DISCO, grid.MODERN)):
        names = {kind: f"{line.name}_{kind}" for kind in VISIBILITY}
        if not results.shown(names["hidden"]):
            continue
        for kind, name in names.items():
            cells = results.examples(name).cells()
            shown.append(Line(name, f"{line.title}: {kind}", cells=cells, trial=line.trial))
        for metric, title in (("spread", "spread"), ("joint_error", "error")):
            if gap := paired_difference(results, names["hidden"], names["visible"], metric):
                notes.append(f"{line.title}, hidden minus visible {title}: {describe_gap(gap, 1)}.")
    if not shown:
        return []
    frames = shown[0].cells["spread"].n
    table = Table(
        "hand_occlusion",
        "Hidden and visible joints: means over frames, ± standard error",
        (
            Metric("spread", "Spread (mm)", best=None),
            Metric("joint_error", "Joint error (mm)", best=None),
            Metric("joints", "Joints a frame", sem_decimals=None, best=None),
        ),
        blocks(
            results, shown, f"{frames} validation and test frames that have joints of both kinds"
        ),
        notes=(
            "A joint's spread is the mean distance between two of its samples, and its error that "
            "of the best decision.",
            "No network trained on these frames, but the validation ones chose the trials and "
            "fitted the modern recipe's spread.",
            *notes,
        ),
    )
    return [table]


def _calibration(results: Results) -> Table:
    coverages = {
        level: Metric(f"coverage{level}", f"In {level}% interval", sem_decimals=2, best=None)
        for level in LEVELS
    }
    names = (*paper_rows(results), grid.CGAN, grid.CGAN_FIXED, *_BEYOND)
    without_palm = not data_settings(results).has_videos
    return Table(
        "hand_calibration",
        "Calibration: per cent of the labels' coordinates in central intervals, ± standard error",
        (*coverages.values(), SPREAD, replace(SPREAD, name="distance", title="Distance (mm)")),
        blocks(results, lines(results, names)),
        notes=(
            *(["The intervals leave out the palm."] if without_palm else []),
            "A calibrated model's samples are as far from each other (spread) as from the truth "
            "(distance).",
            *_widenings(results),
        ),
        over_seeds=coverages[80],
    )


def _widenings(results: Results) -> Iterator[str]:
    if not (fits := results.shown(WIDENING)):
        return
    rows = zip(lines(results, fits.ids), fits.columns["factor_and_power"], strict=True)
    for line, (factor, power) in rows:
        if (factor, power) == (1, 0):
            yield f"{line.title}'s spread is NOT fitted: it has learnt too little for that."
        else:
            yield f"{line.title}'s spread is fitted: factor {factor:.2f}, power {power:g}."


def _task(results: Results) -> Table:
    weights = (results.sweep.settings["task"] or {}).get("weights", {})
    losses = dict.fromkeys((grid.DISCO, grid.LABEL_FREE), "the Euclidean loss")
    losses[grid.TASK] = "the weighted loss"
    shown = [
        replace(line, label=f"Trained with {losses[line.name]}", subscript="")
        for line in lines(results, losses if results.sweep.row(grid.TASK) else ())
    ]
    weighted = Metric("task_loss", "Weighted task (mm)")
    return Table(
        "hand_task",
        "Training loss against task loss: the energy score ± standard error",
        (replace(PROB_LOSS, title="Euclidean task (mm)"), weighted),
        blocks(results, shown),
        notes=(
            f"The weights are {', '.join(f'{name} {each:g}' for name, each in weights.items())}.",
            "Each row is selected on validation by its own loss.",
        ),
        over_seeds=weighted,
    )
