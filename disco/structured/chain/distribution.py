"""The distribution over a chain's labellings, for any mask."""

from types import ModuleType

import torch
from torch import Tensor

from disco.errors import InputError, NotFiniteError
from disco.structured import compiled
from disco.structured.chain.recurrence import Recurrence
from disco.structured.distribution import Distribution, once_a_mode
from disco.structured.problem import check_labels, check_mask, check_possible, differs, keep


class ChainDistribution(Distribution):
    """Moves each example's present positions to the front, solves that chain, and moves them back.

    On a CPU, kernels serve training and prediction. `Recurrence` does the rest.

    Args:
        scores: (B, N, L).
        table: (L + 1, L + 1). Its last row scores the first label, and its last column the last.
        mask: (B or 1, N).
    """

    def __init__(self, scores: Tensor, table: Tensor, mask: Tensor | None) -> None:
        _check_shapes(scores, mask, table.shape[0] - 1)
        present = check_mask(mask, scores.shape[1], scores.device)
        _check_table(table.detach())
        _check_scores(scores.detach(), present)
        self._dtype, self._device, self._shape = scores.dtype, scores.device, scores.shape[:2]
        self._given_mask, self._order = present, None
        if mask is not None and (mask[:, 1:] > mask[:, :-1]).any():
            self._order = mask.sort(dim=1, descending=True, stable=True).indices
        self._scores, self._table, self._mask = self._packed(scores), table, self._packed(present)

    def _log_sum(self) -> Tensor:
        return self._log_sum_of(self._scores)

    def _log_sum_of(self, scores: Tensor) -> Tensor:
        if compiled.serves(self._device):
            return _kernels().log_partition(scores, self._table, self._mask)[1]
        return Recurrence(scores, self._table, self._mask).log_partition

    def _log_prob(self, labels: Tensor) -> Tensor:
        count, length, size = self._scores.shape
        labels = self._packed(check_labels(labels, count, [size] * length, self._given_mask, True))
        scores = self._scores if count == len(labels) else self._scores.expand(len(labels), -1, -1)
        if (labels < 0).any():
            scores = scores.masked_fill(differs(labels, size), -torch.inf)
            return self._log_sum_of(scores) - self._log_partition
        if not compiled.serves(self._device):
            return Recurrence(scores, self._table, self._mask).score(labels) - self._log_partition
        whole, loss = _kernels().log_partition(scores, self._table, self._mask, labels)
        check_possible(whole)
        return -loss

    def _marginals(self) -> dict[str, Tensor]:
        learning = self._scores.requires_grad or self._table.requires_grad
        if compiled.serves(self._device) and not (learning and torch.is_grad_enabled()):
            value, singles, links = _kernels().marginals(self._scores, self._table, self._mask)
            check_possible(value)
        else:
            singles, links = (part.to(self._dtype) for part in self._summed().marginals())
        if self._order is not None:  # The last position starts no link.
            links = torch.cat([links, torch.zeros_like(links[:, :1])], dim=1)
            links = self._unpacked(links, 1)[:, :-1]
        return {"unary": self._unpacked(singles, 1), "distance1": links}

    def _mode(self) -> Tensor:
        if not compiled.serves(self._device):
            return super()._mode()
        value, labels = _kernels().mode(self._scores, self._table, self._mask)
        check_possible(value)
        return self._unpacked(labels, 1)

    def _entropy(self) -> Tensor:
        return self._summed().entropy()

    @torch.no_grad()
    def _sample(self, uniform: Tensor) -> Tensor:
        return self._unpacked(self._summed().sample(uniform), 2)

    def _top_k(self, k: int) -> tuple[Tensor, Tensor]:
        labels, scores = Recurrence(self._scores, self._table, self._mask).best(k)
        check_possible(scores[:, 0])
        return self._unpacked(labels, 2), scores

    @once_a_mode
    def _summed(self) -> Recurrence:
        recurrence = Recurrence(self._scores, self._table, self._mask)
        check_possible(recurrence.log_partition)
        return recurrence

    def _packed(self, values: Tensor) -> Tensor:
        return values if self._order is None else _reordered(values, self._order, 1)

    def _unpacked(self, values: Tensor, axis: int) -> Tensor:
        return values if self._order is None else _reordered(values, self._order.argsort(), axis)


def _kernels() -> ModuleType:
    from disco.structured.compiled import chain

    return chain


def _reordered(values: Tensor, order: Tensor, axis: int) -> Tensor:
    """Each example's positions, which lie along `axis`, in its `order` (B or 1, N)."""
    examples = torch.arange(len(values), device=values.device)[:, None]
    return values.movedim(axis, 1)[examples, order].movedim(1, axis)


def _check_shapes(scores: Tensor, mask: Tensor | None, num_labels: int) -> None:
    if scores.ndim != 3 or not scores.shape[1] or scores.shape[2] != num_labels:
        raise InputError(
            f"scores must have shape (B, N, {num_labels}), with N at least 1, "
            f"not {tuple(scores.shape)}"
        )
    if mask is not None and mask.ndim == 2 and len(mask) not in (1, len(scores)):
        raise InputError(f"the scores are for {len(scores)} examples, but the mask for {len(mask)}")


def _check_table(table: Tensor) -> None:
    if not table.max().item() < torch.inf:
        raise NotFiniteError("the weights of the ChainCRF hold NaN or +inf")
    if table[-1, -1].item():  # Only rules that were lost forbid the empty sequence.
        raise InputError(
            "this ChainCRF's rules were made on the meta device, where tensors have no values, and "
            "its checkpoint lacks them too. Give them as lists, or make them with device='cpu'."
        )


def _check_scores(scores: Tensor, mask: Tensor) -> None:
    """If even a position's best score is huge, its rounding drowns the rest of the sequence."""
    limit = 0.1 / torch.finfo(scores.dtype).eps
    if not scores.numel() or all(abs(end.item()) < limit for end in scores.aminmax()):
        return
    best = keep(scores.amax(2), mask)
    if not (best < torch.inf).all():
        raise NotFiniteError("the scores hold NaN or +inf")
    if (size := best.nan_to_num(neginf=0).abs().max()) > limit:
        raise NotFiniteError(
            f"a position's best score is ±{size:.2g}, and {scores.dtype} allows ±{limit:.2g}. "
            "Mark padding with `mask`, not with low scores."
        )
