"""A graph's regions as index tensors: who sends to whom, and which can be updated at once."""

import itertools
import math
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

Key = str | int
"""A group's name; or, for variables that were given no region of their own, their cardinality."""


@dataclass(frozen=True)
class Slot:
    """Room for one message in each region of `group`, about the variables on its `axes`."""

    group: Key
    axes: tuple[int, ...]
    copy: int


@dataclass(frozen=True)
class Bundle:
    """Messages in one slot: to these `parents` in their group, from these `children` of a step.

    Attributes:
        outer: How many of the parents have no parent themselves.
    """

    slot: Slot
    parents: Tensor
    children: Tensor
    outer: int


@dataclass(frozen=True)
class Step:
    """Some regions of a group, with all their messages."""

    group: Key
    regions: Tensor
    bundles: list[Bundle]


class Links:
    """A region is the child of each one that contains it. Of two equal ones, the later is.

    Attributes:
        spans: Each group's place in the numbering of all regions.
        child, parent: The two ends of every link, in that numbering.
        singles: For each variable, the first region that has it alone.
        slots: Each slot's place in the vector of all messages, and its shape.
        whole: For each group, the step with all of its regions.
        sweep: Steps that visit every child once. The regions of a step share no parent.
    """

    def __init__(
        self, cardinalities: Sequence[int], groups: Mapping[Key, Tensor], device: torch.device
    ) -> None:
        self.device, self.cardinalities = device, cardinalities
        self.groups = {key: regions.to(device) for key, regions in groups.items()}
        self.shapes = {k: tuple(cardinalities[i] for i in v[0].tolist()) for k, v in groups.items()}
        self.spans = _spans({key: len(regions) for key, regions in groups.items()})
        self._places = [(key, at) for key, regions in groups.items() for at in range(len(regions))]
        self.variables: list[list[int]] = [r for each in groups.values() for r in each.tolist()]
        self._containing: list[set[int]] = [set() for _ in cardinalities]
        for region, variables in enumerate(self.variables):
            for variable in variables:
                self._containing[variable].add(region)
        self._parents = self._find_parents()

        ends = [(child, parent) for child, each in enumerate(self._parents) for parent in each]
        self.child, self.parent = self._tensor(ends).view(-1, 2).T
        self.singles = [
            min(r for r in regions if len(self.variables[r]) == 1) for regions in self._containing
        ]
        shapes = {
            slot: (len(groups[slot.group]), *(self.shapes[slot.group][a] for a in slot.axes))
            for parents in self._parents
            for slot in parents.values()
        }
        spans = _spans({slot: math.prod(shape) for slot, shape in shapes.items()})
        self.slots = {slot: (spans[slot], shape) for slot, shape in shapes.items()}
        self.message_size = sum(map(math.prod, shapes.values()))
        self.whole = {step.group: step for step in self._steps(dict.fromkeys(self._all(), 0))}
        self.sweep = self._steps(self._colours())

    @cached_property
    def waves(self) -> list[Step]:
        """The variables, so that in a tree each meets at most one region that is partly decided."""
        wave: dict[int, int] = {}
        latest = [0] * len(self.variables)
        for variable in self._breadth_first():
            regions = self._containing[variable]
            wave[self.singles[variable]] = turn = 1 + max(latest[region] for region in regions)
            for region in regions:
                latest[region] = turn
        return self._steps(wave)

    @cached_property
    def tree_sweep(self) -> list[Step]:
        """A sweep that goes on from the leaves to the roots and back, which solves any tree."""
        return [*self.sweep, *reversed(self.waves), *self.waves]

    @cached_property
    def depth(self) -> int:
        """The most steps from a region up through parents."""
        depths: dict[int, int] = {}
        for region in sorted(self._all(), key=lambda region: -len(self.variables[region])):
            depths[region] = max((depths[each] + 1 for each in self._parents[region]), default=0)
        return max(depths.values())

    @cached_property
    def most_children(self) -> int:
        return max(Counter(itertools.chain(*self._parents)).values(), default=1)

    def _all(self) -> range:
        return range(len(self.variables))

    def _find_parents(self) -> list[dict[int, Slot]]:
        found: list[dict[int, Slot]] = []
        taken: Counter[tuple[int, tuple[int, ...]]] = Counter()
        for child, variables in enumerate(self.variables):
            around = set.intersection(*sorted((self._containing[v] for v in variables), key=len))
            found.append({})
            for parent in sorted(around):
                if len(self.variables[parent]) > len(variables) or parent < child:
                    axes = tuple(map(self.variables[parent].index, variables))
                    found[child][parent] = Slot(self._places[parent][0], axes, taken[parent, axes])
                    taken[parent, axes] += 1
        return found

    def _colours(self) -> dict[int, int]:
        colours: dict[int, int] = {}
        used: list[set[int]] = [set() for _ in self._all()]
        for child in (region for region in self._all() if self._parents[region]):
            near = set().union(*(used[parent] for parent in self._parents[child]))
            colours[child] = next(colour for colour in itertools.count() if colour not in near)
            for parent in self._parents[child]:
                used[parent].add(colours[child])
        return colours

    def _breadth_first(self) -> Iterable[int]:
        seen: set[int] = set()
        for root in range(len(self.cardinalities)):
            pending = deque([root])
            while pending:
                if (variable := pending.popleft()) not in seen:
                    seen.add(variable)
                    yield variable
                    for region in sorted(self._containing[variable]):
                        pending += self.variables[region]

    def _steps(self, turns: Mapping[int, int]) -> list[Step]:
        members: dict[tuple[int, Key], list[int]] = defaultdict(list)
        for region in sorted(turns, key=turns.__getitem__):
            members[turns[region], self._places[region][0]].append(region)
        return [self._step(group, regions) for (_, group), regions in members.items()]

    def _step(self, group: Key, regions: list[int]) -> Step:
        ends: dict[Slot, list[tuple[int, int]]] = defaultdict(list)
        for position, region in enumerate(regions):
            for parent, slot in self._parents[region].items():
                ends[slot].append((self._places[parent][1], position))
        bundles = []
        for slot, each in ends.items():
            outer = sum(not self._parents[self.spans[slot.group].start + at] for at, _ in each)
            parents, children = self._tensor(each).T.contiguous()
            bundles.append(Bundle(slot, parents, children, outer))
        return Step(group, self._tensor([self._places[region][1] for region in regions]), bundles)

    def _tensor(self, values: Sequence[object]) -> Tensor:
        return torch.tensor(values, dtype=torch.long, device=self.device)


def _spans(sizes: Mapping) -> dict:
    ends = itertools.accumulate(sizes.values(), initial=0)
    return {key: slice(*pair) for key, pair in zip(sizes, itertools.pairwise(ends), strict=True)}
