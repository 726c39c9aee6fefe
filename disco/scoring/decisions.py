"""One prediction from many samples: the paper's MEU, MEAN and RANDOM."""

from functools import partial

import torch
from torch import Tensor

from disco.scoring.blocks import block_shape, flatten_examples, nan_where
from disco.scoring.losses import Loss, apply_loss, at_least_float32, euclidean


def meu(samples: Tensor, loss: Loss = euclidean) -> Tensor:
    """Picks the sample with the least mean loss to all samples (maximum expected utility).

    The first of several equally good samples wins. Time is O(K² D) an example, and memory beyond
    the input is bounded.

    Args:
        samples: The candidates y_k, with shape (..., K, D).
        loss: The task's loss Δ(prediction, truth), which broadcasts its arguments and reduces
            their last axis. It need not be symmetric.

    Returns:
        The chosen samples, with shape (..., D). It is all NaN where any sample has a NaN.

    Examples:
        >>> meu(torch.tensor([[0.0], [1.0], [10.0]]))
        tensor([1.])
    """
    samples = torch.as_tensor(samples)
    examples = flatten_examples(samples)
    comparable = at_least_float32(examples) if loss is euclidean else examples
    chosen = take(samples, total_losses(comparable, partial(apply_loss, loss)).argmin(-1))
    return nan_where(samples.isnan().any(-2).any(-1, keepdim=True), chosen)


def sample_mean(samples: Tensor) -> Tensor:
    """Averages samples (..., K, D) to (..., D). The mean need not be a valid output."""
    samples = torch.as_tensor(samples)
    flatten_examples(samples)
    return at_least_float32(samples).mean(-2)


def random_sample(samples: Tensor, *, generator: torch.Generator | None = None) -> Tensor:
    """Picks one of each example's samples (..., K, D) at random, as (..., D)."""
    samples = torch.as_tensor(samples)
    count, num_samples, _ = flatten_examples(samples).shape
    device = samples.device if generator is None else generator.device
    choice = torch.randint(num_samples, (count,), generator=generator, device=device)
    return take(samples, choice.to(samples.device))


@torch.no_grad()
def total_losses(samples: Tensor, loss: Loss) -> Tensor:
    """Σ_l Δ(y_k, y_l) for each k: (N, K, D) to (N, K), after any axes that `loss` puts first."""
    examples_at_once, candidates_at_once = block_shape(samples, samples.shape[1])
    totals = [
        torch.cat(
            [
                loss(candidates[:, :, None], block[:, None]).sum(-1)
                for candidates in block.split(candidates_at_once, dim=1)
            ],
            dim=-1,
        )
        for block in samples.split(examples_at_once)
    ]
    return torch.cat(totals, dim=-2)


def take(samples: Tensor, choice: Tensor) -> Tensor:
    """The chosen sample of each example: (..., K, D) to (..., D)."""
    index = choice.reshape(*samples.shape[:-2], 1, 1)
    return samples.take_along_dim(index, dim=-2).squeeze(-2)
