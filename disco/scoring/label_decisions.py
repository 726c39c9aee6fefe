"""The labels with the least expected loss, under a mixture of independent distributions."""

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from disco.errors import InputError
from disco.scoring.decisions import meu, take
from disco.scoring.losses import Loss, apply_loss, at_least_float32

LabelLoss = Literal["hamming", "subset", "f1"] | Loss

_CLIMBS, _STARTS, _DRAWS = 3, 256, 256


@torch.no_grad()
def best_labels(probabilities: Tensor, loss: LabelLoss = "hamming") -> Tensor:
    """Picks the labels that minimise an expected loss. Nothing in it is random.

    Args:
        probabilities: Those of T labels' C classes in each of K components, (B, K, T, C), as from
            `DiscreteDiscoNet.components`.
        loss: `hamming` counts the wrong labels, and gives each one's likeliest class. `subset`
            asks for all to be right, and searches for the likeliest whole vector. `f1` is for
            labels that are 0 or 1, and maximises each example's expected F1. Or a function
            Δ(prediction, truth) of classes, which broadcasts them and reduces their last axis.

    Returns:
        The classes, with shape (B, T).

    Examples:
        >>> sets = torch.tensor([[0, 0]] * 3 + [[1, 1]] * 2 + [[1, 0]] * 2)
        >>> sure = functional.one_hot(sets)[None]
        >>> best_labels(sure, "hamming"), best_labels(sure, "subset")
        (tensor([[1, 0]]), tensor([[0, 0]]))
    """
    chances = at_least_float32(torch.as_tensor(probabilities))
    if chances.ndim != 4 or not chances.isfinite().all():
        raise InputError("probabilities must be finite, with the shape (B, K, T, C)")
    rules: dict[str, Callable[[Tensor], Tensor]] = {
        "hamming": _likeliest_each,
        "subset": _likeliest_whole,
        "f1": _best_f1,
    }
    if callable(loss):
        return _descend(chances, loss)
    if loss not in rules:
        raise InputError(f"loss must be one of {', '.join(rules)} or a function, not {loss!r}")
    return rules[loss](chances)


def draw_labels(chances: Tensor, coins: Tensor) -> Tensor:
    """Picks classes from `chances` (..., C), by `coins` (...) that are uniform in (−1, 1)."""
    totals = chances.detach().cumsum(-1)
    return (totals[..., :-1] <= (coins[..., None] + 1) / 2 * totals[..., -1:]).sum(-1)


def _likeliest_each(chances: Tensor) -> Tensor:
    return chances.mean(1).argmax(-1)


def _likeliest_whole(chances: Tensor) -> Tensor:
    """Climbs from the first components' modes by EM, in which no step lowers the probability."""
    logs, shape = chances.clamp(min=1e-30).log().flatten(2), chances.shape[2:]

    def in_each_component(labels: Tensor) -> Tensor:
        return functional.one_hot(labels, shape[1]).flatten(2).to(logs) @ logs.mT

    found = torch.cat([_likeliest_each(chances)[:, None], chances[:, :_STARTS].argmax(-1)], dim=1)
    for _ in range(_CLIMBS):
        found = (in_each_component(found).softmax(-1) @ logs).unflatten(2, shape).argmax(-1)
    return take(found, in_each_component(found).logsumexp(-1).argmax(-1))


def _best_f1(chances: Tensor) -> Tensor:
    """For each size of the predicted set, every label adds its own part to the expected F1.

    This is the general F-measure maximiser of Dembczyński and others (2011). Two empty sets
    have an F1 of one.
    """
    if chances.shape[-1] != 2:
        raise InputError("the loss 'f1' is for labels that are 0 or 1")
    sets = _even_draws(chances).to(chances)
    sizes, true_sizes = torch.arange(1, sets.shape[-1] + 1).to(sets), sets.sum(-1, keepdim=True)
    parts, order = ((2 / (true_sizes + sizes)).mT @ sets).sort(descending=True, stable=True)
    totals = torch.cat([(true_sizes == 0).sum(1), parts.tril().sum(-1)], dim=1)
    best = totals.argmax(-1)
    return (take(order, (best - 1).clamp(min=0)).argsort(-1) < best[:, None]).long()


def _descend(chances: Tensor, loss: Loss) -> Tensor:
    """From the best of some samples, changes one label at a time while the loss falls."""
    samples, classes = _even_draws(chances).to(chances), torch.arange(chances.shape[-1]).to(chances)
    best, possible, improved = meu(samples, loss), chances.amax(1) > 0, True
    while improved:
        before = best
        for at in range(best.shape[1]):
            options = best[:, None].repeat(1, 1 + len(classes), 1)
            options[:, 1:, at] = classes.where(possible[:, at], best[:, at, None])
            risks = apply_loss(loss, options[:, :, None], samples[:, None]).sum(-1)
            best = take(options, risks.argmin(-1))
        improved = not torch.equal(before, best)
    return best.long()


def _even_draws(chances: Tensor) -> Tensor:
    """As many samples of each component, with the same evenly spread coins for every example."""
    # The components may come from a Sobol sequence too, which would be in step with the coins.
    order = torch.randperm(chances.shape[1], generator=torch.Generator().manual_seed(0))
    chances = chances[:, order.repeat_interleave(-(-_DRAWS // len(order))).to(chances.device)]
    coins = torch.quasirandom.SobolEngine(chances.shape[2], scramble=True, seed=1)
    return draw_labels(chances, 2 * coins.draw(chances.shape[1]).to(chances) - 1)
