"""The sweeps of `Passing` for binary variables and pairs, where a message is a single number.

A dense graph has a small step for each variable, so the count of operations decides the time.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from disco.structured.links import Key, Links, Slot

_LARGEST_STEP = 4096
"""Variables × links. The plain sweep serves larger steps as well."""


@dataclass(frozen=True)
class Wiring:
    """The links in a sweep's order. Each reads the message from its pair's other end.

    Attributes:
        reads: Which message that is, counted in twos of the messages' rows.
        writes: The link that reads this one's own message.
        children, parents: Its two ends, among all regions.
        second: Whether its variable is the second of the pair.
        members: For each step, which links belong to which of its variables, as ones.
    """

    reads: Tensor
    writes: Tensor
    children: Tensor
    parents: Tensor
    second: Tensor
    members: list[Tensor]

    @classmethod
    def of(cls, links: Links) -> "Wiring | None":
        """None for a graph with any other regions. It is worked out once."""
        if links not in _WIRINGS:
            with torch.inference_mode(False):
                _WIRINGS[links] = cls._work_out(links)
        return _WIRINGS[links]

    @classmethod
    def _work_out(cls, links: Links) -> "Wiring | None":
        shapes, spans, parts, members = links.shapes, links.spans, [], []
        if not links.sweep or any(shapes[slot.group] != (2, 2) for slot in links.slots):
            return None
        for step in links.sweep:
            children = torch.cat([bundle.children for bundle in step.bundles])
            if shapes[step.group] != (2,) or len(step.regions) * len(children) > _LARGEST_STEP:
                return None
            members.append(one_hot(children, len(step.regions)).T)
            for bundle in step.bundles:
                slot, parents = bundle.slot, bundle.parents
                other = Slot(slot.group, (1 - slot.axes[0],), 0)
                if slot.copy or other not in links.slots:
                    return None
                ends = (
                    *(links.slots[each][0].start // 2 + parents for each in (other, slot)),
                    spans[step.group].start + step.regions[bundle.children],
                    spans[slot.group].start + parents,
                    torch.full_like(parents, slot.axes[0]),
                )
                parts.append(torch.stack(ends))
        reads, own, children, parents, second = torch.cat(parts, dim=1)
        return cls(reads, reads.argsort()[own], children, parents, second > 0, members)


_WIRINGS: WeakKeyDictionary[Links, Wiring | None] = WeakKeyDictionary()


class BinarySweeps:
    """Its `state` is (λ(1) − λ(0)) / T for each link, where T = ε c is the same for all pairs.

    Args:
        tables: The potentials, as (R or 1, …, B or 1).
        kernels: exp(f / T) for each group of pairs.
        shares: c_p / (c_r + Σ c_q) for each link.
    """

    def __init__(
        self,
        wiring: Wiring,
        links: Links,
        messages: Tensor,
        tables: Mapping[Key, Tensor],
        kernels: Mapping[Key, Tensor | None],
        shares: Tensor,
        temperature: float,
    ) -> None:
        self._wiring, self._temperature = wiring, temperature
        self._pairs = messages.view(-1, 2, messages.shape[1])
        self.state = self._pairs.diff(dim=1)[:, 0].index_select(0, wiring.reads).div_(temperature)

        matrices = messages.new_zeros(len(links.variables), 2, 2)
        for key, span in links.spans.items():
            if (kernel := kernels[key]) is not None:
                matrices[span] = kernel
        gaps = {
            key: (table.diff(dim=1)[:, 0] / temperature).expand(len(links.groups[key]), -1)
            for key, table in tables.items()
            if links.shapes[key] == (2,)
        }
        matrices = matrices[wiring.parents]
        matrices = torch.where(wiring.second[:, None, None], matrices.mT, matrices)
        given_zero, given_one = matrices.permute(2, 1, 0)[..., None].contiguous()

        sizes = [each.shape[1] for each in wiring.members]
        members = [each.to(messages) for each in wiring.members]
        self._steps = list(
            zip(
                self.state.split(sizes),
                given_zero.split(sizes, dim=1),
                given_one.split(sizes, dim=1),
                [gaps[step.group][step.regions] for step in links.sweep],
                members,
                [(each * part).T for each, part in zip(members, shares.split(sizes), strict=True)],
                wiring.writes.split(sizes),
                strict=True,
            )
        )

    def sweep(self) -> None:
        # Beyond this the pair's table no longer matters, and the exponential still fits.
        limit = math.log(torch.finfo(self.state.dtype).max) - 8
        for heard, given_zero, given_one, unary, members, shares, writes in self._steps:
            sums = torch.addcmul(given_zero, given_one, heard.clamp(-limit, limit).exp_())
            zero, one = sums.unbind()
            received = one.div_(zero).log_()
            sent = received.addmm_(shares, torch.addmm(unary, members, received), beta=-1)
            self.state.index_copy_(0, writes, sent)

    def change(self, before: Tensor) -> Tensor:
        """As that of the two rows of a message, of which the larger is zero."""
        whole = before - self.state
        upper = before.clamp_(min=0).sub_(self.state.clamp(min=0))
        lower = whole.sub_(upper).abs_()
        return torch.maximum(upper.abs_(), lower, out=lower).amax(0) * self._temperature

    def size(self) -> Tensor:
        return self.state.abs().amax(0) * self._temperature

    def finish(self) -> None:
        """Write the messages back."""
        gaps = self.state.index_select(0, self._wiring.reads.argsort()).mul_(self._temperature)
        torch.clamp(gaps, max=0, out=self._pairs[:, 1])
        torch.clamp(gaps.neg_(), max=0, out=self._pairs[:, 0])
