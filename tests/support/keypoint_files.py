"""Small files in the layouts of COCO and LSPET."""

import json
import zipfile

import numpy as np
import scipy.io
from PIL import Image, ImageDraw

from disco.datasets import lspet

COLOURS = [(255, 0, 0), (0, 200, 0), (0, 0, 255)]


def dots(points, size=(80, 60)):
    """A picture in which each keypoint is a dot of its own colour."""
    image = Image.new("RGB", size, "white")
    for point, colour in zip(points, COLOURS, strict=False):
        ImageDraw.Draw(image).circle(tuple(point - 0.5), 4, colour)
    return image


def scene(seed, size=(160, 120)):
    """Random blots of colour, which make it unlike that of any other seed."""
    rng, image = np.random.default_rng(seed), Image.new("RGB", size, "grey")
    for _ in range(size[0] * size[1] // 100):
        centre, colour = (rng.random(2) * size).tolist(), tuple(rng.integers(256, size=3).tolist())
        ImageDraw.Draw(image).circle(centre, rng.uniform(0.03, 0.1) * size[1], colour)
    return image


def find_dots(pixels):
    """The centre of each colour, as x and y from the top left corner."""
    near = np.abs(np.asarray(pixels, float)[..., None, :] - COLOURS).sum(-1) < 150
    return np.array([np.argwhere(each).mean(0)[::-1] + 0.5 for each in near.transpose(2, 0, 1)])


def coco(folder, count, *, junk=0.0):
    """Writes `count` pictures of three dots. In every fourth the last dot has no label."""
    rng, images, annotations = np.random.default_rng(0), [], []
    (folder / "photos").mkdir(parents=True, exist_ok=True)
    for number in range(count):
        points = rng.integers(-8, 9, (3, 2)) + np.array([[15.0, 15], [62, 20], [35, 45]])
        dots(points).save(folder / f"photos/{number}.png")
        labels = np.column_stack([points, [2, 1, 2]])
        if number % 4 == 3:
            labels[2] = junk, junk, 0
        images.append({"id": number, "file_name": f"{number}.png", "width": 80, "height": 60})
        annotations.append(
            {"id": 100 + number, "image_id": number, "category_id": 1}
            | {"keypoints": labels.ravel().tolist()}
        )
    categories = [{"id": 1, "name": "dots", "keypoints": ["red", "=green", "$blue$"]}]
    return {"images": images, "annotations": annotations, "categories": categories}


def save(content, folder):
    (path := folder / "annotations.json").write_text(json.dumps(content))
    return path


def write_lspet(folder, count, *, junk=0.0, packed=False):
    """Returns the labels, as (count, 14, 3)."""
    rng = np.random.default_rng(0)
    joints = np.dstack([rng.uniform(5, 45, (count, 14, 2)), rng.random((count, 14)) < 0.8])
    joints[joints[..., 2] == 0, :2] = junk
    root = folder / "tree" if packed else folder
    (root / "images").mkdir(parents=True, exist_ok=True)
    scipy.io.savemat(root / "joints.mat", {"joints": joints.transpose(1, 2, 0)})
    for number in range(1, count + 1):
        noise = rng.integers(256, size=(50, 70, 3), dtype=np.uint8)
        Image.fromarray(noise).save(root / f"images/im{number:05d}.jpg")
    if packed:
        with zipfile.ZipFile(folder / lspet.ARCHIVE, "w") as zipped:
            for path in root.rglob("*.*"):
                zipped.write(path, f"lsp-{lspet.COMMIT}/{path.relative_to(root)}")
    return joints
