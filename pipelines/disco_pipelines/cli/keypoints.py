"""`disco predict` for a keypoint model: a photograph, or a folder of them."""

import csv
import gc
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from numpy.typing import NDArray
from tqdm import tqdm

from disco.errors import InputError
from disco.files import atomic, blame, no_formula
from disco.images import SUFFIXES, read_header, read_upright
from disco.keypoints.plots import plot_prediction
from disco.keypoints.trained import KeypointModel, view_of
from disco.scoring import quantiles
from disco.tabular.prediction import Point, decision, samples_for
from disco_pipelines.cli.outputs import beside, check_output, say

_SAMPLES_SHOWN = 30
_COLLECT_EVERY = 5
"""A figure's 9 MB are freed only by a garbage collection, which takes 0.2 s."""
_PICTURES = "-pictures"


@dataclass(frozen=True)
class Request:
    """The options of `disco predict`. `samples` replaces the `point` and its quantiles."""

    box: Sequence[float] | None
    samples: int | None
    point: Point
    levels: Sequence[float]
    seed: int


def predict_keypoints(model: KeypointModel, source: Path, out: Path, request: Request) -> None:
    pictures = _pictures(source, out)
    for photo, picture in pictures.items():
        read_header(photo)
        check_output(picture, "a plot", photo)
    with atomic(out) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["photo", *_headings(request)])
        counted = tqdm(pictures.items(), unit="photo", disable=None, delay=1)
        for number, (photo, picture) in enumerate(counted, 1):
            name = photo.relative_to(source).as_posix() if source.is_dir() else photo.name
            for record in _predict(model, photo, picture, request):
                writer.writerow(map(no_formula, [name, *record]))
            if number % _COLLECT_EVERY == 0:
                gc.collect()
    where = beside(out, _PICTURES) if source.is_dir() else pictures[source]
    say(f"The model was trained on {model.trained_on}.", out)
    say(f"Wrote {out}, in pixels, for {len(pictures):,} photograph(s); and {where}", out)


def _pictures(source: Path, out: Path) -> dict[Path, Path]:
    """Maps each photograph to the path of its picture. Earlier runs' pictures are skipped."""
    if not source.is_dir():
        return {source: beside(out, "-picture.png")}
    names = [
        name
        for name in sorted(path.relative_to(source) for path in source.rglob("*"))
        if name.suffix.lower() in SUFFIXES
        and not any(part.startswith(".") for part in name.parts)
        and not any(part.endswith(f"keypoints{_PICTURES}") for part in name.parts)
        and not (source / name).resolve().is_relative_to(beside(out, _PICTURES).resolve())
    ]
    if not names:
        raise InputError(f"{source} holds no file that ends in {', '.join(SUFFIXES)}")
    return {source / name: beside(out, _PICTURES) / f"{name}.png" for name in names}


def _headings(request: Request) -> list[str]:
    if request.samples:
        return ["sample_number", "keypoint", "x", "y"]
    ends = ["", "_sd", *(f"_q{level}" for level in request.levels)]
    return ["keypoint", *(axis + end for end in ends for axis in "xy")]


def _predict(
    model: KeypointModel, photo: Path, picture: Path, request: Request
) -> Iterator[list[object]]:
    """Saves the photograph's picture, and yields its records."""
    image, names = read_upright(photo), model.skeleton.names
    with blame(photo):
        view = view_of(image, request.box)
    count = request.samples or samples_for(request.levels)
    samples = model.sample(image, count, box=request.box, random_state=request.seed)
    flat = torch.from_numpy(samples).flatten(1)
    point = decision(request.point)(flat[None])
    figure = plot_prediction(
        image, view, point.view(-1, 2).numpy(), samples[:_SAMPLES_SHOWN], model.skeleton
    )
    figure.suptitle(f"Trained on {model.trained_on}", fontsize="small", wrap=True, parse_math=False)
    with atomic(picture) as scratch:
        figure.savefig(scratch, format="png", dpi=110)
    if request.samples:
        for number, pose in enumerate(samples, 1):
            yield from ([number, *record] for record in _records(names, pose))
    else:
        summary = torch.cat([point, flat.std(0)[None], quantiles(flat, request.levels)])
        yield from _records(names, summary.unflatten(1, (-1, 2)).transpose(0, 1).flatten(1).numpy())


def _records(names: Sequence[str], values: NDArray) -> Iterator[list[object]]:
    rounded = values.astype(float).round(2).tolist()
    return ([name, *numbers] for name, numbers in zip(names, rounded, strict=True))
