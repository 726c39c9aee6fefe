import hashlib
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from disco.datasets import lspet
from disco.datasets.coco import PhotoFolder, read_coco
from disco.datasets.lspet import stick_figure
from disco.errors import InputError
from disco.images import read_header, read_upright
from disco.keypoints.views import Instance, View
from disco.skeleton import Skeleton
from support.keypoint_files import coco, dots, find_dots, save, write_lspet

POINTS = np.array([[15.0, 15], [62, 20], [35, 45]])
# What a camera stores, for each EXIF orientation, so that a viewer shows the picture upright.
STORED = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


def save_turned(path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    (stored := dots(POINTS).transpose(STORED[orientation])).save(path, exif=exif)
    return stored


def read(content, folder, *category, **options):
    return read_coco(save(content, folder), folder / "photos", *category, **options)


def instances(found):
    return [each for picture in found.pictures.values() for each in picture.instances]


@pytest.mark.parametrize(
    ("names", "mirrored"),
    [
        (["nose", "left_eye", "right_eye"], [0, 2, 1]),
        (["LHip", "rHip", "wing 2 R", "Wing-2-L"], [1, 0, 3, 2]),
        (["topLeft", "bottom right", "TOP_RIGHT", "bottom.left"], [2, 3, 0, 1]),
        (["left_eye", "right_eye", "left_ear"], None),
        (["leg", "rib", "tail"], None),
        (["1", "2"], None),
        (["l", "l", "r", "r"], None),
    ],
)
def test_left_and_right_are_paired_only_where_the_names_tell(names, mirrored):
    assert Skeleton(names).mirrored == mirrored


@given(st.floats(-3, 3), st.booleans(), st.sampled_from([1, 7]), st.integers(0, 99))
def test_a_views_pixels_and_labels_move_together(turn, mirrored, zoom, seed):
    view = View(40 * zoom, 30 * zoom, 110 * zoom, turn, mirrored)
    view = view.jittered(np.random.default_rng(seed), 0.1, 0.05)
    photo = dots(POINTS).resize((80 * zoom, 60 * zoom), Image.Resampling.NEAREST)
    labels = view.from_pixels(zoom * find_dots(dots(POINTS)))
    np.testing.assert_allclose(find_dots(view.crop(photo, 200)), 200 * (labels + 0.5), atol=0.6)
    np.testing.assert_allclose(view.to_pixels(view.from_pixels(POINTS)), POINTS)


def test_a_box_is_the_files_or_the_observed_labels_or_else_the_picture():
    points, seen = np.array([[10, 20], [50, 20], [30, 40], [999, 999]]), np.arange(4) < 3
    assert Instance("", points, seen, (0, 10, 20, 100)).view(80, 60) == View(10, 60, 130)
    assert Instance("", points, seen).view(80, 60) == View(30, 30, 52)
    assert Instance("", points, np.arange(4) < 1).view(80, 60) == View(40, 30, 80)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tiff", "webp"])
@pytest.mark.parametrize("orientation", STORED)
def test_a_photograph_is_read_upright(tmp_path, orientation, suffix):
    save_turned(path := tmp_path / f"photo.{suffix}", orientation)
    np.testing.assert_allclose(find_dots(read_upright(path)), POINTS, atol=1)
    assert read_header(path)[0] == (80, 60)


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGBA", "CMYK", "transparent P"])
def test_any_mode_gives_the_colours_that_a_viewer_shows(tmp_path, mode):
    wanted = np.full((4, 4, 3), 255, np.uint8)
    wanted[:2] = 0
    image, options = Image.fromarray(wanted).convert(mode.split()[-1]), {}
    if mode.endswith("A"):  # Black all over, and half of it clear.
        image = Image.fromarray(np.dstack([0 * wanted, 255 - wanted[..., 0]])).convert(mode)
    if mode == "transparent P":
        image.putpalette([0] * 768)
        options = {"transparency": image.getpixel((0, 3))}
    image.save(path := tmp_path / ("a.tiff" if mode == "CMYK" else "a.png"), **options)
    np.testing.assert_array_equal(read_upright(path), wanted)


def test_coco_gives_each_labelled_instance(tmp_path):
    content = coco(tmp_path, 5, junk=None)
    first = content["annotations"][0]
    first["bbox"], content["annotations"][1]["bbox"] = [5, 6, 70, 50], [0, 0, 0, 0]
    content["annotations"] += [
        first | {"bbox": [], "iscrowd": "0"},
        first | {"iscrowd": 1},
        first | {"keypoints": [0] * 9},
        first | {"keypoints": []},
        {"image_id": 0, "category_id": 2, "bbox": [1, 2, 3, 4]},
    ]
    content["images"].append({"id": 99, "file_name": "not labelled.png"})
    shutil.copy(tmp_path / "photos/1.png", tmp_path / "photos/4.png")
    found = read(content, tmp_path)
    assert (found.left_out, found.skeleton.edges) == (3, [])
    assert [[each.name for each in p.instances] for p in found.pictures.values()] == [
        ["0.png#1", "0.png#6"],
        ["1.png#2", "4.png#5"],
        ["2.png#3"],
        ["3.png#4"],
    ]
    assert [each.box for each in instances(found)[:3]] == [(5, 6, 70, 50), None, None]
    picture = list(found.pictures.values())[-1]
    (last,) = picture.instances
    assert last.observed.tolist() == [True, True, False]
    np.testing.assert_allclose(last.points[:2], find_dots(picture.read())[:2], atol=0.6)


@pytest.mark.parametrize(
    "skeleton", [[[1, 2], [2, 3]], [[0, 1], [1, 2]], [[1, 2, 3]], [[9, 1], [1, 2], [2, 3], [3, 4]]]
)
def test_a_skeleton_may_count_from_one_or_from_zero_and_outlive_keypoints(tmp_path, skeleton):
    content = coco(tmp_path, 1)
    content["categories"][0]["skeleton"] = skeleton
    assert read(content, tmp_path).skeleton.edges == [[0, 1], [1, 2]]


def test_coco_may_lack_categories_and_sizes_and_have_windows_paths(tmp_path):
    content = coco(tmp_path, 2)
    content["images"] = [{"id": str(n), "file_name": f"photos\\{n}.png"} for n in range(2)]
    del content["categories"]
    found = read_coco(save(content, tmp_path), tmp_path)
    assert (found.skeleton.names, len(found.pictures)) == (["1", "2", "3"], 2)


def test_one_of_several_categories_must_be_chosen(tmp_path):
    content = coco(tmp_path, 2)
    content["categories"].append({"id": 2, "name": "spot", "keypoints": ["it"]})
    content["annotations"][1] |= {"category_id": 2, "keypoints": [5, 5, 2]}
    with pytest.raises(InputError, match=r"set `category` .*: dots \(id 1\), spot \(id 2\)"):
        read(content, tmp_path)
    assert read(content, tmp_path, "spot").skeleton.names == ["it"]
    assert len(read(content, tmp_path, "1").skeleton.names) == 3


def test_any_visibility_above_zero_is_a_label(tmp_path):
    content = coco(tmp_path, 2)
    content["annotations"][0]["keypoints"] = [9, 8, 0.02, -1, -1, -1, 30, 20, 1.6]
    content["annotations"][1]["keypoints"] = [9, 8, 3, 40, 30, 0.0, 30, 20, True]
    for instance in instances(read(content, tmp_path)):
        np.testing.assert_array_equal(instance.points, [[9, 8], [np.nan] * 2, [30, 20]])


def phone_photographs(folder, shown):
    """A file with a picture for each orientation, labelled on the pixels that a tool has shown."""
    content = coco(folder, len(shown))
    for number, (orientation, pixels) in enumerate(shown.items()):
        stored = save_turned(folder / f"photos/{number}.png", orientation)
        seen = dots(POINTS) if pixels == "upright" else stored
        points = find_dots(seen)
        content["images"][number] |= {"width": seen.width, "height": seen.height}
        content["annotations"][number] |= {
            "keypoints": np.column_stack([points, [2] * 3]).ravel().tolist(),
            "bbox": [*points.min(0), *np.ptp(points, axis=0)],
        }
    return content


def assert_on_their_dots(found, count):
    points, boxes = zip(*((one.points, one.box) for one in instances(found)), strict=True)
    np.testing.assert_allclose(points, [POINTS] * count, atol=0.6)
    np.testing.assert_allclose(boxes, [[15, 15, 47, 30]] * count, atol=0.6)


@pytest.mark.parametrize("pixels", ["upright", "stored"])
def test_one_sideways_photograph_shows_how_all_were_labelled(tmp_path, pixels):
    content = phone_photographs(tmp_path, dict.fromkeys(STORED, pixels))
    for image in content["images"][:-1]:
        del image["width"], image["height"]
    assert_on_their_dots(read(content, tmp_path), len(STORED))


@pytest.mark.parametrize("pixels", ["upright", "stored"])
def test_where_none_shows_it_the_user_must_say(tmp_path, pixels):
    content = phone_photographs(tmp_path, {2: pixels, 3: pixels})
    with pytest.raises(InputError, match=r"0\.png has an EXIF orientation.* `labelled_on`"):
        read(content, tmp_path)
    assert_on_their_dots(read(content, tmp_path, labelled_on=pixels), 2)


def test_a_file_of_two_tools_is_read_only_if_each_photograph_shows_its_own(tmp_path):
    shown = {6: "stored", 8: "upright"}
    assert_on_their_dots(read(phone_photographs(tmp_path, shown), tmp_path), 2)
    with pytest.raises(InputError, match=r"2\.png has an EXIF orientation"):
        read(phone_photographs(tmp_path, shown | {3: "stored"}), tmp_path)


@pytest.mark.parametrize(
    "start",
    [
        "",
        "photos/3/",
        "/data/upload/3/",
        "..\\..\\media\\upload\\3\\",
        "D:\\labels\\",
        "https://example.org/bucket/",
        "/data/local-files/?d=",
    ],
)
def test_a_photograph_is_found_by_its_name_if_its_path_is_a_servers(tmp_path, start):
    content = coco(tmp_path, 2)
    (tmp_path / "photos/1.png").rename(tmp_path / "photos/a b.png")
    for image, name in zip(content["images"], ["0.png", "a%20b.png"], strict=True):
        image["file_name"] = start + name
    pictures = read_coco(save(content, tmp_path), tmp_path).pictures.values()
    assert len(pictures) == 2
    for picture in pictures:
        np.testing.assert_allclose(find_dots(picture.read()), picture.instances[0].points, atol=0.6)


def test_another_photograph_of_the_same_name_is_never_taken(tmp_path):
    for name in ("in/may/1.png", "in/june/1.png", "in/june/2.png", "in/3.png", "out/2.png"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)
    folder = PhotoFolder(tmp_path / "in")
    assert folder.find("/srv/june/1.png") == tmp_path / "in/june/1.png"
    for missing in ("may/2.png", "july/2.png", "may/3.png"):
        assert not folder.find(missing).exists()
    for name, message in {
        "/srv/1.png": r"may be .*june/1\.png or .*may/1\.png",
        "/old/june/1.png": "would both be",
        "../out/2.png": "lies outside",
    }.items():
        with pytest.raises(InputError, match=message):
            folder.find(name)


@pytest.mark.parametrize(
    ("part", "change", "message"),
    [
        ("annotations", {"keypoints": [1, 2, 2] * 2}, r"id 101 of 1\.png has 6 numbers .* need 9"),
        ("annotations", {"keypoints": [0, 0, 3] * 3}, r"id 101 .* the visibility 3 at \(0, 0\)"),
        ("annotations", {"keypoints": [9, 9, None] * 3}, r"id 101 .* without a visibility"),
        ("annotations", {"keypoints": [9, None, 2] * 3}, r"id 101 .* without coordinates"),
        ("annotations", {"keypoints": ["x"] * 9}, r"id 101 must have a list of numbers"),
        ("annotations", {"keypoints": [900, 9, 2] * 3}, r"1\.png has 80 × 60 .* far beyond"),
        ("annotations", {"bbox": [1, 2, 3]}, r"id 101 .* `bbox` of 4 numbers"),
        ("annotations", {"image_id": 7}, r"id 101 has the image_id 7"),
        ("images", {"id": 0}, r"2 of its images have the id 0"),
        ("images", {"file_name": "gone.png"}, r"gone\.png is missing"),
        ("images", {"file_name": "text.png"}, r"text\.png is not a whole image"),
        ("images", {"file_name": "../2.png"}, r"lies outside"),
        ("images", {"width": 160, "height": 120}, r"1\.png has 80 × 60 .* labelled at 160 × 120"),
        ("images", {"width": 60, "height": 80}, r"labelled at 60 × 80"),
        ("categories", {"skeleton": [1, 2]}, r"must list pairs"),
    ],
)
def test_a_fault_in_a_coco_file_is_named(tmp_path, part, change, message):
    content = coco(tmp_path, 2)
    (tmp_path / "photos/text.png").write_text("Not found")
    content[part][-1] |= change
    with pytest.raises(InputError, match=rf"annotations\.json: .*{message}"):
        read(content, tmp_path)


def test_coordinates_as_fractions_and_files_of_other_kinds_are_refused(tmp_path):
    content = coco(tmp_path, 1)
    content["annotations"][0]["keypoints"] = [0.2, 0.7, 2] * 3
    with pytest.raises(InputError, match="must be in pixels"):
        read(content, tmp_path)
    with pytest.raises(InputError, match="no annotation has `keypoints`"):
        read(content | {"annotations": [{"bbox": [1, 2, 3, 4]}]}, tmp_path)
    with pytest.raises(InputError, match="is no COCO file"):
        read([content], tmp_path)
    with pytest.raises(InputError, match=r"0\.png is not UTF-8"):
        read_coco(tmp_path / "photos/0.png", tmp_path)


def test_lspets_archive_must_hold_the_pinned_labels(tmp_path, monkeypatch):
    joints = write_lspet(tmp_path, 3, packed=True)
    with (
        pytest.raises(InputError, match="does not hold LSPET's labels"),
        lspet.open_lspet(tmp_path),
    ):
        pass
    flags = hashlib.sha256((joints[..., 2] > 0).tobytes()).hexdigest()
    monkeypatch.setattr(lspet, "VISIBILITY_SHA256", flags)
    with lspet.open_lspet(tmp_path) as pictures:
        (last,) = pictures[2].instances
        assert (last.name, pictures[2].read().size) == ("im00003", (70, 50))
    np.testing.assert_array_equal(last.points[last.observed], joints[2, joints[2, :, 2] > 0, :2])


def test_faults_in_lspets_layout_are_named(tmp_path):
    write_lspet(tmp_path, 3)
    (tmp_path / "images/im00002.jpg").unlink()
    with pytest.raises(InputError, match=r"im00002\.jpg is missing"), lspet.open_lspet(tmp_path):
        pass
    (tmp_path / "joints.mat").write_text("Not found")
    with (
        pytest.raises(InputError, match=r"joints\.mat is not a MATLAB"),
        lspet.open_lspet(tmp_path),
    ):
        pass


def test_the_real_lspet_has_the_pinned_labels_in_the_skeletons_order(disco_data):
    with lspet.open_lspet(disco_data / "lspet") as pictures:
        people = [picture.instances[0] for picture in pictures]
    observed = np.stack([each.observed for each in people])
    assert hashlib.sha256(observed.tobytes()).hexdigest() == lspet.VISIBILITY_SHA256
    points = np.stack([each.points for each in people])
    lengths = np.nanmedian(np.linalg.norm(points[:, :, None] - points[:, None], axis=-1), axis=0)
    mirrored = lspet.SKELETON.mirrored
    np.testing.assert_allclose(lengths, lengths[mirrored][:, mirrored], rtol=0.1)
    assert np.mean([lengths[a, b] for a, b in lspet.SKELETON.edges]) < 0.6 * lengths.mean()


def test_a_stick_figure_is_drawn_where_its_labels_are():
    for seed in range(20):
        picture = stick_figure("", seed)
        (figure,), pixels = picture.instances, np.asarray(picture.read())
        x, y = figure.points[[2, 3, 8, 9]].mean(0).astype(int)
        assert pixels[y, x].max() < 131
        np.testing.assert_array_equal(stick_figure("", seed).read(), pixels)
