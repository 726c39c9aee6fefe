"""The kernel score: the DISCO objective for outputs that are labels."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from disco.errors import InputError
from disco.scoring.coefficients import dissimilarity
from disco.scoring.losses import at_least_float32

Kernel = Callable[[Tensor, Tensor], Tensor]
"""A similarity. It broadcasts its two arguments against each other and reduces their last axis."""

DECAY = 0.5


def hamming_kernel(a: Tensor, b: Tensor, *, decay: float = DECAY) -> Tensor:
    """exp(−λ · the number of labels that differ), where λ is `decay`."""
    return (-_checked(decay) * (a != b).sum(-1)).exp()


def kernel_score(samples: Tensor, target: Tensor, kernel: Kernel = hamming_kernel) -> Tensor:
    """The kernel score of each example's samples. Lower is better.

        ½ k(y, y)  −  1/K Σ_k k(y_k, y)  +  1 / (2 K (K − 1)) Σ_{k ≠ l} k(y_k, y_l)

    With the default kernel it is strictly proper over vectors of labels: only the true joint
    distribution has the lowest expected score. The Hamming loss sees each label's marginal alone.

    Args:
        samples: The model's samples y_k, with shape (..., K, T) and K ≥ 2.
        target: The true labels y, with shape (..., T).
        kernel: A positive definite kernel k.

    Returns:
        The scores, with shape (...).

    Examples:
        >>> kernel_score(torch.tensor([[0, 1], [0, 1]]), torch.tensor([0, 1]))
        tensor(0.)
    """

    def loss(a: Tensor, b: Tensor) -> Tensor:
        return (kernel(a, a) + kernel(b, b)) / 2 - kernel(a, b)

    return dissimilarity(samples, target, loss)


def mixture_kernel_score(probabilities: Tensor, target: Tensor, *, decay: float = DECAY) -> Tensor:
    """`kernel_score` under `hamming_kernel`, in closed form, so that gradients flow.

    The model is a mixture, in each component of which the labels are independent. K components
    are drawn from it, as by a network's noise, and only pairs of distinct ones are compared.

    Args:
        probabilities: Those of each label's C classes, with shape (..., K, T, C) and K ≥ 2. For
            labels that are 0 or 1, those of 1 will do, with shape (..., K, T).
        target: The true classes, with shape (..., T).
        decay: The kernel's λ.

    Returns:
        The scores, with shape (...).

    Examples:
        >>> mixture_kernel_score(torch.tensor([[0.0, 1.0], [0.0, 1.0]]), torch.tensor([0, 1]))
        tensor(0.)
    """
    chances, target = at_least_float32(torch.as_tensor(probabilities)), torch.as_tensor(target)
    if chances.ndim == target.ndim + 1:
        chances = torch.stack([1 - chances, chances], dim=-1)
    if chances.ndim < 3 or (*chances.shape[:-3], chances.shape[-2]) != target.shape:
        raise InputError(
            f"probabilities must have shape (..., K, T, C) for a target (..., T), "
            f"not {tuple(probabilities.shape)} for {tuple(target.shape)}"
        )
    if (count := chances.shape[-3]) < 2:
        raise InputError("the score needs at least two components an example, to measure diversity")
    apart = math.exp(-_checked(decay))

    def expected(agreement: Tensor) -> Tensor:
        """The kernel's mean, from the chance that each label agrees."""
        return (apart + (1 - apart) * agreement).log().sum(-1).exp()

    places = target.long()[..., None, :, None].expand(*chances.shape[:-1], 1)
    to_truth = expected(chances.gather(-1, places)[..., 0]).mean(-1)
    shifts = range(1, count // 2 + 1)
    pairs = (expected((chances * chances.roll(s, -3)).sum(-1)).mean(-1) for s in shifts)
    # A shift stands for its opposite too, unless it is its own.
    between = sum(each * (2 - (2 * s == count)) for s, each in zip(shifts, pairs, strict=True))
    return 0.5 - to_truth + between / (2 * (count - 1))


def _checked(decay: float) -> float:
    if not 0 < decay <= 50:
        raise InputError(f"decay must be in (0, 50], not {decay}")
    return decay
