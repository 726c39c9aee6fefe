"""The table `tags`."""

from disco_pipelines.api import Block, Metric, Results, Table
from disco_pipelines.experiments.structured import lines
from disco_pipelines.experiments.structured.settings import JOINT, LONGER, UNARY
from disco_pipelines.experiments.tags.published import ERRORS

_ERROR = Metric("tag_error", "Error per tag (%)", decimals=2)
_SETS = Metric("map_accuracy", "Whole sets by MAP (%)", sem_decimals=2, best=max)


def tabulate(results: Results) -> list[Table]:
    quoted = [ERRORS.line(row, f"published_{row}") for row in ERRORS.rows]
    table = Table(
        results.sweep.experiment,
        "Image tagging: test error ± standard error",
        [_ERROR, _SETS, lines.PROB_LOSS, lines.CONVERGED],
        [
            *lines.blocks(results, lines.LABELS),
            Block("Published, with AlexNet", "original", quoted),
        ],
        notes=[
            *lines.comparisons(results, lines.LABELS, [(JOINT, UNARY), (JOINT, LONGER)], _ERROR),
            *lines.comparisons(results, lines.LABELS, [(JOINT, LONGER)], _SETS),
        ],
        over_seeds=_ERROR,
        headline=True,
        featured=[JOINT, LONGER],
    )
    return [lines.with_whole_outputs(table, results)]
