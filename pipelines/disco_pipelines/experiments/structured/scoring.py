"""The values for each example that all structured experiments report."""

from typing import Any

from disco.structured.inference import infer
from disco.structured.learning import hamming_prob_loss
from disco.training.batches import Batch
from disco.training.noise import Noise
from disco_pipelines.experiments.structured.model import Stopping, StructuredModel
from disco_pipelines.experiments.structured.whole.rows import Sampling, whole_values

MAP_ACCURACY = "map_accuracy"


class Testing(Stopping):
    """It adds the MAP labels, which validation has no use for."""


def common_values(model: Any, batch: Batch, noise: Noise, scoring: Stopping | Sampling) -> Batch:
    if isinstance(scoring, Sampling):
        return whole_values(model, batch, noise, scoring)
    return _inferred(model, batch, noise, scoring)


def _inferred(model: StructuredModel, batch: Batch, noise: Noise, stopping: Stopping) -> Batch:
    """Inference is the one that the model was trained for, from a cold start."""
    losses, found = model.solve(batch, noise, **stopping.model_dump())
    labels = batch["labels"]
    return {
        "prob_loss": hamming_prob_loss(found.beliefs["unary"], labels, mask=batch.get("mask")),
        **({"objective": losses} if model.trial.loss == "log" else {}),
        "converged": 100.0 * found.converged,
        "predicted": found.labels.short(),
        "truth": labels.short(),
        **(_map_values(model, batch, noise, stopping) if isinstance(stopping, Testing) else {}),
    }


def _map_values(model: StructuredModel, batch: Batch, noise: Noise, stopping: Stopping) -> Batch:
    """The labels with the highest score together, and whether all of them are right."""
    potentials, mask = model.potentials(batch, noise), batch.get("mask")
    options = {"counting": "convex", "mask": mask, **stopping.model_dump()}
    best = infer(model.graph, potentials, epsilon=0, **options).labels
    right = ((best == batch["labels"]) | (best < 0)).all(1)
    return {MAP_ACCURACY: 100.0 * right, "map": best.short()}
