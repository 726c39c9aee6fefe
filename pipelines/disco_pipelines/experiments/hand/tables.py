"""The paper's Tables 2 to 4, and the tables that look further into them."""

import math
from dataclasses import replace

from disco_pipelines.api import (
    REFIT,
    Block,
    Line,
    Metric,
    Results,
    Table,
    describe_gap,
    paired_difference,
    search_table,
)
from disco_pipelines.experiments.hand import grid
from disco_pipelines.experiments.hand.extras import BEST, POINTWISE, RULES, SUBJECTS, real_frame_of
from disco_pipelines.experiments.hand.lines import (
    POINT_METRICS,
    PROB_LOSS,
    SPREAD,
    block,
    lines,
    paper_rows,
    published_lines,
)
from disco_pipelines.experiments.hand.references import RANDOM_POSES
from disco_pipelines.experiments.hand.scoring import LEVELS

COLLAPSE = 0.1
"""The ratio of spread to distance below which a model has collapsed. Calibrated ones have 1."""

_BEYOND = (grid.EQUAL_TIME, grid.MODERN)
_METRICS = (PROB_LOSS, *POINT_METRICS)


def tabulate(results: Results) -> list[Table]:
    adaptive = results.sweep.row(grid.ADAPTIVE)
    tables = (_hand, _cgan, _reference, _decisions, _subjects, _calibration, _task)
    return [
        *(table(results) for table in tables),
        search_table("hand_search", results, adaptive, _METRICS),
    ]


def _hand(results: Results) -> Table:
    chance = results.examples(RANDOM_POSES).cells()["prob_loss"]
    beyond = lines(results, _BEYOND)
    notes = [
        "Each row is the one trial with the lowest ProbLoss on validation.",
        f"Random training poses have a ProbLoss of {chance.mean:.1f} ± {chance.sem:.3f}.",
    ]
    for line in lines(results, (name for name in paper_rows(results) if name != grid.DISCO)):
        if gap := paired_difference(results, grid.DISCO, line.name, PROB_LOSS.name):
            notes.append(f"ProbLoss, paired: γ=0.5 minus {line.title} is {describe_gap(gap, 1)}.")
    if len(means := [line.over_seeds["prob_loss"].mean for line in beyond if line.cells]) == 2:
        notes.append(
            f"Over the seeds, the modern recipe has {means[1] / means[0]:.0%} of the ProbLoss of "
            f"its control, the paper's recipe at γ=0.5. training_time.png shows how long each took."
        )
    return Table(
        "hand",
        "Hand pose: test metrics ± SEM over frames (the paper's Table 2)",
        _METRICS,
        [
            block(results, lines(results, paper_rows(results))),
            block(results, beyond, "Beyond the paper, on the same frames"),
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
        "Conditional GANs: test metrics ± SEM over frames (the paper's Table 3)",
        (*_METRICS, SPREAD),
        [block(results, cgans + lines(results, [grid.DISCO] if cgans else []))],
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
        "Hand pose beside published methods, ± SEM over frames (the paper's Table 4)",
        POINT_METRICS,
        [
            Block(
                "Published methods on NYU's test set",
                "original",
                published,
                {"centre": "as published"},
            ),
            block(results, refit),
            replace(block(results, real, title), data="substitute"),
        ],
        notes=(
            "Blocks come from different data or protocols: compare within a block.",
            "Quoted rows repeat the paper. Other published rows are computed from their authors' "
            "released predictions.",
            "The refit is the best DISCO trial on validation, trained again on the training and "
            "validation frames together.",
        ),
        headline=True,
    )


def _decisions(results: Results) -> Table:
    def variant(line: Line, name: str, label: str) -> Line:
        return Line(name, label, cells=results.examples(name).cells(), trial=line.trial)

    def with_best(line: Line) -> list[Line]:
        name, meu = f"{line.name}_{BEST}", replace(line, label="MEU of DISCO")
        return [meu, variant(line, name, "Best decision")] if results.shown(name) else [meu]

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
        "One pose from many samples: test metrics ± SEM over frames",
        POINT_METRICS,
        [block(results, shown)],
        notes=(
            "Each row that follows an MEU row is the same trial under another rule.",
            "MEU picks the sample with the least expected loss, and the best decision any pose.",
        ),
    )


def _subjects(results: Results) -> Table:
    subjects = results.examples(SUBJECTS).columns["subject"]
    generated = results.sweep.settings["data"]["source"] == "kinematic"
    titles = ("The larger generated hands", "The smaller generated hands")
    trained = [line for line in lines(results, (*paper_rows(results), *_BEYOND)) if line.cells]
    blocks = []
    for subject in sorted(set(subjects.tolist())):
        own = subjects == subject
        shown = [
            Line(
                f"{line.name}_subject{subject}",
                line.label,
                line.subscript,
                results.examples(line.name, line.trial).cells(own),
                trial=line.trial,
            )
            for line in trained
        ]
        title = titles[subject - 1] if generated else f"NYU's test subject {subject}"
        blocks.append(block(results, shown, f"{title}: {own.sum():,} frames"))
    return Table("hand_subjects", "Test metrics by subject, ± SEM over frames", _METRICS, blocks)


def _calibration(results: Results) -> Table:
    coverages = {
        level: Metric(f"coverage{level}", f"In {level}% interval", sem_decimals=2, best=None)
        for level in LEVELS
    }
    return Table(
        "hand_calibration",
        "Calibration: per cent of the labels' coordinates in central intervals, ± SEM over frames",
        (*coverages.values(), SPREAD, replace(SPREAD, name="distance", title="Distance (mm)")),
        [
            block(
                results,
                lines(results, (*paper_rows(results), grid.CGAN, grid.CGAN_FIXED, *_BEYOND)),
            )
        ],
        notes=(
            "The intervals leave out the palm.",
            "A calibrated model's samples are as far from each other (spread) as from the truth "
            "(distance).",
        ),
        over_seeds=coverages[80],
    )


def _task(results: Results) -> Table:
    weights = (results.sweep.settings["task"] or {}).get("weights", {})
    losses = {grid.DISCO: "the Euclidean loss", grid.TASK: "the weighted loss"} if weights else {}
    shown = [
        replace(line, label=f"Trained with {losses[line.name]}", subscript="")
        for line in lines(results, losses)
    ]
    weighted = Metric("task_loss", "Weighted task (mm)")
    return Table(
        "hand_task",
        "Training loss against task loss: the energy score ± SEM over test frames",
        (replace(PROB_LOSS, title="Euclidean task (mm)"), weighted),
        [block(results, shown)],
        notes=(
            f"The weights are {', '.join(f'{name} {each:g}' for name, each in weights.items())}.",
            "Each row is selected on validation by its own loss.",
        ),
        over_seeds=weighted,
    )
