"""The table `words` or `ocr`."""

import re
from pathlib import Path

from disco_pipelines.engine.records import REFIT
from disco_pipelines.evidence.results import Results
from disco_pipelines.evidence.table import Metric, Table
from disco_pipelines.experiments.structured import lines
from disco_pipelines.experiments.words.figures import draw_blending, draw_predictions

_WORDS = Metric("word_accuracy", "Words (%)", sem_decimals=2, best=max)
_CHARACTERS = Metric("char_accuracy", "Characters (%)", sem_decimals=2, best=max)
_ENDINGS = lines.REGIMES | {
    "joint_mlp": "joint, MLP pairs",
    "joint_hinge": "joint, hinge loss",
    "joint_algorithm1": "joint, Algorithm 1",
    "joint_longer": "joint, more epochs",
}


def tabulate(results: Results, figures: Path) -> list[Table]:
    sweep = results.sweep
    labels = {row.name: _label(row.name) for row in sweep.rows if row.name != REFIT}
    compared: list[tuple[str, str]] = []
    if labels:
        layers = f"layers{max(map(len, sweep.settings['hidden_sizes']))}"
        regime = min(sweep.settings["regimes"])  # Joint comes first.
        ladder = [f"{layers}_unary"]
        ladder += [f"{layers}_order{order}_{regime}" for order in sweep.settings["orders"]]
        compared = list(zip(ladder[1:], ladder, strict=False))
        draw_predictions(results, {name: labels[name] for name in ladder}, figures)
        draw_blending(results, f"{layers}_order{max(sweep.settings['orders'])}_joint", figures)
    notes = lines.comparisons(results, labels, compared, _WORDS)
    if any(name.endswith("hinge") for name in labels):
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


def _label(name: str) -> str:
    ((layers, order, ending),) = re.findall(r"layers(\d+)_(?:order(\d+)_)?(.*)", name)
    depth = {"0": "Log-linear", "1": "1 layer"}.get(layers, f"{layers} layers")
    return ", ".join([depth, *([f"order {order}"] if order else []), _ENDINGS[ending]])
