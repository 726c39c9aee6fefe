"""The paper's Tables 2 to 4 with the numbers that it prints, and the tables that look further."""

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

import numpy as np
from numpy.typing import NDArray

from disco.datasets.nyu import FIRST_SUBJECT_FRAMES
from disco.error_bars import BLOCK
from disco_pipelines.api import (
    REFIT,
    Block,
    Examples,
    Line,
    Metric,
    Published,
    Results,
    Table,
    Within,
    describe_gap,
    mean_cells,
    number,
    paired_difference,
    search_table,
    selected_line,
)
from disco_pipelines.experiments.hand.data import DataSettings
from disco_pipelines.experiments.hand.experiment import (
    ADAPTIVE,
    BASE,
    CGAN,
    CGAN_FIXED,
    DISCO,
    EQUAL_TIME,
    GAMMA,
    GAUSSIAN,
    LABEL_FREE,
    LEVELS,
    MODERN,
    TASK,
)
from disco_pipelines.experiments.hand.extras import (
    LOCATOR,
    POINTWISE,
    RANDOM_POSES,
    RULES,
    VISIBILITY,
    WIDENING,
    real_frame_of,
)

PROB_LOSS = Metric("prob_loss", "ProbLoss (mm)")
_POINT_METRICS = (
    Metric("mejee", "MeJEE (mm)"),
    Metric("majee", "MaJEE (mm)"),
    Metric("ff80", "FF (80 mm)", decimals=3, sem_decimals=None, best=max),
)
_SPREAD = Metric("spread", "Spread (mm)", sem_decimals=None, best=None)

# As Bouchacourt, Kumar and Nowozin (2016) print them.
_TENTH = Within(share=0.1)
_POINTS = {"mejee": _TENTH, "majee": _TENTH, "ff80": Within(points=3)}
_ALL = {"prob_loss": _TENTH, **_POINTS}

TABLE_2 = Published(
    "DISCO Nets, Table 2",
    _ALL,
    {
        "base_sigma1": "BASE | β=1, σ=1 | 103.8 ± 0.627 | 25.2 ± 0.152 | 52.7 ± 0.290 | 86.040",
        "base_sigma5": "BASE | β=1, σ=5 | 99.3 ± 0.620 | 25.5 ± 0.151 | 52.9 ± 0.289 | 85.773",
        "base_sigma10": "BASE | β=1, σ=10 | 96.3 ± 0.612 | 25.7 ± 0.149 | 53.2 ± 0.288 | 85.664",
        "disco_gamma0": "DISCO | β=1, γ=0 | 92.9 ± 0.533 | 21.6 ± 0.128 | 46.0 ± 0.251 | 92.971",
        "disco_gamma0.25": (
            "DISCO | β=1, γ=0.25 | 89.9 ± 0.510 | 21.2 ± 0.122 | 46.4 ± 0.252 | 93.262"
        ),
        "disco_gamma0.5": (
            "DISCO | β=1, γ=0.5 | 83.8 ± 0.503 | 20.9 ± 0.124 | 45.1 ± 0.246 | 94.438"
        ),
    },
)
TABLE_3 = Published(
    "DISCO Nets, Table 3",
    _ALL,
    {
        "cgan": "cGAN | | 442.7 ± 0.513 | 109.8 ± 0.128 | 201.4 ± 0.320 | 0.000",
        "cgan_init_fixed": (
            "cGAN | init, fixed | 128.9 ± 0.480 | 31.8 ± 0.117 | 64.3 ± 0.230 | 78.454"
        ),
    },
)
TABLE_4_OTHERS = Published(
    "DISCO Nets, Table 4: other methods",
    dict.fromkeys(_POINTS, Within()),
    {
        "nyu_prior": "NYU-Prior | | 20.7 ± 0.150 | 44.8 ± 0.289 | 91.190",
        "nyu_prior_refined": "NYU-Prior-Refined | | 19.7 ± 0.157 | 44.7 ± 0.327 | 88.148",
        "nyu_init": "NYU-Init | | 27.4 ± 0.152 | 55.4 ± 0.265 | 86.537",
        "nyu_feedback": "NYU-Feedback | | 16.0 ± 0.096 | 36.1 ± 0.208 | 97.334",
    },
    examples=8252,
)
TABLE_4_DISCO = Published(
    "DISCO Nets, Table 4: DISCO",
    _POINTS,
    {REFIT: "DISCO | β=1, γ=0.5 | 20.7 ± 0.121 | 45.1 ± 0.246 | 93.250"},
    examples=8252,
)

_LABELS = {
    MODERN: ("DISCO", "modern"),
    GAUSSIAN: ("Gaussian", "modern"),
    LABEL_FREE: ("DISCO", "label-free"),
    EQUAL_TIME: ("DISCO", "equal time"),
    TASK: ("DISCO", "task loss"),
    CGAN: ("cGAN", ""),
    CGAN_FIXED: ("cGAN", "init, fixed"),
}

_COLLAPSE = 0.1
"""The ratio of spread to distance below which a model has collapsed. Calibrated ones have 1."""

_MAX_SUBJECTS = 12
_BEYOND = (LABEL_FREE, EQUAL_TIME, GAUSSIAN, MODERN)
_METRICS = (PROB_LOSS, *_POINT_METRICS)


def data_settings(results: Results) -> DataSettings:
    return DataSettings.model_validate_json(json.dumps(results.sweep.settings["data"]))


def _paper_rows(results: Results) -> list[str]:
    """Returns the names of the rows of the paper's Table 2."""
    return [row.name for row in results.sweep.of_kind(BASE, GAMMA)]


def lines(results: Results, names: Iterable[str]) -> list[Line]:
    """Returns a labelled line for each of these rows that the run has."""
    found = []
    for row in filter(None, map(results.sweep.row, names)):
        if row.name in _LABELS:
            label, subscript = _LABELS[row.name]
        else:
            settings = row.settings or results.trial(row.trials[0]).identity.settings
            label = "Refit DISCO" if row.name == REFIT else "DISCO"
            subscript = f"β={number(settings['beta'])}, γ={number(settings['gamma'])}"
            if row.kind == BASE:
                label = "BASE"
                subscript = f"β={number(settings['beta'])}, σ={number(row.scoring['sigma'])}"
        found.append(selected_line(results, row, label, subscript))
    return found


def trained_lines(results: Results, names: Iterable[str]) -> list[Line]:
    """Returns the `lines` of those rows that have not failed."""
    return [line for line in lines(results, names) if line.cells]


def centre_of(results: Results, line: Line) -> str:
    """Returns where the cubes behind a line were centred."""
    settings = results.trial(line.trial).identity.settings if line.trial else {}
    return settings.get("centre", results.sweep.dataset.conditions["centre"])


def _blocks(results: Results, shown: Sequence[Line], title: str = "") -> list[Block]:
    """Groups lines by their cubes' centre, so that those which a label helps stand apart."""
    dataset, by_centre = results.sweep.dataset, dict[str, list[Line]]()
    for line in shown:
        by_centre.setdefault(centre_of(results, line), []).append(line)
    return [
        Block(title or dataset.description, dataset.kind, alike, {"centre": centre})
        for centre, alike in by_centre.items()
    ]


def published_lines(results: Results) -> list[Line]:
    """Returns Table 4's lines: computed from released predictions if at hand, or else quoted."""
    found = []
    for line in map(TABLE_4_OTHERS.line, TABLE_4_OTHERS.rows):
        computed = results.shown(line.name)
        found.append(replace(line, cells=computed.cells(), quoted=False) if computed else line)
    return [*found, TABLE_4_DISCO.line(REFIT, "disco_paper")]


def tabulate(results: Results) -> list[Table]:
    adaptive = results.sweep.row(ADAPTIVE)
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
    for line in lines(results, (name for name in _paper_rows(results) if name != DISCO)):
        if gap := paired_difference(results, DISCO, line.name, PROB_LOSS.name):
            notes.append(f"ProbLoss, paired: γ=0.5 minus {line.title} is {describe_gap(gap, 1)}.")
    cells = {line.name: line.cells["prob_loss"] for line in beyond if line.cells}
    means = {name: cell.mean for name, cell in cells.items() if not cell.failed}
    if means.keys() >= {MODERN, EQUAL_TIME}:
        share = means[MODERN] / means[EQUAL_TIME]
        notes.append(
            f"Over the seeds, the modern recipe has {share:.0%} of the ProbLoss of its baseline, "
            "the paper's recipe at γ=0.5. training_time.png shows how long each took."
        )
    if means.keys() >= {MODERN, GAUSSIAN}:
        notes += [
            "The modern rows' point metrics are of the best decision, and the other rows' of MEU.",
            "The modern rows are two heads of one network. Over its seeds, DISCO's ProbLoss minus "
            f"the Gaussian's is {means[MODERN] - means[GAUSSIAN]:+.2f}.",
        ]
    if locator := results.shown(LOCATOR):
        error = locator.cells()["error"].mean
        notes.append(f"The label-free centre is {error:.1f} mm from the joints' mean, on average.")
    return Table(
        "hand",
        "Hand pose: test metrics ± standard error (the paper's Table 2)",
        _METRICS,
        [
            *_blocks(results, lines(results, _paper_rows(results))),
            *_blocks(results, beyond, "Beyond the paper, on the same frames"),
        ],
        notes,
        over_seeds=PROB_LOSS,
        headline=True,
        featured=[
            min(rows, key=lambda row: row.loss or math.inf).name
            for rows in map(results.sweep.of_kind, (GAMMA, BASE))
            if rows
        ],
    )


def _cgan(results: Results) -> Table:
    chance = results.examples(RANDOM_POSES).cells()["prob_loss"].mean

    def diagnosed(line: Line) -> Line:
        if not line.cells:
            return line
        notes, ratio = [line.note], line.cells["spread"].mean / line.cells["distance"].mean
        if ratio < _COLLAPSE:
            notes.append(f"collapsed, with a spread of {ratio:.1%} of its distance from the truth")
        if line.cells["prob_loss"].mean >= chance:
            notes.append("no better than random training poses, which ignore the image")
        return replace(line, note="; ".join(filter(None, notes)))

    cgans = list(map(diagnosed, lines(results, (CGAN, CGAN_FIXED))))
    return Table(
        "hand_cgan",
        "Conditional GANs: test metrics ± standard error (the paper's Table 3)",
        (*_METRICS, _SPREAD),
        _blocks(results, cgans + lines(results, [DISCO] if cgans else [])),
        notes=(
            "In init, fixed, both players keep a DISCO Net's convolutions, whose steps count.",
            "The spread is the mean distance between two samples of a frame.",
        ),
        over_seeds=PROB_LOSS,
        headline=True,
    )


def _reference(results: Results) -> Table:
    published = published_lines(results)
    on_nyu = Block(
        "Published methods on NYU's test set", "original", published, {"centre": "as published"}
    )
    refit = lines(results, [REFIT]) or [
        Line(REFIT, "DISCO", note="all of its trials failed, so none was refitted")
    ]
    real = [
        Line(name, line.label, line.subscript, results.examples(name).cells(), trial=line.trial)
        for line in lines(results, (REFIT, MODERN))
        if results.examples_path(name := real_frame_of(line.name)).exists()
    ]
    title = "Models that were trained on rendered depth, on NYU's real test frame 1"
    return Table(
        "hand_reference",
        "Hand pose beside published methods, ± standard error (the paper's Table 4)",
        _POINT_METRICS,
        [
            on_nyu,
            *_blocks(results, refit),
            *(replace(block, data="substitute") for block in _blocks(results, real, title)),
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
        """Returns a row's lines under MEU and the best decision, one of which is its own."""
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
    for line in trained_lines(results, [DISCO]):
        shown += with_best(line)
        shown += [variant(line, f"{line.name}_{rule}", label) for rule, label in RULES.items()]
    if bases := trained_lines(results, (row.name for row in results.sweep.of_kind(BASE))):
        shown += [replace(bases[0], label="MEU of BASE"), variant(bases[0], POINTWISE, "Pointwise")]
    for line in trained_lines(results, [MODERN]):
        shown += with_best(line)
    return Table(
        "hand_decisions",
        "One pose from many samples: test metrics ± standard error",
        _POINT_METRICS,
        _blocks(results, shown),
        notes=(
            "Each row that follows an MEU row is the same trial under another rule.",
            "MEU picks the sample with the least expected loss, and the best decision any pose.",
        ),
    )


def _subjects(results: Results) -> Table:
    data, found = data_settings(results), []
    trained = trained_lines(results, (*_paper_rows(results), *_BEYOND))
    subjects = {}
    if trained:
        subjects = _frames_by_subject(data, results.examples(trained[0].name, trained[0].trial))
    for subject, (title, own) in enumerate(list(subjects.items())[:_MAX_SUBJECTS], start=1):
        shown = [
            Line(
                f"{line.name}_subject{subject}",
                line.label,
                line.subscript,
                mean_cells([_of_subject(seed, own) for seed in results.shown_seeds(line.name)]),
                trial=line.trial,
            )
            for line in trained
            if own.any()
        ]
        found += _blocks(results, shown, f"{title}: {own.sum():,} frames")
    caption = f"Test metrics by {'video' if data.has_videos else 'subject'}, ± standard error"
    notes = [f"These are the first of {len(subjects):,}."] if len(subjects) > _MAX_SUBJECTS else []
    return Table("hand_subjects", caption, _METRICS, found, notes)


def _frames_by_subject(data: DataSettings, test: Examples) -> dict[str, NDArray]:
    """Returns a mask of the test frames of each video, each size of generated hand, or person."""
    if data.has_videos:
        videos = np.array([str(PurePosixPath(name).parent) for name in test.ids])
        return {f"The video {video}": videos == video for video in dict.fromkeys(videos)}
    if data.source == "kinematic":
        poses = test.columns["truth"]
        lengths = np.linalg.norm(poses[:, -3:] - poses[:, -6:-3], axis=-1)
        larger = lengths > np.median(lengths)
        return {"The larger generated hands": larger, "The smaller generated hands": ~larger}
    second = np.array([int(name.partition("/")[2]) for name in test.ids]) > FIRST_SUBJECT_FRAMES
    return {"NYU's test subject 1": ~second, "NYU's test subject 2": second}


def _of_subject(examples: Examples, own: NDArray) -> Examples:
    """Selects one subject's frames. Its error bar is over stretches of them, and not videos."""
    columns = {name: values for name, values in examples.columns.items() if name != BLOCK}
    return replace(examples, columns=columns).take(own)


def _occlusion(results: Results) -> list[Table]:
    shown, notes = [], []
    for line in lines(results, (DISCO, MODERN)):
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
        _blocks(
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
    names = (*_paper_rows(results), CGAN, CGAN_FIXED, *_BEYOND)
    palm = [] if data_settings(results).has_videos else ["The intervals leave out the palm."]
    return Table(
        "hand_calibration",
        "Calibration: per cent of the labels' coordinates in central intervals, ± standard error",
        (*coverages.values(), _SPREAD, replace(_SPREAD, name="distance", title="Distance (mm)")),
        _blocks(results, lines(results, names)),
        notes=(
            *palm,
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
    losses = dict.fromkeys((DISCO, LABEL_FREE), "the Euclidean loss")
    losses[TASK] = "the weighted loss"
    shown = [
        replace(line, label=f"Trained with {losses[line.name]}", subscript="")
        for line in lines(results, losses if results.sweep.row(TASK) else ())
    ]
    weighted = Metric("task_loss", "Weighted task (mm)")
    return Table(
        "hand_task",
        "Training loss against task loss: the energy score ± standard error",
        (replace(PROB_LOSS, title="Euclidean task (mm)"), weighted),
        _blocks(results, shown),
        notes=(
            f"The weights are {', '.join(f'{name} {value:g}' for name, value in weights.items())}.",
            "Each row is selected on validation by its own loss.",
        ),
        over_seeds=weighted,
    )
