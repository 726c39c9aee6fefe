"""The sweeps of `Passing` on a CPU, for variables and pairs, with a step's links taken at once.

Steps are small, so the cost of a call decides the time. They therefore run in NumPy, on the
tensors' own memory: its calls cost less than torch's, and wake no threads.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import one_hot

from disco.structured.links import Key, Links, Slot

_LARGEST_STEP = 4096
"""Variables × links. The plain sweep serves larger steps as well."""


@dataclass(frozen=True)
class Wiring:
    """The links in a sweep's order. Each reads the message from its pair's other end.

    Attributes:
        labels: How many every variable has.
        reads: Which message that is.
        writes: The link that reads this one's own message.
        children, parents: Its two ends, among all regions.
        second: Whether its variable is the second of the pair.
        members: For each step, which links belong to which of its variables, as ones.
    """

    labels: int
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
        if not links.sweep:
            return None
        labels = shapes[links.sweep[0].group][0]
        if any(shapes[slot.group] != (labels, labels) for slot in links.slots):
            return None
        for step in links.sweep:
            children = torch.cat([bundle.children for bundle in step.bundles])
            if len(shapes[step.group]) > 1 or len(step.regions) * len(children) > _LARGEST_STEP:
                return None
            members.append(one_hot(children, len(step.regions)).T)
            for bundle in step.bundles:
                slot, parents = bundle.slot, bundle.parents
                other = Slot(slot.group, (1 - slot.axes[0],), 0)
                if slot.copy or other not in links.slots:
                    return None
                ends = (
                    *(links.slots[each][0].start // labels + parents for each in (other, slot)),
                    spans[step.group].start + step.regions[bundle.children],
                    spans[slot.group].start + parents,
                    torch.full_like(parents, slot.axes[0]),
                )
                parts.append(torch.stack(ends))
        reads, own, children, parents, second = torch.cat(parts, dim=1)
        return cls(labels, reads, reads.argsort()[own], children, parents, second > 0, members)


_WIRINGS: WeakKeyDictionary[Links, Wiring | None] = WeakKeyDictionary()


class PairSweeps:
    """Its `state` is λ / T for each link, where T = ε c is the same for all pairs.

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
        labels, batch = wiring.labels, messages.shape[1]
        self._messages = messages.view(-1, labels, batch)
        rows = self._as_rows(self._messages).index_select(0, wiring.reads)
        self.state = rows.view(-1, batch)

        matrices = messages.new_zeros(len(links.variables), labels, labels)
        for key, span in links.spans.items():
            if (kernel := kernels[key]) is not None:
                matrices[span] = kernel
        matrices = matrices[wiring.parents]
        matrices = torch.where(wiring.second[:, None, None], matrices.mT, matrices)
        unaries = {
            key: self._as_rows(tables[key].expand(len(links.groups[key]), labels, batch))
            for key in {step.group for step in links.sweep}
        }

        sizes = [each.shape[1] for each in wiring.members]
        members = [each.to(messages) for each in wiring.members]
        steps = zip(
            rows.split(sizes),
            self._factors(matrices, sizes),
            [unaries[step.group][step.regions] for step in links.sweep],
            members,
            [(each * part).T for each, part in zip(members, shares.split(sizes), strict=True)],
            wiring.writes.split(sizes),
            strict=True,
        )
        self._steps = [[each.numpy() for each in step] for step in steps]
        self._rows = rows.numpy()

    def sweep(self) -> Tensor:
        before = self._rows.copy()
        for heard, factors, unary, members, shares, writes in self._steps:
            received = self._receive(heard, factors)
            sent = shares.dot(members.dot(received) + unary)
            sent -= received
            self._rows[writes] = self._normalised(sent)
        return torch.from_numpy(before).view_as(self.state)

    def change(self, before: Tensor) -> Tensor:
        return self._largest(self._distances(before.numpy(), self.state.numpy()))

    def size(self) -> Tensor:
        return self._largest(np.abs(self.state.numpy()))

    def finish(self) -> None:
        """Write the messages back."""
        rows = torch.from_numpy(self._rows) * self._temperature
        self._messages.flatten(1).index_copy_(0, self._wiring.reads, rows)

    def _largest(self, sizes: NDArray) -> Tensor:
        return torch.from_numpy(sizes.max(0)) * self._temperature

    def _distances(self, before: NDArray, after: NDArray) -> NDArray:
        before -= after
        return np.abs(before, out=before)

    def _as_rows(self, scores: Tensor) -> Tensor:
        """From (N, labels, B) to one row each, in units of T."""
        return scores.flatten(1) / self._temperature

    def _factors(self, matrices: Tensor, sizes: list[int]) -> Sequence[Tensor]:
        return matrices.split(sizes)

    def _receive(self, heard: NDArray, factors: NDArray) -> NDArray:
        sums = factors @ np.exp(heard).reshape(len(heard), self._wiring.labels, -1)
        return np.log(sums, out=sums).reshape(heard.shape)

    def _normalised(self, sent: NDArray) -> NDArray:
        by_label = sent.reshape(len(sent), self._wiring.labels, -1)
        by_label -= by_label.max(1, keepdims=True)
        return sent


class BinarySweeps(PairSweeps):
    """With two labels a message is one number, (λ(1) − λ(0)) / T."""

    def finish(self) -> None:
        gaps = self.state.index_select(0, self._wiring.reads.argsort()).mul_(self._temperature)
        torch.clamp(gaps, max=0, out=self._messages[:, 1])
        torch.clamp(gaps.neg_(), max=0, out=self._messages[:, 0])

    def _distances(self, before: NDArray, after: NDArray) -> NDArray:
        """A message's larger row is zero, so a change of sign is split between its two rows."""
        limit = np.abs(before)
        np.maximum(limit, np.abs(after), out=limit)
        return np.minimum(super()._distances(before, after), limit, out=limit)

    def _as_rows(self, scores: Tensor) -> Tensor:
        return super()._as_rows(scores.diff(dim=1))

    def _factors(self, matrices: Tensor, sizes: list[int]) -> Sequence[Tensor]:
        return [each.permute(2, 1, 0)[..., None].contiguous() for each in matrices.split(sizes)]

    def _receive(self, heard: NDArray, factors: NDArray) -> NDArray:
        sums = factors[1] * np.exp(heard.clip(-self._limit, self._limit))
        sums += factors[0]
        return np.log(sums[1] / sums[0])

    @cached_property
    def _limit(self) -> float:
        """Beyond this the pair's table no longer matters, and the exponential still fits."""
        return math.log(torch.finfo(self.state.dtype).max) - 8

    def _normalised(self, sent: NDArray) -> NDArray:
        return sent
