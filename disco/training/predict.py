"""Running a trained model over a data set."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from disco.training.loop import Batch, device_of, take_batch
from disco.training.noise import Noise


@torch.no_grad()
def predict(
    model: nn.Module,
    data: Batch,
    outputs: Callable[[Batch, Noise], Batch],
    *,
    key: str,
    batch_size: int = 64,
) -> dict[str, Tensor]:
    """Gather `outputs(batch, noise)` for all examples, on the CPU, with `model` in evaluation mode.

    The noise depends on `key` and the example alone, so that models are compared on the same draws.
    """
    model.eval()
    device = device_of(model)
    count = len(next(iter(data.values())))
    gathered: dict[str, Tensor] = {}
    for rows in torch.arange(count).split(batch_size):
        batch = take_batch(data, rows, device)
        for name, values in outputs(batch, Noise(rows.to(device), key)).items():
            if name not in gathered:
                gathered[name] = torch.empty(count, *values.shape[1:], dtype=values.dtype)
            gathered[name][rows] = values.cpu()
    return gathered
