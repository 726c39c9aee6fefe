"""What the slides assert of word recognition, for which they print no numbers."""

from functools import partial

import numpy as np

from disco_pipelines.api import (
    Claim,
    Columns,
    Effect,
    Finding,
    Gap,
    Measured,
    NotRunError,
    Reporting,
    Results,
)
from disco_pipelines.experiments.structured.lines import SLIDES, recompute_map
from disco_pipelines.experiments.words.figures import draw
from disco_pipelines.experiments.words.race import races
from disco_pipelines.experiments.words.scoring import GALLERY
from disco_pipelines.experiments.words.tables import tabulate

_BEST = "layers2_order2_joint"


def recompute(columns: Columns) -> Columns:
    if "predicted" not in columns:
        return {}
    letters = columns["truth"] >= 0
    right = (letters & (columns["predicted"] == columns["truth"])).sum(1)
    return {
        "word_accuracy": np.where(right == letters.sum(1), 100, 0),
        "char_accuracy": 100 * right / letters.sum(1),
        "weight_char_accuracy": letters.sum(1),
        **recompute_map(columns),
    }


def _blending(results: Results) -> Finding:
    if not (found := races(results)):
        raise NotRunError("Algorithm 1 has no results.")
    wins = sum(each.reached < each.seconds for each in found)
    agreed = len(found) > 1 and wins in (0, len(found))
    text = f"Blending is faster with {wins} of {len(found)} seed(s). With one, {found[0]}."
    name = "Seconds to Algorithm 1's final objective: blending − Algorithm 1, seed {}"
    effects = [
        Effect(name.format(each.seed), each.reached - each.seconds, below=0) for each in found
    ]
    return Finding(bool(wins) if agreed else None, text, effects=effects)


def _cheap_inference(results: Results) -> str:
    race = races(results)[0]
    slow, *blended = (each.training_seconds / each.steps for each in (race.slow, *race.blended))
    if (ratio := slow / min(blended)) > 2:
        return ""
    return (
        f"On so small a graph a step of Algorithm 1 takes only {ratio:.1f} times as long as a "
        "blended one, which leaves blending little to save."
    )


def _objectives(results: Results, name: str) -> tuple[float, float]:
    """On the training words and on validation, at the end of the row's selected trial."""
    row = results.sweep.row(name)
    assert row
    last = results.trial(str(row.selected)).epochs[-1]
    return last["loss"], last["validation"]["objective"]


def _overfitting(ahead: str, behind: str, results: Results) -> str:
    (seen, unseen), (rival_seen, rival) = (_objectives(results, each) for each in (behind, ahead))
    if not (0 < 2 * seen < unseen and unseen - seen > rival - rival_seen):
        return ""
    return (
        f"Both rows overfit, {behind} the more: its objective rises from {seen:.2f} in training "
        f"to {unseen:.2f} on validation, and its rival's from {rival_seen:.2f} to {rival:.2f}."
    )


def _rises(name: str, statement: str, *worse_and_better: tuple[str, str]) -> Claim:
    rule = Gap("map_accuracy", worse_and_better, higher_is_better=True)
    cause = partial(_overfitting, *worse_and_better[0]) if len(worse_and_better) == 1 else None
    return Claim(name, SLIDES, statement, rule, cause)


REPORTING = Reporting(
    tabulate,
    draw,
    recompute,
    claims=(
        _rises(
            "joint_helps", "Joint learning beats piecewise.", ("layers2_order2_piecewise", _BEST)
        ),
        _rises("deeper", "Two layers beat one.", ("layers1_order2_joint", _BEST)),
        _rises(
            "more_structured",
            "First order beats the network alone, and second order beats first.",
            ("layers2_unary_longer", "layers2_order1_joint"),
            ("layers2_order1_joint", _BEST),
        ),
        _rises("non_linear_pairs", "Non-linear pairs beat tables.", (_BEST, f"{_BEST}_mlp")),
        Claim(
            "blending",
            SLIDES,
            "Blending learns faster than Algorithm 1.",
            Measured(
                "It is the first to reach the validation objective that Algorithm 1 ends with, for "
                "each of two seeds or more. If they disagree, the claim is inconclusive.",
                _blending,
            ),
            _cheap_inference,
        ),
    ),
    departures=(
        "The slides' own words are not to be had. The 50 words are composed anew, and the OCR "
        "letters are another task.",
        "The slides' one-layer network is ReLU(U x), with an output for each letter. Ours have a "
        "linear output after their one or two ReLU layers, and so a layer more. They see "
        "standardised pixels, and all positions share them and each distance's pair scores.",
        "All seeds of a row that starts from the unary model start from its best seed. That "
        "favours them a little over a row from random weights, and narrows their spread.",
        "The slides count each region's entropy once. A profile may choose Bethe's numbers.",
        "Under convex counting numbers the network's scores are scaled by one plus a letter's "
        "number of pairs, so that pair scores of zero change nothing.",
        "The slides' message update is corrected. All sizes and optimiser settings are ours.",
    ),
    restricted=(GALLERY, "predictions"),
)
