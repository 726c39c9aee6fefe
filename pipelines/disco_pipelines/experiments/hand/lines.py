"""The metrics and the lines that the hand tables and figures share, ours and the paper's."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace

from disco_pipelines.api import (
    REFIT,
    Block,
    Line,
    Metric,
    Published,
    Results,
    Within,
    number,
    selected_line,
)
from disco_pipelines.experiments.hand import grid
from disco_pipelines.experiments.hand.data_settings import DataSettings

PROB_LOSS = Metric("prob_loss", "ProbLoss (mm)")
POINT_METRICS = (
    Metric("mejee", "MeJEE (mm)"),
    Metric("majee", "MaJEE (mm)"),
    Metric("ff80", "FF (80 mm)", decimals=3, sem_decimals=None, best=max),
)
SPREAD = Metric("spread", "Spread (mm)", sem_decimals=None, best=None)

# As Bouchacourt, Kumar and Nowozin (2016) print them.
_TENTH = Within(share=0.1)
_POINTS = {"mejee": _TENTH, "majee": _TENTH, "ff80": Within(points=3)}
_ALL = {"prob_loss": _TENTH, **_POINTS}

TABLE_2 = Published(
    "DISCO Nets, Table 2",
    _ALL,
    {
        "base_sigma1": "BASE | β=1, σ=1 | 103.8 ± 0.627 | 25.2 ± 0.152 | 52.7 ± 0.290 | 86.040",
        "base_sigma5": "BASE | β=1, σ=5 | 99.3 ± 0.620 | 25.5 ± 0.151 | 52.9 ± 0.289 | 85.773",
        "base_sigma10": "BASE | β=1, σ=10 | 96.3 ± 0.612 | 25.7 ± 0.149 | 53.2 ± 0.288 | 85.664",
        "disco_gamma0": "DISCO | β=1, γ=0 | 92.9 ± 0.533 | 21.6 ± 0.128 | 46.0 ± 0.251 | 92.971",
        "disco_gamma0.25": (
            "DISCO | β=1, γ=0.25 | 89.9 ± 0.510 | 21.2 ± 0.122 | 46.4 ± 0.252 | 93.262"
        ),
        "disco_gamma0.5": (
            "DISCO | β=1, γ=0.5 | 83.8 ± 0.503 | 20.9 ± 0.124 | 45.1 ± 0.246 | 94.438"
        ),
    },
)
TABLE_3 = Published(
    "DISCO Nets, Table 3",
    _ALL,
    {
        "cgan": "cGAN | | 442.7 ± 0.513 | 109.8 ± 0.128 | 201.4 ± 0.320 | 0.000",
        "cgan_init_fixed": (
            "cGAN | init, fixed | 128.9 ± 0.480 | 31.8 ± 0.117 | 64.3 ± 0.230 | 78.454"
        ),
    },
)
TABLE_4_OTHERS = Published(
    "DISCO Nets, Table 4: other methods",
    dict.fromkeys(_POINTS, Within()),
    {
        "nyu_prior": "NYU-Prior | | 20.7 ± 0.150 | 44.8 ± 0.289 | 91.190",
        "nyu_prior_refined": "NYU-Prior-Refined | | 19.7 ± 0.157 | 44.7 ± 0.327 | 88.148",
        "nyu_init": "NYU-Init | | 27.4 ± 0.152 | 55.4 ± 0.265 | 86.537",
        "nyu_feedback": "NYU-Feedback | | 16.0 ± 0.096 | 36.1 ± 0.208 | 97.334",
    },
    examples=8252,
)
TABLE_4_DISCO = Published(
    "DISCO Nets, Table 4: DISCO",
    _POINTS,
    {REFIT: "DISCO | β=1, γ=0.5 | 20.7 ± 0.121 | 45.1 ± 0.246 | 93.250"},
    examples=8252,
)

_LABELS = {
    grid.MODERN: ("DISCO", "modern"),
    grid.GAUSSIAN: ("Gaussian", "modern"),
    grid.LABEL_FREE: ("DISCO", "label-free"),
    grid.EQUAL_TIME: ("DISCO", "equal time"),
    grid.TASK: ("DISCO", "task loss"),
    grid.CGAN: ("cGAN", ""),
    grid.CGAN_FIXED: ("cGAN", "init, fixed"),
}


def data_settings(results: Results) -> DataSettings:
    return DataSettings.model_validate_json(json.dumps(results.sweep.settings["data"]))


def paper_rows(results: Results) -> list[str]:
    """The names of the rows of the paper's Table 2."""
    return [row.name for row in results.sweep.of_kind(grid.BASE, grid.GAMMA)]


def lines(results: Results, names: Iterable[str]) -> list[Line]:
    """A labelled line for each of these rows that the sweep has."""
    found = []
    for row in filter(None, map(results.sweep.row, names)):
        if row.name in _LABELS:
            label, subscript = _LABELS[row.name]
        else:
            settings = row.settings or results.trial(row.trials[0]).identity.settings
            label = "Refit DISCO" if row.name == REFIT else "DISCO"
            subscript = f"β={number(settings['beta'])}, γ={number(settings['gamma'])}"
            if row.kind == grid.BASE:
                label = "BASE"
                subscript = f"β={number(settings['beta'])}, σ={number(row.scoring['sigma'])}"
        found.append(selected_line(results, row, label, subscript))
    return found


def centre_of(results: Results, line: Line) -> str:
    """Where the cubes behind a line were centred."""
    settings = results.trial(line.trial).identity.settings if line.trial else {}
    return settings.get("centre", results.sweep.dataset.conditions["centre"])


def blocks(results: Results, shown: Sequence[Line], title: str = "") -> list[Block]:
    """Lines on the experiment's own data. Those that a label helps share no block with others."""
    dataset, by_centre = results.sweep.dataset, dict[str, list[Line]]()
    for line in shown:
        by_centre.setdefault(centre_of(results, line), []).append(line)
    return [
        Block(title or dataset.description, dataset.kind, alike, {"centre": centre})
        for centre, alike in by_centre.items()
    ]


def published_lines(results: Results) -> list[Line]:
    """Computed from the released predictions if these are at hand, and else quoted."""
    found = []
    for line in map(TABLE_4_OTHERS.line, TABLE_4_OTHERS.rows):
        computed = results.shown(line.name)
        found.append(replace(line, cells=computed.cells(), quoted=False) if computed else line)
    return [*found, TABLE_4_DISCO.line(REFIT, "disco_paper")]
