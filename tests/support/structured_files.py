"""Small generated files, in the layouts of Chars74K, the OCR letters, MIRFLICKR and VOC."""

import gzip
import shutil
from string import ascii_lowercase

import numpy as np
from PIL import Image

from disco.datasets.tags import MIRFLICKR_TAGS


def picture(path, seed):
    rng = np.random.default_rng(seed)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(rng.integers(256, size=(*rng.integers(10, 60, 2), 3), dtype=np.uint8)).save(
        path
    )


def write_chars74k(folder, *, packed):
    """Four pictures of each letter, of which two are the same, beside a capital and a bad one."""
    tree = folder / "tree" if packed else folder
    for kind, samples in {"GoodImg": range(36, 63), "BadImag": [37]}.items():
        for sample in samples:
            for index in range(4):
                name = f"{kind}/Bmp/Sample{sample:03d}/img{sample:03d}-{index:05d}.png"
                picture(tree / "English/Img" / name, (sample, min(index, 2)))
    if packed:
        made = shutil.make_archive(folder / "EnglishImg", "gztar", tree)
        shutil.move(made, folder / "EnglishImg.tgz")
        shutil.rmtree(tree)


def ocr_lines(count):
    """Word n is in fold n mod 10, and has 3 + n mod 12 letters. A letter is one lit pixel."""
    lines = []
    for word in range(1, count + 1):
        length = 3 + word % 12
        for position in range(1, length + 1):
            letter, number = (word + position) % 26, len(lines) + 1
            about = [
                ascii_lowercase[letter],
                number + 1 if position < length else -1,
                word,
                position,
            ]
            fields = [number, *about, word % 10, *(int(pixel == letter) for pixel in range(128))]
            lines.append("".join(f"{field}\t" for field in fields))
    return lines


def write_ocr(folder, lines, newline="\n"):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "letter.data.gz").write_bytes(gzip.compress(newline.join([*lines, ""]).encode()))
    return folder / "letter.data.gz"


def write_mirflickr(folder, numbers, *, packed):
    """Image n has tag t if t + 2 divides n."""
    for number in numbers:
        picture(folder / f"mirflickr/im{number}.jpg", number)
    (folder / "annotations").mkdir()
    (folder / "annotations/README.txt").write_text("Not a tag.")
    for index, tag in enumerate(MIRFLICKR_TAGS):
        lines = (f"{number}\r\n" for number in numbers if number % (index + 2) == 0)
        (folder / f"annotations/{tag}.txt").write_text("".join(lines))
    if packed:
        shutil.make_archive(folder / "mirflickr25k", "zip", folder, "mirflickr")
        shutil.make_archive(folder / "mirflickr25k_annotations_v080", "zip", folder / "annotations")
        for name in ("mirflickr", "annotations"):
            shutil.rmtree(folder / name)


def write_voc(folder, counts, *, packed):
    """Pictures of differing sizes. Picture n shows class 1 + n mod 20, in an ignored outline."""
    root, names = folder / "VOCdevkit/VOC2012", [f"2007_{n:06d}" for n in range(sum(counts))]
    (root / "ImageSets/Segmentation").mkdir(parents=True)
    (root / "SegmentationClass").mkdir()
    (root / "ImageSets/Segmentation/train.txt").write_text("\n".join(names[: counts[0]]))
    (root / "ImageSets/Segmentation/val.txt").write_text("\n".join(names[counts[0] :]))
    for number, name in enumerate(names):
        picture(root / f"JPEGImages/{name}.jpg", number)
        with Image.open(root / f"JPEGImages/{name}.jpg") as photograph:
            labels = Image.new("P", photograph.size)
        labels.putpalette(np.random.default_rng(0).bytes(768))
        labels.paste(255, (1, 1, 9, 9))
        labels.paste(1 + number % 20, (2, 2, 8, 8))
        labels.save(root / f"SegmentationClass/{name}.png")
    if packed:
        shutil.make_archive(folder / "VOCtrainval_11-May-2012", "tar", folder, "VOCdevkit")
        shutil.rmtree(folder / "VOCdevkit")
    return root
