"""The rows that the block `hand` calls for."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from disco.hands.voting import VotingArchitecture
from disco_pipelines.api import Axes, Row, number
from disco_pipelines.experiments.hand.cgan import CganTrial
from disco_pipelines.experiments.hand.model import HandTrial, JointWeights, finger_of
from disco_pipelines.experiments.hand.modern import ResidualTrial, VotingTrial
from disco_pipelines.experiments.hand.scoring import HandScoring, HandValidation
from disco_pipelines.experiments.hand.settings import HandSettings

BASE, GAMMA, VARIANT = "base", "gamma", "variant"
"""The kinds of row: Table 2's BASE and DISCO, and other DISCO Nets. The rivals have none."""

GAMMA_ZERO, DISCO = "disco_gamma0", "disco_gamma0.5"
CGAN, CGAN_FIXED, CGAN_START = "cgan", "cgan_init_fixed", "cgan_pretraining"
TASK, ADAPTIVE = "disco_task", "disco_adaptive"
MODERN, GAUSSIAN, EQUAL_TIME = "disco_modern", "gaussian_modern", "disco_equal_time"
LABEL_FREE = "disco_label_free"

_variant = partial(Row.of, kind=VARIANT, control=1)  # No claim compares these.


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
        disco = settings.trial().changed({"beta": beta, "centre": settings.data.papers_centre})
        base = disco.changed(
            {"network.noise_size": 0, "network.noise_layer": "dense1", "gamma": 0.0, "samples": 1}
        )
        for sigma in grid.sigma:
            yield Row.of(
                f"base_sigma{number(sigma)}{suffix}",
                base,
                grid,
                *_scorings(settings, sigma=sigma),
                model=f"base{suffix}",
                kind=BASE,
                best_seed=True,
            )
        for gamma in grid.gamma:
            yield Row.of(
                f"disco_gamma{number(gamma)}{suffix}",
                disco.changed({"gamma": gamma}),
                grid,
                *_scorings(settings, task=task_weights(settings)),
                refit=True,
                kind=GAMMA,
                best_seed=True,
            )


def _other_rows(settings: HandSettings) -> Iterator[Row]:
    seeds, disco = settings.grid.seed, settings.trial()
    if control := settings.modern and settings.modern.equal_time:
        longer = disco.changed({"training.epochs": control.epochs})
        axes = Axes(C=control.C, seed=control.seed or seeds)
        yield _variant(EQUAL_TIME, longer, axes, *_scorings(settings))
    if settings.task and (weights := task_weights(settings)):
        axes, scorings = Axes(C=settings.task.C, seed=seeds), _scorings(settings, task=weights)
        weighted = disco.changed({"weights": weights.model_dump()})
        yield _variant(TASK, weighted, axes, *scorings, criterion="task_loss")
        if settings.data.papers_centre == "labelled_palm":  # Its rival needs the same cubes.
            yield _variant(LABEL_FREE, disco, axes, *scorings)
    if adaptive := settings.adaptive:
        searched = "gamma" in adaptive.dimensions
        runs_away = searched and max(adaptive.extremes("gamma", disco)) > 0.5
        warning = "adaptive.space.gamma goes above ½, where the objective has no minimum"
        yield _variant(
            ADAPTIVE,
            _at_middle_decay(settings),
            adaptive,
            *_scorings(settings),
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
            centre=settings.data.papers_centre,
            samples=1,
            penalty=0,
        )
        rates = {"training.learning_rate": cgan.learning_rate}
        axes = Axes(**rates, penalty=cgan.penalty, C=cgan.C, seed=cgan.seed)
        yield Row.of(CGAN, template, axes, *_scorings(settings), best_seed=True)
        if cgan.equal_steps and (half := settings.training.epochs // 2):
            first = _at_middle_decay(settings).changed(
                {"training.epochs": half, "centre": template.centre}
            )
            yield Row.of(CGAN_START, first, Axes(), *_scorings(settings), control=1)
            template = template.changed({"training.epochs": settings.training.epochs - half})
            disco = [CGAN_START]
        yield Row.of(
            CGAN_FIXED, template, axes, *_scorings(settings), starts_from=disco, best_seed=True
        )


def _modern_rows(settings: HandSettings) -> Iterator[Row]:
    """The modern recipe's rows. Its trials take the longest, and so start first."""
    if not (modern := settings.modern):
        return
    axes = Axes(C=modern.C, seed=modern.seed or settings.grid.seed)
    shared: dict[str, Any] = {
        "training": modern.training,
        "C": 0,
        "seed": 0,
        "image_size": settings.data.size,
        "augmentation": modern.augmentation,
        "samples": modern.samples,
    }
    if not modern.voting:
        residual = ResidualTrial(network=modern.network, **shared)
        yield _variant(MODERN, residual, axes, *_scorings(settings))
        return
    network = VotingArchitecture(
        **asdict(modern.network), **modern.voting.model_dump(), mirror=modern.augmentation.mirror
    )
    voting = VotingTrial(network=network, **shared)
    # The last row of those that share trials draws their learning curve.
    for name, kind in ((GAUSSIAN, ""), (MODERN, VARIANT)):
        scorings = _scorings(settings, gaussian=name == GAUSSIAN, decision="best")
        yield Row.of(name, voting, axes, *scorings, model=MODERN, kind=kind, control=1)


def _at_middle_decay(settings: HandSettings) -> HandTrial:
    """The trial for rows that do not try the grid's values of C."""
    decays = sorted(settings.grid.tried.get("C", [0]))
    return settings.trial().changed({"C": decays[len(decays) // 2]})


def task_weights(settings: HandSettings) -> JointWeights | None:
    """The task's weights, if it has any, and the joints' names tell their fingers."""
    names = settings.data.joint_names or []
    if not settings.task or not any(map(finger_of, names)):
        return None
    return JointWeights(**settings.task.weights.model_dump(), joints=names)


def _scorings(settings: HandSettings, **shared: Any) -> tuple[HandScoring, HandScoring]:
    shared["without_palm"] = not settings.data.has_videos
    validation = HandValidation(samples=settings.samples.validation, **shared)
    return validation, HandScoring(samples=settings.samples.test, **shared)
