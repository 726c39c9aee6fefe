"""A linear-chain CRF, as a layer."""

from functools import lru_cache

import torch
from torch import Tensor, nn
from torch.nn import functional

from disco.errors import InputError, NotFiniteError
from disco.structured import compiled
from disco.structured.distribution import Distribution, once_a_mode
from disco.structured.graph import RegionGraph
from disco.structured.problem import (
    Problem,
    check_labels,
    check_mask,
    check_possible,
    differs,
    keep,
)


class ChainCRF(nn.Module):
    """Adds learnt scores for neighbouring labels to a network's scores, as in a tagger.

    Args:
        num_labels: L.
        allowed: Booleans (L, L), false where the column's label must not follow the row's.
        allowed_start: Booleans (L,), false for the labels that must not come first.
        allowed_end: The same for the last label. These three are not part of the `state_dict`.

    Attributes:
        transitions: (L, L), the score of the column's label after the row's. It starts at zero.
        start: (L,), the score of each label in the first place.
        end: (L,), and in the last.

    Examples:
        >>> crf = ChainCRF(2, allowed=[[True, False], [True, True]])  # No 1 after a 0.
        >>> scores = torch.tensor([[[1.0, 0.0], [0.0, 3.0], [1.0, 0.0]]])
        >>> crf(scores).mode
        tensor([[1, 1, 0]])
        >>> (-crf(scores).log_prob(torch.tensor([[1, -1, 0]]))).mean().backward()
    """

    _allowed: Tensor

    def __init__(
        self,
        num_labels: int,
        *,
        allowed: Tensor | None = None,
        allowed_start: Tensor | None = None,
        allowed_end: Tensor | None = None,
    ) -> None:
        super().__init__()
        if num_labels < 1:
            raise InputError(f"num_labels must be positive, not {num_labels}")
        self.num_labels = num_labels
        self.transitions = nn.Parameter(torch.zeros(num_labels, num_labels))
        self.start, self.end = (nn.Parameter(torch.zeros(num_labels)) for _ in range(2))
        rules = {"allowed": allowed, "allowed_start": allowed_start, "allowed_end": allowed_end}
        given = map(_rule, rules, rules.values(), (each.shape for each in self.parameters()))
        # It is a setting, so loading weights does not replace it.
        self.register_buffer("_allowed", _bordered(*given), persistent=False)

    def extra_repr(self) -> str:
        return f"num_labels={self.num_labels}"

    def forward(self, scores: Tensor, mask: Tensor | None = None) -> Distribution:
        """Returns the distribution over labellings (B, N). Its groups are `unary` and `distance1`.

        Args:
            scores: (B, N, L), for each position and label. −inf forbids.
            mask: Booleans (B, N), false for the padding before or after each sequence.
        """
        if scores.ndim != 3 or not scores.shape[1] or scores.shape[2] != self.num_labels:
            raise InputError(
                f"scores must have shape (B, N, {self.num_labels}), with N at least 1, "
                f"not {tuple(scores.shape)}"
            )
        dtype = torch.promote_types(scores.dtype, torch.float32)
        scores, present = scores.to(dtype), check_mask(mask, scores.shape[1], scores.device)
        if mask is not None:
            _check_sequences(present, len(scores))
        table = _bordered(*(each.to(dtype) for each in (self.transitions, self.start, self.end)))
        if not table.detach().max().item() < torch.inf:
            raise NotFiniteError("the weights of the ChainCRF hold NaN or +inf")
        _check_scores(scores.detach(), present)
        table = table.where(self._allowed, -torch.inf)
        if compiled.serves(scores.device):
            return _CompiledChain(scores, table, present)
        return Distribution(*_as_graph(scores, table, present), mask=present)


def _rule(name: str, given: Tensor | None, shape: torch.Size) -> Tensor:
    rule = torch.ones(shape, dtype=torch.bool) if given is None else torch.as_tensor(given).cpu()
    if rule.dtype != torch.bool or rule.shape != shape:
        raise InputError(
            f"{name} must be boolean with shape {tuple(shape)}, not {rule.dtype} with shape "
            f"{tuple(rule.shape)}"
        )
    return rule


def _bordered(transitions: Tensor, start: Tensor, end: Tensor) -> Tensor:
    """One table (L + 1, L + 1), whose last label stands for the outside of a sequence."""
    corner = start.new_full([1], start.dtype == torch.bool)
    return torch.cat([torch.cat([transitions, end[:, None]], 1), torch.cat([start, corner])[None]])


def _check_scores(scores: Tensor, mask: Tensor) -> None:
    """If even a position's best score is huge, its rounding drowns the rest of the sequence."""
    limit = 0.1 / torch.finfo(scores.dtype).eps
    if not scores.numel() or all(abs(each.item()) < limit for each in scores.aminmax()):
        return
    best = keep(scores.amax(2), mask)
    if not (best < torch.inf).all():
        raise NotFiniteError("the scores hold NaN or +inf")
    if (size := best.nan_to_num(neginf=0).abs().max()) > limit:
        raise NotFiniteError(
            f"a position's best score is ±{size:.2g}, and {scores.dtype} allows ±{limit:.2g}. "
            "Mark padding with `mask`, not with low scores."
        )


def _check_sequences(mask: Tensor, count: int) -> None:
    if len(mask) not in (1, count):
        raise InputError(f"the scores are for {count} examples, but the mask for {len(mask)}")
    for example in (_firsts(mask).sum(1) > 1).nonzero()[:1, 0].tolist():
        raise InputError(
            f"the mask of example {example} has a gap. Pass only the positions that have a tag, "
            "or keep them all, and give the others the label -1."
        )


def _firsts(mask: Tensor) -> Tensor:
    return mask > functional.pad(mask, (1, -1))


def _as_graph(scores: Tensor, table: Tensor, mask: Tensor) -> tuple[RegionGraph, dict[str, Tensor]]:
    first, last = _firsts(mask)[..., None], _firsts(mask.flip(1)).flip(1)[..., None]
    unary = keep(scores, mask) + table[-1, :-1].where(first, 0) + table[:-1, -1].where(last, 0)
    return _graph(*scores.shape[1:]), {"unary": unary, "distance1": table[None, None, :-1, :-1]}


@lru_cache(maxsize=256)
def _graph(length: int, num_labels: int) -> RegionGraph:
    return RegionGraph.chain(length, num_labels)


class _CompiledChain(Distribution):
    """Has kernels for training and prediction. It builds a graph only if the rest is asked for."""

    def __init__(self, scores: Tensor, table: Tensor, mask: Tensor) -> None:
        self._scores, self._mask = (scores, table), mask
        self._dtype = scores.dtype

    @property
    @once_a_mode
    def _problem(self) -> Problem:
        return Problem.check(*_as_graph(*self._scores, self._mask), self._mask)

    def _log_sum(self) -> Tensor:
        from disco.structured.compiled.chain import log_partition

        return log_partition(*self._scores, self._mask)[1]

    def _log_prob(self, labels: Tensor) -> Tensor:
        from disco.structured.compiled.chain import log_partition

        (scores, table), mask = self._scores, self._mask
        count, length, size = scores.shape
        labels = check_labels(labels, count, [size] * length, mask, partial=True)
        scores = scores if count == len(labels) else scores.expand(len(labels), -1, -1)
        if (labels >= 0).all():
            whole, loss = log_partition(scores, table, mask, labels)
            check_possible(whole)
            return -loss
        scores = scores.masked_fill(differs(labels, size), -torch.inf)
        return log_partition(scores, table, mask)[1] - self._log_partition

    def _marginals(self) -> dict[str, Tensor]:
        from disco.structured.compiled.chain import marginals

        if torch.is_grad_enabled() and any(each.requires_grad for each in self._scores):
            return super()._marginals()
        value, singles, pairs = marginals(*self._scores, self._mask)
        check_possible(value)
        return {"unary": singles, "distance1": pairs}

    def _mode(self) -> Tensor:
        from disco.structured.compiled.chain import mode

        value, labels = mode(*self._scores, self._mask)
        check_possible(value)
        return labels
