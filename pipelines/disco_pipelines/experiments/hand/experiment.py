"""The block `hand` of `params.yaml`, the rows that it calls for, and how they are scored.

`HandSettings` reads the block. `rows` turns it into trials: each value of `grid.gamma`, for
example, becomes the `gamma` of a `model.DiscoTrial`, whose model hands it to the energy score.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Annotated, Any, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, model_validator
from torch import Tensor

from disco.error_bars import BLOCK
from disco.hands.augmentation import Augmentation
from disco.hands.metrics import DECISIONS, Decision, pose_metrics
from disco.hands.network import Architecture
from disco.hands.residual import ResidualArchitecture
from disco.hands.voting import MAX_VIEWS, VotingArchitecture
from disco.scoring.calibration import coverage, rank_histogram
from disco.scoring.energy import energy_score
from disco.training.recipe import Recipe
from disco_pipelines.api import (
    Adaptive,
    Axes,
    Axis,
    Batch,
    Noise,
    Row,
    Searchable,
    Settings,
    number,
)
from disco_pipelines.experiments.hand.cgan import CganTrial
from disco_pipelines.experiments.hand.data import DataSettings
from disco_pipelines.experiments.hand.migrations import frame_noise
from disco_pipelines.experiments.hand.model import (
    MAX_SAMPLES,
    DiscoTrial,
    FingerWeights,
    JointWeights,
    finger_of,
)
from disco_pipelines.experiments.hand.modern import ResidualTrial, VotingTrial

SampleCount = Annotated[int, Field(ge=2, le=MAX_SAMPLES)]

BASE, GAMMA, VARIANT = "base", "gamma", "variant"
"""The kinds of row: Table 2's BASE and DISCO, and other DISCO Nets. Baselines have none."""

GAMMA_ZERO, DISCO = "disco_gamma0", "disco_gamma0.5"
CGAN, CGAN_FIXED, CGAN_START = "cgan", "cgan_init_fixed", "cgan_pretraining"
TASK, ADAPTIVE = "disco_task", "disco_adaptive"
MODERN, GAUSSIAN, EQUAL_TIME = "disco_modern", "gaussian_modern", "disco_equal_time"
LABEL_FREE = "disco_label_free"

# No claim compares these rows, so they need no test of convergence.
_variant = partial(Row.of, kind=VARIANT, control=1)

LEVELS = (50, 80, 95)


class PaperRows(Axes):
    """The key `grid`. For each β, each γ is a row of DISCO, and each σ one of BASE.

    BASE is the paper's network without noise, whose samples add Gaussian noise of variance σ.
    The other keys, such as `C` and `seed`, are searched within each row.
    """

    gamma: Axis[Annotated[float, Field(ge=0, le=1)]]
    beta: Axis[Annotated[float, Field(gt=0, le=2)]]
    sigma: Axis[NonNegativeFloat]


class Cgan(Settings):
    """With `equal_steps`, the fixed convolutions are learnt in the first half of the epochs."""

    learning_rate: Axis[PositiveFloat]
    penalty: Axis[NonNegativeFloat]
    C: Axis[NonNegativeFloat]
    seed: Axis[NonNegativeInt]
    equal_steps: bool = False


class SampleCounts(Settings):
    """The number of samples for each frame, the paper's K."""

    train: SampleCount
    validation: SampleCount
    test: SampleCount


class Task(Settings):
    weights: FingerWeights
    C: Axis[NonNegativeFloat]


class EqualTime(Settings):
    """The modern recipe's baseline: the paper's recipe at γ = ½, trained for as long."""

    epochs: int = Field(ge=1)
    C: Axis[NonNegativeFloat]
    seed: Axis[NonNegativeInt] | None = None


class Voting(Settings):
    """The views in which the voting network sees a crop, and how far they are rotated."""

    views: int = Field(ge=1, le=MAX_VIEWS)
    turn_degrees: float = Field(ge=0, le=180)


class Modern(Settings):
    network: ResidualArchitecture
    voting: Voting | None = None
    augmentation: Augmentation
    training: Recipe
    samples: SampleCount
    C: Axis[NonNegativeFloat]
    seed: Axis[NonNegativeInt] | None = None
    equal_time: EqualTime | None

    @model_validator(mode="after")
    def _check_views(self) -> Self:
        if self.voting and self.voting.turn_degrees > self.augmentation.turn_degrees:
            raise ValueError("voting turns its views further than augmentation does")
        return self


class HandSettings(Searchable):
    """The block `hand`. Each part beyond the paper's Table 2 may be null."""

    data: DataSettings
    network: Architecture
    training: Recipe
    samples: SampleCounts
    grid: PaperRows
    task: Task | None
    cgan: Cgan | None
    adaptive: Adaptive | None
    modern: Modern | None

    def row_keys(self) -> tuple[str, ...]:
        """Returns the trial's settings that `grid` may not search."""
        return ("gamma", "beta", "image_size", "centre", "weights", "network.noise_size", "samples")

    @model_validator(mode="after")
    def _check_parts_together(self) -> Self:
        self.network.sides(self.data.size)
        if self.network.noise_size < 1:
            raise ValueError("network.noise_size must be at least 1; BASE does without it anyway")
        self.grid.check(self.trial(), "grid.", self.row_keys())
        if self.adaptive:
            self.adaptive.check(self.trial(), "adaptive.", ["image_size", "centre", "weights"])
        return self

    def trial(self) -> DiscoTrial:
        """Returns the trial that most rows vary: the paper's network, with γ = ½ and β = 1.

        Its `C` and `seed` are placeholders, which the grid replaces.
        """
        return DiscoTrial(
            training=self.training,
            C=0,
            seed=0,
            network=self.network,
            image_size=self.data.size,
            gamma=0.5,
            beta=1,
            samples=self.samples.train,
        )


def rows(settings: HandSettings) -> list[Row]:
    """Lists the tables' rows. Each holds the trials among which validation chooses."""
    paper = list(_paper_rows(settings))
    disco = [row.name for row in paper if row.kind == GAMMA]
    return [*_modern_rows(settings), *paper, *_other_rows(settings), *_cgan_rows(settings, disco)]


def _paper_rows(settings: HandSettings) -> Iterator[Row]:
    """Yields for each β the rows of BASE, trained once for all its σ, and of DISCO at each γ."""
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
                *_scorings(settings, task=_task_weights(settings)),
                refit=True,
                kind=GAMMA,
                best_seed=True,
            )


def _other_rows(settings: HandSettings) -> Iterator[Row]:
    """Yields the rows of equal time, of the task loss, and of the adaptive search."""
    seeds, disco = settings.grid.seed, settings.trial()
    if settings.modern and (equal_time := settings.modern.equal_time):
        longer = disco.changed({"training.epochs": equal_time.epochs})
        axes = Axes(C=equal_time.C, seed=equal_time.seed or seeds)
        yield _variant(EQUAL_TIME, longer, axes, *_scorings(settings))
    if settings.task and (weights := _task_weights(settings)):
        axes, scorings = Axes(C=settings.task.C, seed=seeds), _scorings(settings, task=weights)
        weighted = disco.changed({"weights": weights.model_dump()})
        yield _variant(TASK, weighted, axes, *scorings, criterion="task_loss")
        if settings.data.papers_centre == "labelled_palm":  # Its baseline needs the same cubes.
            yield _variant(LABEL_FREE, disco, axes, *scorings)
    if adaptive := settings.adaptive:
        searched = "gamma" in adaptive.dimensions
        unbounded = searched and max(adaptive.extremes("gamma", disco)) > 0.5
        warning = "adaptive.space.gamma goes above ½, where the objective has no minimum"
        yield _variant(
            ADAPTIVE,
            _at_middle_decay(settings),
            adaptive,
            *_scorings(settings),
            warning=warning if unbounded else "",
        )


def _cgan_rows(settings: HandSettings, disco_rows: Sequence[str]) -> Iterator[Row]:
    """Yields the cGAN, and the one that starts from the convolutions of a trained DISCO Net."""
    if not (cgan := settings.cgan):
        return
    trial = CganTrial(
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
    scorings = _scorings(settings)
    yield Row.of(CGAN, trial, axes, *scorings, best_seed=True)

    start = [DISCO] if DISCO in disco_rows else disco_rows  # The paper starts from γ = 0.5.
    if cgan.equal_steps and (half := settings.training.epochs // 2):
        first = _at_middle_decay(settings).changed(
            {"training.epochs": half, "centre": trial.centre}
        )
        yield Row.of(CGAN_START, first, Axes(), *scorings, control=1)
        trial = trial.changed({"training.epochs": settings.training.epochs - half})
        start = [CGAN_START]
    yield Row.of(CGAN_FIXED, trial, axes, *scorings, starts_from=start, best_seed=True)


def _modern_rows(settings: HandSettings) -> Iterator[Row]:
    """Yields the modern recipe's rows. Its trials take the longest, and so start first."""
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


def _at_middle_decay(settings: HandSettings) -> DiscoTrial:
    """Returns the trial with the grid's median weight decay, for rows that do not search C."""
    decays = sorted(settings.grid.tried.get("C", [0]))
    return settings.trial().changed({"C": decays[len(decays) // 2]})


def _task_weights(settings: HandSettings) -> JointWeights | None:
    """Returns the task's weights, if there is a task and the joints' names give their fingers."""
    names = settings.data.joint_names or []
    if not settings.task or not any(map(finger_of, names)):
        return None
    return JointWeights(**settings.task.weights.model_dump(), joints=names)


def _scorings(settings: HandSettings, **shared: Any) -> tuple["HandScoring", "HandScoring"]:
    """Returns how a row is scored on validation, and on the test split."""
    shared["without_palm"] = not settings.data.has_videos
    validation = HandValidation(samples=settings.samples.validation, **shared)
    return validation, HandScoring(samples=settings.samples.test, **shared)


class HandScoring(Settings):
    """How a model is scored.

    Attributes:
        sigma: The variance, in mm², of the Gaussian noise that makes BASE's samples.
        gaussian: Whether the samples are those of the model's Gaussian head.
        without_palm: Whether calibration leaves out the last joint. In NYU's skeleton that is the
            palm, which the paper's cubes give away.
    """

    samples: int
    sigma: float = 0.0
    task: JointWeights | None = None
    decision: Decision = "meu"
    gaussian: bool = False
    without_palm: bool = True


class HandValidation(HandScoring):
    """Scoring by the losses alone, which is all that selecting a trial needs."""


def score(model: Any, batch: Batch, noise: Noise, scoring: HandScoring) -> Batch:
    """Returns each frame's losses, and on the test split its point metrics and calibration."""
    noise = frame_noise(batch, noise)
    sample = model.sample_gaussian if scoring.gaussian else model.sample
    samples, truth = sample(batch, scoring.samples, noise=noise), batch["pose"]
    if scoring.sigma:
        samples = samples + math.sqrt(scoring.sigma) * noise.normal(*samples.shape[1:])
    values = {"prob_loss": energy_score(samples, truth)}  # Always at γ = ½, whatever γ trained.
    if scoring.task:
        values["task_loss"] = energy_score(samples, truth, weights=scoring.task.by_coordinate())
    if isinstance(scoring, HandValidation):
        return values
    values |= pose_metrics(DECISIONS[scoring.decision](samples), truth)
    values["distance"] = energy_score(samples, truth, gamma=0)
    values["spread"] = 2 * (values["distance"] - values["prob_loss"])
    if scoring.without_palm:
        samples, truth = samples[..., :-3], truth[..., :-3]
    covered = 100 * coverage(samples, truth, [level / 100 for level in LEVELS])
    values |= {f"coverage{level}": covered[:, index] for index, level in enumerate(LEVELS)}
    return {**values, "ranks": rank_histogram(samples, truth), **frame_columns(batch)}


def frame_columns(batch: Batch) -> dict[str, Tensor]:
    """Returns what is stored with every prediction: its label, and any camera and video."""
    known = {name: batch[name] for name in ("camera", BLOCK) if name in batch}
    return {"truth": batch["pose"], **known}
