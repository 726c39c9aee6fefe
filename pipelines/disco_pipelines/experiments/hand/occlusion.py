"""The spread and the error of hidden and of visible joints, where the data tell them apart."""

from itertools import compress
from pathlib import Path
from typing import Any

import torch

from disco.hands.metrics import best_poses, joint_errors
from disco.scoring.coefficients import energy_score
from disco.scoring.uncertainty import BLOCK
from disco.training.predict import predict
from disco_pipelines.api import Batch, Dataset, Examples, Noise
from disco_pipelines.experiments.hand.learner import noise_of
from disco_pipelines.experiments.hand.references import load, to_examples

VISIBILITY = {"visible": 1, "hidden": 0}
"""The codes in a split's array `visible`. Any other means unknown."""


def by_visibility(row: str, model: Any, data: Path, count: int) -> dict[str, Examples]:
    """Each frame's means over its joints of one kind, on the held-out frames that have both."""
    (ids, validation), (more_ids, test) = (load(data / f"{s}.h5") for s in ("validation", "test"))
    frames = {name: torch.cat([validation[name], test[name]]) for name in test}
    kinds = {kind: frames["visible"] == code for kind, code in VISIBILITY.items()}
    chosen = kinds["visible"].any(1) & kinds["hidden"].any(1)
    if not chosen.any():
        return {}
    frames = {name: values[chosen] for name, values in frames.items()}

    def outputs(batch: Batch, noise: Noise) -> Batch:
        samples = model.sample(batch, count, noise=noise_of(batch, noise))
        joints = samples.unflatten(-1, (-1, 3)).transpose(1, 2), batch["pose"].unflatten(1, (-1, 3))
        return {
            "joint_error": joint_errors(best_poses(samples)["mejee"], batch["pose"]),
            "spread": 2 * (energy_score(*joints, gamma=0) - energy_score(*joints)),
        }

    by_joint, found = predict(model, frames, outputs, key="test"), {}
    dataset = Dataset.read(data / "dataset.json")
    for kind, among in kinds.items():
        joints = among[chosen].float()
        means = {name: (joints * v).sum(1) / joints.sum(1) for name, v in by_joint.items()}
        means |= {"joints": joints.sum(1), **({BLOCK: frames[BLOCK]} if BLOCK in frames else {})}
        names = list(compress(ids + more_ids, chosen.tolist()))
        found[f"{row}_{kind}"] = to_examples(names, means, dataset.kind, video=dataset.video)
    return found
