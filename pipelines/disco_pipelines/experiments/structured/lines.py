"""The parts that the tables of all structured experiments have."""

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
from disco_pipelines.experiments.structured.settings import JOINT, LONGER, PIECEWISE, UNARY
from disco_pipelines.experiments.structured.whole.rows import CONTROL, DISCO, GRAPH, INDEPENDENT

SLIDES = "Deep Structured Models, slides"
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
    CONTROL: "DISCO's head, without noise",
    DISCO: "DISCO",
}


def recompute_map(columns: Columns) -> Columns:
    if "map" not in columns:
        return {}
    wrong = (columns["map"] != columns["truth"]) & (columns["truth"] >= 0)
    return {"map_accuracy": 100 * ~wrong.any(1)}


def blocks(results: Results, labels: Mapping[str, str]) -> list[Block]:
    """The labelled rows, and apart from them the refit, which has seen more data."""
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
    return [
        f"{metric.title}, paired: ({labels[first]}) minus ({labels[second]}) is "
        f"{describe_gap(gap, max(2, metric.decimals))}."
        for first, second in pairs
        if (gap := paired_difference(results, first, second, metric.name))
    ]


def with_whole_outputs(table: Table, results: Results) -> Table:
    if not (rows := results.sweep.of_kind(*_WHOLE)):
        return table
    dataset = results.sweep.dataset
    title = "Whole outputs, from the same network and steps. Each row seeks its likeliest one."
    lines = [selected_line(results, row, _WHOLE[row.name]) for row in rows]
    notes = comparisons(results, _WHOLE, [(DISCO, CONTROL), (DISCO, GRAPH)], _SCORE)
    return replace(
        table,
        metrics=[*table.metrics, _SCORE],
        blocks=[*table.blocks, Block(title, dataset.kind, lines, dataset.conditions)],
        notes=[*table.notes, *notes],
    )
