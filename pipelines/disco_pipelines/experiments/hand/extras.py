"""What the figures and the further tables need of the selected models, frame by frame."""

from collections.abc import Mapping
from copy import copy
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from disco.datasets.nyu import FIRST_SUBJECT_FRAMES
from disco.hands.metrics import (
    best_poses,
    fraction_curve,
    joint_correlations,
    point_metrics,
    pose_metrics,
    sample_metrics,
)
from disco.scoring.decisions import sample_mean
from disco.training.batches import Batch
from disco.training.noise import Noise
from disco.training.predict import predict
from disco_pipelines.api import REFIT, Dataset, Examples
from disco_pipelines.experiments.hand import references
from disco_pipelines.experiments.hand.data import REAL_FRAME
from disco_pipelines.experiments.hand.grid import BASE, DISCO, GAMMA_ZERO, MODERN, rows
from disco_pipelines.experiments.hand.references import load, to_examples
from disco_pipelines.experiments.hand.settings import HandSettings

SUBJECTS, POINTWISE = "subjects", "base_pointwise"
BEST = "best"
DRAWN = (GAMMA_ZERO, DISCO, REFIT, MODERN)
RULES = {"mean": "MEAN", "random": "RANDOM", "zero_noise": "All-zero noise"}
UNCERTAINTIES = {"Low": 0.05, "Middle": 0.5, "High": 0.95}
"""The quantiles of the samples' spread at which frames are drawn."""


def extras(settings: HandSettings, data: Path, models: Mapping[str, Any]) -> dict[str, Examples]:
    ids, test = load(data / "test.h5")
    dataset, count = Dataset.read(data / "dataset.json"), settings.samples.test
    kind, known = dataset.kind, load(data / "train.h5", only=("pose", "centre"))[1]
    values = {
        references.RANDOM_POSES: references.random_poses(known, test, count),
        SUBJECTS: {"subject": _subjects(settings, ids, test)},
    }
    for row in models.keys() & set(DRAWN):
        values[f"figures_{row}"] = _for_figures(models[row], test, count)
    if DISCO in models:
        values |= {f"{DISCO}_{rule}": _decide(models[DISCO], test, rule, count) for rule in RULES}
    for row in models.keys() & {DISCO, MODERN}:
        values[f"{row}_{BEST}"] = _decide_best(models[row], test, count)
    for base in [row.name for row in rows(settings) if row.kind == BASE and row.name in models][:1]:
        values[POINTWISE] = _decide(models[base], test, "mean", 1)
    found = {
        name: to_examples(ids, each, kind, video=dataset.video) for name, each in values.items()
    }

    for row in models.keys() & {DISCO, MODERN}:
        chosen = _by_uncertainty(models[row], test, count)
        frames = {name: each[chosen] for name, each in test.items()}
        shown = _show(models[row], frames, count)
        found[f"gallery_{row}"] = to_examples([ids[index] for index in chosen], shown, kind)
    if settings.data.source == "nyu_poses":
        real_ids, frame = load(data / f"{REAL_FRAME}.h5")
        for row in models.keys() & {REFIT, MODERN}:
            shown = _show(models[row], frame, count)
            found[real_frame_of(row)] = to_examples(real_ids, shown, "substitute")
    return found | (references.published(data) if settings.data.published else {})


def real_frame_of(row: str) -> str:
    return REAL_FRAME if row == REFIT else f"{REAL_FRAME}_{row}"


class _ZeroNoise(Noise):
    def uniform(self, *shape: int) -> Tensor:
        return 0 * super().uniform(*shape)


def _decide(model: Any, test: Batch, rule: str, count: int) -> Batch:
    def outputs(batch: Batch, noise: Noise) -> Batch:
        if rule == "zero_noise":
            noise = _ZeroNoise(torch.arange(len(batch["pose"]), device=batch["pose"].device))
        # The samples are independent, so the first is a random one.
        pose = sample_mean(model.sample(batch, count if rule == "mean" else 1, noise=noise))
        return {**point_metrics(pose, batch["pose"]), "pose": pose, "truth": batch["pose"]}

    return predict(model, test, outputs, key="test")


def _decide_best(model: Any, test: Batch, count: int) -> Batch:
    def outputs(batch: Batch, noise: Noise) -> Batch:
        poses = best_poses(model.sample(batch, count, noise=noise))
        return {**pose_metrics(poses, batch["pose"]), "truth": batch["pose"]}

    return predict(model, test, outputs, key="test")


def _for_figures(model: Any, test: Batch, count: int) -> Batch:
    def outputs(batch: Batch, noise: Noise) -> Batch:
        samples = model.sample(batch, count, noise=noise)
        return {
            "correlations": joint_correlations(samples),
            "fractions": fraction_curve(samples, batch["pose"]),
        }

    return predict(model, test, outputs, key="test")


def _by_uncertainty(model: Any, test: Batch, count: int) -> list[int]:
    def outputs(batch: Batch, noise: Noise) -> Batch:
        return {"variance": model.sample(batch, count, noise=noise).var(1).sum(-1)}

    order = predict(model, test, outputs, key="test")["variance"].argsort(stable=True)
    return [int(order[round(level * (len(order) - 1))]) for level in UNCERTAINTIES.values()]


def _show(model: Any, frames: Batch, count: int) -> Batch:
    def outputs(batch: Batch, noise: Noise) -> Batch:
        inputs = copy(noise).uniform(count, model.network.noise_size)
        samples = model.sample(batch, count, noise=noise)
        return {
            **sample_metrics(samples, batch["pose"]),
            "truth": batch["pose"],
            "noise": inputs,
            "samples": samples,
            "depth": batch["depth"].float(),
            "cube": torch.cat([batch["centre"], batch["cube_mm"][:, None]], dim=1),
        }

    return predict(model, frames, outputs, key="test")


def _subjects(settings: HandSettings, ids: list[str], test: Batch) -> Tensor:
    """NYU's subject 2 has the smaller hand. For generated hands, the smaller half stands in."""
    if settings.data.source == "kinematic":
        length = (test["pose"][:, -3:] - test["pose"][:, -6:-3]).norm(dim=-1)
        return 1 + (length <= length.median())
    return 1 + (torch.tensor([int(name.partition("/")[2]) for name in ids]) > FIRST_SUBJECT_FRAMES)
