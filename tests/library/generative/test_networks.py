import pytest
import scipy.stats
import torch
from torch import nn
from torch.nn import functional

import disco
from disco.errors import InputError
from disco.generative.cgan import Critic, adversarial_loss
from disco.hands.network import Architecture, hand_network
from disco.training.noise import Noise, derive_seed


def test_the_encoder_runs_once_and_the_noise_is_uniform():
    batches = []
    encoder = nn.Identity()
    encoder.register_forward_hook(lambda _, inputs, output: batches.append(len(output)))
    net = disco.DiscoNet(encoder, nn.Identity(), noise_size=2)
    x = torch.tensor([[10.0], [20.0]])
    samples = net.sample(x, 500, generator=torch.Generator().manual_seed(0))
    assert batches == [2]
    assert samples[..., 0].equal(x.expand(2, 500))
    assert (
        scipy.stats.kstest(samples[..., 1:].flatten(), scipy.stats.uniform(-1, 2).cdf).pvalue > 0.01
    )
    assert samples.equal(net.sample(x, 500, generator=torch.Generator().manual_seed(0)))


def test_in_evaluation_the_head_takes_many_samples_in_parts():
    net, rows = disco.DiscoNet(nn.Identity(), nn.Identity(), noise_size=2), []
    x, noise = torch.randn(3, 1), torch.rand(3, 5000, 2)
    whole = net(x, noise)
    net.head.register_forward_hook(lambda _, inputs, output: rows.append(len(output)))
    with torch.no_grad():
        assert net.eval()(x, noise).equal(whole)
    assert max(rows) <= 2048


def test_the_energy_score_teaches_a_net_both_modes():
    torch.manual_seed(0)
    head = nn.Sequential(
        nn.Linear(2, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 1)
    )
    net = disco.DiscoNet(nn.Identity(), head, noise_size=1)
    optimiser = torch.optim.Adam(net.parameters(), 0.01)
    for _ in range(400):
        x = 1 + torch.rand(256, 1)
        loss = disco.energy_score(net.sample(x, 8), x * torch.randn(256, 1).sign()).mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    samples = net.sample(torch.tensor([[1.5]]), 2000).flatten()
    for mode in (-1.5, 1.5):
        assert 0.35 < ((samples - mode).abs() < 0.3).float().mean() < 0.6


def test_mistakes_are_named():
    net = disco.DiscoNet(nn.Identity(), nn.Identity(), noise_size=2)
    with pytest.raises(InputError, match="num_samples"):
        net.sample(torch.zeros(1, 1), 0)
    with pytest.raises(InputError, match=r"noise must have shape \(1, K, 2\)"):
        net(torch.zeros(1, 1), torch.zeros(1, 4, 3))
    with pytest.raises(InputError, match="too small"):
        hand_network(Architecture(), image_size=32)


def test_the_hand_network_is_the_papers():
    torch.manual_seed(0)
    net = hand_network(Architecture()).double()
    *_, first, _, second, _, last, _ = parameters = list(net.parameters())
    assert [first.shape, second.shape, last.shape] == [(1024, 648 + 200), (1024, 1024), (42, 1024)]
    assert first.std().item() == pytest.approx(0.01, rel=0.01)
    assert not any(bias.any() for bias in parameters[1::2])

    x, noise = torch.randn(2, 1, 128, 128).double(), torch.rand(2, 1, 200).double()
    h = x
    for layer, weight in enumerate(parameters[0:6:2]):
        h = functional.conv2d(h, weight).relu()
        h = functional.max_pool2d(h, 3, ceil_mode=True) if layer < 2 else h.flatten(1)
    h = ((torch.cat([h, noise[:, 0]], 1) @ first.T).relu() @ second.T).relu() @ last.T
    torch.testing.assert_close(net(x, noise)[:, 0], h, rtol=1e-9, atol=1e-14)


@pytest.mark.parametrize("entry", ["conv1", "conv2", "conv3", "dense1", "dense2"])
def test_noise_is_joined_to_the_input_of_the_chosen_layer(entry):
    torch.manual_seed(0)
    net = hand_network(Architecture(16, 3, 2, None, entry), 37).double()
    weights = [value for value in net.parameters() if value.ndim > 1]
    if entry.startswith("conv"):
        at = int(entry[-1])
        from_noise = weights.pop(at)[..., None, None].expand(-1, -1, 5, 5) / 25
        weights[at - 1] = torch.cat([weights[at - 1], from_noise], 1)
    h, noise = torch.randn(2, 1, 37, 37).double(), torch.rand(2, 1, 3).double()
    found = net(h, noise)[:, 0]
    for name, weight in zip(("conv1", "conv2", "conv3", "dense1", "dense2"), weights, strict=False):
        if name.startswith("conv"):
            channels = noise[:, 0, :, None, None].expand(-1, -1, *h.shape[2:])
            h = functional.conv2d(
                torch.cat([h, channels], 1) if name == entry else h, weight
            ).relu()
            h = h.flatten(1) if name == "conv3" else functional.max_pool2d(h, 2, ceil_mode=True)
        else:
            h = ((torch.cat([h, noise[:, 0]], 1) if name == entry else h) @ weight.T).relu()
    torch.testing.assert_close(found, h @ weights[-1].T)


def test_one_adversarial_loss_gives_each_player_the_gradient_of_its_own():
    torch.manual_seed(0)
    critic, target = Critic(3, 2, 8).double(), torch.randn(5, 2).double()
    features, samples = (
        torch.randn(5, *shape).double().requires_grad_() for shape in ((3,), (4, 2))
    )
    discriminator = [features, *critic.parameters()]
    together = adversarial_loss(critic, features, samples, target, penalty=0.3).sum()
    found = torch.autograd.grad(together, [samples, *discriminator])

    def believes(outputs):
        return critic(features, outputs).sigmoid()

    slope = torch.func.grad(lambda outputs: critic(features, outputs).sum())(target[:, None])
    own = -believes(target[:, None]).log().sum() - (1 - believes(samples)).log().mean(1).sum()
    expected = [
        *torch.autograd.grad(-believes(samples).log().mean(1).sum(), samples),
        *torch.autograd.grad(own + 0.3 * slope.square().sum(), discriminator),
    ]
    torch.testing.assert_close(list(found), expected)


def test_base_is_deterministic():
    net = hand_network(Architecture(16, noise_size=0, pooling=2, initial_std=None), 32).double()
    samples = net.sample(torch.randn(2, 1, 32, 32).double(), 3)
    torch.testing.assert_close(samples, samples[:, :1].expand(-1, 3, -1))


def splitmix(state):
    """With Python's unbounded integers, and without the last step."""
    state %= 2**64
    state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    return (state ^ state >> 27) * 0x94D049BB133111EB % 2**64


def test_noise_is_splitmix64():
    step = 0x9E3779B97F4A7C15
    assert splitmix(step) >> 33 == 0xE220A8397B1DCDAF >> 33  # Its published first output.
    seed = splitmix(7 * step + derive_seed("key", 1))
    words = [(splitmix(seed + count * step) + 2**63) % 2**64 for count in range(1, 6)]
    expected = [((word >> 41) + 0.5) / 2**22 - 1 for word in words]
    assert Noise(torch.tensor([7]), "key").uniform(5)[0].tolist() == expected


def test_an_examples_noise_does_not_depend_on_its_batch():
    whole = Noise(torch.arange(10), 0, "train", 3).normal(4, 2)
    assert Noise(torch.tensor([8, 1]), 0, "train", 3).normal(4, 2).equal(whole[[8, 1]])


def test_noise_is_well_distributed_and_fresh():
    noise = Noise(torch.arange(200), "a")
    first, second = noise.normal(200), noise.normal(200)
    assert scipy.stats.kstest(first.flatten(), "norm").pvalue > 0.01
    others = [second, Noise(torch.arange(200), "b").normal(200), first.roll(1, 0), first.roll(1, 1)]
    assert all((first * other).mean().abs() < 0.02 for other in others)
