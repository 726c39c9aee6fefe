"""A masked score is the plain score of the observed values alone."""

import pytest
import torch

import disco
from disco.scoring import coverage, rank_histogram

SCORES = {
    "energy": disco.energy_score,
    "energy with β and γ": lambda *a, **k: disco.energy_score(*a, beta=0.7, gamma=0.2, **k),
    "manhattan": lambda *a, **k: disco.dissimilarity(*a, lambda a, b: (a - b).abs().sum(-1), **k),
    "coverage": lambda *a, **k: coverage(*a, 0.5, **k),
    "coverages": lambda *a, **k: coverage(*a, [0.5, 0.8], **k),
    "ranks": rank_histogram,
}


def draw(num_samples):
    generator = torch.Generator().manual_seed(num_samples)
    samples = torch.randn(3, 4, num_samples, 6, generator=generator)
    mask = torch.rand(3, 4, 6, generator=generator) < 0.6
    mask[..., 0] = True
    return samples, torch.randn(3, 4, 6, generator=generator), mask


@pytest.mark.parametrize("num_samples", [5, 40])
@pytest.mark.parametrize("junk", [torch.nan, torch.inf, 1e30])
@pytest.mark.parametrize("name", SCORES)
def test_a_mask_is_as_good_as_dropping_the_columns(name, junk, num_samples):
    samples, target, mask = draw(num_samples)
    wanted = [
        SCORES[name](each[:, seen], truth[seen])
        for each, truth, seen in zip(
            *(t.flatten(0, 1) for t in (samples, target, mask)), strict=True
        )
    ]
    found = SCORES[name](
        samples.where(mask[..., None, :], junk), target.where(mask, junk), mask=mask.numpy()
    )
    torch.testing.assert_close(found.flatten(0, 1), torch.stack(wanted))


def test_weights_go_with_their_columns():
    samples, target, mask = (each[0, 0] for each in draw(20))
    weights = torch.arange(1.0, 7)
    torch.testing.assert_close(
        disco.energy_score(samples, target, weights=weights, mask=mask),
        disco.energy_score(samples[:, mask], target[mask], weights=weights[mask]),
    )


def test_no_gradient_reaches_what_is_unobserved():
    samples, target, mask = draw(5)
    mask[0, 0] = False
    scores = disco.energy_score(samples.requires_grad_(), target.where(mask, torch.nan), mask=mask)
    scores.sum().backward()
    assert scores[0, 0] == 0
    assert samples.grad.isfinite().all()
    assert torch.equal(samples.grad != 0, mask[..., None, :].expand_as(samples))


@pytest.mark.parametrize("name", ["coverage", "ranks"])
def test_a_share_of_nothing_is_nan(name):
    samples, target, mask = draw(5)
    assert SCORES[name](samples, target, mask=torch.zeros_like(mask)).isnan().all()


@pytest.mark.parametrize("name", SCORES)
def test_a_mask_of_another_shape_or_type_is_refused(name):
    samples, target, mask = draw(5)
    for wrong in (mask[..., :3], mask[0], 2 * mask):
        with pytest.raises(ValueError, match=r"mask must hold booleans .* \(3, 4, 6\)"):
            SCORES[name](samples, target, mask=wrong)
