"""The kernel score and the decisions for labels, against enumeration."""

import itertools

import pytest
import torch
from torch import nn

import disco
from disco.errors import InputError
from disco.scoring import best_labels, hamming_kernel, mixture_kernel_score
from disco.scoring.labels import draw_labels


def mixture(seed, components, labels, classes):
    generator = torch.Generator().manual_seed(seed)
    scores = torch.randn(components, labels, classes, generator=generator, dtype=torch.float64)
    chances = (2 * scores).softmax(-1)
    outputs = torch.tensor(list(itertools.product(range(classes), repeat=labels)))
    return chances, outputs, chances[:, torch.arange(labels), outputs].prod(-1)


@pytest.mark.parametrize(("components", "classes"), [(2, 2), (3, 3), (4, 2), (5, 3)])
def test_the_closed_form_is_the_sum_over_all_outputs(components, classes):
    chances, outputs, each = mixture(0, components, 3, classes)
    similar = hamming_kernel(outputs[:, None], outputs).double()
    pairs = each @ similar @ each.T
    between = (pairs.sum() - pairs.trace()) / (components * (components - 1))
    wanted = 0.5 - each.mean(0) @ similar + between / 2
    found = mixture_kernel_score(chances.expand(len(outputs), -1, -1, -1), outputs)
    torch.testing.assert_close(found, wanted, atol=1e-6, rtol=0)


def test_the_kernel_is_positive_definite_so_that_the_score_is_strictly_proper():
    outputs = mixture(0, 1, 4, 3)[1]
    assert torch.linalg.eigvalsh(hamming_kernel(outputs[:, None], outputs).double()).min() > 0.02


def test_one_sample_of_each_component_has_the_closed_form_as_its_mean():
    chances, outputs, _ = mixture(1, 4, 3, 3)
    coins = 2 * torch.rand(20_000, 4, 3, generator=torch.Generator().manual_seed(0)) - 1
    found = disco.kernel_score(draw_labels(chances, coins), outputs[5].expand(20_000, -1))
    assert abs(found.mean() - mixture_kernel_score(chances, outputs[5])) < 0.004


def minus_f1(a, b):
    sizes = (a + b).sum(-1)
    return -(2 * (a * b).sum(-1) / sizes).where(sizes > 0, 1)


def misses_cost_more(a, b):
    return (4 * (b > a) + (a > b)).sum(-1).float().sqrt()


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize(
    ("given", "loss", "slack"),
    [
        ("hamming", lambda a, b: (a != b).sum(-1), 1e-9),
        ("subset", lambda a, b: (a != b).any(-1), 1e-9),
        ("f1", minus_f1, 0.01),
        (misses_cost_more, misses_cost_more, 0.02),
    ],
)
def test_a_decision_has_the_least_expected_loss(seed, given, loss, slack):
    chances, outputs, each = mixture(seed, 6, 4, 2)
    least = (loss(outputs[:, None], outputs).double() @ each.mean(0)).min()
    assert loss(best_labels(chances[None], given), outputs).double() @ each.mean(0) <= least + slack


@pytest.mark.parametrize("count", [4, 64, 256])
def test_the_draws_behind_a_decision_are_not_in_step_with_evenly_spread_noise(count):
    noise = torch.quasirandom.SobolEngine(3, scramble=True, seed=0).draw(count)
    for low, high, wanted in ((0.05, 0.75, 0), (0.25, 0.95, 1)):
        ones = torch.stack([torch.where(side, low, high) for side in (noise < 0.5, noise >= 0.5)])
        found = best_labels(torch.stack([1 - ones, ones], -1), disco.scoring.manhattan)
        assert found.tolist() == [[wanted] * 3] * 2


def test_the_likeliest_set_of_very_many_components_is_found():
    chances, outputs, each = mixture(0, 6, 4, 2)
    found = best_labels(chances.repeat(30_000, 1, 1)[None], "subset")
    assert torch.equal(found[0], outputs[each.mean(0).argmax()])


def test_decisions_refuse_what_they_cannot_use():
    chances = mixture(0, 2, 2, 3)[0][None]
    for given, loss, message in (
        (chances, "f1", "0 or 1"),
        (chances, "exact", "one of hamming"),
        (chances * torch.nan, "hamming", "finite"),
    ):
        with pytest.raises(InputError, match=message):
            best_labels(given, loss)


@pytest.mark.parametrize(("noise_size", "least", "most"), [(2, 0, 0.05), (0, 0.45, 0.55)])
def test_only_with_noise_does_a_network_learn_that_labels_agree(noise_size, least, most):
    torch.manual_seed(0)
    head = nn.Sequential(nn.Linear(1 + noise_size, 32), nn.ReLU(), nn.Linear(32, 2))
    net = disco.DiscreteDiscoNet(nn.Identity(), head, noise_size=noise_size, num_labels=2)
    x, y = torch.zeros(64, 1), torch.arange(64)[:, None].expand(-1, 2) % 2
    optimiser = torch.optim.Adam(net.parameters(), 0.03)
    for _ in range(200):
        optimiser.zero_grad()
        mixture_kernel_score(net.components(x, 8), y).mean().backward()
        optimiser.step()
    samples = net.sample(x[:1], 4000)[0].float()
    assert samples.mean().item() == pytest.approx(0.5, abs=0.05)
    assert least <= (samples[:, 0] != samples[:, 1]).float().mean() <= most
