import itertools
import tarfile

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file
from torch import nn

from disco.datasets import words
from disco.datasets.archives import unpacked
from disco.datasets.tags import MIRFLICKR_TAGS, TaggedScenes, open_mirflickr
from disco.datasets.words import Glyphs, from_chars74k, from_fonts, read_ocr
from disco.error_bars import mean_and_sem
from disco.errors import InputError
from disco.structured.backbones import Stages, backbone
from disco.training.noise import Noise
from support.structured_files import ocr_lines, write_chars74k, write_mirflickr, write_ocr


def spell(labels):
    return "".join(chr(ord("a") + label) for label in labels if label >= 0)


@pytest.mark.parametrize("name", ["../outside", "{}/outside"])
def test_an_archive_cannot_write_outside_its_folder(tmp_path, name):
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        tar.addfile(tarfile.TarInfo(name.format(tmp_path)))
    with pytest.raises(InputError, match="leads out"), unpacked(tmp_path, "tree", "a.tar"):
        pass
    assert not (tmp_path / "outside").exists()


def test_chars74k_reads_alike_packed_or_not_and_no_picture_is_in_two_splits(tmp_path):
    for name in ("tree", "packed"):
        write_chars74k(tmp_path / name, packed=name == "packed")
    read = from_chars74k(tmp_path / "packed")
    np.testing.assert_array_equal(read.pictures, from_chars74k(tmp_path / "tree").pictures)
    assert read.letters.tolist() == np.repeat(range(26), 4).tolist()
    parts = read.split(seed=0)
    assert all(part.letters.tolist() == list(range(26)) for part in parts)
    assert len({each.tobytes() for part in parts for each in part.pictures}) == 3 * 26


def test_a_words_pictures_show_its_letters():
    greys = np.linspace(0, 1, 26, dtype=np.float32)[::-1]
    pictures = np.stack([greys, np.ones_like(greys)], 1)[..., None, None] * np.ones((40, 40), "f")
    flat = Glyphs(pictures, np.arange(26)[::-1])
    chunks = list(words.compose(flat, 450, np.random.default_rng(0)))
    images, labels = (
        np.concatenate([each[key] for each in chunks]) for key in ("images", "labels")
    )
    assert images.shape == (450, 5, 28, 28)
    assert set(map(spell, labels)) == set(words.VOCABULARY)
    np.testing.assert_allclose(images[..., 10:18, 10:18].mean((2, 3)) / 255, labels / 25, atol=0.03)


def test_the_fonts_give_distinct_glyphs():
    assert [len(part.letters) for part in from_fonts().split(0)] == [364, 78, 78]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\n\n"])
def test_ocr_words_are_padded(tmp_path, newline):
    read = read_ocr(write_ocr(tmp_path, ocr_lines(12), newline))
    assert [spell(read["labels"][row]) for row in (0, 10, 11)] == ["cdef", "mnopqrstuvwxyz", "nop"]
    assert read["fold"].tolist() == [*range(1, 10), 0, 1, 2]
    lit = read["images"].reshape(12, 14, -1).argmax(-1)
    np.testing.assert_array_equal(lit[read["mask"]], read["labels"][read["mask"]])


@pytest.mark.parametrize(
    "damage",
    [lambda x: x[:-4], lambda x: x.replace("d", "D"), lambda x: x[:-2] + "7", lambda _: "x"],
)
def test_a_bad_ocr_line_is_named(tmp_path, damage):
    lines = ocr_lines(2)
    lines[1] = damage(lines[1])
    with pytest.raises(InputError, match="line 2: expected 134 fields"):
        read_ocr(write_ocr(tmp_path, lines))


@pytest.mark.parametrize("packed", [False, True])
def test_mirflickr_gives_each_image_its_tags(tmp_path, packed):
    write_mirflickr(tmp_path, [1, 6, 25], packed=packed)
    with open_mirflickr(tmp_path) as source:
        assert sorted(source.images) == [1, 6, 25]
        image, labels = source.example(6, 20)
    assert (image.shape, np.flatnonzero(labels).tolist()) == ((3, 20, 20), [0, 1, 4])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("mirflickr/im2.jpg", "im2.jpg is not a whole image"),
        ("annotations/sky.txt", "sky.txt must hold an image's number on each line"),
        ("mirflickr25k.zip", "Cannot unpack .*mirflickr25k.zip"),
    ],
)
def test_a_damaged_mirflickr_file_is_named(tmp_path, name, message):
    write_mirflickr(tmp_path, [2], packed=name.endswith("zip"))
    (tmp_path / name).write_text("damaged")
    with pytest.raises(InputError, match=message), open_mirflickr(tmp_path) as source:
        source.example(2, 20)


def test_the_real_sets_have_their_known_sizes(disco_data):
    letters = read_ocr(disco_data / "ocr-letters/letter.data.gz")
    assert (len(letters["mask"]), letters["mask"].sum()) == (6877, 52_152)
    assert spell(letters["labels"][0]) == "ommanding"
    with open_mirflickr(disco_data / "mirflickr") as source:
        tagged = dict(zip(MIRFLICKR_TAGS, source.tagged, strict=True))
    assert len(tagged) == 38
    assert all(tagged[tag] <= tagged[tag.removesuffix("_r1")] for tag in MIRFLICKR_TAGS)


def test_generated_tags_depend_on_each_other():
    labels = np.array([TaggedScenes(0).example(number, 16)[1] for number in range(500)])
    assert (labels[:, 24:] <= labels[:, :14]).all()
    common = labels[:, :24][:, labels[:, :24].mean(0) > 0.05]
    assert np.triu(np.corrcoef(common.T), 1).max() > 0.6


def test_a_backbones_parts_compute_timms_features_whatever_the_batch(tmp_path):
    torch.manual_seed(0)
    whole, path = timm.create_model("resnet18", zero_init_last=False), tmp_path / "w.safetensors"
    images = torch.randint(256, (3, 3, 32, 32), dtype=torch.uint8)
    mean, std = (torch.tensor(whole.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    normalised = (images / 255 - mean) / std
    whole(normalised)  # Gives the batch norms statistics of their own.
    save_file(whole.state_dict(), path)
    expected = whole.eval().global_pool(whole.forward_features(normalised))
    first, last = (backbone("resnet18", path, part) for part in (slice(4), slice(4, None)))
    torch.testing.assert_close(last.train()(first(images[:1])), expected[:1], atol=1e-4, rtol=1e-4)
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(InputError, match="does not hold this backbone's weights"):
        backbone("resnet18", path)


def test_dropout_follows_the_example():
    stages, ones = Stages(nn.Sequential(nn.Dropout(0.2))).train(), torch.ones(2, 5000)
    both = stages(ones, Noise(torch.tensor([4, 7]), "key"))
    assert torch.equal(both[1:], stages(ones[:1], Noise(torch.tensor([7]), "key")))
    assert [(both == 0).float().mean(), both.mean()] == pytest.approx([0.2, 1], abs=0.02)
    assert torch.equal(stages.eval()(ones, Noise(torch.tensor([4, 7]), "key")), ones)


def test_a_weighted_means_error_is_the_jackknifes():
    rng = np.random.default_rng(0)
    lengths = rng.integers(3, 15, 400)
    right = rng.binomial(lengths, rng.beta(5, 1, 400))
    without = [
        (right.sum() - r) / (lengths.sum() - n) for r, n in itertools.zip_longest(right, lengths)
    ]
    expected = right.sum() / lengths.sum(), np.std(without) * np.sqrt(399)
    assert mean_and_sem(right / lengths, lengths) == pytest.approx(expected, rel=0.003)
