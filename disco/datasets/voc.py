"""The segmentation set of PASCAL VOC 2012 (Everingham, Van Gool, Williams, Winn and Zisserman)."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from disco.datasets.archives import unpacked
from disco.datasets.segments import Segmented
from disco.errors import InputError
from disco.files import read_text

ARCHIVE, ROOT = "VOCtrainval_11-May-2012.tar", "VOCdevkit/VOC2012"
COUNTS = {"train": 1464, "val": 1449}
CLASSES: tuple[str, ...] = ("background", "aeroplane", "bicycle", "bird", "boat", "bottle", "bus")
CLASSES += ("car", "cat", "chair", "cow", "diningtable", "dog", "horse", "motorbike", "person")
CLASSES += ("pottedplant", "sheep", "sofa", "train", "tvmonitor")


@contextmanager
def open_voc(folder: Path) -> Iterator[dict[str, dict[str, Segmented]]]:
    """The examples of `train` and `val`, by their names."""
    with unpacked(folder, ROOT, ARCHIVE) as top:
        root = top / ROOT
        lists = {split: root / f"ImageSets/Segmentation/{split}.txt" for split in COUNTS}
        names = {split: read_text(path).split() for split, path in lists.items()}
        if both := set(names["train"]) & set(names["val"]):
            raise InputError(f"{min(both)} is in both {lists['train']} and {lists['val']}")
        yield {split: {name: _example(root, name) for name in names[split]} for split in names}


def _example(root: Path, name: str) -> Segmented:
    return Segmented(
        root / f"JPEGImages/{name}.jpg", root / f"SegmentationClass/{name}.png", len(CLASSES)
    )
