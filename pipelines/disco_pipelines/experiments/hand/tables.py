"""The tables `hand` and `hand_reference`: the paper's Tables 2 and 4."""

from pathlib import Path

from disco.hands.plots import plot_prediction
from disco_pipelines.engine.records import REFIT, SweepRow
from disco_pipelines.evidence.examples import Cell
from disco_pipelines.evidence.results import Results
from disco_pipelines.evidence.table import Block, Line, Metric, Table, selected_line
from disco_pipelines.experiments.hand.data import REAL_FRAME
from disco_pipelines.experiments.hand.grid import number
from disco_pipelines.experiments.hand.references import RANDOM_POSES

PROB_LOSS = Metric("prob_loss", "ProbLoss (mm)")
POINT_METRICS = (
    Metric("mejee", "MeJEE (mm)"),
    Metric("majee", "MaJEE (mm)"),
    Metric("ff80", "FF (80 mm)", decimals=3, sem_decimals=None, higher_is_better=True),
)

_TABLE_4 = {
    "nyu_prior": ("NYU-Prior", "", (20.7, 0.150), (44.8, 0.289), (91.190, None)),
    "nyu_prior_refined": ("NYU-Prior-Refined", "", (19.7, 0.157), (44.7, 0.327), (88.148, None)),
    "nyu_init": ("NYU-Init", "", (27.4, 0.152), (55.4, 0.265), (86.537, None)),
    "nyu_feedback": ("NYU-Feedback", "", (16.0, 0.096), (36.1, 0.208), (97.334, None)),
    "disco_paper": ("DISCO", "β=1, γ=0.5", (20.7, 0.121), (45.1, 0.246), (93.250, None)),
}
"""As Bouchacourt, Kumar and Nowozin (2016) print it."""
_TABLE_4_FRAMES = 8252


def tabulate(results: Results, figures: Path) -> list[Table]:
    return [_hand(results), _reference(results, figures)]


def _hand(results: Results) -> Table:
    dataset = results.sweep.dataset
    lines = [_line(results, row) for row in results.sweep.rows if row.name != REFIT]
    chance = results.examples(RANDOM_POSES).cells()["prob_loss"]
    return Table(
        "hand",
        "Hand pose: test metrics ± SEM over frames (the paper's Table 2)",
        (PROB_LOSS, *POINT_METRICS),
        [Block(dataset.description, dataset.kind, lines, dataset.conditions)],
        notes=(
            "Each row is the one trial with the lowest ProbLoss on validation. The last column is "
            "the test ProbLoss of its C, averaged over the seeds.",
            f"Random training poses have a ProbLoss of {chance.mean:.1f} ± {chance.sem:.3f}.",
        ),
        over_seeds=PROB_LOSS,
    )


def _reference(results: Results, figures: Path) -> Table:
    dataset = results.sweep.dataset
    published = [_published_line(results, name) for name in _TABLE_4]
    refit = next((_line(results, row) for row in results.sweep.rows if row.name == REFIT), None)
    refit = refit or Line(REFIT, "DISCO", note="all of its trials failed, so none was refitted")
    blocks = [
        Block(
            "Published methods on NYU's test set", "original", published, {"centre": "as published"}
        ),
        Block(dataset.description, dataset.kind, [refit], dataset.conditions),
    ]
    if results.examples_path(REAL_FRAME).exists():
        frame = results.examples(REAL_FRAME)
        line = Line(REAL_FRAME, refit.label, refit.subscript, frame.cells(), trial=refit.trial)
        title = "The same model, trained on rendered depth, on NYU's real test frame 1"
        blocks.append(Block(title, frame.data, [line], dataset.conditions))
        shown = {name: values[0] for name, values in frame.columns.items()}
        plot_prediction(
            shown["depth"],
            shown["cube"][:3],
            shown["cube"][3],
            truth=shown["truth"],
            samples=shown["samples"],
            prediction=shown["pose_mejee"],
            title=f"NYU's real test frame 1: MeJEE {shown['mejee']:.1f} mm\n"
            f"{refit.label} {refit.subscript}, trained on synthetic depth; "
            f"centre: {dataset.conditions['centre']}",
        ).savefig(figures / f"{REAL_FRAME}.png", dpi=150)
    return Table(
        "hand_reference",
        "Hand pose beside published methods, ± SEM over frames (the paper's Table 4)",
        POINT_METRICS,
        blocks,
        notes=(
            "Blocks come from different data or protocols: compare within a block.",
            "Quoted rows repeat the paper. Other published rows are computed from their authors' "
            "released predictions.",
            "The refit is the best DISCO trial on validation, trained again on the training and "
            "validation frames together.",
        ),
    )


def _line(results: Results, row: SweepRow) -> Line:
    settings = results.trial(row.trials[0]).identity.settings
    beta = f"β={number(settings['beta'])}"
    if not settings["network"]["noise_size"]:
        return selected_line(results, row, "BASE", f"{beta}, σ={number(row.scoring['sigma'])}")
    label = "Refit DISCO" if row.name == REFIT else "DISCO"
    return selected_line(results, row, label, f"{beta}, γ={number(settings['gamma'])}")


def _published_line(results: Results, name: str) -> Line:
    label, subscript, *printed = _TABLE_4[name]
    if results.examples_path(name).exists():
        return Line(name, label, subscript, results.examples(name).cells())
    cells = {
        metric.name: Cell(mean, sem, _TABLE_4_FRAMES)
        for metric, (mean, sem) in zip(POINT_METRICS, printed, strict=True)
    }
    return Line(name, label, subscript, cells, quoted=True)
