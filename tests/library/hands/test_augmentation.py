"""Views and augmentation, against cubes that are cut anew from the whole frame."""

import numpy as np
import pytest
import torch

from disco.datasets.synthetic_hands import cast_rays
from disco.hands import crop_cube, xyz_to_uvd
from disco.hands.augmentation import Augmentation, from_crop_space, to_crop_space
from disco.hands.camera import NYU
from disco.hands.depth import crop_pixels

SIZE = 128
CENTRE = np.array([-150.0, 60.0, 700.0])
BALLS = CENTRE + np.array([[60, 10, -40], [-30, 55, 30], [-10, -60, 0]])
RADIUS = 14
FRAME = np.minimum(cast_rays([(ball, ball + 1e-3, RADIUS) for ball in BALLS]), 2001)


def cut(centre, cube_mm):
    """A crop, the balls' centres in its view, and the cube, each as a batch of one."""
    crop = crop_cube(FRAME, xyz_to_uvd(centre), cube_mm=cube_mm, size=SIZE)
    cube = torch.tensor(centre[None]).float(), torch.tensor([cube_mm]).float()
    view = to_crop_space(torch.tensor(BALLS).float().view(1, 1, 9), *cube)[:, 0]
    return torch.from_numpy(crop)[None], view, *cube


def pixels(view):
    """Columns and rows."""
    return (1 + view.view(3, 3)[:, :2].numpy() * [1, -1]) * SIZE / 2


def test_a_view_says_where_the_crop_shows_a_joint():
    _, view, *cube = cut(CENTRE, 300)
    expected = crop_pixels(xyz_to_uvd(BALLS), xyz_to_uvd(CENTRE), 300, SIZE, NYU)
    np.testing.assert_allclose(pixels(view), expected, atol=1.5)  # The box is rounded.
    np.testing.assert_allclose(from_crop_space(view[None], *cube).view(3, 3), BALLS, atol=1e-3)


def test_no_augmentation_changes_nothing():
    crop, view, *cube = cut(CENTRE, 300)
    torch.testing.assert_close(
        Augmentation().apply(crop, view, *cube, torch.ones(1, 7)), (crop, view)
    )


def test_a_shift_and_a_scale_give_the_cube_that_would_be_cut_there():
    draws = torch.tensor([[0, 1, 1, -0.5, 0.8, 0, 0]])
    crop, view = Augmentation(scale=0.2, shift_mm=25).apply(*cut(CENTRE, 300), draws)
    across = CENTRE + np.array([25, -12.5, 0])
    expected_crop, expected_view, *_ = cut(across * 720 / 700, 360)
    torch.testing.assert_close(view, expected_view, atol=1e-5, rtol=0)
    both, either = (crop < 1) & (expected_crop < 1), (crop < 1) | (expected_crop < 1)
    assert both.sum() / either.sum() > 0.85
    assert (crop - expected_crop)[both].abs().median() < 1 / 180  # A millimetre.


def test_a_mirror_exchanges_left_and_right_alone():
    crop, view, *cube = cut(CENTRE, 300)
    mirrored, seen = Augmentation(mirror=True).apply(crop, view, *cube, -torch.ones(1, 8))
    torch.testing.assert_close(seen.view(3, 3), view.view(3, 3) * torch.tensor([-1, 1, 1]))
    torch.testing.assert_close(mirrored[..., 1:], crop[..., 1:].flip(-1))


@pytest.mark.parametrize("seed", range(6))
def test_joints_stay_under_their_surfaces(seed):
    draws = 2 * torch.rand(1, 8, generator=torch.Generator().manual_seed(seed)) - 1
    draws[0, 7] = (-1) ** seed
    before = cut(CENTRE, 300)
    crop, view = Augmentation(180, 25, 0.2, 15, mirror=True).apply(*before, draws)
    assert (view - before[1]).abs().max() > 0.1
    rows, columns = (crop[0] < 1).nonzero().T
    seen = torch.stack([2 * columns / SIZE - 1, 1 - 2 * rows / SIZE, crop[0, rows, columns]], -1)
    distances_mm = torch.cdist(seen, view.view(3, 3)) * 150 * 1.2 ** draws[0, 1]
    assert len(distances_mm.argmin(1).unique()) == 3
    assert (distances_mm.amin(1) - RADIUS).abs().mean() < 2
