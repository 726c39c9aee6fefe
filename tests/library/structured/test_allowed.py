"""Labels that respect potentials of −inf."""

import math
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from disco.structured import RegionGraph, infer, infer_exact, score
from support import graphs

NO = -math.inf


def test_map_labels_on_a_loop_are_allowed():
    pairs = [[-1, -1, -1, NO], [0, 0, 0, -1], [-1, -1, 0, 0], [0, 0, -1, -1], [-1, NO, -1, -1]]
    pairs = torch.tensor([*pairs, [NO, 0, -1, NO]]).view(1, 6, 2, 2)
    graph, potentials = RegionGraph.complete(4, 2), {"unary": torch.zeros(1, 1, 2), "pair": pairs}
    found = infer(graph, potentials, epsilon=0)
    assert found.allowed.all()
    assert score(graph, potentials, found.labels).isfinite().all()


@pytest.mark.parametrize("solver", [infer, infer_exact])
def test_labels_are_the_likeliest_unless_those_are_forbidden_together(solver):
    torch.manual_seed(0)
    graph, mask = RegionGraph.chain(8, 3), torch.arange(8) < torch.randint(1, 9, (200, 1))
    potentials = {
        "unary": torch.randn(200, 8, 3),
        "distance1": (1 - torch.eye(3)).log()[None, None],
    }
    found = pickle.loads(pickle.dumps(solver(graph, potentials, mask=mask)))
    likeliest = found.beliefs["unary"].argmax(2).where(mask, -1)
    allowed = score(graph, potentials, likeliest, mask=mask).isfinite()
    assert 0 < allowed.sum() < 200
    assert torch.equal(found.labels[allowed], likeliest[allowed])
    assert torch.equal(found.labels >= 0, mask)
    assert score(graph, potentials, found.labels, mask=mask).isfinite().all()


@given(graphs.models("loopy"), st.sampled_from([0, 1]), st.integers(0, 2**32))
@settings(max_examples=30)
def test_allowed_labels_are_found_wherever_there_are_any(model, epsilon, seed):
    (graph, potentials), rng = model, np.random.default_rng(seed)
    truth = torch.tensor(rng.integers(graph.cardinalities))
    for name, regions in graph.groups.items():
        table = potentials[name].expand(2, len(regions), *graph.shapes[name]).clone()
        forbidden = torch.from_numpy(rng.random(table.shape) < 0.6)
        forbidden[:, torch.arange(len(regions)), *truth[regions].T] = False
        potentials[name] = table.masked_fill(forbidden, NO)
    found = infer(graph, potentials, epsilon=epsilon, max_sweeps=3)
    assert score(graph, potentials, found.labels).isfinite().all()


@pytest.mark.parametrize("epsilon", [0, 1])
@pytest.mark.parametrize("count", [3, 12])
def test_it_says_when_it_finds_none(count, epsilon):
    """All must differ, but a label is lacking. No pair can tell, and 12 exhaust the search."""
    differ = (1 - torch.eye(count - 1)).log()[None, None]
    potentials = {"unary": torch.zeros(1, 1, count - 1), "pair": differ}
    mask = torch.arange(count) < torch.tensor([[count - 1], [count]])
    found = infer(RegionGraph.complete(count, count - 1), potentials, epsilon=epsilon, mask=mask)
    found = pickle.loads(pickle.dumps(found))
    with pytest.raises(ValueError, match="no labelling of example 1"):
        _ = found.labels
    assert found.allowed.tolist() == [True, False]
    assert sorted(found.allowed_labels[0].tolist()) == list(range(-1, count - 1))
    assert (found.allowed_labels[1] == -1).all()
