"""`disco predict`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from disco.errors import InputError
from disco.files import is_stream
from disco_pipelines.cli.fit import Dates, Decimal, Encoding, Missing, RandomSeed, Sheet, numbers
from disco_pipelines.cli.outputs import beside, check_output, say

if TYPE_CHECKING:
    from disco.hands.trained import PoseModel

_NEVER_WRITTEN = (
    *(".bz2", ".disco", ".gz", ".json", ".npz", ".ods", ".png"),
    *(".tsv", ".xls", ".xlsb", ".xlsm", ".xlsx", ".xz", ".zip"),
)
_QUANTILES, _POSE_SAMPLES = "0.05,0.5,0.95", 100


def predict(
    model: Annotated[Path, Argument(help="From `disco fit`, or a results/…/models folder.")],
    source: Annotated[
        Path,
        Argument(
            metavar="INPUT",
            help="A table; a photograph or a folder of them; for hands a depth PNG.",
        ),
    ],
    out: Annotated[
        Path | None,
        Option(
            help="CSV or .parquet; for hands, text or .npy. Only photographs can do without: "
            "they get INPUT-keypoints.csv in the current folder."
        ),
    ] = None,
    samples: Annotated[
        int | None, Option(min=1, help="Write this many samples a row, instead of predictions.")
    ] = None,
    point: Annotated[
        Literal["mean", "median", "meu"] | None,
        Option(help="The one prediction; mean if unset. With meu, labels are chosen together."),
    ] = None,
    quantiles: Annotated[str | None, Option(help=f"Their levels; {_QUANTILES} if unset.")] = None,
    missing: Missing = None,
    decimal: Decimal = None,
    centre: Annotated[
        str | None, Option(help="A hand's centre as u,v,d; the nearest object's if unset.")
    ] = None,
    seed: RandomSeed = 0,
    box: Annotated[
        str | None,
        Option(help="In a photograph, left,top,width,height in pixels; all of it if unset."),
    ] = None,
    dates: Dates = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
    interval: Annotated[
        float | None,
        Option(help="Add conformal intervals at this level, such as 0.9. Needs fit's --conformal."),
    ] = None,
    joint: Annotated[
        bool, Option(help="The level of --interval is for all targets at once.")
    ] = False,
) -> None:
    """Predict for each row of a table, in their order, for photographs, or for a depth image."""
    from disco.hands.trained import PoseModel
    from disco.keypoints.trained import KeypointModel
    from disco.loading import load_model

    loaded = load_model(model)
    if isinstance(loaded, KeypointModel):
        out = out or Path(f"{source.resolve().stem}-keypoints.csv")
    if not out:
        raise InputError("This model needs --out, the file to write its predictions to")
    what = "a file of poses" if isinstance(loaded, PoseModel) else "a file of predictions"
    check_output(out, what, model, source)
    reading: dict[str, Any] = {"missing": missing or (), "decimal": decimal, "dates": dates}
    reading |= {"encoding": encoding, "sheet": sheet}
    if samples:
        _refuse("--samples", point=point, quantiles=quantiles, interval=interval)
    if joint and interval is None:
        raise InputError("--joint needs --interval")
    levels = list(dict.fromkeys(numbers(quantiles or _QUANTILES, "--quantiles")))
    if isinstance(loaded, KeypointModel):
        from disco_pipelines.cli.keypoints import Request, predict_keypoints

        _refuse("a keypoint model", centre=centre, interval=interval, **reading)
        if out.suffix.lower() != ".csv" and not is_stream(out):
            raise InputError("--out must be a .csv file for a keypoint model")
        corners = None if box is None else numbers(box, "--box")
        request = Request(corners, samples, point or "mean", levels, seed)
        predict_keypoints(loaded, source, out, request)
        return
    _refuse("this model, which is not one of keypoints", box=box)
    others = (".parquet", ".pq") if isinstance(loaded, PoseModel) else (".npy",)
    if out.suffix.lower() in (*others, *_NEVER_WRITTEN):
        raise InputError(f"--out cannot be a {out.suffix} file here. Name a .csv file instead.")
    if isinstance(loaded, PoseModel):
        _refuse("a hand model", point=point, quantiles=quantiles, interval=interval, **reading)
        _predict_poses(loaded, source, out, samples, centre, seed)
        return

    from disco.tables.cells import Hints
    from disco.tables.labelled import read_inputs
    from disco.tables.survey import listed
    from disco.tables.writing import write_table
    from disco_pipelines.cli import predicted_rows

    _refuse("a table's model", centre=centre)
    inputs = read_inputs(source, loaded.columns_, Hints(prefix="--", **reading))
    for remark in listed(list(loaded.columns_.remarks(inputs))):
        print(f"Note: {remark}", file=sys.stderr)
    if samples:
        write_table(out, *predicted_rows.samples(loaded, inputs, samples, seed))
    else:
        ends = None if interval is None else predicted_rows.ends(loaded, inputs, interval, joint)
        write_table(out, *predicted_rows.points(loaded, inputs, point or "mean", levels, ends))
    say(f"Wrote {'samples' if samples else 'predictions'} for {len(inputs):,} row(s) to {out}", out)


def _refuse(case: str, **options: object) -> None:
    for name in (name for name, value in options.items() if value):
        raise InputError(f"--{name} does not go with {case}")


def _predict_poses(
    model: "PoseModel", source: Path, out: Path, count: int | None, centre: str | None, seed: int
) -> None:
    import numpy as np
    import torch

    from disco.files import atomic, blame
    from disco.hands import find_centre, plots, read_depth, uvd_to_xyz
    from disco.hands.metrics import meu_poses
    from disco.hands.pose_files import write_poses

    picture = beside(out, "-picture.png")
    check_output(picture, "a picture", source)
    depth = read_depth(source)
    with blame(source):
        uvd = np.array(numbers(centre, "--centre")) if centre else find_centre(depth)
    samples = model.sample(depth, count or _POSE_SAMPLES, centre_uvd=uvd, random_state=seed)
    samples = samples.reshape(1, len(samples), -1)
    shown = samples[:, :_POSE_SAMPLES]
    pose = meu_poses(torch.from_numpy(shown))["mejee"].numpy()
    write_poses(out, samples if count else pose)
    frame = plots.Sampled(model.crop(depth, uvd), uvd_to_xyz(uvd), model.cube_mm, None, shown[0])
    figure = plots.plot_prediction(frame, pose[0])
    figure.suptitle(f"Trained on {model.trained_on}", fontsize="small", wrap=True, parse_math=False)
    with atomic(picture) as scratch:
        figure.savefig(scratch, format="png", dpi=130)
    if not centre and model.centre == "labelled_palm":
        print(
            "Note: this model learnt on cubes around the labelled palm, so its poses are off by "
            "the error of the centre that was found. Give the palm with --centre, or train with "
            "hand.data.centre: label_free.",
            file=sys.stderr,
        )
    say(f"The model was trained on {model.trained_on}.\nWrote {out} as (u v d), and {picture}", out)
