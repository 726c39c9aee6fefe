"""What the DISCO Nets paper prints and asserts of its toy mixture."""

from disco_pipelines.api import Claim, Gap, Published, Reporting, Within
from disco_pipelines.experiments.toy.tables import draw, tabulate

_SOURCE = "DISCO Nets, Table 1"
_A, _B = "trained_delta_a", "trained_delta_b"
_TABLE_1 = Published(
    _SOURCE,
    dict.fromkeys(("delta_a", "delta_b"), Within(share=0.1)),
    {
        _A: "Trained with Δ_A | | 11.6 ± 0.287 | 13.7 ± 0.331",
        _B: "Trained with Δ_B | | 12.1 ± 0.305 | 11.0 ± 0.257",
    },
)

REPORTING = Reporting(
    tabulate,
    draw,
    published=[_TABLE_1],
    claims=(
        Claim(
            "own_loss_a",
            _SOURCE,
            "Task A is best met by training with Δ_A.",
            Gap("delta_a", [(_A, _B)]),
        ),
        Claim(
            "own_loss_b",
            _SOURCE,
            "Task B is best met by training with Δ_B.",
            Gap("delta_b", [(_B, _A)]),
        ),
    ),
    departures=[
        "The paper does not give its mixture, sample counts or grid, so these are ours.",
        "The wrong loss costs about 1% on our mixture, and 4% and 25% on the paper's. "
        "Ours was not tuned to match.",
    ],
)
