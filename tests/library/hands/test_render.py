import numpy as np
import pytest

from disco.datasets.synthetic_hands import BACKGROUND_MM, cast_rays, render_depth, sample_pose
from disco.errors import InputError
from disco.hands import find_centre, uvd_to_xyz, xyz_to_uvd
from disco.hands.skeleton import PALM, SCORED_JOINTS


@pytest.fixture(scope="module")
def hands():
    rng = np.random.default_rng(0)
    poses = [sample_pose(rng) for _ in range(40)]
    return [(pose, render_depth(pose, rng)) for pose in poses]


def distance_to_surface(points, capsules):
    distances = []
    for start, end, radius in capsules:
        along = np.clip((points - start) @ (end - start) / np.square(end - start).sum(), 0, 1)
        nearest = start + along[:, None] * (end - start)
        distances.append(np.linalg.norm(points - nearest, axis=-1) - radius)
    return np.min(distances, axis=0)


@pytest.mark.parametrize("seed", range(4))
def test_ray_casting_agrees_with_marching_along_each_ray(seed):
    rng = np.random.default_rng(seed)
    middle = rng.uniform([-350, -250, 600], [350, 250, 800])  # Some leave the frame.
    capsules = [(*rng.normal(middle, 50, (2, 3)), rng.uniform(10, 40)) for _ in range(3)]
    rows, columns = np.mgrid[:480:5, :640:5].reshape(2, -1)
    rays = uvd_to_xyz(np.stack([columns, rows, np.ones(len(rows))], axis=-1))
    depth = np.zeros(len(rays))
    for _ in range(200):
        gap = distance_to_surface(depth[:, None] * rays, capsules)
        depth = np.minimum(depth + gap / np.linalg.norm(rays, axis=-1), 5000)
    hit, missed = gap < 1e-6, depth == 5000
    found = cast_rays(capsules)[rows, columns]
    assert hit.sum() > 50
    assert (hit | missed).mean() > 0.995
    np.testing.assert_allclose(found[hit], depth[hit], atol=0.01)
    assert np.isinf(found[missed]).all()


def test_joints_lie_under_the_surface_and_some_are_hidden(hands):
    covers = []
    for pose, depth in hands:
        u, v, d = xyz_to_uvd(pose[SCORED_JOINTS]).T
        seen = depth[np.rint(v).astype(int).clip(0, 479), np.rint(u).astype(int).clip(0, 639)]
        covers += list((d - seen)[seen > 0])
    assert np.mean(np.array(covers) > 0) > 0.98
    assert 0.05 < np.mean(np.array(covers) > 35) < 0.5


def test_frames_have_a_forearm_and_missing_pixels(hands):
    for pose, depth in hands:
        rows, columns = np.nonzero((depth > 0) & (depth < BACKGROUND_MM))
        points = uvd_to_xyz(np.stack([columns, rows, depth[rows, columns]], axis=-1))
        assert np.linalg.norm(points[:, None] - pose, axis=-1).min(1).max() > 50
        assert 0.01 < (depth == 0).sum() / len(points) < 0.4


def test_the_seed_alone_decides_the_noise(hands):
    pose = hands[0][0]
    first, again, other = (render_depth(pose, np.random.default_rng(seed)) for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert (first != other).sum() > 1000


def test_the_label_free_centre_is_near_the_palm(hands):
    gaps = [np.linalg.norm(uvd_to_xyz(find_centre(depth)) - pose[PALM]) for pose, depth in hands]
    assert np.median(gaps) < 40
    assert max(gaps) < 100


def test_poses_bend_but_do_not_stretch(hands):
    fingers = np.array([pose[:30].reshape(5, 6, 3) for pose, _ in hands])
    bones = np.linalg.norm(np.diff(fingers, axis=2), axis=-1)
    shares = bones / bones.sum((1, 2), keepdims=True)
    np.testing.assert_allclose(shares.std(0), 0, atol=1e-12)
    straightness = np.linalg.norm(fingers[:, :, 0] - fingers[:, :, 5], axis=-1) / bones.sum(-1)
    assert straightness.min() < 0.6 < 0.99 < straightness.max()


def test_joints_at_the_camera_are_refused():
    with pytest.raises(InputError, match="350 mm"):
        render_depth(np.zeros((36, 3)), np.random.default_rng(0))
