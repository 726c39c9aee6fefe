"""Random graphical models, and oracles that share no code with `disco.structured`."""

import itertools
from collections import defaultdict

import numpy as np
import torch
from hypothesis import strategies as st
from scipy.optimize import linprog
from scipy.special import logsumexp, softmax

from disco.structured import RegionGraph


def model(cardinalities, regions, rng, *, batch=2, scale=1.0):
    """Each table is, at random, the batch's or each example's, and the group's or each region's."""
    groups = defaultdict(list)
    for region in regions:
        groups["x".join(str(cardinalities[v]) for v in region)].append(list(region))
    potentials = {}
    for name, each in groups.items():
        leading = rng.choice([1, batch]) if potentials else batch, rng.choice([1, len(each)])
        shape = (*leading, *map(int, name.split("x")))
        potentials[name] = torch.from_numpy(scale * rng.normal(size=shape))
    return RegionGraph(cardinalities, groups), potentials


@st.composite
def models(draw, kind, **options):
    """A `tree` of regions that share single variables, a `junction` tree, or a `loopy` graph."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    count = draw(st.integers(2 if kind == "tree" else 3, 6))
    order = rng.permutation(count).tolist()
    regions = [(v,) for v in order if rng.random() < 0.8] or [(0,)]
    if kind == "tree":
        placed = 1
        while placed < count:
            new = order[placed : placed + rng.integers(1, 3)]
            regions.append(rng.permutation([order[rng.integers(placed)], *new]))
            placed += len(new)
    elif kind == "junction":
        regions += [rng.permutation(order[i : i + 3]) for i in range(count - 2)]
        regions += [rng.permutation(order[i : i + 2]) for i in range(count - 1)]
    else:
        sizes = rng.integers(2, 4, rng.integers(3, 8))
        regions += [rng.choice(count, size, replace=False) for size in sizes]
    return model(rng.integers(2, 4, count).tolist(), regions, rng, **options)


def factors(graph, potentials, example):
    """Each region's group, index, variables and table."""
    for name, regions in graph.groups.items():
        tables = potentials[name].detach().double().numpy()
        for index, region in enumerate(regions.tolist()):
            yield name, index, region, tables[example % len(tables), index % tables.shape[1]]


def enumerated(graph, potentials, example):
    """Every labelling, and its score."""
    labellings = np.array(list(itertools.product(*map(range, graph.cardinalities))))
    scores = np.zeros(len(labellings))
    for _, _, region, table in factors(graph, potentials, example):
        scores += table[tuple(labellings[:, region].T)]
    return labellings, scores


def exact(graph, potentials, example, epsilon=1.0):
    """ε ln Z, and each group's marginals."""
    labellings, scores = enumerated(graph, potentials, example)
    marginals = defaultdict(list)
    for name, _, region, table in factors(graph, potentials, example):
        marginals[name].append(np.zeros(table.shape))
        np.add.at(marginals[name][-1], tuple(labellings[:, region].T), softmax(scores / epsilon))
    return epsilon * logsumexp(scores / epsilon), {k: np.stack(v) for k, v in marginals.items()}


def marginal(table, region, kept):
    return np.einsum(table, region, kept)


def local_polytope_maximum(graph, potentials, example):
    """max Σ b·f over beliefs that agree with every region, or variable, inside their own."""
    parts = [(region, table) for *_, region, table in factors(graph, potentials, example)]
    parts += [([v], np.zeros(size)) for v, size in enumerate(graph.cardinalities)]
    ends = np.cumsum([0, *(table.size for _, table in parts)])
    unknowns = [
        np.eye(ends[-1])[start:stop].reshape(*table.shape, -1)
        for (_, table), start, stop in zip(parts, ends, ends[1:], strict=False)
    ]
    rows = [each.reshape(-1, ends[-1]).sum(0) for each in unknowns]
    axis = len(graph.cardinalities)
    for (i, (inner, _)), (j, (outer, _)) in itertools.permutations(enumerate(parts), 2):
        if set(inner) <= set(outer):
            gap = marginal(unknowns[j], [*outer, axis], [*inner, axis]) - unknowns[i]
            rows += list(gap.reshape(-1, ends[-1]))
    gains = np.concatenate([table.ravel() for _, table in parts])
    return -linprog(-gains, A_eq=rows, b_eq=np.arange(len(rows)) < len(parts)).fun
