"""The readers of segmented photographs, their metrics, and the backbones that give maps."""

import shutil

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image
from scipy.spatial.distance import cdist
from sklearn.metrics import confusion_matrix, jaccard_score

from disco.datasets.segmentation import (
    CAMVID_ARCHIVE,
    CAMVID_COUNTS,
    IGNORED,
    Segmented,
    open_camvid,
    open_voc,
)
from disco.error_bars import class_ious, summarise
from disco.errors import InputError
from disco.scoring.labels import confusion_matrices, near_boundary
from disco.structured.backbones import MAP_CHANNELS, map_backbone
from support.structured_files import write_voc

LABELS = np.repeat(np.repeat(np.array([[0, 3, 255], [20, 1, 0]], np.uint8), 4, 0), 4, 1)


@pytest.fixture
def example(tmp_path):
    Image.new("RGB", (12, 8), (90, 90, 90)).save(tmp_path / "photograph.jpg")
    Image.fromarray(LABELS).save(tmp_path / "labels.png")
    return Segmented(tmp_path / "photograph.jpg", tmp_path / "labels.png", 21)


def read_all(splits, *canvas):
    return {name: each.read(*canvas) for split in splits.values() for name, each in split.items()}


def test_vocs_tar_reads_as_its_tree(tmp_path):
    found = []
    for packed in (True, False):
        write_voc(tmp_path / str(packed), (3, 2), packed=packed)
        with open_voc(tmp_path / str(packed)) as splits:
            assert list(splits["val"]) == ["2007_000003", "2007_000004"]
            found.append(read_all(splits, 60, 60))
    np.testing.assert_equal(*found)
    assert found[0]["2007_000004"]["labels"][4, :3].tolist() == [0, IGNORED, 5]


def test_real_voc_pictures_keep_their_sizes_and_labels(disco_data):
    with open_voc(disco_data / "voc-sample") as splits:
        found = read_all(splits, 500, 500)
    assert len(found) == 7
    planes = found["2007_000033"]
    assert (planes["mask"].sum(0).max(), planes["mask"].sum(1).max()) == (366, 500)
    assert set(planes["labels"][planes["mask"]].tolist()) == {0, 1}


def test_camvids_archive_reads_as_its_tree(tmp_path):
    tree = tmp_path / CAMVID_ARCHIVE.removesuffix(".zip")
    for split in CAMVID_COUNTS:
        for folder, value in {split: 200, f"{split}annot": 11}.items():
            (tree / "CamVid" / folder).mkdir(parents=True)
            Image.new("L", (8, 6), value).save(tree / "CamVid" / folder / f"{split}_1.png")
    for stray in ("._val_1.png", "Thumbs.db"):
        (tree / "CamVid/val" / stray).touch()
    shutil.make_archive(tree, "zip", tmp_path, tree.name)
    for folder in (tree, tmp_path):
        with open_camvid(folder) as splits:
            found = read_all(splits, 6, 8)
        assert list(found) == ["train_1", "val_1", "test_1"]
        assert (found["val_1"]["labels"] == IGNORED).all()


@pytest.mark.parametrize("photograph", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("labels", ["L", "P", "I;16"])
def test_the_way_that_a_picture_is_saved_changes_nothing(example, photograph, labels):
    Image.open(example.photograph).convert(photograph).save(example.photograph, quality=100)
    saved = Image.fromarray(LABELS.astype(np.uint16) if labels == "I;16" else LABELS)
    if labels == "P":
        saved.putpalette(np.random.default_rng(0).bytes(768))
    saved.save(example.labels)
    assert Image.open(example.labels).mode == labels
    found = example.read(8, 12)
    np.testing.assert_allclose(found["image"], 90, atol=1)
    np.testing.assert_array_equal(found["labels"], LABELS)


def test_a_phones_photograph_lies_as_its_labels_do_or_is_refused(example):
    def save(orientation):
        exif = Image.Exif()
        exif[0x0112] = orientation
        Image.fromarray(LABELS).save(example.photograph, exif=exif, quality=100)

    save(6)
    for labels in (LABELS, np.rot90(LABELS, -1)):
        Image.fromarray(labels).save(example.labels)
        np.testing.assert_allclose(example.read(*labels.shape)["image"][0], labels, atol=3)
    save(3)
    with pytest.raises(InputError, match=r"photograph\.jpg has an EXIF orientation"):
        example.read(8, 12)


def test_a_large_picture_shrinks_in_proportion_and_padding_is_ignored(example):
    found = example.read(5, 3)
    assert found["labels"].tolist() == [[0, 3, 255], [20, 1, 0], *3 * [[255] * 3]]
    assert found["mask"].sum(1).tolist() == [3, 3, 0, 0, 0]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (LABELS.T, r"labels.png is 8 × 12, but .*photograph.jpg is 12 × 8"),
        (LABELS + (LABELS == 20), "labels.png holds the label 21. Labels are 0 to 20, or 255"),
        (np.dstack(3 * [LABELS]), "labels.png must be a palette or grey image, not RGB"),
    ],
)
def test_bad_labels_are_named(example, labels, message):
    Image.fromarray(labels).save(example.labels)
    with pytest.raises(InputError, match=message):
        example.read(4, 4)


def test_a_cut_or_missing_file_is_named(example):
    example.labels.write_bytes(example.labels.read_bytes()[:50])
    with pytest.raises(InputError, match=r"labels\.png is not a whole image"):
        example.read(4, 4)
    example.photograph.unlink()
    with pytest.raises(InputError, match=r"photograph\.jpg is missing"):
        example.read(4, 4)


def test_a_photograph_of_16_bits_is_not_clipped_to_white(example):
    Image.fromarray(np.full((8, 12), 9000, np.uint16)).save(example.photograph, "PNG")
    with pytest.raises(InputError, match=r"photograph\.jpg has more than 8 bits"):
        example.read(4, 4)


def test_a_missing_split_of_camvid_is_named(tmp_path):
    (tmp_path / "CamVid").mkdir()
    with pytest.raises(InputError, match="CamVid/train is missing"), open_camvid(tmp_path):
        pass


def test_an_image_in_both_of_vocs_lists_is_refused(tmp_path):
    root = write_voc(tmp_path, (2, 1), packed=False)
    (root / "ImageSets/Segmentation/val.txt").write_text("2007_000001")
    with pytest.raises(InputError, match="2007_000001 is in both"), open_voc(tmp_path):
        pass


def labelled(count, seed=0):
    """Class 4 of 5 never occurs."""
    rng = np.random.default_rng(seed)
    truth = rng.choice([0, 0, 1, 2, 3, IGNORED], (count, 6, 7))
    right = rng.random(truth.shape) < rng.random((count, 1, 1))
    predicted = np.where(right & (truth != IGNORED), truth, rng.integers(4, size=truth.shape))
    return truth, predicted, confusion_matrices(*map(torch.tensor, (truth, predicted)), 5).numpy()


def test_iou_is_that_of_all_labelled_pixels_together():
    truth, predicted, confusion = labelled(9)
    pixels = truth[truth != IGNORED], predicted[truth != IGNORED]
    np.testing.assert_array_equal(confusion.sum(0), confusion_matrix(*pixels, labels=range(5)))
    expected = 100 * jaccard_score(*pixels, average=None)
    np.testing.assert_allclose([iou.value for iou in class_ious(confusion)], [*expected, np.nan])
    assert summarise({"confusion": confusion})["mean_iou"].mean == pytest.approx(expected.mean())


def test_the_error_of_an_iou_is_the_spread_between_test_sets():
    found = [summarise({"confusion": labelled(60, seed)[2]})["mean_iou"] for seed in range(150)]
    means, errors = np.array([(bar.mean, bar.sem) for bar in found]).T
    assert errors.mean() == pytest.approx(means.std(), rel=0.15)


def test_repeated_frames_in_a_block_do_not_shrink_an_error():
    rng = np.random.default_rng(0)
    columns = {"confusion": labelled(30)[2], "loss": rng.random(30), "weight_loss": rng.random(30)}
    video = {name: each.repeat(9, 0) for name, each in columns.items()}
    once, naive = summarise(columns), summarise(video)
    blocked = summarise(video | {"block": np.arange(270) // 9})
    assert list(blocked) == ["loss", "mean_iou"]
    for name, bar in once.items():
        assert (blocked[name].mean, blocked[name].sem) == pytest.approx((bar.mean, bar.sem))
        assert naive[name].sem == pytest.approx(bar.sem / 3, rel=0.1)
    assert summarise(video | {"block": np.zeros(270)})["mean_iou"].too_few


@pytest.mark.parametrize("radius", [1, 3])
def test_near_a_boundary_is_within_reach_of_another_value(radius):
    truth, mask = torch.tensor(LABELS.repeat(2, 0).repeat(2, 1)), torch.ones(16, 24, dtype=bool)
    mask[8:] = False
    places, values = mask.nonzero(), truth[mask].numpy()
    expected = ((cdist(places, places, "chebyshev") <= radius) & (values != values[:, None])).any(1)
    found = near_boundary(truth[None], mask[None], radius)[0]
    assert found[mask].tolist() == expected.tolist()
    assert not found[~mask].any()


@pytest.mark.parametrize(("name", "side"), [("small", 16), ("resnet18", 8)])
def test_a_backbone_gives_the_maps_that_it_declares(name, side):
    maps = list(map_backbone(name).outputs(torch.zeros(1, 3, 64, 64)))
    read = [each for each, width in zip(maps, MAP_CHANNELS[name], strict=True) if width]
    assert [each.shape[1] for each in read] == list(filter(None, MAP_CHANNELS[name]))
    assert read[0].shape[2:] == (side, side)


@pytest.mark.slow
@torch.no_grad()
def test_vgg_computes_its_own_features_on_a_grid_of_40_by_40(tmp_path):
    vgg = torchvision.models.vgg16()
    torch.save(vgg.state_dict(), tmp_path / "vgg.pth")
    stages, image = map_backbone("vgg16", tmp_path / "vgg.pth"), 255 * torch.rand(1, 3, 320, 320)
    maps = list(stages.outputs(image))
    torch.testing.assert_close(maps[2], vgg.features[:17](stages[0][0](image)))
    assert maps[-1].shape == (1, MAP_CHANNELS["vgg16"][-1], 40, 40)
    taps = vgg.classifier[0].weight.view(4096, 512, 7, 7)
    assert stages[-1][0].weight[1, 2, 2, 1] == taps[4, 2, 6, 3]
