import numpy as np
import pytest

from disco.datasets import lspet
from disco.datasets.lspet import stick_figure
from disco.keypoints.mirroring import why_not_mirror
from disco.skeleton import Skeleton

MOTH = {
    "left wing": (-40, 0),
    "right wing": (40, 0),
    "left eye": (-5, -20),
    "right eye": (5, -20),
    "tail": (0, 30),
}


def reason(shape, count=60, change=lambda poses: None):
    """For that shape at any angle and size, from above or below, with some labels missing."""
    rng, points = np.random.default_rng(0), np.array(list(shape.values()), float)
    points = (points + rng.normal(0, 1, (count, *points.shape))) @ (1, 1j)
    points = np.where(rng.random((count, 1)) < 0.5, points, points.conj())
    points = points * rng.uniform(0.5, 3, (count, 1)) * np.exp(7j * rng.random((count, 1)))
    poses = 200 + np.stack([points.real, points.imag], -1)
    poses[rng.random(points.shape) < 0.1] = np.nan
    change(poses)
    return why_not_mirror(Skeleton(list(shape)), poses)


@pytest.mark.parametrize("count", [10, 3000])
def test_pairs_and_central_points_may_be_mirrored(count):
    assert not reason(MOTH, count)


@pytest.mark.parametrize(
    "more",
    [{"feeler 1": (-6, -30), "feeler 2": (6, -30)}, {"tag": (12, 5)}, {"aile gauche": (-30, 9)}],
)
def test_a_point_to_one_side_needs_a_counterpart(more):
    assert "has no counterpart" in reason(MOTH | more)


def test_a_point_without_labels_is_not_known_to_be_central():
    assert reason(MOTH, change=lambda poses: poses[2:, -1].fill(np.nan)).startswith("tail has no")


def test_pairs_that_are_numbered_in_one_direction_are_no_mirror_images():
    spots = {"L1": (-30, 5), "L2": (-15, 5), "R1": (15, 5), "R2": (30, 5)}
    assert "no mirror images" in reason({name: MOTH[name] for name in list(MOTH)[:4]} | spots)


def test_names_without_sides_are_never_mirrored():
    assert "do not pair" in reason({"head": (0, 0), "tail": (0, 30)})


def check_people(poses):
    assert not why_not_mirror(lspet.SKELETON, poses)
    for joint in ("ankle", "hip", "wrist"):
        names = [f"{joint} {at}" if joint in n else n for at, n in enumerate(lspet.SKELETON.names)]
        assert why_not_mirror(Skeleton(names), poses)


def test_stick_figures_are_mirrored_unless_a_pair_loses_its_names():
    check_people(np.stack([stick_figure("", n).instances[0].points for n in range(100)]))


def test_and_so_are_real_people(disco_data):
    with lspet.open_lspet(disco_data / "lspet") as pictures:
        check_people(np.stack([picture.instances[0].points for picture in pictures]))
