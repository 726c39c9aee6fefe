"""The fast sweeps and dual for pairs must be the plain ones."""

import pytest
import torch

from disco.structured import RegionGraph, infer
from disco.structured.pairs import PairSweeps
from disco.structured.passing import Passing

GRAPHS = {
    "complete": RegionGraph.complete(7, 2),
    "grid": RegionGraph.grid(3, 4, 2),
    "odd": RegionGraph([2] * 5, {"some": [[3], [0]], "pair": [[1, 0], [1, 2], [3, 1], [2, 3]]}),
    "words": RegionGraph.chain(5, 6, order=2),
    "odd words": RegionGraph([3] * 4, {"some": [[2]], "pair": [[1, 0], [1, 2], [3, 1], [2, 3]]}),
}


@pytest.mark.parametrize("name", GRAPHS)
@pytest.mark.parametrize("counting", ["convex", "bethe"])
@pytest.mark.parametrize(
    ("dtype", "size"), [(torch.float64, 1), (torch.float32, 1), (torch.float32, 300)]
)
@pytest.mark.parametrize("max_sweeps", [1, 40])
def test_values_and_gradients_are_the_plain_ones(
    name, counting, dtype, size, max_sweeps, monkeypatch
):
    torch.manual_seed(0)
    graph, potentials, calls = GRAPHS[name], {}, []
    for group, regions in graph.groups.items():
        shape = (4 if regions.shape[1] == 1 else 1, len(regions), *graph.shapes[group])
        scores = torch.randn(shape, dtype=dtype) * (size if len(shape) == 3 else 0.4)
        potentials[group] = scores.requires_grad_()
    options = {"epsilon": 0.7, "counting": counting, "max_sweeps": max_sweeps, "tolerance": 0.01}
    options["messages"] = torch.randn(4, graph.message_size)

    def run():
        found = infer(graph, potentials, **options)
        gradients = torch.autograd.grad(found.log_partition.sum(), list(potentials.values()))
        values = found.messages, found.log_partition, found.residual, found.sweeps
        return *values, found.beliefs, gradients

    sweep = PairSweeps.sweep
    monkeypatch.setattr(PairSweeps, "sweep", lambda self: calls.append(self) or sweep(self))
    fast = run()
    assert calls
    monkeypatch.setattr(Passing, "_kernel", lambda *_: None)
    tolerance = 200 * size * torch.finfo(dtype).eps
    torch.testing.assert_close(fast, run(), atol=tolerance, rtol=tolerance)
