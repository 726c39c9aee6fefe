"""The values for each example that all structured experiments report."""

from torch import Tensor

from disco.structured.learning import hamming_prob_loss
from disco.training.batches import Batch
from disco.training.noise import Noise
from disco_pipelines.experiments.structured.model import Stopping, StructuredModel


def common_values(
    model: StructuredModel, batch: Batch, noise: Noise, stopping: Stopping
) -> dict[str, Tensor]:
    """Inference is the one that the model was trained for, from a cold start."""
    losses, found = model.solve(batch, noise, **stopping.model_dump())
    labels = batch["labels"]
    return {
        "prob_loss": hamming_prob_loss(found.beliefs["unary"], labels, mask=batch.get("mask")),
        **({"objective": losses} if model.trial.loss == "log" else {}),
        "converged": 100.0 * found.converged,
        "predicted": found.labels.short(),
        "truth": labels.short(),
    }
