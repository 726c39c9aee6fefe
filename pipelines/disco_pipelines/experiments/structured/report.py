"""The labels, metrics and blocks that the structured experiments' tables share."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from disco_pipelines.api import (
    REFIT,
    Block,
    Columns,
    Metric,
    Results,
    Table,
    describe_gap,
    paired_difference,
    selected_line,
)
from disco_pipelines.experiments.structured.settings import (
    DISCO,
    GRAPH,
    INDEPENDENT,
    JOINT,
    LONGER,
    NO_NOISE,
    PIECEWISE,
    UNARY,
)

SOURCE = "Deep Structured Models, slides"
"""Ashuha's slides (2016) on Chen et al. and on Schwing and Urtasun: the source of all claims."""
PROB_LOSS = Metric("prob_loss", "ProbLoss", decimals=3)
CONVERGED = Metric("converged", "Converged (%)", sem_decimals=None, best=None)
LABELS = {
    UNARY: "Unary only",
    LONGER: "Unary only, as many steps as joint",
    PIECEWISE: "Piecewise",
    JOINT: "Joint, pre-trained",
}
REGIMES = {
    "unary": "unary only",
    LONGER: "unary only, as many steps as joint",
    "piecewise": "piecewise",
    "joint": "joint",
    "joint_pretrained": "joint, pre-trained",
}
_SCORE = Metric("kernel_score", "Kernel score", decimals=3)
_WHOLE = {
    INDEPENDENT: "Independent labels",
    GRAPH: "Graphical model",
    NO_NOISE: "DISCO's head, without noise",
    DISCO: "DISCO",
}


def recompute_map(columns: Columns) -> Columns:
    """Computes the accuracy of the mode again from the stored labels, for the audit."""
    if "map" not in columns:
        return {}
    wrong = (columns["map"] != columns["truth"]) & (columns["truth"] >= 0)
    return {"map_accuracy": 100 * ~wrong.any(1)}


def blocks(results: Results, labels: Mapping[str, str]) -> list[Block]:
    """Returns a block of the labelled rows, and one for any refit, which has seen more data."""
    sweep, dataset = results.sweep, results.sweep.dataset
    rows = filter(None, map(sweep.row, labels))
    lines = [selected_line(results, row, labels[row.name]) for row in rows]
    found = [Block(dataset.description, dataset.kind, lines, dataset.conditions)]
    if refit := sweep.row(REFIT):
        line = selected_line(results, refit, labels[str(sweep.refit_of)])
        title = "The best joint setting, trained again with the validation data"
        found.append(Block(title, dataset.kind, [line], dataset.conditions))
    return found


def comparisons(
    results: Results, labels: Mapping[str, str], pairs: Iterable[Sequence[str]], metric: Metric
) -> list[str]:
    """Returns a note on the paired difference of each two rows that have results."""
    return [
        f"{metric.title}, paired: ({labels[first]}) minus ({labels[second]}) is "
        f"{describe_gap(gap, max(2, metric.decimals))}."
        for first, second in pairs
        if (gap := paired_difference(results, first, second, metric.name))
    ]


def with_whole_outputs(table: Table, results: Results) -> Table:
    """Adds the block of the rows that compare whole outputs, if there are any."""
    if not (rows := results.sweep.of_kind(*_WHOLE)):
        return table
    dataset = results.sweep.dataset
    title = "Whole outputs, from the same network and steps. Each row seeks its likeliest one."
    lines = [selected_line(results, row, _WHOLE[row.name]) for row in rows]
    notes = comparisons(results, _WHOLE, [(DISCO, NO_NOISE), (DISCO, GRAPH)], _SCORE)
    return replace(
        table,
        metrics=[*table.metrics, _SCORE],
        blocks=[*table.blocks, Block(title, dataset.kind, lines, dataset.conditions)],
        notes=[*table.notes, *notes],
    )
