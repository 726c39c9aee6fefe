"""Long graphs, extreme scales, and the modes in which torch may run."""

import pickle

import pytest
import torch

from disco.errors import InputError
from disco.structured import RegionGraph, infer, infer_exact, score
from support import graphs


def random_potentials(graph, count=4, dtype=torch.float32):
    generator = torch.Generator().manual_seed(0)
    return {
        name: torch.randn(count, len(regions), *graph.shapes[name], generator=generator).to(dtype)
        for name, regions in graph.groups.items()
    }


@pytest.mark.parametrize("sizes", [(4, 3), (4, 3, 1), (4, 3, 2, 1)])
def test_bethe_is_exact_on_a_junction_tree_whose_cliques_overlap_widely(sizes):
    windows = {f"size{size}": torch.arange(10).unfold(0, size, 1) for size in sizes}
    graph = RegionGraph(10 * [2], windows)
    potentials = random_potentials(graph, 1, torch.float64)
    found, (value, marginals) = (
        infer(graph, potentials, counting="bethe"),
        graphs.exact(graph, potentials, 0),
    )
    assert found.converged.all()
    assert found.log_partition.item() == pytest.approx(value, abs=1e-6)
    assert found.beliefs["size4"][0].numpy() == pytest.approx(marginals["size4"], abs=1e-6)


@pytest.mark.parametrize("epsilon", [1, 0.01])
def test_exact_marginals_of_a_long_chain_of_huge_ties_sum_to_one(epsilon):
    graph = RegionGraph.chain(300, 4)
    potentials = {name: 1e4 * each.sign() for name, each in random_potentials(graph).items()}
    beliefs = infer_exact(graph, potentials, epsilon=epsilon).beliefs["unary"]
    torch.testing.assert_close(beliefs.sum(-1), torch.ones(4, 300))


@pytest.mark.parametrize("counting", ["convex", "bethe"])
@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_map_labels_do_not_depend_on_the_scale_of_the_scores(counting, scale):
    graph = RegionGraph.chain(20, 5)
    potentials = random_potentials(graph, 16)
    scaled = {name: scale * each for name, each in potentials.items()}
    found = infer(graph, scaled, epsilon=0, counting=counting)
    assert found.converged.all()
    best = infer_exact(graph, potentials, epsilon=0).log_partition
    torch.testing.assert_close(score(graph, potentials, found.labels), best)


def test_a_huge_number_in_place_of_minus_infinity_is_refused():
    graph = RegionGraph.chain(8, 4)
    potentials = random_potentials(graph)
    potentials["distance1"][..., 3] = -1e9
    with pytest.raises(InputError, match=r"'distance1' reach ±1e\+09.*forbid a label with -inf"):
        infer(graph, potentials)


def test_autocast_changes_nothing():
    graph = RegionGraph.chain(8, 4)
    potentials = random_potentials(graph, 1)
    with torch.autocast("cpu"):
        found = infer(graph, potentials)
    assert torch.equal(found.log_partition, infer(graph, potentials).log_partition)


def test_labels_may_be_read_after_the_input_and_the_mode_have_changed():
    graph, mask = RegionGraph.chain(8, 4), torch.ones(1, 8, dtype=torch.bool)
    potentials = random_potentials(graph, 1)
    expected = infer_exact(graph, potentials, epsilon=0).labels
    with torch.inference_mode():
        found = infer(graph, potentials, epsilon=0, mask=mask)
    potentials["unary"].neg_()
    mask.zero_()
    assert torch.equal(pickle.loads(pickle.dumps(found)).labels, expected)
