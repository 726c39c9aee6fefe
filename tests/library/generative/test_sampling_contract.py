"""What every network and every trained model promises, whatever it predicts."""

import numpy as np
import pytest
import torch
from torch import nn

import disco
from disco.generative.trained import TrainedModel
from disco.hands.network import Architecture
from disco.hands.residual import ResidualArchitecture
from disco.hands.trained import PoseModel, build_network
from disco.hands.voting import VotingArchitecture
from disco.keypoints import network as keypoints
from disco.keypoints.backbones import Backbone
from disco.keypoints.trained import KeypointModel
from disco.skeleton import Skeleton
from disco.training.noise import Noise

RNG = np.random.default_rng(0)
ROWS = RNG.normal(size=(40, 2))
DEPTH = np.pad(RNG.uniform(700, 740, (80, 80)), [(200, 200), (280, 280)])
PHOTO = RNG.integers(256, size=(30, 40, 3), dtype=np.uint8)


def table():
    model = disco.DiscoRegressor(max_steps=5, random_state=0).fit(ROWS, ROWS[:, ::-1])
    batch = {"numbers": torch.tensor(ROWS[:3]), "categories": torch.zeros(3, 0, dtype=torch.long)}
    return model, ROWS[:1], model.network_, batch


def hand(architecture):
    network = build_network(architecture, 32, 14)
    model = PoseModel(network, architecture, 32, 300, "label_free", "nothing")
    return model, DEPTH, network, torch.randn(3, 1, 32, 32)


def pose():
    backbone, sizes = Backbone("pixels", 3, 2), keypoints.Architecture(4, 1, 2, 8, 3)
    network = keypoints.KeypointNet("disco", 2, backbone, sizes)
    parts = backbone.build(), network, backbone, sizes, Skeleton(["a", "b"])
    return KeypointModel(*parts, True, "nothing"), PHOTO, network, torch.randn(3, 3, 3, 192)


def plain():
    return (
        None,
        None,
        disco.DiscoNet(nn.Linear(2, 3), nn.Linear(5, 2), noise_size=2),
        torch.ones(3, 2),
    )


TRAINED = {
    "table": table,
    "paper's hand": lambda: hand(Architecture(16, 4, 2, None)),
    "residual hand": lambda: hand(ResidualArchitecture((4,), 1, 8, 4)),
    "voting hand": lambda: hand(VotingArchitecture((4, 8), 1, 8, 4, 3, 30, True)),
    "keypoints": pose,
}


@pytest.fixture(scope="module", params=[*TRAINED.values(), plain], ids=[*TRAINED, "plain"])
def network_and_batch(request):
    torch.manual_seed(0)
    network, batch = request.param()[2:]
    return network.eval(), batch


@pytest.fixture(scope="module", params=TRAINED.values(), ids=TRAINED)
def model_and_input(request):
    torch.manual_seed(0)
    return request.param()[:2]


def test_a_network_is_a_disco_net_whose_generator_fixes_its_samples(network_and_batch):
    network, batch = network_and_batch
    first, again, other = (
        network.sample(batch, 7, generator=torch.Generator().manual_seed(seed))
        for seed in (0, 0, 1)
    )
    assert isinstance(network, disco.DiscoNet)
    assert first.shape[:-1] == (3, 7)
    assert first.equal(again)
    assert not first.equal(other)
    assert (first.std(1) > 0).all()


def test_an_examples_samples_depend_neither_on_its_batch_nor_on_chunks(network_and_batch):
    network, batch = network_and_batch
    last = {k: v[2:] for k, v in batch.items()} if isinstance(batch, dict) else batch[2:]
    alone = network.sample(last, 900, noise=Noise(torch.tensor([2]), "key"))
    with torch.no_grad():
        together = network.sample(batch, 900, noise=Noise(torch.arange(3), "key"))
    torch.testing.assert_close(alone, together[2:], rtol=1e-4, atol=1e-5)


def test_a_network_refuses_no_samples_and_noise_of_another_size(network_and_batch):
    network, batch = network_and_batch
    with pytest.raises(ValueError, match="num_samples"):
        network.sample(batch, 0)
    with pytest.raises(ValueError, match="noise must have shape"):
        network(batch, torch.zeros(3, 2, network.noise_size + 1))


def test_a_seed_fixes_a_models_samples_and_more_of_them_only_add(model_and_input):
    model, x = model_and_input
    few, many = (model.sample(x, n, random_state=3).reshape(n, -1) for n in (4, 600))
    assert isinstance(model, TrainedModel)
    np.testing.assert_allclose(few, many[:4], rtol=1e-4, atol=1e-4)
    assert not np.allclose(few, model.sample(x, 4, random_state=4).reshape(4, -1), rtol=1e-6)
    assert not np.array_equal(model.sample(x, 4), model.sample(x, 4))


def test_a_saved_model_draws_the_same_samples(model_and_input, tmp_path):
    model, x = model_and_input
    model.save(tmp_path / "model.disco")
    both = (
        each.sample(x, 5, random_state=0)
        for each in (model, disco.load_model(tmp_path / "model.disco"))
    )
    np.testing.assert_allclose(*both, rtol=1e-6, atol=1e-5)


@pytest.mark.parametrize("count", [0, 2.5, 10**6])
def test_a_model_refuses_a_bad_number_of_samples(model_and_input, count):
    model, x = model_and_input
    with pytest.raises(ValueError, match="n_samples must be from 1"):
        model.sample(x, count)
