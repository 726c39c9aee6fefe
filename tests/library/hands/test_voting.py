import pytest
import torch
from torch import nn

from disco.hands.voting import (
    TYPICAL_SPREAD,
    CentredSamples,
    Votes,
    VotingArchitecture,
    VotingNet,
    Widening,
)
from disco.scoring import coverage


class Centroid(nn.Module):
    """In place of the learnt votes: every pixel of a surface votes for itself."""

    def forward(self, crops):
        ticks = torch.arange(crops.shape[-1]) * 2 / crops.shape[-1] - 1
        right, up = torch.meshgrid(ticks, -ticks, indexing="xy")
        places = torch.stack(torch.broadcast_tensors(right, up, crops[:, 0]), dim=1).flatten(2)
        weights = (crops < 1).flatten(2).log().log_softmax(-1)
        return Votes(weights, places[:, None], places[0], torch.zeros(len(crops), 4))


def test_each_view_gives_its_pose_back_in_the_crops_own_coordinates():
    network = VotingNet(VotingArchitecture((4,), 1, 8, 3, 5, 80, mirror=True), joints=1).eval()
    network.encoder = Centroid()
    for parameter in (*network.head.offsets[-1].parameters(), *network.refiner[-1].parameters()):
        nn.init.zeros_(parameter)
    crop = torch.ones(1, 1, 64, 64)
    crop[..., 14:19, 42:47] = -0.3  # Around row 16 and column 44.
    drafts = network.encode_views(crop)[0, :, :2]
    assert torch.pdist(drafts).min() > 0.15
    samples = network.sample(crop, 50, generator=torch.Generator().manual_seed(0))
    assert len(samples[0].unique(dim=0)) == 5
    wanted = torch.tensor([0.375, 0.5, -0.3]).expand_as(samples)
    torch.testing.assert_close(samples, wanted, atol=0.02, rtol=0)


def test_the_votes_loss_is_least_for_the_true_pose():
    crop = torch.ones(1, 1, 16, 16)
    crop[..., 4, 12] = 0
    votes, true = Centroid()(crop), torch.tensor([[0.5, 0.5, 0.0]])
    votes = votes._replace(log_weights=votes.log_weights.clamp(min=-30))
    assert all(votes.loss(true) < votes.loss(true + 0.2 * axis) for axis in torch.eye(3))


@pytest.mark.parametrize(("factor", "power"), [(2.5, 0.0), (0.7, 0.0), (1.5, 0.5)])
def test_the_widening_recovers_how_the_errors_outgrow_the_spread(factor, power):
    torch.manual_seed(0)
    spread = TYPICAL_SPREAD * torch.randn(400, 1, 1).mul(0.7).exp()
    scale = factor * spread * (spread / TYPICAL_SPREAD) ** power
    widening = Widening()
    widening.fit(spread * torch.randn(400, 50, 12), scale[:, 0] * torch.randn(400, 12), spread)
    assert (widening.factor, widening.power) == (pytest.approx(factor, rel=0.06), power)
    samples = widening(CentredSamples(torch.zeros(1), spread * torch.randn(400, 100, 12), spread))
    assert coverage(samples, scale[:, 0] * torch.randn(400, 12), 0.8).mean() == pytest.approx(
        0.8, abs=0.025
    )


def test_a_widening_that_would_ruin_the_score_is_not_made():
    torch.manual_seed(0)
    widening, offsets = Widening(), torch.randn(50, 50, 4) * torch.tensor([1, 1, 0.001, 0.001])
    widening.fit(offsets, torch.randn(50, 4), torch.ones(50, 1, 1))
    assert (widening.factor, widening.power) == (1, 0)
