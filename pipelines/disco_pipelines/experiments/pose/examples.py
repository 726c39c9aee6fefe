"""From a picture to examples: views of each instance, with labels in each view's coordinates."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from disco.datasets.keypoints import Instance, Picture
from disco.keypoints.views import View
from disco.scoring.uncertainty import BLOCK
from disco.training.noise import derive_seed
from disco_pipelines.experiments.pose.data_settings import Augmentation, PoseData

Example = dict[str, NDArray]
"""Its `features` and `whole_features` are still pixels. The backbone replaces them."""


def count_views(instances: int, augmentation: Augmentation) -> NDArray:
    """Counts each instance's views of its box, and of its whole picture, as (instances, 2)."""
    each = np.array([augmentation.box_views, augmentation.whole_views])
    each *= max(1, augmentation.fewest_views / (instances * each.sum()))
    return np.diff(np.floor(np.arange(instances + 1)[:, None] * each), axis=0).astype(int)


def training_ids(pictures: Sequence[Picture], data: PoseData) -> list[str]:
    """An instance's first view has its plain name, by which the audit looks for it elsewhere."""
    names = [instance.name for picture in pictures for instance in picture.instances]
    counts = count_views(len(names), data.augmentation).sum(1)
    return [
        f"{name}/{at + 1}" if at else name
        for name, count in zip(names, counts, strict=True)
        for at in range(count)
    ]


def training_examples(
    pictures: Sequence[Picture], data: PoseData, counterparts: list[int] | None
) -> Iterator[Example]:
    """Every second view of an instance is mirrored, if each keypoint's counterpart is given."""
    augmentation = data.augmentation
    counts = iter(count_views(sum(len(each.instances) for each in pictures), augmentation))
    for picture in pictures:
        photo = picture.read()
        for instance in picture.instances:
            rng, (boxes, wholes) = _generator(instance, data), next(counts)
            first = rng.integers(2)
            for at in range(boxes + wholes):
                view = instance.view(*photo.size) if at < boxes else View.of_whole(*photo.size)
                view = replace(
                    view.jittered(rng, data.jitter.scale, data.jitter.shift),
                    turn=math.radians(rng.uniform(-1, 1) * augmentation.turn_degrees),
                    mirrored=bool(counterparts and (first + at) % 2),
                )
                labels = _labels(instance, view)
                if view.mirrored:
                    labels = {name: values[counterparts] for name, values in labels.items()}
                pixels = view.crop(photo, data.backbone.image_size)
                yield {"features": pixels, "whole": np.array(at >= boxes), **labels}


def held_out_examples(pictures: Sequence[Picture], data: PoseData) -> Iterator[Example]:
    """Yields examples with both views. `whole_to_box` maps the whole view to the box's."""
    for number, picture in enumerate(pictures):
        photo = picture.read()
        whole = View.of_whole(*photo.size)
        whole_pixels = whole.crop(photo, data.backbone.image_size)
        for instance in picture.instances:
            view = held_out_view(instance, photo.size, data)
            shift = view.from_pixels([whole.x, whole.y])
            yield {
                "features": view.crop(photo, data.backbone.image_size),
                "whole_features": whole_pixels,
                "whole_to_box": np.array([whole.side / view.side, *shift], np.float32),
                BLOCK: np.array(number),
                **_labels(instance, view),
            }


def held_out_view(instance: Instance, size: tuple[int, int], data: PoseData) -> View:
    rng = _generator(instance, data)
    return instance.view(*size).jittered(rng, data.jitter.scale, data.jitter.shift)


def _generator(instance: Instance, data: PoseData) -> np.random.Generator:
    return np.random.default_rng(derive_seed(data.seed, instance.name))


def _labels(instance: Instance, view: View) -> Example:
    target = np.nan_to_num(view.from_pixels(instance.points)).astype(np.float32)
    return {"target": target, "observed": instance.observed}
