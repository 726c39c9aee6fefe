"""The table `labels`, and what the audit recomputes."""

from dataclasses import replace

from disco.datasets.multilabel import SETS
from disco_pipelines.api import (
    Block,
    Columns,
    Line,
    Metric,
    Reporting,
    Results,
    Table,
    describe_gap,
    mean_cells,
    paired_difference,
    selected_line,
)
from disco_pipelines.experiments.labels.experiment import DISCO, INDEPENDENT

_SCORE, _KERNEL = Metric("prob_loss", "Energy score", 3), Metric("kernel_score", "Kernel score", 3)
_RIGHT = Metric("set_accuracy", "Sets right (%)", 1, 1, best=max)
_LABELS = {INDEPENDENT: "Independent labels", DISCO: "DISCO"}


def tabulate(results: Results) -> list[Table]:
    sweep, blocks, notes = results.sweep, [], []
    sets = sweep.settings["data"]["sets"]
    for name in sets:
        lines = [_line(results, name, kind) for kind in _LABELS]
        blocks.append(Block(f"{name}: {SETS[name].labels} labels", sweep.dataset.kind, lines))
        if gap := paired_difference(results, lines[1].name, lines[0].name, _SCORE.name):
            notes.append(f"On {name}, DISCO's score minus the other's is {describe_gap(gap, 3)}.")
    notes.append(
        "The independent labels come from DISCO's trials, and each is drawn alone. The energy "
        "score's distance is the root of the number of wrong labels. Each row selects its own "
        "trial, and predicts its likeliest set."
    )
    table = Table(
        sweep.experiment,
        "Multi-label tables: test scores ± standard error",
        [_SCORE, _KERNEL, _RIGHT],
        blocks,
        notes=notes,
        over_seeds=_SCORE,
        headline=True,
        featured=[f"{name}_{kind}" for name in sets[:1] for kind in (DISCO, INDEPENDENT)],
    )
    return [table]


def recompute(columns: Columns) -> Columns:
    if "predicted" not in columns:
        return {}
    right = (columns["predicted"] == columns["truth"]).all(1)
    return {"set_accuracy": 100 * right * columns["weight_set_accuracy"]}


def _line(results: Results, name: str, kind: str) -> Line:
    """Makes a line whose cells count the examples of its own set alone."""
    row = results.sweep.row(f"{name}_{kind}")
    assert row
    line = selected_line(results, row, _LABELS[kind], f"on {name}")
    if not (seeds := results.shown_seeds(row.name)):
        return line
    own = seeds[0].columns["weight_prob_loss"] > 0
    return replace(line, cells=mean_cells([seed.take(own) for seed in seeds]))


REPORTING = Reporting(tabulate, recompute=recompute)
