"""The table, the figures and the claims of `words` and `ocr`."""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from string import ascii_lowercase

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from disco_pipelines.api import (
    Claim,
    Columns,
    Drawn,
    Effect,
    Finding,
    Gap,
    Measured,
    Metric,
    NotRunError,
    Reporting,
    Results,
    SweepRow,
    Table,
    Trial,
)
from disco_pipelines.experiments.structured import report as shared
from disco_pipelines.experiments.structured.settings import LONGER, UNARY
from disco_pipelines.experiments.words.experiment import GALLERY

_MODEL = ("hidden_sizes", "order")
_BEST = "layers2_order2_joint"
_WORDS = Metric("word_accuracy", "Words (%)", sem_decimals=2, best=max)
_MAP = Metric("map_accuracy", "Words by MAP (%)", sem_decimals=2, best=max)
_CHARACTERS = Metric("char_accuracy", "Characters (%)", sem_decimals=2, best=max)
_ENDINGS = shared.REGIMES | {
    "joint_mlp": "joint, MLP pairs",
    "joint_hinge": "joint, hinge loss",
    "joint_algorithm1": "joint, Algorithm 1",
    "joint_longer": "joint, more epochs",
}


def row_labels(results: Results) -> dict[str, str]:
    return {row.name: _label(row) for row in results.sweep.of_kind(*_ENDINGS)}


def by_order(results: Results) -> list[str]:
    """Returns the names of the deepest network's rows, from no pairs to the highest order."""
    if not results.sweep.rows:
        return []
    settings = results.sweep.settings
    layers = f"layers{max(map(len, settings['hidden_sizes']))}"
    regime = min(settings["regimes"])  # In the alphabet, the joint regimes come first.
    alone = results.sweep.row(f"{layers}_{LONGER}") or results.sweep.row(f"{layers}_{UNARY}")
    assert alone
    return [alone.name, *(f"{layers}_order{order}_{regime}" for order in settings["orders"])]


def tabulate(results: Results) -> list[Table]:
    sweep, labels, ordered = results.sweep, row_labels(results), by_order(results)
    notes = shared.comparisons(results, labels, zip(ordered[1:], ordered, strict=False), _WORDS)
    notes.append(
        "MAP takes the word with the highest score, as Chen et al. do. So do the hinge row and any "
        "whole outputs in all columns. Otherwise each letter takes its own likeliest label."
    )
    table = Table(
        sweep.experiment,
        f"Word recognition, {sweep.experiment}: test accuracy ± standard error",
        [_WORDS, _MAP, _CHARACTERS, shared.PROB_LOSS, shared.CONVERGED],
        shared.blocks(results, labels),
        notes=notes,
        over_seeds=_WORDS,
        headline=True,
        featured=ordered[-1:] + ordered[:1],
    )
    return [shared.with_whole_outputs(table, results)]


def _label(row: SweepRow) -> str:
    layers, order = len(row.settings["hidden_sizes"]), row.settings["order"]
    depth = {0: "Log-linear", 1: "1 layer"}.get(layers, f"{layers} layers")
    if not order:
        return f"{depth}, {_ENDINGS[row.kind]}"
    return f"{depth}, order {order}, {_ENDINGS[row.kind]}"


@dataclass(frozen=True)
class TimeComparison:
    """How long Algorithm 1 and blending take to reach the objective that Algorithm 1 ends with.

    Attributes:
        blended: The same model's trials with the same seed, and if possible with the same C.
    """

    algorithm1: Trial
    blended: list[Trial]

    @property
    def seed(self) -> int:
        return self.algorithm1.identity.settings["seed"]

    @property
    def goal(self) -> float:
        return self.algorithm1.epochs[-1]["validation"]["objective"]

    @property
    def algorithm1_seconds(self) -> float:
        return self._seconds_to_goal([self.algorithm1])

    @property
    def blended_seconds(self) -> float:
        return self._seconds_to_goal(self.blended)

    def _seconds_to_goal(self, trials: list[Trial]) -> float:
        times = [
            epoch["seconds"]
            for trial in trials
            for epoch in trial.epochs
            if epoch["validation"]["objective"] <= self.goal
        ]
        return min(times, default=math.inf)

    def __str__(self) -> str:
        goal = f"Algorithm 1 reaches its final {self.goal:.2f} in {self.algorithm1_seconds:.1f} s"
        if self.blended_seconds == math.inf:
            return f"{goal}, and blending never"
        return f"{goal}, and blending in {self.blended_seconds:.1f} s"


def time_comparisons(results: Results) -> list[TimeComparison]:
    """Returns one for each of Algorithm 1's seeds, with its selected trial first."""
    slow = next(iter(results.sweep.of_kind("joint_algorithm1")), None)
    if not slow or not slow.selected:
        return []
    joint = results.sweep.of_kind("joint", "joint_longer")
    rows = (row for row in joint if all(row.settings[key] == slow.settings[key] for key in _MODEL))
    trials = [results.trial(trial_id) for row in rows for trial_id in row.trials]
    found = []
    for own in map(results.trial, dict.fromkeys([slow.selected, *slow.seeds])):
        same_seed = [trial for trial in trials if not trial.error and _same(trial, own, "seed")]
        same_decay = [trial for trial in same_seed if _same(trial, own, "C")]
        if same_seed:  # Screening or Optuna may have given blending another C.
            found.append(TimeComparison(own, same_decay or same_seed))
    return found


def _same(one: Trial, other: Trial, key: str) -> bool:
    return one.identity.settings[key] == other.identity.settings[key]


def draw(results: Results) -> Drawn:
    if rows := [row for row in map(results.sweep.row, by_order(results)) if row and row.selected]:
        yield "predictions", _predictions_figure(results, rows)
    if found := time_comparisons(results):
        yield "blending", _blending_figure(results, found[0])


def _predictions_figure(results: Results, rows: Sequence[SweepRow]) -> Figure:
    labels = row_labels(results)
    gallery = results.examples(GALLERY)
    scored = [results.examples(row.name, row.selected) for row in rows]
    count, columns = len(gallery.ids), 2 + len(rows)
    figure = Figure(figsize=(1.2 + 2 * columns, 1 + 0.5 * count), layout="constrained")
    grid = figure.subplots(count, columns, squeeze=False, width_ratios=[1.6] + [1] * (columns - 1))
    for cells, name, images in zip(grid, gallery.ids, gallery.columns["images"], strict=True):
        at = scored[0].ids.index(name)
        truth = _spell(scored[0].columns["truth"][at])
        cells[0].imshow(np.hstack(images[: len(truth)]), cmap="gray", vmin=0, vmax=255)
        words = [truth, *(_spell(examples.columns["predicted"][at]) for examples in scored)]
        for axes, word in zip(cells[1:], words, strict=True):
            colour = "black" if word == truth else "tab:red"
            axes.text(0.5, 0.5, word, color=colour, family="monospace", ha="center", va="center")
    for axes in grid.flat:
        axes.set_axis_off()
    titles = ["Input", "Truth", *(labels[row.name] for row in rows)]
    for axes, title in zip(grid[0], titles, strict=True):
        axes.set_title(textwrap.fill(title, 24), fontsize=9)
    figure.suptitle(f"Test words; wrong ones in red (data: {gallery.data})")
    return figure


def _blending_figure(results: Results, found: TimeComparison) -> Figure:
    figure = Figure(figsize=(10, 4), layout="constrained")
    objective, error = figure.subplots(1, 2, sharex=True)
    for trial in (found.algorithm1, *found.blended):
        seconds = [epoch["seconds"] for epoch in trial.epochs]
        scores = [epoch["validation"] for epoch in trial.epochs]
        name = "Algorithm 1" if trial is found.algorithm1 else "Algorithm 2 (blended)"
        label = f"{name}, {len(seconds)} epochs"
        objective.plot(seconds, [means["objective"] for means in scores], ".-", label=label)
        error.plot(seconds, [100 - means["word_accuracy"] for means in scores], ".-")
    objective.axhline(found.goal, color="grey", linewidth=0.8, linestyle=":")
    objective.set(xlabel="Training time (s)", ylabel="Validation objective", xlim=0)
    error.set(xlabel="Training time (s)", ylabel="Validation word error (%)")
    objective.legend(frameon=False)
    figure.suptitle(f"{found} (data: {results.sweep.dataset.kind})")
    return figure


def _spell(labels: NDArray) -> str:
    return "".join(ascii_lowercase[label] for label in labels if label >= 0)


def recompute(columns: Columns) -> Columns:
    """Computes the accuracies again from the stored labels, for the audit."""
    if "predicted" not in columns:
        return {}
    letters = columns["truth"] >= 0
    right = (letters & (columns["predicted"] == columns["truth"])).sum(1)
    return {
        "word_accuracy": np.where(right == letters.sum(1), 100, 0),
        "char_accuracy": 100 * right / letters.sum(1),
        "weight_char_accuracy": letters.sum(1),
        **shared.recompute_map(columns),
    }


def _is_blending_faster(results: Results) -> Finding:
    if not (found := time_comparisons(results)):
        raise NotRunError("Algorithm 1 has no results.")
    gaps = {times.seed: times.blended_seconds - times.algorithm1_seconds for times in found}
    wins = sum(times.blended_seconds < times.algorithm1_seconds for times in found)
    agreed = len(found) > 1 and wins in (0, len(found))
    text = f"Blending is faster with {wins} of {len(found)} seed(s). With one, {found[0]}."
    name = "Seconds to Algorithm 1's final objective: blending − Algorithm 1, seed {}"
    effects = [Effect(name.format(seed), gap, below=0) for seed, gap in gaps.items()]
    return Finding(bool(wins) if agreed else None, text, effects=effects)


def _cheap_inference(results: Results) -> str:
    """Explains why blending may not be faster, or returns an empty string."""
    times = time_comparisons(results)[0]
    trials = [times.algorithm1, *times.blended]
    slow, *blended = (trial.training_seconds / trial.steps for trial in trials)
    if (ratio := slow / min(blended)) > 2:
        return ""
    return (
        f"On so small a graph a step of Algorithm 1 takes only {ratio:.1f} times as long as a "
        "blended one, which leaves blending little to save."
    )


def _objectives(results: Results, name: str) -> tuple[float, float]:
    """Returns the final objective of a row's selected trial, in training and on validation."""
    row = results.sweep.row(name)
    assert row
    last = results.trial(str(row.selected)).epochs[-1]
    return last["loss"], last["validation"]["objective"]


def _overfitting(ahead: str, behind: str, results: Results) -> str:
    """Says so if overfitting explains why a row is behind, or returns an empty string."""
    seen, unseen = _objectives(results, behind)
    rival_seen, rival = _objectives(results, ahead)
    if not (0 < 2 * seen < unseen and unseen - seen > rival - rival_seen):
        return ""
    return (
        f"Both rows overfit, {behind} the more: its objective rises from {seen:.2f} in training "
        f"to {unseen:.2f} on validation, and its rival's from {rival_seen:.2f} to {rival:.2f}."
    )


def _accuracy_claim(name: str, statement: str, *worse_and_better: tuple[str, str]) -> Claim:
    rule = Gap("map_accuracy", worse_and_better, higher_is_better=True)
    cause = partial(_overfitting, *worse_and_better[0]) if len(worse_and_better) == 1 else None
    return Claim(name, shared.SOURCE, statement, rule, cause)


REPORTING = Reporting(
    tabulate,
    draw,
    recompute,
    claims=(
        _accuracy_claim(
            "joint_helps", "Joint learning beats piecewise.", ("layers2_order2_piecewise", _BEST)
        ),
        _accuracy_claim("deeper", "Two layers beat one.", ("layers1_order2_joint", _BEST)),
        _accuracy_claim(
            "more_structured",
            "First order beats the network alone, and second order beats first.",
            ("layers2_unary_longer", "layers2_order1_joint"),
            ("layers2_order1_joint", _BEST),
        ),
        _accuracy_claim(
            "non_linear_pairs", "Non-linear pairs beat tables.", (_BEST, f"{_BEST}_mlp")
        ),
        Claim(
            "blending",
            shared.SOURCE,
            "Blending learns faster than Algorithm 1.",
            Measured(
                "It is the first to reach the validation objective that Algorithm 1 ends with, for "
                "each of two seeds or more. If they disagree, the claim is inconclusive.",
                _is_blending_faster,
            ),
            _cheap_inference,
        ),
    ),
    departures=(
        "The words of Chen et al. are not available. The 50 words are composed anew, and the OCR "
        "letters are another task.",
        "Their one-layer network is ReLU(U x), with an output for each letter. Ours have a "
        "linear output after their one or two ReLU layers, and so a layer more. They see "
        "standardised pixels, and all positions share them and each distance's pair scores.",
        "All seeds of a row that starts from the unary model start from its best seed. That "
        "favours them a little over a row from random weights, and narrows their spread.",
        "Chen et al. count each region's entropy once. A profile may choose Bethe's numbers.",
        "Under convex counting numbers the network's scores are scaled by one plus a letter's "
        "number of pairs, so that pair scores of zero change nothing.",
        "The message update that Ashuha's slides print is corrected. All sizes and optimiser "
        "settings are ours.",
    ),
    restricted=(GALLERY, "predictions"),
)
