"""The table `words` or `ocr`."""

from disco_pipelines.api import Metric, Results, SweepRow, Table
from disco_pipelines.experiments.structured import lines

_WORDS = Metric("word_accuracy", "Words (%)", sem_decimals=2, best=max)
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
    return [f"{layers}_unary", *(f"{layers}_order{each}_{regime}" for each in settings["orders"])]


def tabulate(results: Results) -> list[Table]:
    sweep, labels, rungs = results.sweep, row_labels(results), ladder(results)
    notes = lines.comparisons(results, labels, zip(rungs[1:], rungs, strict=False), _WORDS)
    if sweep.of_kind("joint_hinge"):
        notes.append(
            "The hinge row predicts the likeliest word, and the others each likeliest letter. "
            "That alone favours it in whole words."
        )
    table = Table(
        sweep.experiment,
        f"Word recognition, {sweep.experiment}: test accuracy ± SEM over words",
        [_WORDS, _CHARACTERS, lines.PROB_LOSS, lines.CONVERGED],
        lines.blocks(results, labels),
        notes=notes,
        over_seeds=_WORDS,
        headline=True,
    )
    return [table]


def _label(row: SweepRow) -> str:
    layers, order = len(row.settings["hidden_sizes"]), row.settings["order"]
    depth = {0: "Log-linear", 1: "1 layer"}.get(layers, f"{layers} layers")
    return ", ".join([depth, *([f"order {order}"] if order else []), _ENDINGS[row.kind]])
