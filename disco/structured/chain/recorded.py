"""A chain's distribution while a model is compiled, exported or traced."""

import torch
from torch import Tensor

from disco.structured.chain.distribution import ChainDistribution
from disco.structured.distribution import Distribution
from disco.structured.opaque import as_tensor, operator


class RecordedChain(Distribution):
    """Each result is one call of the operator `disco::chain`, which asks a `ChainDistribution`.

    It has no caches, since `torch.compile` cannot follow them.
    """

    def __init__(self, scores: Tensor, table: Tensor, mask: Tensor | None) -> None:
        if mask is None:
            mask = torch.ones(1, scores.shape[1], dtype=torch.bool, device=scores.device)
        self._dtype, self._device, self._shape = scores.dtype, scores.device, scores.shape[:2]
        self._inputs = [scores, table, mask]

    @property
    def log_partition(self) -> Tensor:
        return _chain(self._inputs, "log_partition", 0)[0]

    @property
    def marginals(self) -> dict[str, Tensor]:
        singles, links = _chain(self._inputs, "marginals", 0)
        return {"unary": singles, "distance1": links}

    @property
    def mode(self) -> Tensor:
        return _chain(self._inputs, "mode", 0)[0]

    def _log_prob(self, labels: Tensor) -> Tensor:
        labels = as_tensor(labels).to(self._device)
        return _chain([*self._inputs, labels], "log_prob", 0)[0]

    def _entropy(self) -> Tensor:
        return _chain(self._inputs, "entropy", 0)[0]

    def _sample(self, uniform: Tensor) -> Tensor:
        return _chain([*self._inputs, uniform], "sample", 0)[0]

    def _top_k(self, k: int) -> tuple[Tensor, Tensor]:
        labels, scores = _chain(self._inputs, "top_k", k)
        return labels, scores


def _answer(inputs: list[Tensor], what: str, count: int) -> list[Tensor]:
    chain = ChainDistribution(*inputs[:3])
    match what:
        case "log_partition":
            return [chain.log_partition]
        case "log_prob":
            return [chain.log_prob(inputs[3])]
        case "marginals":
            return list(chain.marginals.values())
        case "mode":
            return [chain.mode]
        case "entropy":
            return [chain.entropy()]
        case "sample":
            return [chain._sample(inputs[3])]
        case _:
            return list(chain.top_k(count))


def _empty_answer(inputs: list[Tensor], what: str, count: int) -> list[Tensor]:
    batch, length, size = inputs[0].shape
    empty = inputs[0].new_empty
    match what:
        case "log_partition" | "entropy":
            return [empty(batch)]
        case "log_prob":
            return [empty(inputs[3].shape[0])]
        case "marginals":
            return [empty(batch, length, size), empty(batch, length - 1, size, size)]
        case "mode":
            return [empty(batch, length, dtype=torch.long)]
        case "sample":
            return [empty(inputs[3].shape, dtype=torch.long)]
        case _:
            return [empty(batch, count, length, dtype=torch.long), empty(batch, count)]


_chain = operator("chain", _answer, _empty_answer)
