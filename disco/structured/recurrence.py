"""Exact inference on chains whose positions share their pair scores, in plain torch and float64.

Summing over a link's labels is a matrix product, so no table of all pairs of labels at all
positions is stored, unless the links' marginals are asked for.
"""

from collections.abc import Callable, Sequence
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from disco.structured.problem import keep

_FORBIDDEN = -1e100
"""Stands for −inf, which would make gradients NaN."""
_LEAST_SAFE_SUM = 1e-200
"""A sum above this is accurate even if some of its terms underflowed."""
_ENTRIES_AT_ONCE = 2**18
"""The size of temporary tables on a CPU, small enough for its cache."""
_ENTRIES_ON_A_GPU = 2**24

_Link = Callable[[Tensor], Tensor]
"""From scores (M, L) of one position's labels, to what they add to each label of the next."""


class Recurrence:
    """The forward-backward and Viterbi algorithms, for B first-order chains.

    Args:
        scores: (B, N, L).
        table: (L + 1, L + 1). Its last row scores the first label, and its last column the last.
        mask: (B or 1, N), with all padding at the end.
    """

    def __init__(self, scores: Tensor, table: Tensor, mask: Tensor) -> None:
        self._mask = mask.expand(scores.shape[:2])
        self._linked = functional.pad(self._mask[:, 1:], (0, 1))
        scores, table = keep(scores, mask).double(), table.double()
        first = functional.pad(table[-1:, :-1], (0, 0, 0, scores.shape[1] - 1))
        last = table[:-1, -1].where((self._mask & ~self._linked)[..., None], 0)
        self._unary = keep(scores + first + last, mask).clamp(min=_FORBIDDEN)
        self._pairs = table[:-1, :-1].clamp(min=_FORBIDDEN)

    @cached_property
    def log_partition(self) -> Tensor:
        """(B,), and −inf where all is forbidden."""
        return _as_infinite(keep(self._ahead[:, 0].logsumexp(1), self._mask[:, 0]))

    def score(self, labels: Tensor) -> Tensor:
        """F(y), for labels (B, N)."""
        own = self._unary.gather(2, labels[..., None])[..., 0]
        links = keep(self._pairs[labels[:, :-1], labels[:, 1:]], self._mask[:, 1:])
        return _as_infinite(own.sum(1) + links.sum(1))

    def marginals(self) -> tuple[Tensor, Tensor]:
        """Returns those of the positions (B, N, L) and of the links (B, N − 1, L, L)."""
        behind = self._behind[:, :-1] - self.log_partition[:, None, None]
        links = behind[..., None] + self._pairs + self._ahead[:, 1:, None]
        return self._singles(), links.where(self._mask[:, 1:, None, None], -torch.inf).exp()

    def entropy(self) -> Tensor:
        """The log-partition minus the mean score."""
        # A link's mean score is a sum like the others, if its terms are weighted by how far they
        # lie below a ceiling.
        ceiling = self._pairs.detach().max().clamp(min=0) + 1
        behind, ahead = self._behind[:, :-1], self._ahead[:, 1:]
        weighted = _summing(self._pairs + (ceiling - self._pairs).log())(behind.flatten(0, 1))
        logs = (weighted.view_as(ahead) + ahead).logsumexp(2) - self.log_partition[:, None]
        linked = self._mask[:, 1:]
        of_links = keep(ceiling - keep(logs, linked).exp(), linked).sum(1)
        return self.log_partition - of_links - (self._singles() * self._unary).sum((1, 2))

    def sample(self, uniform: Tensor) -> Tensor:
        """Turns uniform numbers (B, k, N) into labels, from the first position to the last."""
        labels: list[Tensor] = []
        for ahead, coins in zip(self._ahead.unbind(1), uniform.unbind(2), strict=True):
            options = ahead[:, None] + self._pairs[labels[-1]] if labels else ahead[:, None]
            shares = options.softmax(2).cumsum(2)
            labels.append((shares <= coins[..., None] * shares[..., -1:]).sum(2))
        return torch.stack(labels, dim=2).where(self._mask[:, None], -1)

    def best(self, count: int) -> tuple[Tensor, Tensor]:
        """The best labels (B, k, N) and their scores; −1 and −inf once none are left.

        It is a beam search, which is exact since it knows each label's best continuation.
        """
        with torch.no_grad():
            aheads = self._backwards(_maximising(self._pairs.T))
            size = aheads.shape[2]
            totals = aheads.new_full((len(aheads), count), -torch.inf)
            totals[:, 0] = aheads[:, 0].amax(1)
            labels = totals.new_zeros(*totals.shape, aheads.shape[1], dtype=torch.long)
            only_first = (torch.arange(size, device=aheads.device) == 0).to(aheads).log()
            for at, ahead in enumerate(aheads[:, :, None].unbind(1)):
                options = ahead + self._pairs[labels[..., at - 1]] if at else ahead
                options = options.where(self._mask[:, at, None, None], only_first)
                totals = totals[..., None] + (options - options.amax(2, keepdim=True))
                totals, chosen = totals.flatten(1).sort(stable=True, descending=True)
                totals, chosen = totals[:, :count], chosen[:, :count]
                labels = labels.take_along_dim(chosen[..., None] // size, dim=1)
                labels[..., at] = chosen % size
        found = _is_allowed(totals)
        scores = torch.stack([self.score(ranked) for ranked in labels.unbind(1)], dim=1)
        labels = labels.where(self._mask[:, None] & found[..., None], -1)
        return labels, scores.where(found, -torch.inf)

    def _singles(self) -> Tensor:
        # Both the forward and the backward variables include a position's own score.
        return keep((self._behind - self._unary + self._ahead).softmax(2), self._mask)

    @cached_property
    def _behind(self) -> Tensor:
        """The forward variables (B, N, L): the log-sum over all paths up to and with each label."""
        return _sweep(self._unary, self._mask, _summing(self._pairs))

    @cached_property
    def _ahead(self) -> Tensor:
        """The backward variables: the same over all paths from each label, with it, to the end."""
        return self._backwards(_summing(self._pairs.T))

    def _backwards(self, link: _Link) -> Tensor:
        return _sweep(self._unary.flip(1), self._linked.flip(1), link).flip(1)


def forward_algorithm(scores: Tensor, pairs: Sequence[Tensor], mask: Tensor | None) -> Tensor:
    """Returns the log-partition (B,) of chains of any order, and −inf where all is forbidden.

    Args:
        scores: (B, N, L).
        pairs: A table (L, L) for each distance, from 1 to the order.
        mask: (B or 1, N). Pairs that touch a masked position are left out.
    """
    if mask is not None:  # Masked positions must take an extra label, whose pairs score zero.
        extra = (~mask).expand(scores.shape[:2]).to(scores).log()
        scores = torch.cat([scores.where(mask[..., None], -torch.inf), extra[..., None]], dim=2)
        pairs = [functional.pad(table, (0, 1, 0, 1)) for table in pairs]
    pairs = [table.double().clamp(min=_FORBIDDEN) for table in pairs]
    link, size = _summing(pairs[-1]), scores.shape[2]
    # `totals` has an axis for each of the last labels, up to the order, with the oldest first.
    totals, *later = scores.double().clamp(min=_FORBIDDEN).unbind(1)
    for own in later:
        if totals.ndim > len(pairs):
            oldest_last = totals.movedim(1, -1)
            totals = link(oldest_last.reshape(-1, size)).view(oldest_last.shape)
        else:
            totals = totals[..., None]
        between = range(totals.ndim - 2)
        for gap in between:
            totals = totals + pairs[gap].view(size, *[1] * gap, size)
        totals = totals + own.view(len(own), *[1] * len(between), size)
    return _as_infinite(totals.flatten(1).logsumexp(1))


def _sweep(unary: Tensor, linked: Tensor, link: _Link) -> Tensor:
    """Adds to each position's scores the message from the one before, where `linked` is true."""
    first, *others = unary.unbind(1)
    totals = [first]
    for own, joined in zip(others, linked.unbind(1)[1:], strict=True):
        totals.append(own + keep(link(totals[-1]), joined))
    return torch.stack(totals, dim=1)


def _summing(pairs: Tensor) -> _Link:
    """Returns the function ln Σ_i exp(scores[i] + pairs[i, j]). Sums that underflow are redone."""
    tops = pairs.detach().amax(0)
    factors, allowed = (pairs - tops).exp(), _is_allowed(pairs).float()

    def link(scores: Tensor) -> Tensor:
        if len(scores) <= _rows_at_once(pairs, pairs.numel()):  # It spares a GPU the wait below.
            return (scores[..., None] + pairs).logsumexp(1)
        top = scores.detach().amax(1, keepdim=True)
        sums = (scores - top).exp_() @ factors
        if sums.min() >= _LEAST_SAFE_SUM:
            return sums.log().add_(top).add_(tops)
        logs = sums.clamp(min=_LEAST_SAFE_SUM).log() + top + tops
        reached = _is_allowed(scores).float() @ allowed > 0
        unsafe = (reached & (sums < _LEAST_SAFE_SUM)).nonzero()
        parts = (part.T for part in unsafe.split(_rows_at_once(pairs, len(pairs))))
        exact = [(scores[rows] + pairs.T[columns]).logsumexp(1) for rows, columns in parts]
        return logs.where(reached, _FORBIDDEN).index_put(unsafe.unbind(1), torch.cat(exact))

    return link


def _maximising(pairs: Tensor) -> _Link:
    """Returns the function max_i scores[i] + pairs[i, j]."""
    columns = pairs.T.contiguous()

    def link(scores: Tensor) -> Tensor:
        parts = scores.split(_rows_at_once(pairs, pairs.numel()))
        return torch.cat([(part[:, None] + columns).amax(2) for part in parts])

    return link


def _rows_at_once(like: Tensor, width: int) -> int:
    return max(1, (_ENTRIES_AT_ONCE if like.is_cpu else _ENTRIES_ON_A_GPU) // width)


def _is_allowed(scores: Tensor) -> Tensor:
    return scores > _FORBIDDEN / 2


def _as_infinite(scores: Tensor) -> Tensor:
    return scores.where(_is_allowed(scores), -torch.inf)
