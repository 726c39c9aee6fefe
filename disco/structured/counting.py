"""The weight c_r of each region's entropy."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from disco.devices import to_device
from disco.errors import InputError
from disco.structured.links import Links
from disco.structured.problem import Problem

Counting = Literal["convex", "bethe"] | Mapping[str, float | Tensor]


@dataclass(frozen=True)
class Counts:
    """The counting numbers of all regions, as (regions, B or 1): a mask changes the graph.

    Messages go only to the outer regions, which no other contains. That asks for the same agreement
    as a chain of parents would, and needs no soft maximum at a negative temperature.

    Attributes:
        own: c_r.
        total: c_r plus that of each outer region around r.
        as_outer: c_r wherever r is outer, as (regions,).
        positive: Whether every c_r is known to be above zero.
    """

    present: Tensor
    outer: Tensor
    own: Tensor
    total: Tensor
    as_outer: Tensor
    positive: bool

    @cached_property
    def by_example(self) -> Tensor:
        """(B or 1, 3 × regions): `present`, `own` and `total`."""
        return torch.cat([self.present, self.own, self.total]).T.contiguous()


_UNMASKED: WeakKeyDictionary[Links, dict[tuple[str, torch.dtype], Counts]] = WeakKeyDictionary()


def count(problem: Problem, counting: Counting) -> Counts:
    """Those of a whole graph under a named rule are worked out once."""
    if not isinstance(counting, str) or len(problem.mask) != 1 or problem.padded:
        return _count(problem, counting)
    known, key = _UNMASKED.setdefault(problem.links, {}), (counting, problem.dtype)
    if key not in known:
        known[key] = _count(problem, counting)
    return known[key]


def _count(problem: Problem, counting: Counting) -> Counts:
    links = problem.links
    present = torch.cat([problem.present(key) for key in links.groups], dim=1).T
    ones = present.to(problem.dtype)

    def above(values: Tensor) -> Tensor:
        return torch.zeros_like(values).index_add_(0, links.child, values[links.parent])

    outer = present & (above(ones) == 0)
    if counting == "bethe":  # Each region is counted once in all: Möbius inversion.
        own, as_outer, positive = ones, ones.new_ones(len(ones)), False
        for _ in range(links.depth):
            own = ones * (1 - above(own))
    else:
        given = _given(problem, counting)
        positive, given = bool((given > 0).all()), to_device(given, links.device)
        # A variable's unnamed region adds no entropy, unless nothing else covers the variable.
        own = ones * torch.where(given.isnan()[:, None], outer, given[:, None])
        as_outer = torch.where(given > 0, given, 1)
    total = own + above(own * outer)
    faulty = (present & (total <= 0)).any(1)
    for region in faulty.nonzero()[:1, 0].tolist() if problem.validated else ():
        raise InputError(
            f"the counting number of the region {links.variables[region]}, added to those of the "
            f"largest regions around it, must be positive"
        )
    return Counts(present, outer, own, torch.where(present, total, 1), as_outer, positive)


def _given(problem: Problem, counting: Counting) -> Tensor:
    """On the host, with NaN for the regions that have no name."""
    links = problem.links
    names = [key for key in links.groups if isinstance(key, str)] + list(problem.empty)
    numbers = dict.fromkeys(names, 1.0) if counting == "convex" else counting
    if not isinstance(numbers, Mapping) or set(numbers) != set(names):
        raise InputError(
            f"counting must be 'convex', 'bethe', or a number for each of {names}, not {counting!r}"
        )
    given = torch.full((len(links.variables),), torch.nan, dtype=problem.dtype)
    for name in (name for name in names if name in links.spans):
        values, size = torch.as_tensor(numbers[name], dtype=given.dtype), len(links.groups[name])
        if values.shape not in ((), (1,), (size,)) or not values.isfinite().all():
            raise InputError(f"counting[{name!r}] must be one finite number, or {size} of them")
        given[links.spans[name]] = values.detach().to(given)
    return given
