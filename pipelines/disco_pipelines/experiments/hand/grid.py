"""The rows that the block `hand` calls for."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from disco_pipelines.api import Row, number
from disco_pipelines.experiments.hand.cgan import CganTrial
from disco_pipelines.experiments.hand.modern import ModernTrial
from disco_pipelines.experiments.hand.scoring import HandScoring
from disco_pipelines.experiments.hand.settings import HandSettings

BASE, GAMMA, VARIANT = "base", "gamma", "variant"
"""The kinds of row: Table 2's BASE and DISCO, and other DISCO Nets. The cGANs have none."""

GAMMA_ZERO, DISCO = "disco_gamma0", "disco_gamma0.5"
CGAN, CGAN_FIXED, CGAN_START = "cgan", "cgan_init_fixed", "cgan_pretraining"
TASK, ADAPTIVE = "disco_task", "disco_adaptive"
MODERN, EQUAL_TIME = "disco_modern", "disco_equal_time"

_variant = partial(Row, kind=VARIANT, control=1)  # No claim compares these.


def rows(settings: HandSettings) -> list[Row]:
    paper = list(_paper_rows(settings))
    disco = [row.name for row in paper if row.kind == GAMMA]
    disco = [DISCO] if DISCO in disco else disco  # The paper's cGAN starts from this one.
    return [*_modern_rows(settings), *paper, *_other_rows(settings), *_cgan_rows(settings, disco)]


def _paper_rows(settings: HandSettings) -> Iterator[Row]:
    """For each β: BASE, trained once for all its σ, and DISCO at each γ."""
    grid = settings.grid
    for beta in grid.beta:
        suffix = "" if beta == 1 else f"_beta{number(beta)}"
        disco = settings.disco_trial().changed({"beta": beta})
        base = disco.changed(
            {"network.noise_size": 0, "network.noise_layer": "dense1", "gamma": 0.0, "samples": 1}
        )
        for sigma in grid.sigma:
            yield Row(
                f"base_sigma{number(sigma)}{suffix}",
                base.varied({"C": grid.C, "seed": grid.seed}),
                *_scorings(settings, sigma=sigma),
                model=f"base{suffix}",
                kind=BASE,
            )
        for gamma in grid.gamma:
            yield Row(
                f"disco_gamma{number(gamma)}{suffix}",
                disco.varied({"gamma": [gamma], "C": grid.C, "seed": grid.seed}),
                *_scorings(settings, task=settings.task and settings.task.weights),
                refit=True,
                kind=GAMMA,
            )


def _other_rows(settings: HandSettings) -> Iterator[Row]:
    grid, disco = settings.grid, settings.disco_trial()
    axes: dict[str, Any]
    if control := settings.modern and settings.modern.equal_time:
        axes = {"training.epochs": [control.epochs], "C": control.C, "seed": grid.seed}
        yield _variant(EQUAL_TIME, disco.varied(axes), *_scorings(settings))
    if task := settings.task:
        axes = {"weights": [task.weights.model_dump()], "C": task.C, "seed": grid.seed}
        scorings = _scorings(settings, task=task.weights)
        yield _variant(TASK, disco.varied(axes), *scorings, "task_loss")
    if adaptive := settings.adaptive:
        searched = "gamma" in adaptive.dimensions
        runs_away = searched and max(adaptive.extremes("gamma", disco)) > 0.5
        warning = "adaptive.space.gamma goes above ½, where the objective has no minimum"
        yield _variant(
            ADAPTIVE,
            [disco],
            *_scorings(settings),
            adaptive=adaptive,
            warning=warning if runs_away else "",
        )


def _cgan_rows(settings: HandSettings, disco: Sequence[str]) -> Iterator[Row]:
    if cgan := settings.cgan:
        template = CganTrial(
            training=replace(settings.training, optimiser="adam", momentum=0.5, schedule="cosine"),
            C=0,
            seed=0,
            network=settings.network,
            image_size=settings.data.size,
            samples=1,
            penalty=0,
        )
        axes = {
            "training.learning_rate": cgan.learning_rate,
            "penalty": cgan.penalty,
            "C": cgan.C,
            "seed": cgan.seed,
        }
        yield Row(CGAN, template.varied(axes), *_scorings(settings))
        if cgan.equal_steps and (half := settings.training.epochs // 2):
            first = settings.disco_trial().changed({"training.epochs": half})
            yield Row(CGAN_START, [first], *_scorings(settings))
            template = template.changed({"training.epochs": settings.training.epochs - half})
            disco = [CGAN_START]
        yield Row(CGAN_FIXED, template.varied(axes), *_scorings(settings), starts_from=disco)


def _modern_rows(settings: HandSettings) -> Iterator[Row]:
    """The modern recipe's row. Its trials take the longest, and so start first."""
    if modern := settings.modern:
        template = ModernTrial(
            training=modern.training,
            C=0,
            seed=0,
            network=modern.network,
            image_size=settings.data.size,
            augmentation=modern.augmentation,
            samples=modern.samples,
        )
        axes = {"C": modern.C, "seed": settings.grid.seed}
        yield _variant(MODERN, template.varied(axes), *_scorings(settings))


def _scorings(settings: HandSettings, **shared: Any) -> tuple[HandScoring, HandScoring]:
    counts = settings.samples
    return HandScoring(samples=counts.validation, **shared), HandScoring(
        samples=counts.test, **shared
    )
