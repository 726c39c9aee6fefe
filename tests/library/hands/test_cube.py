import math
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from disco.datasets.nyu import Nyu
from disco.errors import InputError
from disco.hands import Camera, crop_cube, find_centre, read_depth, uvd_to_xyz, xyz_to_uvd
from disco.hands.camera import NYU
from disco.hands.depth import crop_pixels
from support.nyu_files import write_depth

FRAME = np.random.default_rng(0).choice([0, 5, 300, *range(600, 1000, 7), 1501, 2001], (480, 640))


@pytest.fixture(scope="module")
def real(disco_data):
    folder = disco_data / "nyu-sample"
    depth = read_depth(folder / "dataset/test/depth_1_0000001.png")
    return depth, Nyu(folder).joints("test")[0], folder


def test_the_real_frames_crop_equals_a_third_partys_on_every_pixel(real):
    depth, joints, folder = real
    reference = np.asarray(Image.open(folder / "reference-crops/0.png").convert("RGB"))[..., 0]
    np.testing.assert_array_equal(np.round(127.5 * (crop_cube(depth, joints[34]) + 1)), reference)


def test_the_real_frames_known_values(real):
    depth, joints, _ = real
    assert depth[268, 210] == 752
    assert uvd_to_xyz(joints[32]) == pytest.approx([-145.306, -37.921, 778.299], abs=5e-3)
    crop = crop_cube(depth, joints[32])
    assert (crop < 1).sum() == 5002
    assert (crop.min(), crop.mean()) == pytest.approx((-0.31533, 0.65760), abs=5e-5)


def test_the_label_free_cube_holds_the_real_hand(real):
    depth, joints, _ = real
    assert np.abs(uvd_to_xyz(joints) - uvd_to_xyz(find_centre(depth))).max() < 150


def crop_pixel_by_pixel(depth, u, v, d, side, size):
    left, right = (math.floor(u + sign * side * 588.03 / (2 * d)) for sign in (-1, 1))
    top, bottom = (math.floor(v + sign * side * 587.07 / (2 * d)) for sign in (-1, 1))
    width, height = right - left, bottom - top
    columns, rows = (length * size // max(width, height) for length in (width, height))
    crop = np.ones((size, size))
    for i, j in np.ndindex(rows, columns):
        row, column = top + i * height // rows, left + j * width // columns
        if 0 <= row < 480 and 0 <= column < 640 and depth[row, column] >= 10:
            value = (depth[row, column] - d) / (side / 2)
            crop[size // 2 - rows // 2 + i, size // 2 - columns // 2 + j] = min(1, max(-1, value))
    return crop


@given(
    st.floats(-200, 840),
    st.floats(-200, 680),
    st.floats(300, 1600),
    st.sampled_from([250, 300]),
    st.sampled_from([15, 32]),
)
def test_crops_anywhere_follow_the_definition(u, v, d, side, size):
    found = crop_cube(FRAME, (u, v, d), cube_mm=side, size=size)
    np.testing.assert_allclose(found, crop_pixel_by_pixel(FRAME, u, v, d, side, size), atol=1e-6)


def test_nearer_is_minus_one_and_outside_the_frame_is_one():
    crop = crop_cube(np.full((480, 640), 400), (0, 240, 800))
    assert (crop[1:-1, :63] == 1).all()
    assert (crop[1:-1, 66:-1] == -1).all()


def test_crop_coordinates_land_on_the_point():
    depth, centre = np.zeros((480, 640)), np.array([300.0, 200.0, 800.0])
    depth[150:155, 350:355] = 800
    rows, columns = np.nonzero(crop_cube(depth, centre) < 1)
    found = crop_pixels(np.array([352.0, 152.0, 800.0]), centre, 300, 128, NYU)
    assert found == pytest.approx([columns.mean(), rows.mean()], abs=0.7)


def test_the_camera_inverts():
    assert uvd_to_xyz([320 + 588.03, 240 - 587.07, 900]) == pytest.approx([900, 900, 900])
    assert xyz_to_uvd(uvd_to_xyz([12, 400, 700])) == pytest.approx([12, 400, 700])


def test_the_label_free_centre_ignores_specks_and_the_body():
    depth = np.full((480, 640), 1100.0)
    depth[200:261, 100:161] = 700
    depth[::90, ::90] = 400
    assert find_centre(depth) == pytest.approx([130, 230, 700], abs=1)
    with pytest.raises(InputError, match="shows nothing"):
        find_centre(np.zeros((480, 640)))


@pytest.mark.parametrize("centre", [(1, 2), (1, 2, 0.8), (np.nan, 2, 800)])
def test_a_bad_centre_is_refused(centre):
    with pytest.raises(InputError, match="centre"):
        crop_cube(FRAME, centre)


def test_depth_files_in_each_encoding(tmp_path):
    write_depth(tmp_path / "rgb.png", FRAME)
    Image.open(tmp_path / "rgb.png").convert("RGBA").save(tmp_path / "rgba.png")
    Image.fromarray(FRAME.astype(np.uint16)).save(tmp_path / "grey.png")
    for name in ("rgb.png", "rgba.png", "grey.png"):
        np.testing.assert_array_equal(read_depth(str(tmp_path / name)), FRAME)


@pytest.fixture(scope="module")
def frame_file(tmp_path_factory):
    write_depth(path := tmp_path_factory.mktemp("depth") / "frame.png", FRAME)
    return path


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.unlink(), "No such file"),
        (lambda path: path.write_bytes(b""), "corrupt"),
        (lambda path: path.write_bytes(path.read_bytes()[:-500]), "corrupt"),
        (lambda path: path.write_bytes(path.read_bytes().replace(b"\x55", b"\x56", 1)), "corrupt"),
        (lambda path: Image.open(path).save(path, "JPEG"), "not a PNG"),
        (lambda path: Image.open(path).convert("L").save(path), "8-bit image"),
        (lambda path: write_depth(path, np.ones((1, 5000))), "over 4,096 pixels"),
        (lambda path: write_depth(path, 30 * FRAME), "over 12 m away"),
        (lambda path: Image.merge("RGB", Image.open(path).split()[::-1]).save(path), "swapped"),
        (lambda path: Image.new("RGB", (640, 480), "tan").save(path), "it is a picture"),
    ],
)
def test_a_bad_depth_file_is_named(frame_file, tmp_path, damage, message):
    shutil.copy(frame_file, tmp_path / "frame.png")
    damage(tmp_path / "frame.png")
    with pytest.raises(InputError, match=rf"frame\.png.*{message}"):
        read_depth(tmp_path / "frame.png")


def test_a_far_background_value_is_no_fault_in_a_frame_of_any_size(tmp_path):
    depth = np.full((90, 121), 32001, np.uint16)
    depth[30:50, 40:60], depth[:, -1] = 1600, 0
    Image.fromarray(depth).save(tmp_path / "frame.png")
    camera = Camera(100, 100, 60, 45)
    crop = crop_cube(read_depth(tmp_path / "frame.png"), (50, 40, 1675), cube_mm=600, camera=camera)
    assert set(crop.flat) == {-0.25, 1}


def test_a_frame_of_another_size_needs_its_camera():
    depth = np.full((480, 640), 2001)
    depth[200:260, 100:160] = 700
    half, camera = depth[::2, ::2], Camera(588.03 / 2, 587.07 / 2, 160, 120)
    for call in (lambda: find_centre(half), lambda: crop_cube(half, (65, 115, 700))):
        with pytest.raises(InputError, match=r"320 × 240.*camera="):
            call()
    centre = find_centre(half, camera=camera)
    assert centre * (2, 2, 1) == pytest.approx(find_centre(depth), abs=1)
    crops = crop_cube(half, centre, camera=camera), crop_cube(depth, find_centre(depth))
    assert np.mean(crops[0] == crops[1]) > 0.99
