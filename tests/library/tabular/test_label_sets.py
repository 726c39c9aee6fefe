"""The boosted distribution, against its definition on every possible set."""

import itertools

import pytest
import torch
from torch.nn import functional

from disco.scoring import best_labels
from disco.tabular.model.labels import LabelSets

SETS = torch.tensor(list(itertools.product(range(3), repeat=3)))


def boosted(seed):
    """Boosted sets, 4 draws' probabilities (20, 4, 3, 3), and each row's of all sets."""
    torch.manual_seed(seed)
    probs, places = (2 * torch.randn(20, 4, 3, 3)).softmax(-1), torch.randperm(27)[:5]
    factors = torch.ones(27).index_add(0, places, boosts := 5 * torch.rand(5))
    joint = probs[..., range(3), SETS].prod(-1) * factors
    return LabelSets(SETS[places], boosts), probs, (joint / joint.sum(-1, keepdim=True)).mean(1)


@pytest.mark.parametrize("seed", range(3))
def test_the_marginals_the_picks_and_the_likeliest_set_follow_the_definition(seed):
    known, probs, truth = boosted(seed)
    marginals = torch.tensordot(truth, functional.one_hot(SETS).float(), dims=1)
    torch.testing.assert_close(known.marginals(probs).mean(1), marginals)
    coins = torch.linspace(-0.999, 0.999, 1000)[:, None, None]
    picked = known.pick(probs.expand(1000, -1, -1, -1, -1), coins)
    found = picked[..., range(3), SETS].prod(-1).mean((0, 2))
    torch.testing.assert_close(found, truth, atol=0.002, rtol=0)
    digits = torch.tensor([9, 3, 1])
    best, own = (
        truth[range(20), labels @ digits]
        for labels in (known.likeliest(probs), best_labels(probs, "subset"))
    )
    assert torch.equal(best, truth[:, known.codes @ digits].amax(1).maximum(own))


def test_the_boosts_bring_sets_to_their_frequencies():
    truth = torch.tensor([[0, 0]] * 600 + [[1, 1]] * 300 + [[0, 1]] * 100)
    known, probs = LabelSets.commonest(truth), torch.full((1000, 1, 2, 2), 0.5)
    known.fit(probs, truth, torch.ones(1000))
    expected = torch.tensor([[0.7, 0.3], [0.6, 0.4]])
    torch.testing.assert_close(known.marginals(probs)[0, 0], expected, atol=0.005, rtol=0)
