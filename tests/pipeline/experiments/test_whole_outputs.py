import itertools
import json

import pytest
import torch

from disco.scoring import kernel_score
from disco.structured import Distribution, RegionGraph
from disco.training.noise import Noise
from disco_pipelines.experiments.structured.whole.chain import Chain
from disco_pipelines.experiments.structured.whole.ising import Ising
from disco_pipelines.experiments.structured.whole.models import Disco, Head, Independent

HEAD = Head(hidden_size=32, noise_size=4, components=8)
MASK = torch.arange(4) < torch.tensor([4, 2, 1])[:, None]


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def noise(count=3, step=0):
    return Noise(torch.arange(count), step)


def scrambled(output):
    for parameter in output.parameters():
        torch.nn.init.normal_(parameter)
    return output


def enumerated(scores, pair):
    """Every labelling of one example, and its probability."""
    places = range(len(scores))
    every = torch.tensor(list(itertools.product(range(scores.shape[1]), repeat=len(scores))))
    totals = [
        scores[places, y].sum() + sum(pair(y, *both) for both in itertools.combinations(places, 2))
        for y in every
    ]
    return every, torch.stack(totals).softmax(0).detach()


def total_variation(samples, every, chances):
    return ((samples[:, None] == every).all(-1).float().mean(0) - chances).abs().sum() / 2


@pytest.mark.parametrize("order", [1, 2, 3, 4])
def test_a_chains_loss_and_gradient_are_those_of_the_exact_likelihood(order):
    chain, scores = scrambled(Chain((4, 3), order)), torch.randn(3, 4, 3, requires_grad=True)
    labels = torch.randint(3, (3, 4)) * MASK
    tables = {f"distance{d + 1}": each[None, None] for d, each in enumerate(chain.pairs)}
    exact = Distribution(
        RegionGraph.chain(4, 3, order=order), {"unary": scores} | tables, mask=MASK
    )
    both = chain.losses(scores, MASK, labels, noise()), -exact.log_prob(labels)
    torch.testing.assert_close(*both)
    torch.testing.assert_close(
        *(torch.autograd.grad(each.sum(), [scores, chain.pairs]) for each in both)
    )


@pytest.mark.parametrize(
    ("make", "classes", "pair"),
    [
        (Independent, 3, lambda *_: 0),
        (
            lambda: Chain((4, 3), 2),
            3,
            lambda chain, y, a, b: chain.pairs[b - a - 1, y[a], y[b]] if b - a < 3 else 0,
        ),
        (lambda: Ising(4), 2, lambda ising, y, a, b: ising.pairs[a, b] * y[a] * y[b]),
    ],
)
@torch.no_grad()
def test_samples_and_modes_agree_with_enumeration(make, classes, pair):
    output, scores = scrambled(make()), torch.randn(3, 4, classes).log_softmax(-1)
    mask = torch.ones_like(MASK)
    drawn, modes = output.sample(scores, mask, 20_000, noise()), output.mode(scores, mask, noise())
    for own, samples, mode in zip(scores, drawn, modes, strict=True):
        every, chances = enumerated(own, lambda *place: pair(output, *place))
        assert total_variation(samples, every, chances) < 0.03
        assert mode.tolist() == every[chances.argmax()].tolist()


@torch.no_grad()
def test_gibbs_sampling_has_enough_sweeps_for_labels_that_are_strongly_tied():
    """It starts from all zeros, and must reach the state of all ones, which is as likely."""
    ising, scores = Ising(4), torch.tensor([0, -2.25]).expand(1, 4, 2)
    ising.pairs.fill_(1.5)
    every, chances = enumerated(scores[0], lambda y, a, b: 1.5 * y[a] * y[b])
    (samples,) = ising.sample(scores, MASK[:1], 20_000, noise(1))
    assert total_variation(samples, every, chances) < 0.03


@torch.no_grad()
def test_padding_changes_no_chains_samples():
    chain, scores = scrambled(Chain((4, 3), 2)), torch.randn(3, 4, 3).log_softmax(-1)
    every, chances = enumerated(scores[1, :2], lambda y, a, b: chain.pairs[0, y[a], y[b]])
    samples = chain.sample(scores, MASK, 20_000, noise())[1, :, :2]
    assert total_variation(samples, every, chances) < 0.03


def test_the_tags_rows_share_their_start_and_steps_and_pass_the_audit(run, disco_command):
    small = {"head": {"hidden_size": 8, "noise_size": 4}, "gains": {"pairs": 10, "head": 1}}
    results, _ = run("tags", {"whole": small})
    rows = [row for row in results.sweep.rows if row.name.startswith("whole_")]
    trials = [results.trial(row.selected) for row in rows]
    assert len({row.selected for row in rows}) == 4
    assert (
        len(
            {(str(each.identity.start), str(each.identity.settings["training"])) for each in trials}
        )
        == 1
    )
    assert all(0 < results.shown(row.name).cells()["kernel_score"].mean < 1 for row in rows)
    audited = json.loads(disco_command("audit", "--json", "--rescore"))
    assert audited["experiments"]["tags"]["status"] == "intact"


def test_pseudo_likelihood_is_least_at_the_true_couplings():
    ising, scores = scrambled(Ising(4)), torch.randn(4, 2)
    every, chances = enumerated(scores, lambda y, a, b: ising.pairs[a, b] * y[a] * y[b])
    losses = ising.losses(scores.expand(16, 4, 2), every >= 0, every, noise(16))
    (truly,), (uniformly,) = (
        torch.autograd.grad(losses @ weights, ising.pairs, retain_graph=True)
        for weights in (chances, torch.full((16,), 1 / 16))
    )
    assert truly.abs().max() < 1e-5 < 0.05 < uniformly.abs().max()


def test_the_heads_loss_is_the_kernel_score_of_its_samples_whatever_the_padding_holds():
    disco = Disco(HEAD.changed({"components": 256}), (4, 3))
    torch.nn.init.normal_(disco.net.head.layers[-1].weight)
    scores, labels = torch.randn(3, 4, 3).log_softmax(-1), torch.randint(3, (3, 4)) * MASK
    losses = disco.losses(scores, MASK, labels, noise())
    samples = disco.sample(scores, MASK, 1000, noise()) * MASK[:, None]
    torch.testing.assert_close(losses, kernel_score(samples, labels), atol=0.02, rtol=0)
    assert torch.equal(
        losses, disco.losses(scores.where(MASK[..., None], 9), MASK, labels, noise())
    )


@pytest.mark.parametrize(("noise_size", "low", "high"), [(4, 0.9, 1), (0, 0.4, 0.6)])
def test_only_noise_lets_the_head_make_labels_depend_on_each_other(noise_size, low, high):
    disco = Disco(HEAD.changed({"noise_size": noise_size}), (2, 2))
    labels = (torch.arange(64) % 2)[:, None].expand(64, 2)
    scores, mask = torch.zeros(64, 2, 2).log_softmax(-1), labels >= 0
    optimiser = torch.optim.Adam(disco.parameters(), 0.02)
    for step in range(150):
        optimiser.zero_grad()
        disco.losses(scores, mask, labels, noise(64, step)).mean().backward()
        optimiser.step()
    first, second = disco.sample(scores, mask, 20, noise(64)).unbind(-1)
    assert low <= (first == second).float().mean() <= high
    assert not noise_size or not disco.mode(scores, mask, noise(64)).diff().any()
