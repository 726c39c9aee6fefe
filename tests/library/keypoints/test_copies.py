import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

from disco.keypoints.copies import group_copies, image_descriptor, likely_pairs
from support.keypoint_files import dots, scene

POINTS = np.array([[50.0, 35], [115, 50], [70, 90]])


def grouped(labelled, names=None):
    """Each group's indices. Unless they are given, the names tell nothing, not even the order."""
    names = names or [f"{n}.jpg" for n in np.random.default_rng(0).permutation(len(labelled))]
    groups = group_copies(names, np.stack([image_descriptor(*pair) for pair in labelled]))
    return sorted(sorted(at for versions in group for at in versions) for group in groups)


def turned(photo):
    points = ((POINTS - (80, 60)) @ (1, 1j)) * np.exp(-1j * np.radians(25)) + (80 + 60j)
    return photo.rotate(25), np.column_stack([points.real, points.imag])


VERSIONS = {
    "flipped": lambda photo: (ImageOps.mirror(photo), (POINTS * (-1, 1) + (160, 0))[[1, 0, 2]]),
    "transposed": lambda photo: (photo.transpose(Image.Transpose.TRANSPOSE), POINTS[:, ::-1]),
    "turned": turned,
    "cropped": lambda photo: (photo.crop((30, 15, 150, 115)), POINTS - (30, 15)),
    "stretched": lambda photo: (photo.resize((240, 240)), POINTS * (1.5, 2)),
    "grey and dark": lambda photo: (
        ImageEnhance.Brightness(ImageEnhance.Color(photo).enhance(0)).enhance(0.6),
        POINTS[:2],
    ),
}


@pytest.mark.parametrize("version", VERSIONS)
def test_a_version_joins_its_photograph_and_no_other(version):
    photos = [scene(seed) for seed in range(12)]
    labelled = [(photo, POINTS) for photo in photos] + list(map(VERSIONS[version], photos))
    assert grouped(labelled) == [[at, at + 12] for at in range(12)]


def test_a_clip_holds_together_though_its_ends_share_nothing():
    wide = [scene(seed, (400, 120)) for seed in range(4)]
    frames = [(w.crop((x, 0, x + 160, 120)), POINTS) for w in wide for x in range(0, 200, 4)]
    names = [f"{at * 7919 % 1000:08x}-frame{at}.jpg" for at in range(len(frames))]
    assert grouped(frames, names) == np.arange(200).reshape(4, 50).tolist()


def test_names_tell_of_versions_and_frames_that_do_not_look_alike():
    names = [
        *("train/cat_jpg.rf.0a.jpg", "valid/cat_jpg.rf.1b.jpg", "cat2_jpg.rf.2c.jpg"),
        *("run_mp4-3_jpg.rf.3d.jpg", "run_mp4-12_jpg.rf.4e.jpg", "run2_mp4-4_jpg.rf.5f.jpg"),
        *("IMG_1.jpg", "IMG_2.jpg", "may/IMG_1.jpg"),
    ]
    labelled = [(scene(seed), POINTS) for seed in range(len(names))]
    assert grouped(labelled, names) == [[0, 1], [2], [3, 4], [5], [6], [7], [8]]


@pytest.mark.parametrize("name", ["image_jpg.rf.{}.jpg", "202401{:02}-front.jpg"])
def test_a_name_that_most_files_share_tells_nothing(name):
    labelled = [(scene(seed), POINTS) for seed in range(30)]
    assert len(grouped(labelled, list(map(name.format, range(30))))) == 30


def test_one_thing_before_one_backdrop_is_not_one_group():
    poses = np.random.default_rng(0).integers(-8, 9, (400, 3, 2)) + POINTS / 2
    assert max(map(len, grouped([(dots(pose), pose) for pose in poses]))) <= 40


def test_the_pairs_to_compare_grow_only_as_the_photographs_do():
    descriptions = np.random.default_rng(0).normal(size=(1000, 2, 10, 10)).astype(np.float32)
    pairs = likely_pairs(np.concatenate([descriptions, descriptions.swapaxes(2, 3)]))
    assert len(pairs) < 20 * 2000
    assert (pairs[:, 1] - pairs[:, 0] == 1000).sum() >= 1000
