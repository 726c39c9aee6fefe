"""The energy score, and the dissimilarity coefficient, which is the same under any loss."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from disco.devices import to_device
from disco.errors import InputError
from disco.scoring.blocks import block_shape, flatten_examples, observed_part
from disco.scoring.losses import Loss, apply_loss, at_least_float32, euclidean


def dissimilarity(
    samples: Tensor, target: Tensor, loss: Loss, *, gamma: float = 0.5, mask: Tensor | None = None
) -> Tensor:
    """The DISCO objective for each example: the energy score under a loss of your own.

        1/K Σ_k Δ(y_k, y)  −  γ / (K (K − 1)) Σ_{k ≠ l} Δ(y_k, y_l)

    Time is O(K² D) an example. Memory beyond the input is bounded, with gradients too. Real numbers
    reach the loss in float32 or better, also under autocast.

    Args:
        samples: The model's samples y_k, with shape (..., K, D).
        target: The true output y, with shape (..., D).
        loss: A symmetric loss Δ, which broadcasts its arguments and reduces their last axis.
            It is never given a sample paired with itself.
        gamma: The weight γ in [0, 1] of the samples' diversity. Above zero it needs K ≥ 2.
        mask: Booleans with shape (..., D), false where the target is unobserved. Samples and target
            count as 0 there, and the score is not rescaled. It is proper for the observed part only
            if, given the input, what is hidden does not depend on the target.

    Returns:
        The scores, with shape (...).

    Examples:
        >>> manhattan = lambda a, b: (a - b).abs().sum(-1)
        >>> samples = torch.tensor([[0.0, 0.0], [2.0, 2.0]])
        >>> dissimilarity(samples, torch.zeros(2), manhattan, gamma=0.25)
        tensor(1.)
    """
    samples, target = observed_part(samples, target, mask)
    examples = flatten_examples(samples)
    num_samples, size = examples.shape[1:]
    if not 0 <= gamma <= 1:
        raise InputError(f"gamma must be in [0, 1], not {gamma}")
    if gamma > 0 and num_samples < 2:
        raise InputError("gamma > 0 needs at least two samples an example, to measure diversity")

    examples_at_once, shifts_at_once = block_shape(examples, num_samples // 2 if gamma else 0)
    # Work that needs several blocks recomputes them in the backward pass, rather than keep them.
    recompute = len(examples) > examples_at_once or num_samples // 2 > shifts_at_once

    def score(block: Tensor, truth: Tensor) -> Tensor:
        block, truth = (at_least_float32(t) if t.is_floating_point() else t for t in (block, truth))
        with torch.autocast(block.device.type, enabled=False):
            distance = apply_loss(loss, block, truth[:, None]).mean(-1)
            if gamma == 0:
                return distance
            return distance.sub(_diversity(block, loss, shifts_at_once, recompute), alpha=gamma)

    truths = target.reshape(-1, size)
    if len(examples) <= examples_at_once:  # Splitting would add a tenth to a small batch's time.
        scores = score(examples, truths)
    else:
        blocks = examples.split(examples_at_once), truths.split(examples_at_once)
        scores = torch.cat(list(map(score, *blocks)))
    return scores.reshape(samples.shape[:-2])


def energy_score(
    samples: Tensor,
    target: Tensor,
    *,
    beta: float = 1.0,
    gamma: float = 0.5,
    weights: Tensor | Sequence[float] | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    """The energy score of each example's samples. Lower is better.

    It is the samples' mean distance from the target, minus γ times their mean distance from each
    other. The distance is Δ(a, b) = (Σ_d w_d (a_d − b_d)²)^(β/2).

    With γ = ½, β < 2 and positive weights it is a strictly proper scoring rule. The defaults give
    the paper's ProbLoss. It is computed in float32 or better, whatever the input's type.

    Args:
        samples: The model's samples, with shape (..., K, D).
        target: The true output, with shape (..., D).
        beta: The exponent β in (0, 2].
        gamma: The weight γ in [0, 1] of the samples' diversity. Above ½ the score has no minimum.
        weights: The weights w_d ≥ 0 of the squared differences, with shape (D,).
        mask: False where the target is unobserved, as for `dissimilarity`.

    Returns:
        The scores, with shape (...).

    Examples:
        >>> energy_score(torch.tensor([[0.0], [2.0]]), torch.tensor([1.0]))
        tensor(0.)
    """
    if not 0 < beta <= 2:
        raise InputError(f"beta must be in (0, 2], not {beta}")
    samples, target = observed_part(samples, target, mask)
    scale = None if weights is None else _root_of_weights(weights, samples)

    def loss(a: Tensor, b: Tensor) -> Tensor:
        a, b = at_least_float32(a), at_least_float32(b)
        if scale is None:
            return euclidean(a, b, beta=beta)
        # Subtracting before scaling keeps the digits of outputs that lie far from the origin.
        return euclidean((a - b) * scale, a.new_zeros(()), beta=beta)

    if not (0 < gamma <= 1 and beta >= 1 and _suits_products(samples, scale)):
        return dissimilarity(samples, target, loss, gamma=gamma)
    distance = dissimilarity(samples, target, loss, gamma=0)
    examples = flatten_examples(samples)
    at_once = block_shape(examples[..., :4], max(examples.shape[1:]))[0]
    # Small results kept between the large temporaries would fragment the heap.
    diversity = examples.new_empty(len(examples))
    for block, result in zip(examples.split(at_once), diversity.split(at_once), strict=True):
        result.copy_(_diversity_by_products(block, scale, beta))
    return distance - gamma * diversity.to(distance).view_as(distance)


def _suits_products(samples: Tensor, scale: Tensor | None) -> bool:
    """Whether `_diversity_by_products` applies: float32 on a CPU, no gradient, and a moderate K."""
    learns = samples.requires_grad or (scale is not None and scale.requires_grad)
    if samples.dtype != torch.float32 or not samples.is_cpu or (learns and torch.is_grad_enabled()):
        return False
    count, size = flatten_examples(samples).shape[1:]
    return 16 <= count <= 2000 and size <= 10 * count


def _diversity_by_products(samples: Tensor, scale: Tensor | None, beta: float) -> Tensor:
    """`_diversity` from ‖a − b‖² = ‖a‖² + ‖b‖² − 2 a·b, which is one matrix product."""
    offsets = samples.double().sub_(samples[:, :1])  # Equal samples then give exact zeros.
    offsets = offsets if scale is None else offsets.mul_(scale)
    norms = torch.linalg.vector_norm(offsets, dim=-1, keepdim=True).square_()
    squares = torch.baddbmm(norms, offsets, offsets.mT, alpha=-2).add_(norms.mT)
    count = samples.shape[1]
    # Only the cancellation needed double precision.
    return squares.float().clamp_(min=0).pow_(beta / 2).sum((1, 2)) / (count * (count - 1))


def _root_of_weights(weights: Tensor | Sequence[float], samples: Tensor) -> Tensor:
    dtype = torch.promote_types(samples.dtype, torch.float32)
    weights = torch.as_tensor(weights, dtype=dtype)
    if weights.shape != samples.shape[-1:]:
        raise InputError(
            f"weights must have shape (D,) = {tuple(samples.shape[-1:])}, "
            f"not {tuple(weights.shape)}"
        )
    if not (weights.isfinite() & (weights >= 0)).all():
        raise InputError("weights must be finite and not negative")
    return to_device(weights.sqrt(), samples.device)


def _diversity(samples: Tensor, loss: Loss, shifts_at_once: int, recompute: bool) -> Tensor:
    """The mean loss over distinct pairs: (N, K, D) to (N,).

    Pairing each sample with the one `shift` places on, around a circle, for shifts up to K/2,
    visits half of the K × K table and never its diagonal.
    """
    num_samples = samples.shape[1]
    end = num_samples // 2 + 1
    total = []
    for first in range(1, end, shifts_at_once):
        block = partial(_shifted_sum, loss=loss, first=first, end=min(first + shifts_at_once, end))
        if recompute and samples.requires_grad and torch.is_grad_enabled():
            total.append(checkpoint(block, samples, use_reentrant=False, preserve_rng_state=False))
        else:
            total.append(block(samples))
    return reduce(torch.add, total) / (num_samples * (num_samples - 1) / 2)


def _shifted_sum(samples: Tensor, *, loss: Loss, first: int, end: int) -> Tensor:
    num_samples = samples.shape[1]
    circle = torch.cat([samples[:, first:], samples[:, : end - 1]], dim=1)
    partners = circle.unfold(1, num_samples, 1).mT
    sums = apply_loss(loss, samples[:, None], partners).sum(-1)
    if 2 * (end - 1) == num_samples:  # Half a turn meets each of its pairs twice.
        return sums[:, :-1].sum(-1) + sums[:, -1] / 2
    return sums.sum(-1)


def energy_scorer(
    estimator: Any, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
) -> float:
    """Minus the mean energy score, so that greater is better. Pass it as `scoring=`.

    A search then judges the whole distribution, where the default R² sees only its mean.

    Args:
        estimator: A fitted `DiscoRegressor`, or a `Pipeline` that ends in one.
        X: The inputs.
        y: The true targets, (N,) or (N, D).
        sample_weight: How much each row counts.
    """
    from sklearn.utils import check_consistent_length

    check_consistent_length(X, y, sample_weight)
    while hasattr(estimator, "steps"):
        X = estimator[:-1].transform(X) if len(estimator) > 1 else X
        estimator = estimator[-1]
    truth = estimator.true_values(y)
    scores: list[float] = []
    for samples in estimator.iter_samples(X, 100, random_state=0):
        targets = truth[len(scores) : len(scores) + len(samples)]
        scores += energy_score(samples, np.nan_to_num(targets)).tolist()
    known = ~np.isnan(truth).any(1)
    weights = np.ones(len(truth)) if sample_weight is None else np.array(sample_weight)
    return -float(np.average(np.array(scores)[known], weights=weights[known]))
