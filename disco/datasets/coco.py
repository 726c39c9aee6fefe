"""Reads COCO keypoint files as labelling tools export them, and finds their photographs."""

import filecmp
import hashlib
import itertools
import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from typing import Any, Literal
from urllib.parse import unquote

import numpy as np
from numpy.typing import NDArray

from disco.errors import InputError
from disco.files import blame, read_text
from disco.images import SIDEWAYS, SUFFIXES, read_header, read_upright, upright_points
from disco.keypoints.views import Box, Instance, Picture
from disco.skeleton import Skeleton

MAX_BYTES, MAX_POINTS = 10**9, 1000

Record = Mapping[str, Any]
Pixels = Literal["upright", "stored"]
"""What a labelling tool showed: photographs rotated by their EXIF orientation, or as stored."""

_ELSEWHERE = re.compile(r"/|\.\./|\w+:|.*\?d=")
"""An absolute path, one that leads up, a drive or a URL, or Label Studio's link to local files."""


@dataclass(frozen=True)
class Coco:
    """One category of a file.

    Attributes:
        pictures: By the SHA-256 of the image's file, so that copies count as one picture.
        left_out: How many of its annotations are crowds, or have no labelled keypoint.
    """

    skeleton: Skeleton
    pictures: dict[str, Picture]
    left_out: int


@dataclass(frozen=True)
class _Photo:
    """An image's file, with its upright size.

    Attributes:
        labelled_on: Known only for a sideways image, from the order of its stated sides.
    """

    file: Path
    size: tuple[int, int]
    orientation: int
    labelled_on: Pixels | None


class PhotoFolder:
    """Finds the photographs that labels name, often by their paths on the tool's server.

    Only files within the folder are used, since the pipeline watches it alone for changes.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = Path(os.path.normpath(folder))
        self._stated: dict[Path, Path] = {}

    def find(self, name: str) -> Path:
        """Returns the file at that path, or else the only one that the path can mean."""
        stated = Path(os.path.normpath(self._folder / name))
        is_inside = stated.is_relative_to(self._folder)
        file = stated if is_inside and os.path.isfile(stated) else self._search(name, stated)  # noqa: PTH113
        if not file and not is_inside:
            raise InputError(
                f"{name} lies outside the folder of the images, {self._folder}, which has no such "
                "file. Name a folder that holds it."
            )
        file = file or stated
        if file.suffix.lower() not in SUFFIXES:
            raise InputError(f"{name} does not end in one of {', '.join(SUFFIXES)}")
        if (other := self._stated.setdefault(file, stated)) != stated:
            raise InputError(f"{other} and {stated} would both be {file}, so one is missing")
        return file

    def _search(self, name: str, stated: Path) -> Path | None:
        parts = PurePosixPath(name.rpartition("?d=")[2]).parts or ("",)
        found = self._by_name.get(parts[-1]) or self._by_name.get(unquote(parts[-1]), [])
        if os.path.isfile(stated):  # noqa: PTH113 - Path's raises for a very long name.
            found = [file for file in found if filecmp.cmp(file, stated, shallow=False)]
        elif not _ELSEWHERE.match(name):
            found = [file for file in found if self._may_have_moved(stated, file)]
        matches = [_shared_ending(parts, file.parts) for file in found]
        best = [file for file, match in zip(found, matches, strict=True) if match == max(matches)]
        if len(best) > 1:
            raise InputError(
                f"{name} may be {best[0]} or {best[1]}. Name the folder that it is in."
            )
        return best[0] if best else None

    def _may_have_moved(self, stated: Path, file: Path) -> bool:
        """Returns whether the paths differ only by added folders, or only by dropped ones.

        Tools do both, but `monday/1.jpg` is never `tuesday/1.jpg`.
        """
        wanted, found = (set(path.relative_to(self._folder).parts[:-1]) for path in (stated, file))
        return wanted <= found or (found <= wanted and not os.path.isdir(stated.parent))  # noqa: PTH112

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        files = defaultdict(list)
        for file in sorted(self._folder.rglob("*")):
            if not any(part.startswith(".") for part in file.relative_to(self._folder).parts):
                files[file.name].append(file)
        return files


def _shared_ending(one: tuple[str, ...], other: tuple[str, ...]) -> int:
    """Counts how many of two paths' last parts are the same."""
    same = [a == b for a, b in zip(reversed(one), reversed(other), strict=False)]
    return [*same, False].index(False)


def read_coco(
    path: Path, folder: Path, category: str | None = None, *, labelled_on: Pixels | None = None
) -> Coco:
    """Reads one category, and checks its annotations and the header of each of their images.

    A keypoint is observed if its visibility is above 0. `labelled_on` overrules what the file shows
    of how its tool treated EXIF orientations.
    """
    content = _read_json(path)
    with blame(path):
        about, annotations = _choose_category(content, category)
        usable = [entry for entry in annotations if entry.get("keypoints") and not _is_crowd(entry)]
        skeleton, images = _skeleton(about, usable), _by_id(content, "images")
        by_image = defaultdict(list)
        for annotation in usable:
            key = str(annotation.get("image_id"))
            if key not in images:
                raise InputError(f"{_title(annotation)} has the image_id {key}, which no image has")
            instance = _instance(annotation, images[key], len(skeleton.names))
            if instance.observed.any():
                by_image[key].append(instance)
        files = PhotoFolder(folder)
        photos = {key: _photo(images[key], files) for key in by_image}
        convention = labelled_on or _exif_convention(list(photos.values()))
        pictures: dict[str, Picture] = {}
        for key, photo in photos.items():
            instances = _upright_instances(by_image[key], photo, convention or photo.labelled_on)
            sha256 = hashlib.sha256(photo.file.read_bytes()).hexdigest()
            earlier = pictures[sha256].instances if sha256 in pictures else ()
            read = partial(read_upright, photo.file)
            pictures[sha256] = Picture(read, [*earlier, *instances], _name(images[key]))
        kept = [instance for picture in pictures.values() for instance in picture.instances]
        if kept and max(np.nanmax(instance.points) for instance in kept) <= 1:
            raise InputError("no coordinate is above 1, and they must be in pixels")
    return Coco(skeleton, pictures, len(annotations) - len(kept))


def _read_json(path: Path) -> Record:
    if path.is_file() and path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_BYTES / 1e9:.0f} GB")
    text = read_text(path)
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON: {error}") from error
    if not isinstance(content, dict):
        raise InputError(f"{path} is no COCO file, which holds `images` and `annotations`")
    return content


def _records(content: Record, key: str) -> list[Record]:
    found = content.get(key)
    if not isinstance(found, list) or not all(isinstance(entry, dict) for entry in found):
        raise InputError(f"a COCO file needs `{key}`, a list of objects")
    return found


def _by_id(content: Record, key: str) -> dict[str, Record]:
    records = _records(content, key)
    ids = [str(record.get("id")) for record in records]
    if len(set(ids)) < len(ids):
        repeated, count = Counter(ids).most_common(1)[0]
        raise InputError(f"{count} of its {key} have the id {repeated}")
    return dict(zip(ids, records, strict=True))


def _choose_category(content: Record, wanted: str | None) -> tuple[Record, list[Record]]:
    """Returns the wanted category, or the only one with keypoints, and its annotations."""
    categories = _by_id(content, "categories") if content.get("categories") else {}
    groups: dict[str, list[Record]] = defaultdict(list)
    for place, annotation in enumerate(_records(content, "annotations"), 1):
        groups[str(annotation.get("category_id"))].append({**annotation, "place": place})
    names = {
        key: str(categories.get(key, {}).get("name", key))
        for key, group in groups.items()
        if any(entry.get("keypoints") for entry in group)
    }
    if not names:
        raise InputError("no annotation has `keypoints`. Export it as COCO Keypoints.")
    chosen = [key for key, name in names.items() if wanted in (None, name, key)]
    if len(chosen) != 1:
        listed = ", ".join(f"{name} (id {key})" for key, name in names.items())
        raise InputError(f"set `category` to one of those with keypoints: {listed}")
    return categories.get(chosen[0], {}), groups[chosen[0]]


def _is_crowd(annotation: Record) -> bool:
    """Returns whether `iscrowd` is set. Converters from XML write the number as text."""
    return annotation.get("iscrowd") not in (None, 0, "0", "")


def _skeleton(category: Record, annotations: Sequence[Record]) -> Skeleton:
    names = category.get("keypoints")
    if not names or not isinstance(names, list):
        lengths = Counter(np.size(_numbers(entry, "keypoints")) // 3 for entry in annotations)
        names = range(1, max(1, max(lengths, key=lengths.__getitem__, default=1)) + 1)
    if len(names) > MAX_POINTS:
        raise InputError(f"it has {len(names):,} keypoints, and the limit is {MAX_POINTS:,}")
    return Skeleton(list(map(str, names)), _edges(category.get("skeleton") or [], len(names)))


def _edges(lines: Any, count: int) -> list[list[int]]:
    """Returns the skeleton's edges. Those to deleted keypoints, which tools keep, are dropped."""
    try:
        pairs = [pair for line in lines for pair in itertools.pairwise(line)]
        ends = np.array(pairs, dtype=int).reshape(len(pairs), 2)
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError("the category's `skeleton` must list pairs of numbers") from error
    if ends.all():  # COCO counts from 1, and some tools from 0.
        ends -= 1
    return ends[((ends >= 0) & (ends < count)).all(1)].tolist()


def _instance(annotation: Record, image: Record, count: int) -> Instance:
    title, values = f"{_title(annotation)} of {_name(image)}", _numbers(annotation, "keypoints")
    if values.size != 3 * count:
        raise InputError(
            f"{title} has {values.size} numbers in `keypoints`, and its {count} keypoints need "
            f"{3 * count}: x, y and visibility for each"
        )
    points, visibility = values.reshape(-1, 3)[:, :2], values.reshape(-1, 3)[:, 2]
    if np.isnan(visibility).any():
        raise InputError(f"{title} has a keypoint without a visibility")
    codes = visibility[(visibility > 2) & (points == 0).all(1)]
    if codes.size:
        raise InputError(
            f"{title} has the visibility {codes[0]:g} at (0, 0). If that means no label, make it 0"
        )
    if not np.isfinite(points[visibility > 0]).all():
        raise InputError(f"{title} has a labelled keypoint without coordinates")
    name = f"{_name(image)}#{annotation['place']}"
    return Instance(name, points, visibility > 0, _box(annotation, title))


def _box(annotation: Record, title: str) -> Box | None:
    """Returns the `bbox`, or None where a tool wrote none, an empty one, or zeros."""
    if not annotation.get("bbox"):
        return None
    box = _numbers(annotation, "bbox")
    if box.shape != (4,) or not np.isfinite(box).all() or (box[2:] < 0).any():
        raise InputError(f"{title} must have a `bbox` of 4 numbers: left, top, width and height")
    return tuple(box.tolist()) if box[2:].max() > 0 else None


def _numbers(annotation: Record, key: str) -> NDArray:
    try:
        return np.array(annotation[key], dtype=float)
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(f"{_title(annotation)} must have a list of numbers in `{key}`") from error


def _title(annotation: Record) -> str:
    if "id" in annotation:
        return f"the annotation with id {annotation['id']}"
    return f"annotation number {annotation['place']}"


def _name(image: Record) -> str:
    if not isinstance(name := image.get("file_name"), str):
        raise InputError(f"the image with id {image.get('id')} has no `file_name`")
    return name.replace("\\", "/")


def _photo(image: Record, files: PhotoFolder) -> _Photo:
    file = files.find(_name(image))
    size, orientation = read_header(file)
    stated = tuple(str(image.get(key) or 0).removesuffix(".0") for key in ("width", "height"))
    found = tuple(map(str, size))
    shows_convention = orientation in SIDEWAYS and size[0] != size[1]
    if shows_convention and stated in (found, found[::-1]):
        return _Photo(file, size, orientation, "upright" if stated == found else "stored")
    if "0" not in stated and stated != found:
        raise InputError(
            f"{file} has {' × '.join(found)} pixels, but was labelled at {' × '.join(stated)}"
        )
    return _Photo(file, size, orientation, None)


def _exif_convention(photos: Sequence[_Photo]) -> Pixels | None:
    """Infers from the sideways photographs whether the tool obeyed EXIF orientations.

    It returns None if no photograph needs it, as in a merged file where each shows its own.
    """
    shown = {photo.labelled_on for photo in photos if photo.labelled_on}
    if len(shown) == 1:
        return shown.pop()
    for photo in photos:
        if photo.orientation != 1 and not photo.labelled_on:
            raise InputError(
                f"{photo.file} has an EXIF orientation, and the stated sizes do not show whether "
                "the labelling tool obeyed it. Set `labelled_on` to `upright` if the tool showed "
                "it as a viewer does, or else to `stored`."
            )
    return None


def _upright_instances(
    instances: list[Instance], photo: _Photo, labelled_on: Pixels | None
) -> list[Instance]:
    """Converts labels to the upright picture, and checks that they lie near it."""
    if labelled_on == "stored" and photo.orientation != 1:
        instances = [_rotated(instance, photo) for instance in instances]
    for instance in instances:
        corners = np.reshape(instance.box, (2, 2)).cumsum(0) if instance.box else np.empty((0, 2))
        if (abs(np.vstack([instance.points, corners]) / photo.size - 0.5) > 1.5).any():
            width, height = photo.size
            raise InputError(
                f"{photo.file} has {width} × {height} pixels, and labels far beyond them"
            )
    return instances


def _rotated(instance: Instance, photo: _Photo) -> Instance:
    rotate = partial(upright_points, size=photo.size, orientation=photo.orientation)
    box = instance.box
    if box:
        corners = rotate(np.reshape(box, (2, 2)).cumsum(0))
        box = (*corners.min(0), *np.ptp(corners, axis=0))
    return replace(instance, points=rotate(instance.points), box=box)
