"""Every method of `Distribution`, from a graph and from `ChainCRF`, against enumeration."""

import itertools
import math
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import entr, logsumexp, softmax
from scipy.stats import binomtest
from torch.autograd.functional import hessian, jacobian

from disco.errors import InputError
from disco.structured import (
    ChainCRF,
    Distribution,
    RegionGraph,
    distribution,
    elimination,
    recurrence,
    score,
)
from support import graphs

few = settings(max_examples=20)


@dataclass
class Case:
    """`tables` has each example's labellings with −1 as padding, and their scores.

    `groups` has each example's regions, since a gap in a chain's mask changes them.
    """

    make: object
    inputs: list
    groups: list
    tables: list


def roughen(table, rng, *, ties, forbids):
    """The labelling of all zeros stays allowed."""
    table = table.round() if ties else table
    forbidden = torch.from_numpy(rng.random(table.shape) < 0.3 * forbids)
    forbidden.flatten(2)[..., 0] = False
    return table.masked_fill(forbidden, -math.inf)


def labellings(cardinalities, present):
    options = (range(k) if here else [-1] for k, here in zip(cardinalities, present, strict=True))
    return np.array(list(itertools.product(*options)))


@st.composite
def shared_chains(draw):
    """Chains of any order whose pair scores are shared, for which there are faster paths."""
    graph = RegionGraph.chain(draw(st.integers(2, 5)), 3, order=draw(st.sampled_from([1, 1, 2, 3])))
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    shapes = dict.fromkeys(graph.groups, (1, 1, 3, 3)) | {"unary": (2, len(graph.cardinalities), 3)}
    return graph, {name: torch.tensor(rng.normal(size=shape)) for name, shape in shapes.items()}


@st.composite
def on_graphs(draw, models):
    graph, potentials = draw(models)
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    kind = {"ties": draw(st.booleans()), "forbids": draw(st.booleans())}
    potentials = {name: roughen(table, rng, **kind) for name, table in potentials.items()}
    mask = rng.random((2, len(graph.cardinalities))) < draw(st.sampled_from([0.7, 1]))
    if draw(st.booleans()):  # All padding is at the end.
        mask = np.sort(mask)[:, ::-1].copy()
    tables = []
    for example in range(2):
        labels = labellings(graph.cardinalities, mask[example])
        scores = np.zeros(len(labels))
        for _, _, region, table in graphs.factors(graph, potentials, example):
            scores += table[tuple(labels[:, region].T)] if mask[example, region].all() else 0
        tables.append((labels, scores))

    def make(*given):
        return Distribution(
            graph, dict(zip(potentials, given, strict=True)), mask=torch.tensor(mask)
        )

    return Case(make, list(potentials.values()), [graph.groups] * 2, tables)


@st.composite
def on_chains(draw):
    rng, length = np.random.default_rng(draw(st.integers(0, 2**32))), draw(st.integers(1, 5))
    kind = {"ties": draw(st.booleans()), "forbids": draw(st.booleans())}
    shapes = [(2, length, 3), (1, 1, 3, 3), (1, 1, 3), (1, 1, 3)]
    scores, *others = (roughen(torch.tensor(rng.normal(size=s)), rng, **kind) for s in shapes)
    transitions, start, end = others = [each[0, 0] for each in others]
    rules = dict(zip(("allowed", "allowed_start", "allowed_end"), others, strict=True))
    crf = ChainCRF(3, **{name: each.isfinite() for name, each in rules.items()})
    mask, tables, groups = (
        rng.random((2, length)) < [[draw(st.sampled_from([0.7, 1]))], [0.5]],
        [],
        [],
    )
    for example in range(2):
        kept = np.flatnonzero(mask[example]).tolist()
        following = dict(itertools.pairwise(kept))
        links = [[at, following.get(at, at + 1)] for at in range(length - 1)]
        groups.append({"unary": np.arange(length)[:, None], "distance1": np.array(links)})
        labels, totals = labellings([3] * length, mask[example]), []
        for tags in labels[:, kept].tolist():
            total = sum(scores[example, at, tag] for at, tag in zip(kept, tags, strict=True))
            total += sum(transitions[pair] for pair in itertools.pairwise(tags))
            totals.append(float(total + start[tags[0]] + end[tags[-1]]) if tags else 0.0)
        tables.append((labels, np.array(totals)))
    scores[~mask] = math.nan

    def make(scores, *given):
        weights = dict(zip(("transitions", "start", "end"), given, strict=True))
        return torch.func.functional_call(crf, weights, (scores, torch.tensor(mask)))

    inputs = [scores, *(each.nan_to_num(neginf=5) for each in others)]
    return Case(make, inputs, groups, tables)


cases = (
    on_graphs(graphs.models("loopy") | graphs.models("tree"))
    | on_graphs(shared_chains())
    | on_chains()
)


def score_of(table, labels):
    (at,) = np.flatnonzero((table[0] == np.asarray(labels)).all(1))
    return table[1][at]


@given(cases)
def test_the_log_partition_entropy_marginals_and_mode(case):
    found = case.make(*case.inputs)
    for example, (labels, scores) in enumerate(case.tables):
        assert found.log_partition[example].item() == pytest.approx(logsumexp(scores))
        assert found.entropy()[example].item() == pytest.approx(
            entr(softmax(scores)).sum(), abs=1e-9
        )
        assert score_of((labels, scores), found.mode[example]) == pytest.approx(scores.max())
        for name, regions in case.groups[example].items():
            for region, marginal in zip(
                regions.tolist(), found.marginals[name][example], strict=True
            ):
                expected = np.zeros(marginal.shape)
                if (labels[:, region] >= 0).all():
                    np.add.at(expected, tuple(labels[:, region].T), softmax(scores))
                np.testing.assert_allclose(marginal, expected, atol=1e-9)


@given(cases, st.integers(0, 2**32), st.sampled_from([0, 0.5, 1]))
def test_log_prob_sums_over_unknown_labels(case, seed, unknown):
    rng = np.random.default_rng(seed)
    chosen = np.stack([rng.choice(labels) for labels, _ in case.tables])
    given = np.where(rng.random(chosen.shape) < unknown, -1, chosen)
    found = case.make(*case.inputs).log_prob(torch.tensor(np.where(chosen < 0, 99, given)))
    for example, (labels, scores) in enumerate(case.tables):
        agree = ((labels == given[example]) | (given[example] < 0)).all(1)
        expected = logsumexp(scores[agree]) - logsumexp(scores)
        assert found[example].item() == pytest.approx(expected, abs=1e-9)
    assert (found <= 0).all()


@given(cases, st.sampled_from([1, 3, 40]))
def test_top_k_gives_distinct_labellings_with_the_highest_scores(case, k):
    labels, scores = case.make(*case.inputs).top_k(k)
    for example, table in enumerate(case.tables):
        best = np.append(np.sort(table[1])[::-1], [-np.inf] * k)[:k]
        np.testing.assert_allclose(scores[example], best, atol=1e-9)
        found = labels[example, np.isfinite(best)].tolist()
        assert len(set(map(tuple, found))) == len(found)
        assert [score_of(table, each) for each in found] == pytest.approx(best[: len(found)])
        assert (labels[example, len(found) :] == -1).all()


@given(cases)
@few
def test_samples_come_as_often_as_they_are_likely(case):
    found, count = case.make(*case.inputs), 4000
    samples, again = (found.sample(count, generator=torch.manual_seed(0)) for _ in range(2))
    assert torch.equal(samples, again)
    for drawn, (labels, scores) in zip(samples.numpy(), case.tables, strict=True):
        counts, shares = (drawn[:, None] == labels).all(2).sum(0), softmax(scores)
        assert counts[shares > 0].sum() == count
        for at in np.argsort(-np.abs(counts - count * shares))[:3]:
            assert binomtest(counts[at], count, shares[at]).pvalue > 1e-6


@given(cases)
@few
def test_gradients_equal_finite_differences(case):
    mode = case.make(*case.inputs).mode
    partial = mode.where(torch.arange(mode.shape[1]) % 2 == 0, -1)

    def values(*inputs):
        found = case.make(*inputs)
        parts = [found.log_partition, found.entropy(), *map(found.log_prob, (mode, partial))]
        parts += [*found.marginals.values()]
        return torch.cat([each.flatten() for each in parts])

    inputs = [each.clone().requires_grad_() for each in case.inputs]
    assert torch.autograd.gradcheck(values, inputs, fast_mode=True)
    assert torch.autograd.gradgradcheck(values, inputs, fast_mode=True)


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize(
    "second_derivative",
    [
        hessian,
        lambda function, x: hessian(function, x, vectorize=True),
        lambda function, x: torch.func.hessian(function)(x),
    ],
)
def test_a_chains_hessian_is_the_covariance_of_its_statistics(order, second_derivative):
    """One vector gives both the scores and the pairs, so the latter depend on the former."""
    graph, weights = RegionGraph.chain(3, 3, order=order), torch.linspace(-1, 1, 9).double()

    def potentials(weights):
        unary = weights.view(1, 3, 3)
        return dict.fromkeys(graph.groups, 2 * unary[None]) | {"unary": unary}

    every = torch.tensor(labellings([3] * 3, [True] * 3))
    statistics = jacobian(lambda w: score(graph, potentials(w), every), weights)
    expected = statistics.T.cov(correction=0, aweights=(statistics @ weights).softmax(0))
    found = second_derivative(
        lambda w: Distribution(graph, potentials(w)).log_partition[0], weights
    )
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("scale", [1, 1000])
def test_a_chain_that_shares_its_pairs_agrees_with_one_that_repeats_them(order, scale):
    """The first has fast paths, whose matrix products large scores make underflow."""
    torch.manual_seed(0)
    graph, mask = RegionGraph.chain(4, 30, order=order), torch.arange(4) < torch.randint(5, (20, 1))
    scores, pairs = (
        scale * torch.randn(*shape).double() for shape in ((20, 4, 30), (order, 30, 30))
    )
    inputs = scores.requires_grad_(), pairs.requires_grad_()

    def results(tables):
        found = Distribution(
            graph, dict(zip(graph.groups, [scores, *tables], strict=True)), mask=mask
        )
        return (
            found.log_partition,
            found.mode,
            torch.autograd.grad(found.log_partition.sum(), inputs),
        )

    repeated = [table.expand(20, 1, -1, -1) for table in pairs]
    torch.testing.assert_close(results(pairs[:, None, None]), results(repeated))


def test_a_first_order_chain_needs_only_the_kernels(monkeypatch):
    monkeypatch.delattr(elimination, "Elimination")
    monkeypatch.delattr(distribution, "forward_algorithm")
    potentials = {"unary": torch.eye(2)[None], "distance1": torch.zeros(1, 1, 2, 2)}
    found = Distribution(RegionGraph.chain(2, 2), potentials)
    probability = found.marginals["distance1"][0, 0, 0, 1].item()
    assert found.log_prob(found.mode).exp().item() == pytest.approx(probability)


@given(cases)
@few
def test_examples_that_are_worked_on_apart_give_the_same(case):
    def results():
        found = case.make(*case.inputs)
        return found.entropy(), found.top_k(2), found.sample(3, generator=torch.manual_seed(0))

    together = results()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(elimination, "_ENTRIES_AT_ONCE", 1)
        patch.setattr(recurrence, "_ENTRIES_AT_ONCE", 1)
        torch.testing.assert_close(results(), together)


@pytest.mark.parametrize("scale", [1, 1000])
def test_a_chain_of_many_labels_agrees_with_elimination(scale):
    """Its sums are matrix products, which large scores make underflow."""
    torch.manual_seed(0)
    allowed = (torch.rand(200, 200) < 0.05) | torch.eye(200).bool()
    crf = ChainCRF(200, allowed=allowed).double()
    crf.transitions.data.normal_(std=scale)
    scores = scale * torch.randn(8, 4, 200).double()
    scores[:4, :, 1:][torch.rand(4, 4, 199) < 0.9] = -math.inf
    scores.requires_grad_()
    pairs = crf.transitions.where(allowed, -math.inf)[None, None]

    def results(found):
        values = found.entropy(), found.marginals["unary"], found.top_k(3)[1]
        total = sum(value.square().sum() for value in values)
        gradients = torch.autograd.grad(total, [scores, crf.transitions])
        return values, found.top_k(3)[0], gradients

    wanted = Distribution(RegionGraph.chain(4, 200), {"unary": scores, "distance1": pairs})
    torch.testing.assert_close(results(crf(scores)), results(wanted), atol=1e-6, rtol=1e-6)


@pytest.mark.parametrize("size", [3, 200])
def test_a_gpu_agrees_with_the_cpu_on_a_chain_with_gaps(device, size):
    def on(device):
        torch.manual_seed(0)
        crf = ChainCRF(size, allowed=~torch.eye(size).bool())
        crf.transitions.data.normal_()
        scores, mask = torch.randn(8, 5, size).double(), torch.rand(8, 5) < 0.7
        found = crf.to(device, torch.float64)(scores.to(device), mask.to(device))
        sums = found.log_prob(found.mode), found.entropy(), found.marginals["distance1"]
        gradients = torch.autograd.grad(sum(map(torch.sum, sums[:2])), list(crf.parameters()))
        return sums, gradients, found.top_k(2), found.sample(2, generator=torch.manual_seed(0))

    torch.testing.assert_close(on(device), on("cpu"), check_device=False)


def test_a_near_certain_long_sequence_keeps_its_small_loss():
    labels = torch.arange(2000)[None] % 3
    scores = 1000 + 10 * torch.nn.functional.one_hot(labels).float()
    expected = -2000 * math.log1p(2 * math.exp(-10))
    assert ChainCRF(3)(scores).log_prob(labels).item() == pytest.approx(expected, abs=0.1)


def test_one_example_scores_many_labellings_and_an_empty_batch_none():
    crf = ChainCRF(2)
    assert crf(torch.zeros(1, 2, 2)).log_prob([[0, 0], [0, -1]]).exp().tolist() == pytest.approx(
        [0.25, 0.5]
    )
    empty = crf(torch.zeros(0, 2, 2))
    assert (empty.mode.shape, empty.log_partition.shape) == ((0, 2), (0,))
    assert empty.sample(3).shape == (0, 3, 2)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("on_chain", [False, True])
def test_a_first_look_without_gradients_does_not_lose_them(mode, on_chain):
    scores = torch.zeros(1, 2, 2, requires_grad=True)
    potentials = {"unary": scores, "distance1": torch.zeros(1, 1, 2, 2)}
    found = ChainCRF(2)(scores) if on_chain else Distribution(RegionGraph.chain(2, 2), potentials)
    with mode():
        assert found.log_partition.item() == pytest.approx(found.entropy().item())
        assert not found.marginals["unary"].requires_grad
    assert found.marginals["unary"].requires_grad
    found.log_prob([[0, -1]]).backward()
    assert scores.grad.flatten().tolist() == pytest.approx([0.5, -0.5, 0, 0])


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda crf, x: crf(x[..., :2]), r"scores must have shape \(B, N, 3\)"),
        (lambda crf, x: crf(x, torch.ones(2, 4)), "mask must be boolean"),
        (lambda crf, x: crf(x, torch.ones(3, 4) > 0), "2 examples, but the mask for 3"),
        (lambda crf, x: crf(x / 0), "scores hold NaN"),
        (lambda crf, x: crf(x.log()).mode, "forbid every labelling of example 0"),
        (lambda crf, x: crf(x.log()).log_partition, "forbid every labelling"),
        (lambda crf, x: crf(x.log()).sample(1), "forbid every labelling"),
        (lambda crf, x: crf(x).log_prob(torch.full((2, 4), -100)), "label -100.*not -1"),
        (lambda crf, x: crf(x - 1e9), "Mark padding with `mask`"),
        (lambda crf, x: crf(x).top_k(0), "k must be a positive integer"),
        (lambda crf, x: ChainCRF(3, allowed=[(0, 1), (1, 2)]), "allowed must be boolean"),
    ],
)
def test_bad_input_is_named(use, message):
    with pytest.raises(InputError, match=message):
        use(ChainCRF(3), torch.zeros(2, 4, 3))
