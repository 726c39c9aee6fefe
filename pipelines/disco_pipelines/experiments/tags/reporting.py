"""What the slides assert of image tagging."""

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
from disco_pipelines.experiments.structured.settings import JOINT, LONGER, PIECEWISE
from disco_pipelines.experiments.tags.data import GALLERY
from disco_pipelines.experiments.tags.figures import draw
from disco_pipelines.experiments.tags.published import ERRORS, NINE_PAIRS, NINE_TAGS
from disco_pipelines.experiments.tags.scoring import PAIRS
from disco_pipelines.experiments.tags.tables import tabulate

_CLEAR, _AGREEING = 0.1, 0.9


def recompute(columns: Columns) -> Columns:
    if "predicted" not in columns:
        return {}
    wrong = columns["predicted"] != columns["truth"]
    return {"tag_error": 100 * wrong.mean(1), **recompute_map(columns)}


def _signs(results: Results) -> Finding:
    if not (pairs := results.shown(PAIRS)) or not set(NINE_TAGS) <= set(pairs.ids):
        raise NotRunError("No joint model here has the nine published tags.")
    nine = [pairs.ids.index(name) for name in NINE_TAGS]
    learnt, clear = (
        pairs.columns["coupling"][np.ix_(nine, nine)],
        np.triu(abs(NINE_PAIRS) >= _CLEAR),
    )
    agree = np.sign(learnt[clear]) == np.sign(NINE_PAIRS[clear])
    share = float(agree.mean())
    effect = Effect("Signs that agree, in %", 100 * share, above=100 * _AGREEING)
    return Finding(share >= _AGREEING, f"{agree.sum()} of {agree.size} agree.", effects=[effect])


REPORTING = Reporting(
    tabulate,
    draw,
    recompute,
    published=[ERRORS],
    claims=(
        Claim(
            "pairs_help",
            SLIDES,
            "Piecewise pairs beat the network alone, at equal steps.",
            Gap("tag_error", [(PIECEWISE, LONGER)]),
        ),
        Claim(
            "joint_helps",
            SLIDES,
            "Joint learning beats piecewise.",
            Gap("tag_error", [(JOINT, PIECEWISE)]),
        ),
        Claim(
            "signs",
            SLIDES,
            "The learnt pairs have the signs of the published matrix.",
            Measured(
                f"{_AGREEING:.0%} of its entries of size {_CLEAR} or more have the same sign. "
                "Its scale is not stated, so sizes are not compared.",
                _signs,
            ),
        ),
    ),
    departures=[
        "The slides predict the set with the highest score. The error per tag here is that of each "
        "tag's likeliest label, which minimises it; the column of whole sets follows the slides.",
        "The network's scores are scaled by 38 under convex counting numbers, so that pair scores "
        "of zero change nothing.",
        "The splits, the optimiser's settings and the control of equal steps are ours.",
    ],
    restricted=(GALLERY, "predictions"),
)
