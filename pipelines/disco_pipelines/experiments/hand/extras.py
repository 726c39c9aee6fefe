"""What is kept of the selected models: results for the figures and further tables, and files."""

from collections.abc import Mapping
from copy import copy
from pathlib import Path, PurePosixPath
from typing import Any

import torch
from torch import Tensor

from disco.datasets.nyu import FIRST_SUBJECT_FRAMES
from disco.hands.metrics import (
    DECISIONS,
    Decision,
    fraction_curve,
    joint_correlations,
    point_metrics,
    pose_metrics,
    sample_metrics,
)
from disco.hands.trained import PoseModel
from disco.hands.widening import covering_factor, factors_to_reach
from disco.scoring.decisions import sample_mean
from disco.scoring.uncertainty import BLOCK
from disco.training.batches import Batch
from disco.training.noise import Noise
from disco.training.predict import predict
from disco_pipelines.api import REFIT, Dataset, Examples, keeps_spread
from disco_pipelines.experiments.hand import references
from disco_pipelines.experiments.hand.data import read_locator, read_setup
from disco_pipelines.experiments.hand.grid import (
    BASE,
    DISCO,
    GAMMA,
    GAMMA_ZERO,
    GAUSSIAN,
    MODERN,
    VARIANT,
    rows,
)
from disco_pipelines.experiments.hand.learner import noise_of
from disco_pipelines.experiments.hand.model import HandTrial
from disco_pipelines.experiments.hand.modern import VotingTrial
from disco_pipelines.experiments.hand.occlusion import by_visibility
from disco_pipelines.experiments.hand.references import load, to_examples
from disco_pipelines.experiments.hand.scoring import about_frames
from disco_pipelines.experiments.hand.settings import HandSettings
from disco_pipelines.experiments.hand.splits import REAL_FRAME

SUBJECTS, POINTWISE, LOCATOR, WIDENING = "subjects", "base_pointwise", "locator", "widening"
DRAWN = (GAMMA_ZERO, DISCO, REFIT, MODERN)
RULES = {"mean": "MEAN", "random": "RANDOM", "zero_noise": "All-zero noise"}
UNCERTAINTIES = {"Low": 0.05, "Middle": 0.5, "High": 0.95}
"""The quantiles of the samples' spread at which frames are drawn."""
_CALIBRATION_SAMPLES = 100


def extras(settings: HandSettings, data: Path, models: Mapping[str, Any]) -> dict[str, Examples]:
    ids, test = load(data / "test.h5")
    dataset, count = Dataset.read(data / "dataset.json"), settings.samples.test
    kind, known = dataset.kind, load(data / "train.h5", only=("pose", "centre"))[1]
    decisions: dict[str, Decision] = {
        row.name: row.test.model_dump()["decision"] for row in rows(settings)
    }
    values = {
        references.RANDOM_POSES: references.random_poses(known, test, count),
        SUBJECTS: {"subject": _subjects(settings, ids, test)},
    }
    if "located_centre" in test or dataset.conditions["centre"] == "label_free":
        located = test.get("located_centre", test["centre"])
        middle = test["pose"].unflatten(1, (-1, 3)).mean(1)
        values[LOCATOR] = {"error": (located - middle).norm(dim=1)}
    for row in models.keys() & set(DRAWN):
        values[f"figures_{row}"] = _for_figures(models[row], test, count)
    if DISCO in models:
        values |= {f"{DISCO}_{rule}": _decide(models[DISCO], test, rule, count) for rule in RULES}
    for row in models.keys() & {DISCO, MODERN}:
        for rule in {"best", "meu"} - {decisions[row]}:
            values[f"{row}_{rule}"] = _decide_for_each_metric(models[row], test, rule, count)
    for base in [row.name for row in rows(settings) if row.kind == BASE and row.name in models][:1]:
        values[POINTWISE] = _decide(models[base], test, "mean", 1)
    blocks = {BLOCK: test[BLOCK]} if BLOCK in test else {}
    found = {
        name: to_examples(ids, {**columns, **blocks}, kind, video=dataset.video)
        for name, columns in values.items()
    }

    bones = torch.tensor(read_setup(data).skeleton.edges)
    for row in models.keys() & {DISCO, MODERN}:
        chosen = _by_uncertainty(models[row], test, count)
        frames = {name: each[chosen] for name, each in test.items()}
        shown = _show(models[row], frames, count, decisions[row])
        shown["bones"] = bones.expand(len(chosen), -1, -1)
        found[f"gallery_{row}"] = to_examples([ids[index] for index in chosen], shown, kind)
        if "visible" in test:
            found |= by_visibility(row, models[row], data, count)
    if models.keys() >= {MODERN, GAUSSIAN}:
        fits = models[MODERN].network.widening, models[GAUSSIAN].gaussian_widening
        fitted = torch.tensor([[float(fit.factor), float(fit.power)] for fit in fits])
        found[WIDENING] = to_examples([MODERN, GAUSSIAN], {"factor_and_power": fitted}, kind)
    if settings.data.origin == "nyu_poses":
        real_ids, frame = load(data / f"{REAL_FRAME}.h5")
        for row in models.keys() & {REFIT, MODERN}:
            shown = _show(models[row], frame, count, decisions.get(row, "meu"))
            found[real_frame_of(row)] = to_examples(real_ids, shown, "substitute")
    return found | (references.published(data) if settings.data.scores_published else {})


def export(settings: HandSettings, data: Path, models: Mapping[str, Any]) -> dict[str, PoseModel]:
    setup, trained_on = read_setup(data), str(Dataset.read(data / "dataset.json"))
    named = {REFIT, *(row.name for row in rows(settings) if row.kind in (GAMMA, VARIANT))}
    exported = {row: model for row, model in models.items() if row in named and _is_spread(model)}
    validation = load(data / "validation.h5")[1]
    widenings = {
        row: _widening(model, validation) for row, model in exported.items() if row != REFIT
    }
    if refit := exported.get(REFIT):  # It has trained on validation, so it takes its twin's.
        twins = (row for row in widenings if exported[row].trial == refit.trial)
        widenings[REFIT] = widenings[next(twins)]
    return {
        row: PoseModel(
            model.network,
            model.trial.network,
            settings.data.size,
            settings.data.cube_mm,
            model.trial.centre,
            trained_on,
            setup.skeleton,
            setup.camera,
            setup.frame_size,
            read_locator(data) if model.trial.centre == "label_free" else None,
            settings.samples.test,
            widenings[row],
        )
        for row, model in exported.items()
    }


def _is_spread(model: Any) -> bool:
    trial = model.trial
    return not isinstance(trial, HandTrial) or keeps_spread(trial.gamma, trial.beta)


def _widening(model: Any, validation: Batch) -> float:
    """The factor that makes its 80% intervals cover 80%. A voting network has fitted its own."""
    if isinstance(model.trial, VotingTrial):
        return 1.0

    def outputs(batch: Batch, noise: Noise) -> Batch:
        samples = model.sample(batch, _CALIBRATION_SAMPLES, noise=noise)
        middle = samples.mean(1)
        return {"factors": factors_to_reach(samples - middle[:, None], batch["pose"] - middle)}

    return covering_factor(predict(model, validation, outputs, key="calibration")["factors"])


def real_frame_of(row: str) -> str:
    return REAL_FRAME if row == REFIT else f"{REAL_FRAME}_{row}"


class _ZeroNoise(Noise):
    def uniform(self, *shape: int) -> Tensor:
        return 0 * super().uniform(*shape)


def _decide(model: Any, test: Batch, rule: str, count: int) -> Batch:
    def outputs(batch: Batch, noise: Noise) -> Batch:
        noise = noise_of(batch, noise)
        if rule == "zero_noise":
            noise = _ZeroNoise(torch.arange(len(batch["pose"]), device=batch["pose"].device))
        # The samples are independent, so the first is a random one.
        pose = sample_mean(model.sample(batch, count if rule == "mean" else 1, noise=noise))
        return {**point_metrics(pose, batch["pose"]), "pose": pose, **about_frames(batch)}

    return predict(model, test, outputs, key="test")


def _decide_for_each_metric(model: Any, test: Batch, rule: str, count: int) -> Batch:
    def outputs(batch: Batch, noise: Noise) -> Batch:
        poses = DECISIONS[rule](model.sample(batch, count, noise=noise_of(batch, noise)))
        return {**pose_metrics(poses, batch["pose"]), **about_frames(batch)}

    return predict(model, test, outputs, key="test")


def _for_figures(model: Any, test: Batch, count: int) -> Batch:
    def outputs(batch: Batch, noise: Noise) -> Batch:
        samples = model.sample(batch, count, noise=noise_of(batch, noise))
        return {
            "correlations": joint_correlations(samples),
            "fractions": fraction_curve(samples, batch["pose"]),
        }

    return predict(model, test, outputs, key="test")


def _by_uncertainty(model: Any, test: Batch, count: int) -> list[int]:
    def outputs(batch: Batch, noise: Noise) -> Batch:
        samples = model.sample(batch, count, noise=noise_of(batch, noise))
        return {"variance": samples.var(1).sum(-1)}

    order = predict(model, test, outputs, key="test")["variance"].argsort(stable=True)
    return [int(order[round(level * (len(order) - 1))]) for level in UNCERTAINTIES.values()]


def _show(model: Any, frames: Batch, count: int, decision: Decision) -> dict[str, Tensor]:
    def outputs(batch: Batch, noise: Noise) -> Batch:
        noise, cubes = noise_of(batch, noise), model.trial.cubes(batch)
        inputs = copy(noise).uniform(count, model.network.noise_size)
        samples = model.sample(batch, count, noise=noise)
        return {
            **sample_metrics(samples, batch["pose"], decision),
            **about_frames(batch),
            "noise": inputs,
            "samples": samples,
            "depth": cubes["depth"].float(),
            "cube": torch.cat([cubes["centre"], batch["cube_mm"][:, None]], dim=1),
        }

    return predict(model, frames, outputs, key="test")


def _subjects(settings: HandSettings, ids: list[str], test: Batch) -> Tensor:
    """NYU's subject 2 has the smaller hand. For generated hands, the smaller half stands in.

    In a set of videos, each counts as a subject.
    """
    if settings.data.has_videos:
        videos = [PurePosixPath(name).parent for name in ids]
        numbers = {video: at for at, video in enumerate(dict.fromkeys(videos), start=1)}
        return torch.tensor([numbers[video] for video in videos])
    if settings.data.source == "kinematic":
        length = (test["pose"][:, -3:] - test["pose"][:, -6:-3]).norm(dim=-1)
        return 1 + (length <= length.median())
    return 1 + (torch.tensor([int(name.partition("/")[2]) for name in ids]) > FIRST_SUBJECT_FRAMES)
