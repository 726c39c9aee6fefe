"""Tables 2 to 4, as Bouchacourt, Kumar and Nowozin (2016) print them."""

from disco_pipelines.api import REFIT, Published, Within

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
