"""Which variables are scored together."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from disco.errors import InputError
from disco.structured.links import Key, Links


class RegionGraph:
    """Discrete variables, and the regions r whose potentials add up to F(y) = Σ_r f_r(y_r).

    Args:
        cardinalities: The number of labels of each of the n variables.
        groups: By name, R regions as (R, arity) variable indices. The regions of a group share one
            tensor of potentials, so their variables' cardinalities must be alike.

    Examples:
        >>> graph = RegionGraph([2, 3, 3], {"first": [[0]], "pair": [[0, 1], [0, 2]]})
        >>> graph.shapes["pair"]
        (2, 3)
    """

    def __init__(self, cardinalities: Sequence[int] | Tensor, groups: Mapping[str, Any]) -> None:
        sizes = _integers(cardinalities, "cardinalities")
        if sizes.ndim != 1 or not len(sizes) or (sizes < 1).any():
            raise InputError("cardinalities must list a positive number for each variable")
        self.cardinalities: tuple[int, ...] = tuple(sizes.tolist())
        self.groups = {name: _group(name, regions, sizes) for name, regions in groups.items()}
        self._regions: dict[Key, Tensor] = {k: v for k, v in self.groups.items() if len(v)}
        self.shapes = {k: tuple(sizes[v[0]].tolist()) for k, v in self.groups.items() if len(v)}
        # Regions talk through their variables, so each variable gets a region if it has none.
        lacking = torch.ones_like(sizes, dtype=torch.bool)
        for regions in (each for each in self._regions.values() if each.shape[1] == 1):
            lacking[regions] = False
        for size in sizes[lacking].unique().tolist():
            self._regions[size] = (lacking & (sizes == size)).nonzero()
        self._links: dict[torch.device, Links] = {}

    @classmethod
    def chain(cls, length: int, num_labels: int, *, order: int = 1) -> "RegionGraph":
        """A chain, with the groups `unary` and `distance<d>` for pairs up to `order` apart."""
        if order < 0:
            raise InputError(f"order must not be negative, not {order}")
        at = torch.arange(max(length, 0), device="cpu")
        pairs = {f"distance{d}": torch.stack([at[:-d], at[d:]], 1) for d in range(1, order + 1)}
        return cls([num_labels] * length, {"unary": at[:, None], **pairs})

    @classmethod
    def complete(cls, num_variables: int, num_labels: int) -> "RegionGraph":
        """A complete graph, with the groups `unary` and `pair`: (0, 1), (0, 2), …, (1, 2)…"""
        at = torch.arange(max(num_variables, 0), device="cpu")
        return cls([num_labels] * len(at), {"unary": at[:, None], "pair": torch.combinations(at)})

    @classmethod
    def grid(cls, height: int, width: int, num_labels: int) -> "RegionGraph":
        """A grid, with the groups `unary`, `horizontal` and `vertical`, numbered row by row."""
        if min(height, width) < 1:
            raise InputError(f"a grid needs a positive height and width, not {height} × {width}")
        at = torch.arange(height * width, device="cpu").view(height, width)
        groups = {
            "unary": at.view(-1, 1),
            "horizontal": torch.stack([at[:, :-1], at[:, 1:]], -1).view(-1, 2),
            "vertical": torch.stack([at[:-1], at[1:]], -1).view(-1, 2),
        }
        return cls([num_labels] * at.numel(), groups)

    @property
    def message_size(self) -> int:
        """The length M of one example's messages."""
        return links_of(self, torch.device("cpu")).message_size

    def __repr__(self) -> str:
        groups = "".join(f", {len(regions)} {name}" for name, regions in self.groups.items())
        return f"RegionGraph({len(self.cardinalities)} variables{groups})"


def links_of(graph: RegionGraph, device: torch.device) -> Links:
    """Works out which regions send messages to which, once for each device."""
    if device not in graph._links:
        with torch.inference_mode(False):
            graph._links[device] = Links(graph.cardinalities, graph._regions, device)
    return graph._links[device]


def _group(name: str, given: Any, sizes: Tensor) -> Tensor:
    if not isinstance(name, str):
        raise InputError(f"a group's name must be text, not {name!r}")
    regions = _integers(given, f"the group {name!r}")
    if regions.ndim and not len(regions):
        return regions
    if regions.ndim != 2 or not regions.shape[1]:
        raise InputError(
            f"the group {name!r} must have shape (regions, arity), not {tuple(regions.shape)}"
        )

    if (outside := (regions < 0) | (regions >= len(sizes))).any():
        raise InputError(
            f"{_first(outside, name, regions)} is out of the range 0 to {len(sizes) - 1}"
        )
    if (repeated := regions.sort().values.diff() == 0).any():
        raise InputError(f"{_first(repeated, name, regions)} repeats a variable")
    if (unlike := sizes[regions] != sizes[regions[0]]).any():
        raise InputError(
            f"{_first(unlike, name, regions)} lacks the first one's cardinalities "
            f"{sizes[regions[0]].tolist()}: it needs another group"
        )
    return regions


def _first(faulty: Tensor, name: str, regions: Tensor) -> str:
    index = int(faulty.any(1).nonzero()[0])
    return f"region {index} of {name!r}, {regions[index].tolist()},"


def _integers(given: Any, what: str) -> Tensor:
    try:
        values = torch.as_tensor(given, device="cpu")
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{what} must be a rectangular array of integers") from error
    if values.numel() and (values.is_floating_point() or values.dtype == torch.bool):
        raise InputError(f"{what} must hold integers, not {values.dtype}")
    return values.to(torch.long, copy=True)
