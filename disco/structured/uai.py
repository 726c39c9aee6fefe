"""Reads graphical models in the format of the UAI inference competitions."""

import math
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from disco.errors import InputError
from disco.files import blame, read_text
from disco.parsing import parse_numbers
from disco.structured.graph import RegionGraph

MAX_LABELS = 2**24
"""The most labels of all variables together."""


def read_uai(
    model: str | Path, evidence: str | Path | Mapping[int, int] | None = None
) -> tuple[RegionGraph, dict[str, Tensor]]:
    """Reads a Markov or Bayesian network, as a graph and the potentials of one example.

    The potentials are the natural logarithms of the file's tables, in float64. A group is named for
    its cardinalities: `"2x3"` has the pairs of a binary and a ternary variable. Each variable is
    once in a group such as `"2"`, so those hold the variables' marginals.

    Args:
        model: A `.uai` file.
        evidence: An `.evid` file, or the label of each observed variable. The log-partition is then
            that of the labellings which agree with it.
    """
    cardinalities, factors = _read_model(Path(model))
    if isinstance(evidence, str | Path):
        evidence = _read_evidence(Path(evidence))
    observed = dict(evidence or {})
    tables: dict[tuple[int, ...], NDArray]
    tables = {(variable,): np.zeros(size) for variable, size in enumerate(cardinalities)}
    for variable, label in observed.items():
        if not (0 <= variable < len(cardinalities) and 0 <= label < cardinalities[variable]):
            raise InputError(
                f"the evidence gives variable {variable} the label {label}, which {model} lacks"
            )
        tables[variable,][np.arange(cardinalities[variable]) != label] = -np.inf
    for scope, table in factors:
        # Observed variables are cut out of the tables, which can make the graph much narrower.
        table = table[tuple(observed.get(variable, slice(None)) for variable in scope)]
        free = [variable for variable in scope if variable not in observed]
        region = tuple(sorted(free)) or (0,)
        tables[region] = tables.get(region, 0) + np.transpose(table, np.argsort(free))
    groups = defaultdict(list)
    for region, table in tables.items():
        groups["x".join(map(str, table.shape))].append(region)
    potentials = {
        name: torch.from_numpy(np.stack([tables[region] for region in regions]))[None]
        for name, regions in groups.items()
    }
    return RegionGraph(cardinalities, groups), potentials


class _Numbers:
    """A file's numbers, which are taken in their order."""

    def __init__(self, words: list[str]) -> None:
        self._words, self._values, self._at = words, parse_numbers(words), 0

    def take(
        self, count: int, what: str, *, below: float = math.inf, whole: bool = False
    ) -> NDArray:
        if count > len(self._words) - self._at:
            raise InputError(f"it ends before {what} does")
        start, self._at = self._at, self._at + count
        values = self._values[start : self._at]
        fit = (values >= 0) & (values < below) & ((values == np.floor(values)) | (not whole))
        # A comma would be taken for a mark of thousands.
        for word, fits in zip(self._words[start : self._at], fit, strict=True):
            if not fits or "," in word:
                raise InputError(f"{what} cannot hold {word[:40]!r}")
        return values

    def integers(self, count: int, what: str, below: float = 2**53) -> list[int]:
        return self.take(count, what, below=below, whole=True).astype(int).tolist()

    def counted(self, what: str, below: float = 2**53) -> list[int]:
        """Reads a count, and then that many integers."""
        return self.integers(self.integers(1, what)[0], what, below)

    def finish(self) -> None:
        if left := self._words[self._at :]:
            raise InputError(f"it goes on after its last part, with {left[0][:40]!r}")


def _read_model(path: Path) -> tuple[list[int], list[tuple[list[int], NDArray]]]:
    words = read_text(path).split()
    with blame(path):
        if not words or words[0].upper() not in ("MARKOV", "BAYES"):
            raise InputError("a UAI model starts with MARKOV or BAYES")
        numbers, factors = _Numbers(words[1:]), []
        cardinalities = numbers.counted("the list of cardinalities")
        if not cardinalities or 0 in cardinalities or sum(cardinalities) > MAX_LABELS:
            raise InputError(f"each variable needs a label, and all may have {MAX_LABELS:,}")
        (count,) = numbers.integers(1, "the number of factors")
        scopes = [
            numbers.counted(f"the scope of factor {n}", len(cardinalities)) for n in range(count)
        ]
        for n, scope in enumerate(scopes):
            shape = [cardinalities[variable] for variable in scope]
            what = f"the table of factor {n}"
            if len(set(scope)) < len(scope):
                raise InputError(f"the scope of factor {n} repeats a variable")
            (size,) = numbers.integers(1, what)
            if size != math.prod(shape):
                raise InputError(
                    f"{what} has {size} entries, but its scope calls for {math.prod(shape)}"
                )
            with np.errstate(divide="ignore"):
                factors.append((scope, np.log(numbers.take(size, what)).reshape(shape)))
        numbers.finish()
    return cardinalities, factors


def _read_evidence(path: Path) -> dict[int, int]:
    words = read_text(path).split() or ["0"]
    if len(words) % 2 == 0 and words[0] == "1":  # Older files begin with their number of examples.
        words = words[1:]
    with blame(path):
        numbers = _Numbers(words)
        (count,) = numbers.integers(1, "the number of observed variables")
        listed = numbers.integers(2 * count, "the list of variables and labels")
        numbers.finish()
        observed = dict(zip(listed[::2], listed[1::2], strict=True))
        if len(observed) < count:
            raise InputError("it names a variable twice")
    return observed
