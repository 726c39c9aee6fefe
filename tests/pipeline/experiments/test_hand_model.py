import pytest
import torch

import disco
from disco.hands.augmentation import Augmentation
from disco.hands.network import Architecture
from disco.hands.voting import VotingArchitecture
from disco.training.checkpoints import save_state
from disco.training.noise import Noise
from disco.training.recipe import Recipe
from disco_pipelines.api import Axes, Row
from disco_pipelines.definition.trial import fit, load_model
from disco_pipelines.experiments.hand.experiment import HandScoring, HandValidation, score
from disco_pipelines.experiments.hand.model import DiscoTrial, JointWeights
from disco_pipelines.experiments.hand.modern import VotingTrial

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
    return DiscoTrial(network=network, gamma=gamma, beta=beta, **settings).build()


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


def test_validation_has_only_the_losses_that_select():
    weights = JointWeights(thumb=1, index=1, middle=0, ring=0, pinky=0, palm=0)
    model, scoring = build(4, gamma=0.5), {"samples": 9, "sigma": 2.0, "task": weights}
    brief = score(model, BATCH, noise(), HandValidation(**scoring))
    full = score(model, BATCH, noise(), HandScoring(**scoring))
    torch.testing.assert_close(brief, {name: full[name] for name in ("prob_loss", "task_loss")})


def test_the_filters_size_can_be_searched_from_its_default():
    papers = build(4, gamma=0.5).trial
    (small,) = Row.of("row", papers, Axes(**{"network.kernel_size": 3})).candidates
    assert small.build().network.encoder(BATCH["depth"][:, None].float()).shape == (2, 200)


def test_finger_weights_decide_which_errors_count():
    weights = JointWeights(thumb=3, index=3, middle=0, ring=0, pinky=0, palm=0)
    model = build(4, gamma=0.5).trial.changed({"weights": weights.model_dump()}).build()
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


def modern(**changes):
    return VotingTrial(
        training=Recipe(),
        C=0,
        seed=0,
        network=VotingArchitecture((4, 4, 8), 2, 16, 4, 3, 30, True),
        image_size=32,
        augmentation=Augmentation(40, 15, 0.2, 10, True),
        samples=3,
    ).changed(changes)


@pytest.mark.parametrize("gaussian", [False, True])
def test_after_calibration_each_head_covers_80_per_cent_of_labels_like_its_own_samples(gaussian):
    torch.manual_seed(0)
    model, scoring = modern().build().eval(), HandScoring(samples=50, gaussian=gaussian)
    batch = {name: values[torch.arange(200) % 2] for name, values in BATCH.items()}
    sample = model.sample_gaussian if gaussian else model.sample
    with torch.no_grad():
        samples = sample(batch, 40, noise=Noise(torch.arange(200), "labels"))
        batch["pose"] = samples.mean(1).lerp(samples[:, 0], 2)

        def covered():
            return score(model, batch, Noise(torch.arange(200)), scoring)["coverage80"].mean()

        assert covered() < 60
        model.trial.calibrate(model, batch)
        assert covered() == pytest.approx(80, abs=3)


def test_the_modern_loss_of_an_example_does_not_depend_on_its_batch():
    model = modern().build()
    last = {name: values[1:] for name, values in BATCH.items()}
    alone = model(last, Noise(torch.tensor([1]), "test"))
    torch.testing.assert_close(model(BATCH, noise())[1:], alone)


def test_bases_sigma_is_a_variance():
    """Around the truth, N(0, σ I) in 42 dimensions scores (1 − 1/√2) · √σ · E[χ₄₂]."""
    model = build(0, gamma=0.0)
    exact = {**BATCH, "pose": model.sample(BATCH, 1, noise=noise())[:, 0]}
    found = score(model, exact, noise(), HandScoring(samples=500, sigma=9.0))["prob_loss"]
    assert found.tolist() == pytest.approx([(1 - 0.5**0.5) * 3 * 6.4423] * 2, rel=0.02)


@pytest.mark.parametrize(("joints", "stores_its_joints"), [(5, True), (14, False)])
def test_the_data_and_then_the_stored_weights_give_the_number_of_joints(
    tmp_path, joints, stores_its_joints
):
    trial = build(4, gamma=0.5).trial.changed({"training.epochs": 1})
    data, cpu = BATCH | {"pose": BATCH["pose"][:, : 3 * joints]}, torch.device("cpu")
    trained, _ = fit(trial, data, device=cpu, after_epoch=lambda *_: None)
    weights = trained.state_dict()
    if not stores_its_joints:  # As in the first two releases.
        del weights["joints"]
    save_state(tmp_path / "model.pt", {"model": weights})
    samples = load_model(trial, tmp_path / "model.pt", cpu).sample(data, 3, noise=noise())
    assert samples.shape == (2, 3, 3 * joints)
    torch.testing.assert_close(samples, trained.sample(data, 3, noise=noise()))
