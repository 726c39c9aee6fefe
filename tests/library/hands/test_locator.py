from dataclasses import replace

import numpy as np
import pytest

from disco.datasets.synthetic_hands import sample_pose
from disco.errors import InputError
from disco.hands import Camera, uvd_to_xyz
from disco.hands.crops import Cropper, Frame, fit_locator
from disco.hands.skeleton import infer_skeleton
from support.hand_videos import CAMERA, render


def frames(count, seed):
    """Each has a board in one corner, which is nearer than the hand."""
    rng = np.random.default_rng(seed)
    for pose in [sample_pose(rng) for _ in range(count)]:
        depth = render(pose, rng)
        depth[:25, :30] = 450
        yield Frame("a frame", pose, depth.copy, 300)


@pytest.fixture(scope="module")
def locator():
    return fit_locator(frames(64, 0), CAMERA, (160, 100), mm=850, steps=200, seed=0)


@pytest.mark.parametrize("zoom", [1, 3])
def test_it_finds_new_hands_behind_a_nearer_object_at_any_resolution(locator, zoom):
    camera, errors = Camera(*(zoom * value for value in CAMERA)), []
    for frame in frames(12, 1):
        found = locator.locate(frame.depth().repeat(zoom, axis=0).repeat(zoom, axis=1), camera)
        errors.append(np.linalg.norm(uvd_to_xyz(found, camera=camera) - frame.joints.mean(0)))
    assert np.median(errors) < 35


def test_frames_of_several_sizes_are_located_together_as_each_is_alone(locator):
    mixed = [
        replace(frame, depth=frame.depth()[:height].copy)
        for frame, height in zip(frames(5, 2), (100, 100, 80, 100, 100), strict=True)
    ]
    alone = [uvd_to_xyz(locator.locate(frame.depth(), CAMERA), camera=CAMERA) for frame in mixed]
    cropper = Cropper(CAMERA, 16, locator)
    np.testing.assert_allclose(cropper.crop(mixed)["centre"], alone, atol=0.01)
    mixed[3] = replace(mixed[3], name="the empty one", depth=lambda: np.zeros((100, 160)))
    with pytest.raises(InputError, match=r"the empty one.*shows nothing"):
        cropper.crop(mixed)


def test_an_empty_frame_and_focal_lengths_in_millimetres_are_refused(locator):
    with pytest.raises(InputError, match="shows nothing"):
        locator.locate(np.full((100, 160), 32001), CAMERA)
    with pytest.raises(InputError, match="must be in pixels"):
        locator.locate(np.full((100, 160), 800), Camera(3.1, 3.1, 80, 50))


def test_the_bones_of_an_arm_that_bends_are_found_from_its_poses():
    bones = np.random.default_rng(0).normal(size=(200, 4, 3))
    chain = (30 * bones / np.linalg.norm(bones, axis=-1, keepdims=True)).cumsum(1)
    skeleton = infer_skeleton(chain[:, [2, 0, 3, 1]])
    assert sorted(map(sorted, skeleton.edges)) == [[0, 2], [0, 3], [1, 3]]
