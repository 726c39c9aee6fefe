import itertools
import math
import re

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from disco.errors import DivergedError, InputError
from disco.structured import (
    PairMlp,
    RegionGraph,
    Table,
    hamming_prob_loss,
    infer,
    infer_exact,
    score,
    structured_loss,
)
from support import graphs
from support.graphs import models

CHAIN = RegionGraph.chain(3, 2)
ZEROS = {"unary": torch.zeros(2, 3, 2), "distance1": torch.zeros(1, 1, 2, 2)}


def test_the_constructors_regions():
    def regions(graph):
        return {name: each.tolist() for name, each in graph.groups.items() if name != "unary"}

    assert regions(RegionGraph.chain(3, 5, order=3)) == {
        "distance1": [[0, 1], [1, 2]],
        "distance2": [[0, 2]],
        "distance3": [],
    }
    assert regions(RegionGraph.complete(3, 2)) == {"pair": [[0, 1], [0, 2], [1, 2]]}
    assert regions(RegionGraph.grid(2, 3, 4)) == {
        "horizontal": [[0, 1], [1, 2], [3, 4], [4, 5]],
        "vertical": [[0, 3], [1, 4], [2, 5]],
    }


@given(models("tree"), st.sampled_from([(1, 0), (0, 1), (0.5, 2)]), st.integers(0, 3))
def test_the_log_and_hinge_losses_equal_their_definitions_on_trees(model, form, index):
    epsilon, margin = form
    labellings = graphs.enumerated(*model, 0)[0]
    truth = labellings[[index, -1 - index]]
    losses, _ = structured_loss(*model, truth, epsilon=epsilon, margin=margin)
    for example in range(2):
        scores = graphs.enumerated(*model, example)[1]
        wrong = (labellings != truth[example]).sum(1)
        harder = scores + margin * wrong - scores[wrong == 0]
        expected = epsilon * np.log(np.exp(harder / epsilon).sum()) if epsilon else harder.max()
        assert losses[example].item() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    "options", [{"max_sweeps": 0, "counting": "convex"}, {}, {"epsilon": 0, "margin": 1}]
)
def test_the_losss_gradient_equals_finite_differences_with_padding(options):
    torch.manual_seed(0)
    graph = RegionGraph.chain(4, 3, order=1 if "margin" in options else 2)
    labels = torch.tensor([[0, 2, 1, 1], [1, 0, -1, -1]])
    tables = [
        torch.randn(2, 4, 3),
        *(torch.randn(1, 1, 3, 3) for _ in range(len(graph.groups) - 1)),
    ]

    def loss(*tables):
        potentials = dict(zip(graph.groups, tables, strict=True))
        return structured_loss(graph, potentials, labels, mask=labels >= 0, **options)[0]

    inputs = [table.double().requires_grad_() for table in tables]
    assert torch.autograd.gradcheck(loss, inputs, eps=1e-4, fast_mode=True)


def test_second_derivatives_are_refused_rather_than_zero():
    def log_partition(unary):
        return infer(CHAIN, ZEROS | {"unary": unary}).log_partition.sum()

    with pytest.raises(InputError, match="no second derivatives"):
        torch.autograd.functional.hessian(log_partition, ZEROS["unary"])


def test_a_centred_mlp_scores_no_single_label():
    pair = PairMlp((3, 4), 16, centred=True)
    torch.nn.init.normal_(pair.output)
    table = pair()[0, 0].detach()
    assert table.abs().max() > 0.01
    np.testing.assert_allclose(torch.cat([table.sum(0), table.sum(1)]), 0, atol=1e-5)


@pytest.mark.parametrize("build", [lambda: Table((2, 3)), lambda: PairMlp((2, 3), 16)])
def test_a_learnt_pair_has_the_datas_frequencies(build):
    torch.manual_seed(0)
    counts = torch.tensor([[5, 1, 2], [1, 8, 3]])
    labels = torch.ones(2, 3).nonzero().repeat_interleave(counts.flatten(), 0)
    graph, pair = RegionGraph([2, 3], {"pair": [[0, 1]]}), build()
    optimiser = torch.optim.Adam(pair.parameters(), 0.02)
    for _ in range(300):
        optimiser.zero_grad()
        structured_loss(graph, {"pair": pair()}, labels)[0].mean().backward()
        optimiser.step()
    np.testing.assert_allclose(
        pair().flatten().softmax(0).detach(), counts.flatten() / 20, atol=2e-3
    )


def test_prob_loss_is_the_dissimilarity_coefficient_under_the_hamming_loss():
    graph, potentials = graphs.model(
        [3, 3, 3], [[0], [1], [2], [0, 1], [1, 2]], np.random.default_rng(0), batch=1
    )
    labellings, scores = graphs.enumerated(graph, potentials, 0)
    chances, truth = np.exp(scores) / np.exp(scores).sum(), np.array([2, 0, 1])
    pairs = itertools.product(zip(labellings, chances, strict=True), repeat=2)
    expected = chances @ (labellings != truth).sum(1)
    expected -= sum(p * q * (a != b).sum() for (a, p), (b, q) in pairs) / 2
    marginals = infer_exact(graph, potentials).beliefs["3"][0]
    assert hamming_prob_loss(marginals, torch.from_numpy(truth)).item() == pytest.approx(expected)


def test_an_empty_batch_has_empty_results():
    potentials = ZEROS | {"unary": torch.zeros(0, 3, 2)}
    assert structured_loss(CHAIN, potentials, torch.zeros(0, 3).long(), margin=1)[0].shape == (0,)
    assert infer_exact(CHAIN, potentials).labels.shape == (0, 3)


@pytest.mark.parametrize(
    ("cardinalities", "regions", "message"),
    [
        ([2, 2], [[0, 2]], "region 0 of 'g', [0, 2], is out of the range 0 to 1"),
        ([2, 2], [[0, 1], [-1, 0]], "region 1 of 'g', [-1, 0], is out of the range"),
        ([2, 2], [[1, 1]], "repeats a variable"),
        ([2, 3], [[0], [1]], "lacks the first one's cardinalities [2]"),
        ([2, 2], [[0], [0, 1]], "rectangular array of integers"),
        ([2, 2], [0, 1], "must have shape (regions, arity), not (2,)"),
        ([2, 2], [[0.5]], "must hold integers"),
        ([2, 0], [[0]], "a positive number for each variable"),
    ],
)
def test_a_malformed_region_is_named(cardinalities, regions, message):
    with pytest.raises(InputError, match=re.escape(message)):
        RegionGraph(cardinalities, {"g": regions})


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        (
            {"unary": torch.zeros(2, 3)},
            {},
            "'unary' must have shape (B or 1, 3 or 1, 2), not (2, 3)",
        ),
        ({"unary": torch.zeros(2, 2, 2)}, {}, "not (2, 2, 2)"),
        ({"distance1": torch.zeros(3, 1, 2, 2)}, {}, "batch sizes must be equal or 1"),
        ({"pair": torch.zeros(1, 1, 2, 2)}, {}, "the graph has the groups ['unary', 'distance1']"),
        ({"unary": torch.full((2, 3, 2), math.nan)}, {}, "'unary' hold NaN or +inf"),
        ({"distance1": torch.tensor([[[[0, 1], [0, 0]]]]).log()}, {}, "forbid every labelling"),
        ({}, {"mask": torch.ones(2, 3)}, "the mask must be boolean with shape (B, 3)"),
        ({}, {"epsilon": -1}, "epsilon must be finite and not negative"),
    ],
)
@pytest.mark.parametrize("solver", [infer, infer_exact])
def test_bad_potentials_are_named(solver, changes, options, message):
    with pytest.raises(InputError, match=re.escape(message)):
        solver(CHAIN, ZEROS | changes, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"counting": "kikuchi"}, "'convex', 'bethe', or a number for each of"),
        ({"counting": {"unary": 1}}, "a number for each of ['unary', 'distance1']"),
        ({"counting": {"unary": [1, 1], "distance1": 1}}, "one finite number, or 3 of them"),
        ({"counting": {"unary": 1, "distance1": 0}}, "of the region [0, 1]"),
        ({"counting": {"unary": -1, "distance1": 1}}, "of the region [0]"),
        ({"messages": torch.zeros(2, 5)}, "messages must be finite with shape (2, 8)"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(InputError, match=re.escape(message)):
        infer(CHAIN, ZEROS, **options)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([[0, 0, 0], [0, 2, 0]], "example 1 has the label 2 for variable 1, which is out of the"),
        ([[0, 0, -1], [0, 0, 0]], "the label -1"),
        ([[0, 0], [0, 0]], "labels must have shape (2, 3)"),
        ([[0.0] * 3] * 2, "labels must be integers"),
    ],
)
@pytest.mark.parametrize("function", [score, structured_loss])
def test_bad_labels_are_named(function, labels, message):
    with pytest.raises(InputError, match=re.escape(message)):
        function(CHAIN, ZEROS, torch.tensor(labels))


def test_potentials_that_have_overflowed_count_as_divergence():
    with pytest.raises(DivergedError):
        infer(CHAIN, ZEROS | {"unary": torch.full((2, 3, 2), math.inf)})


@pytest.mark.parametrize(
    "graph", [RegionGraph.complete(38, 2), RegionGraph.grid(40, 40, 2)], ids=str
)
def test_a_graph_too_large_for_exact_inference_is_refused(graph):
    potentials = {name: torch.zeros(1, 1, *shape) for name, shape in graph.shapes.items()}
    with pytest.raises(InputError, match=r"too large for exact inference.*use `infer`"):
        infer_exact(graph, potentials)
