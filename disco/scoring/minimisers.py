"""The prediction with the least expected loss, which need not be one of the samples."""

import torch
from torch import Tensor

from disco.scoring.blocks import block_shape, flatten_examples, nan_where
from disco.scoring.decisions import meu
from disco.scoring.losses import (
    Loss,
    apply_loss,
    at_least_float32,
    euclidean,
    manhattan,
    squared_euclidean,
)

_MOST_STEPS, _TOLERANCE = 200, 1e-6
"""The tolerance is for a step's length, as a share of the samples' spread."""


def best_decision(samples: Tensor, loss: Loss = euclidean) -> Tensor:
    """Finds the output with the least mean loss to the samples, among all outputs.

    In many dimensions every sample lies far from the middle, so this beats `meu`. Unlike that, it
    may give an output that the model never would, such as one between two modes.

    | Loss | Decision |
    |---|---|
    | `euclidean` | The geometric median |
    | `squared_euclidean` | The mean |
    | `manhattan` | Each dimension's median |
    | Any other | A descent from `meu`'s choice, which ends no worse than that |

    Args:
        samples: The model's samples, with shape (..., K, D).
        loss: The task's loss Δ(prediction, truth), which broadcasts its arguments and reduces
            their last axis. The descent is local, and needs a gradient: without one it stays put.

    Returns:
        The decisions, with shape (..., D), in float32 or better. They carry no gradient.

    Examples:
        >>> square = torch.tensor([[0.0, 0.0], [0.0, 2.0], [2.0, 0.0], [2.0, 2.0]])
        >>> best_decision(square)
        tensor([1., 1.])
    """
    samples = torch.as_tensor(samples)
    with torch.inference_mode(False), torch.autocast(samples.device.type, enabled=False):
        examples = flatten_examples(samples).detach()
        blocks = examples.split(block_shape(examples, 1)[0])
        decisions = torch.cat([_decide(at_least_float32(each).clone(), loss) for each in blocks])
    decisions = nan_where(examples.isnan().flatten(1).any(1, keepdim=True), decisions)
    return decisions.reshape(*samples.shape[:-2], samples.shape[-1])


def _decide(samples: Tensor, loss: Loss) -> Tensor:
    if loss is squared_euclidean:
        return samples.mean(1)
    if loss is manhattan or (loss is euclidean and samples.shape[-1] == 1):
        ordered, count = samples.sort(1).values, samples.shape[1]
        return (ordered[:, (count - 1) // 2] + ordered[:, count // 2]) / 2
    return _geometric_median(samples) if loss is euclidean else _descend(samples, loss)


def _geometric_median(samples: Tensor) -> Tensor:
    """Weiszfeld's iteration, with Vardi and Zhang's (2000) step for when it meets a sample.

    That step is taken for the nearest sample always, so that a median at a sample is reached too.
    """
    middle = samples.double().mean(1, keepdim=True)
    points = samples - middle
    spread = points.norm(dim=-1, keepdim=True).mean(1, keepdim=True)
    at = torch.zeros_like(middle)
    for _ in range(_MOST_STEPS):
        distances = (points - at).norm(dim=-1, keepdim=True)
        nearest = points.take_along_dim(distances.argmin(1, keepdim=True), dim=1)
        apart = (points != nearest).any(-1, keepdim=True)
        # The other samples' distances are bounded by squares, and the nearest's is kept exact.
        weights = distances.reciprocal().where(apart, 0)
        pull = (weights * (points - nearest)).sum(1, keepdim=True)
        left = 1 - (~apart).sum(1, keepdim=True) / pull.norm(dim=-1, keepdim=True)
        before, at = at, nearest + (left * pull / weights.sum(1, keepdim=True)).where(left > 0, 0)
        if not ((at - before).norm(dim=-1, keepdim=True) > _TOLERANCE * spread).any():
            break
    return (middle + at)[:, 0].to(samples.dtype)


@torch.enable_grad()
def _descend(samples: Tensor, loss: Loss) -> Tensor:
    """The steps shrink as they go, so a kink stops none. It keeps the best point on the way."""
    best = at = meu(samples, loss)
    least = torch.full_like(best[:, :1], torch.inf)
    spread = (samples - best[:, None]).norm(dim=-1).mean(1, keepdim=True)
    for share in torch.logspace(-0.3, -4, _MOST_STEPS).tolist():
        at = at.detach().requires_grad_()
        risk = apply_loss(loss, at[:, None], samples).mean(1, keepdim=True)
        better = risk.detach() < least
        best, least = at.detach().where(better, best), risk.detach().where(better, least)
        if not risk.requires_grad:
            break
        (slope,) = torch.autograd.grad(risk.sum(), at, materialize_grads=True)
        direction = slope / slope.norm(dim=-1, keepdim=True)
        # At a sample a root's slope is not finite. A step towards the mean gets away from there.
        at = at - share * (spread * direction).where(
            slope.isfinite(), at - samples.mean(1)
        ).nan_to_num(0)
    return best
