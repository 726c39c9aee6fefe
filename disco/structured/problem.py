"""A graph with a batch of checked potentials."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

from disco.errors import InputError, NotFiniteError
from disco.structured.graph import RegionGraph, links_of
from disco.structured.links import Key, Links


@dataclass(frozen=True)
class Problem:
    """Regions that touch a masked variable are absent.

    Attributes:
        tables: The potentials (B or 1, R or 1, …) of every group that has regions.
        mask: Which variables each example has, as (B or 1, n).
        empty: The beliefs of the groups without regions.
    """

    links: Links
    tables: dict[Key, Tensor]
    mask: Tensor
    batch_size: int
    dtype: torch.dtype
    empty: dict[str, Tensor]

    @classmethod
    def check(
        cls, graph: RegionGraph, potentials: Mapping[str, Tensor], mask: Tensor | None
    ) -> "Problem":
        if set(potentials) != set(graph.groups):
            raise InputError(
                f"the graph has the groups {list(graph.groups)}, but the potentials are for "
                f"{list(potentials)}"
            )
        given = {name: _table(graph, name, table) for name, table in potentials.items()}
        devices = {table.device for table in given.values()} or {torch.device("cpu")}
        if len(devices) > 1:
            raise InputError(f"the potentials lie on several devices: {sorted(map(str, devices))}")
        links = links_of(graph, *devices)
        mask = _mask(mask, links)
        batches = {name: len(table) for name, table in given.items()} | {"the mask": len(mask)}
        if len(sizes := set(batches.values()) - {1}) > 1:
            raise InputError(f"the batch sizes must be equal or 1, not {batches}")
        size = sizes.pop() if sizes else 1
        dtype = reduce(torch.promote_types, (each.dtype for each in given.values()), torch.float32)

        tables: dict[Key, Tensor] = {}
        for key, regions in links.groups.items():
            if isinstance(key, int):
                tables[key] = mask.new_zeros(1, 1, key, dtype=dtype)
                continue
            tables[key] = given[key].to(dtype)
            if len(tables[key]) == size and not mask.all():  # Padding may hold anything.
                tables[key] = keep(tables[key], mask[:, regions].all(-1))
            if not (tables[key] < torch.inf).all():
                raise NotFiniteError(f"the potentials of {key!r} hold NaN or +inf")
        empty = {
            name: mask.new_zeros(size, 0, *table.shape[2:], dtype=dtype)
            for name, table in given.items()
            if name not in tables
        }
        return cls(links, tables, mask, size, dtype, empty)

    def present(self, group: Key) -> Tensor:
        """Whether each region of a group is free of padding, as (B or 1, R)."""
        return self.mask[:, self.links.groups[group]].all(-1)

    def with_labels(self, labels: Tensor) -> tuple["Problem", Tensor]:
        """Itself for as many examples as there are labels (B, n), and these with 0 as padding."""
        labels = torch.as_tensor(labels, device=self.links.device)
        count = len(self.links.cardinalities)
        if labels.ndim != 2 or labels.shape[1] != count or self.batch_size not in (1, len(labels)):
            raise InputError(
                f"labels must have shape ({self.batch_size}, {count}), not {tuple(labels.shape)}"
            )
        if labels.is_floating_point():
            raise InputError(f"labels must be integers, not {labels.dtype}")
        labels, sizes = (
            keep(labels.long(), self.mask),
            labels.new_tensor(self.links.cardinalities, dtype=torch.long),
        )
        for example, variable in ((labels < 0) | (labels >= sizes)).nonzero()[:1].tolist():
            raise InputError(
                f"example {example} has the label {labels[example, variable]} for variable "
                f"{variable}, which is out of the range 0 to {sizes[variable] - 1}"
            )
        return replace(self, batch_size=len(labels)), labels

    def score(self, labels: Tensor) -> Tensor:
        """F(y) for checked labels."""
        total = labels.new_zeros(len(labels), dtype=self.dtype)
        for key, table in self.tables.items():
            examples, regions = (torch.arange(n, device=table.device) for n in table.shape[:2])
            values = table[
                examples[:, None], regions, *labels[:, self.links.groups[key]].unbind(-1)
            ]
            total = total + keep(values, self.present(key)).sum(1)
        return total

    def with_margin(self, labels: Tensor, margin: float) -> "Problem":
        """The same problem, with `margin` added for each variable that differs from its label."""
        tables = dict(self.tables)
        singles = labels.new_tensor(self.links.singles)
        for key, regions in self.links.groups.items():
            if regions.shape[1] == 1:
                variables, span = regions[:, 0], self.links.spans[key]
                first = singles[variables] == torch.arange(span.start, span.stop).to(singles)
                wrong = 1 - functional.one_hot(labels[:, variables], *self.links.shapes[key])
                tables[key] = tables[key] + margin * (wrong * first[:, None]).to(self.dtype)
        return replace(self, tables=tables)

    def with_gradient(self, value: Tensor, beliefs: Mapping[Key, Tensor]) -> Tensor:
        """A log-partition (B,) whose gradient is the beliefs, however many sweeps found them."""
        return _Expectation.apply(value, [beliefs[k] for k in self.tables], *self.tables.values())

    def likeliest(self, beliefs: Mapping[Key, Tensor]) -> Tensor:
        """Each variable's label with the highest belief, as (B, n)."""
        by_region = [
            beliefs[key].argmax(-1)
            if regions.shape[1] == 1
            else regions.new_zeros(self.batch_size, len(regions))
            for key, regions in self.links.groups.items()
        ]
        return torch.cat(by_region, dim=1)[:, self.links.singles]


def keep(values: Tensor, kept: Tensor) -> Tensor:
    """Zero wherever `kept`, which has the leading axes, is false."""
    return torch.where(kept.view(*kept.shape, *[1] * (values.ndim - kept.ndim)), values, 0)


class _Expectation(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, value: Tensor, beliefs: list[Tensor], *tables: Tensor) -> Tensor:
        context.save_for_backward(*beliefs)
        context.shapes = [table.shape for table in tables]
        return value.clone()

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        parts = zip(
            context.saved_tensors, context.shapes, context.needs_input_grad[2:], strict=True
        )
        gradients = [
            (beliefs.movedim(0, -1) * gradient).movedim(-1, 0).sum_to_size(shape)
            if needed
            else None
            for beliefs, shape, needed in parts
        ]
        return None, None, *gradients


def _table(graph: RegionGraph, name: str, given: Tensor) -> Tensor:
    table, count = torch.as_tensor(given), len(graph.groups[name])
    shape = graph.shapes.get(name, table.shape[2:])
    if table.ndim < 3 or table.shape[1] not in (1, count) or table.shape[2:] != shape:
        raise InputError(
            f"the potentials of {name!r} must have shape (B or 1, {count} or 1, "
            f"{', '.join(map(str, shape))}), not {tuple(table.shape)}"
        )
    return table


def _mask(given: Tensor | None, links: Links) -> Tensor:
    count = len(links.cardinalities)
    if given is None:
        return torch.ones(1, count, dtype=torch.bool, device=links.device)
    mask = torch.as_tensor(given, device=links.device)
    if mask.dtype != torch.bool or mask.ndim != 2 or mask.shape[1] != count:
        raise InputError(
            f"the mask must be boolean with shape (B, {count}), not {mask.dtype} with shape "
            f"{tuple(mask.shape)}"
        )
    return mask.clone()
