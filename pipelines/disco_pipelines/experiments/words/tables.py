"""The table `words` or `ocr`."""

from disco_pipelines.api import Metric, Results, SweepRow, Table
from disco_pipelines.experiments.structured import lines
from disco_pipelines.experiments.structured.settings import LONGER, UNARY

_WORDS = Metric("word_accuracy", "Words (%)", sem_decimals=2, best=max)
_MAP = Metric("map_accuracy", "Words by MAP (%)", sem_decimals=2, best=max)
_CHARACTERS = Metric("char_accuracy", "Characters (%)", sem_decimals=2, best=max)
_ENDINGS = lines.REGIMES | {
    "joint_mlp": "joint, MLP pairs",
    "joint_hinge": "joint, hinge loss",
    "joint_algorithm1": "joint, Algorithm 1",
    "joint_longer": "joint, more epochs",
}


def row_labels(results: Results) -> dict[str, str]:
    return {row.name: _label(row) for row in results.sweep.of_kind(*_ENDINGS)}


def ladder(results: Results) -> list[str]:
    """The rows with the most layers, from no pairs to the highest order."""
    if not results.sweep.rows:
        return []
    settings = results.sweep.settings
    layers = f"layers{max(map(len, settings['hidden_sizes']))}"
    regime = min(settings["regimes"])  # Joint comes first.
    alone = results.sweep.row(f"{layers}_{LONGER}") or results.sweep.row(f"{layers}_{UNARY}")
    assert alone
    return [alone.name, *(f"{layers}_order{each}_{regime}" for each in settings["orders"])]


def tabulate(results: Results) -> list[Table]:
    sweep, labels, rungs = results.sweep, row_labels(results), ladder(results)
    notes = lines.comparisons(results, labels, zip(rungs[1:], rungs, strict=False), _WORDS)
    notes.append(
        "MAP takes the word with the highest score, as the slides do. So do the hinge row and any "
        "whole outputs in all columns. Otherwise each letter takes its own likeliest label."
    )
    table = Table(
        sweep.experiment,
        f"Word recognition, {sweep.experiment}: test accuracy ± standard error",
        [_WORDS, _MAP, _CHARACTERS, lines.PROB_LOSS, lines.CONVERGED],
        lines.blocks(results, labels),
        notes=notes,
        over_seeds=_WORDS,
        headline=True,
        featured=rungs[-1:] + rungs[:1],
    )
    return [lines.with_whole_outputs(table, results)]


def _label(row: SweepRow) -> str:
    layers, order = len(row.settings["hidden_sizes"]), row.settings["order"]
    depth = {0: "Log-linear", 1: "1 layer"}.get(layers, f"{layers} layers")
    return ", ".join([depth, *([f"order {order}"] if order else []), _ENDINGS[row.kind]])
