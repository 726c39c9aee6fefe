import pytest
import torch

import disco
from disco.hands.augmentation import Augmentation
from disco.hands.network import Architecture
from disco.hands.residual import ResidualArchitecture
from disco.training.noise import Noise
from disco.training.recipe import Recipe
from disco_pipelines.experiments.hand.fingers import FingerWeights
from disco_pipelines.experiments.hand.model import HandModel, HandTrial
from disco_pipelines.experiments.hand.modern import ModernTrial
from disco_pipelines.experiments.hand.scoring import HandScoring, score

_RANDOM = torch.Generator().manual_seed(0)
CENTRE = torch.tensor([[-100.0, 50.0, 700.0], [30.0, -20.0, 900.0]])
BATCH = {
    "depth": torch.rand(2, 32, 32, generator=_RANDOM).half(),
    "centre": CENTRE,
    "cube_mm": torch.tensor([300.0, 250.0]),
    "pose": (CENTRE[:, None] + 40 * torch.randn(2, 14, 3, generator=_RANDOM)).flatten(1),
}


def build(noise_size, gamma, beta=1.0):
    torch.manual_seed(0)
    network = Architecture(16, noise_size, 2, 0.3)
    settings = {"training": Recipe(), "C": 0.0, "seed": 0, "image_size": 32, "samples": 3}
    return HandModel(HandTrial(network=network, gamma=gamma, beta=beta, **settings))


def noise():
    return Noise(torch.arange(2), "test")


def test_the_objective_is_the_energy_score_in_the_cubes_units():
    model = build(4, gamma=0.25, beta=1.5)
    samples = model.sample(BATCH, 3, noise=noise())
    in_mm = disco.energy_score(samples, BATCH["pose"], beta=1.5, gamma=0.25)
    torch.testing.assert_close(model(BATCH, noise()), in_mm / torch.tensor([150, 125]) ** 1.5)


def test_prob_loss_keeps_its_half_whatever_the_model_trained_with():
    model = build(4, gamma=0.1, beta=2.0)
    expected = disco.energy_score(model.sample(BATCH, 9, noise=noise()), BATCH["pose"])
    assert score(model, BATCH, noise(), HandScoring(samples=9))["prob_loss"].equal(expected)


def test_finger_weights_decide_which_errors_count():
    weights = FingerWeights(thumb=3, index=3, middle=0, ring=0, pinky=0, palm=0)
    model = HandModel(build(4, gamma=0.5).trial.changed({"weights": weights.model_dump()}))
    samples = model.sample(BATCH, 3, noise=noise())
    kept = slice(3 * 6, 3 * 11)  # The index finger's two joints, and the thumb's three.
    expected = (14 / 5) ** 0.5 * disco.energy_score(samples[..., kept], BATCH["pose"][:, kept])
    torch.testing.assert_close(model(BATCH, noise()), expected / torch.tensor([150, 125]))
    found = score(model, BATCH, noise(), HandScoring(samples=3, task=weights))
    torch.testing.assert_close(found["task_loss"], expected)


def test_the_spread_is_the_mean_distance_between_samples():
    model = build(4, gamma=0.5)
    expected = [
        torch.pdist(each.double()).mean().item() for each in model.sample(BATCH, 9, noise=noise())
    ]
    found = score(model, BATCH, noise(), HandScoring(samples=9))["spread"]
    assert found.tolist() == pytest.approx(expected, rel=1e-3)


def test_the_modern_loss_of_an_example_does_not_depend_on_its_batch():
    model = ModernTrial(
        training=Recipe(),
        C=0,
        seed=0,
        network=ResidualArchitecture((4, 4, 8), 2, 16, 4),
        image_size=32,
        augmentation=Augmentation(40, 15, 0.2, 10),
        samples=3,
    ).build()
    last = {name: values[1:] for name, values in BATCH.items()}
    alone = model(last, Noise(torch.tensor([1]), "test"))
    torch.testing.assert_close(model(BATCH, noise())[1:], alone)


def test_bases_sigma_is_a_variance():
    """Around the truth, N(0, σ I) in 42 dimensions scores (1 − 1/√2) · √σ · E[χ₄₂]."""
    model = build(0, gamma=0.0)
    exact = {**BATCH, "pose": model.sample(BATCH, 1, noise=noise())[:, 0]}
    found = score(model, exact, noise(), HandScoring(samples=500, sigma=9.0))["prob_loss"]
    assert found.tolist() == pytest.approx([(1 - 0.5**0.5) * 3 * 6.4423] * 2, rel=0.02)
