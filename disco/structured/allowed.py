"""Finds labels that no potential of −inf forbids, by a search with backtracking."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from disco.structured.graph import Key
from disco.structured.problem import Problem

MAX_BACKTRACKS = 1000
"""The limit for one example. In general the task is NP-hard, but a tree needs none."""

_Rule = tuple[list[int], NDArray]
"""A region's variables, and which of their combinations are allowed."""


class Rules:
    """Checks labels against a problem's potentials of −inf, and fixes those that break them."""

    def __init__(self, problem: Problem, beliefs: Mapping[Key, Tensor]) -> None:
        self._problem, self._beliefs = problem, beliefs
        self._allows = {key: table.detach() > -torch.inf for key, table in problem.tables.items()}

    def obeyed(self, labels: Tensor) -> Tensor:
        """Returns (B,), whether labels (B, n) are allowed. Only padding may lack a label."""
        broken = {key: ~allows for key, allows in self._allows.items()}
        complete = ((labels >= 0) | ~self._problem.mask).all(1)
        return complete & (self._problem.score(labels.clamp(min=0), broken) == 0)

    def fixed(self, labels: Tensor) -> Tensor:
        """Replaces forbidden labellings by the first that a search finds, or else by all −1.

        The search prefers the given labels, and then those with the highest beliefs.
        """
        problem, fixed = self._problem, labels.clone()
        beliefs = problem.by_variable(self._beliefs).numpy(force=True)
        for example in (~self.obeyed(labels)).nonzero()[:, 0].tolist():
            priorities = beliefs[example].copy()
            priorities[np.arange(len(priorities)), labels[example].tolist()] += 2
            found = _Search(list(self._rules(example)), problem.links.cardinalities).run(priorities)
            fixed[example] = labels.new_tensor(found or -1)
        return fixed.where(problem.mask, -1)

    def _rules(self, example: int) -> Iterable[_Rule]:
        for key, allows in self._allows.items():
            present, regions = self._problem.present(key), self._problem.links.groups[key].tolist()
            tables = allows[example % len(allows)].numpy(force=True)
            for at in present[example % len(present)].nonzero()[:, 0].tolist():
                if not (table := tables[at % len(tables)]).all():
                    yield regions[at], table


class _Search:
    """Backtracking with arc consistency: after each choice it drops the labels that cannot fit."""

    def __init__(self, rules: Sequence[_Rule], cardinalities: Sequence[int]) -> None:
        self._rules, self._domains = rules, [np.ones(size, bool) for size in cardinalities]
        self._touching: list[set[int]] = [set() for _ in cardinalities]
        for number, (variables, _) in enumerate(rules):
            for variable in variables:
                self._touching[variable].add(number)
        self._undo: list[tuple[int, NDArray]] = []

    def run(self, priorities: NDArray) -> list[int] | None:
        """Tries each variable's labels by their `priorities` (n, K), the highest first."""
        choices: list[tuple[int, int]] = []
        possible, backtracks = self._propagate(set(range(len(self._rules)))), 0
        while not possible or len(choices) < len(self._domains):
            if possible:
                variable = len(choices)
                (labels,) = self._domains[variable].nonzero()
                label = int(labels[priorities[variable, labels].argmax()])
                choices.append((label, len(self._undo)))
                left = np.arange(len(self._domains[variable])) == label
            elif not choices or backtracks == MAX_BACKTRACKS:
                return None
            else:
                (label, mark), variable = choices.pop(), len(choices)
                while len(self._undo) > mark:
                    earlier, self._domains[earlier] = self._undo.pop()
                left = self._domains[variable] & (np.arange(len(self._domains[variable])) != label)
                backtracks += left.any()
            possible = left.any() and self._propagate(self._narrow(variable, left))
        return [label for label, _ in choices]

    def _narrow(self, variable: int, left: NDArray) -> set[int]:
        """Restricts a variable to the labels `left`. Returns the rules to check again."""
        if (left == self._domains[variable]).all():
            return set()
        self._undo.append((variable, self._domains[variable]))
        self._domains[variable] = left
        return set(self._touching[variable])

    def _propagate(self, pending: set[int]) -> bool:
        """Narrows the domains until the rules agree. Returns False if one cannot be met."""
        while pending:
            variables, table = self._rules[pending.pop()]
            for axis, variable in enumerate(variables):
                table = table & self._domains[variable].reshape(-1, *[1] * (table.ndim - 1 - axis))
            if not table.any():
                return False
            for axis, variable in enumerate(variables):
                others = tuple(other for other in range(table.ndim) if other != axis)
                pending |= self._narrow(variable, np.asarray(table.any(others)))
        return True
