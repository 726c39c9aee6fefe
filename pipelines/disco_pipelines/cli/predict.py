"""`disco predict`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from disco.errors import InputError
from disco.files import is_stream
from disco_pipelines.cli import tables
from disco_pipelines.cli.outputs import check_output
from disco_pipelines.cli.tables import Dates, Decimal, Encoding, Missing, RandomSeed, Sheet, numbers
from disco_pipelines.cli.trust import distrust

_NEVER_WRITTEN = (
    *(".bz2", ".disco", ".gz", ".json", ".npz", ".ods", ".png"),
    *(".tsv", ".xls", ".xlsb", ".xlsm", ".xlsx", ".xz", ".zip"),
)
_QUANTILES = "0.05,0.5,0.95"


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
            help="CSV or .parquet; for hands, text or .npy. Images can do without: they get "
            "INPUT-keypoints.csv or INPUT-pose.txt, in the current folder."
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
        str | None, Option(help="A hand's centre as u,v,d; the model finds it if unset.")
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
    camera: Annotated[
        str | None, Option(help="A depth camera as fx,fy,cx,cy; the model's own if unset.")
    ] = None,
) -> None:
    """Predict for each row of a table, in their order, for photographs, or for a depth image."""
    distrust()
    from disco.hands.trained import PoseModel
    from disco.keypoints.trained import KeypointModel
    from disco.loading import load_model

    loaded = load_model(model)
    if isinstance(loaded, KeypointModel):
        out = out or Path(f"{source.resolve().stem}-keypoints.csv")
    if isinstance(loaded, PoseModel):
        out = out or Path(f"{source.stem}-pose.txt")
    if not out:
        raise InputError("This model needs --out, the file to write its predictions to")
    if not isinstance(loaded, PoseModel):
        check_output(out, "a file of predictions", model, source)
    reading = tables.reading_options(missing, decimal, dates, encoding, sheet)
    if samples:
        _refuse("--samples", point=point, quantiles=quantiles, interval=interval)
    if joint and interval is None:
        raise InputError("--joint needs --interval")
    levels = list(dict.fromkeys(numbers(quantiles or _QUANTILES, "--quantiles")))
    if isinstance(loaded, KeypointModel):
        from disco_pipelines.cli.keypoints import Request, predict_keypoints

        _refuse("a keypoint model", centre=centre, camera=camera, interval=interval, **reading)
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
        from disco_pipelines.cli.hands import predict_hand

        _refuse("a hand model", point=point, quantiles=quantiles, interval=interval, **reading)
        predict_hand(loaded, source, out, samples, centre, camera, seed)
        return
    _refuse("a table's model", centre=centre, camera=camera)
    tables.predict_table(
        loaded, source, out, reading, samples, point or "mean", levels, interval, joint, seed
    )


def _refuse(case: str, **options: object) -> None:
    """Refuses the first of these options that was given."""
    for name, value in options.items():
        if value:
            raise InputError(f"--{name} does not go with {case}")
