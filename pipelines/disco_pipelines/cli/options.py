"""The options that say what to run, which several commands share."""

from typing import Annotated

import typer

Only = Annotated[str | None, typer.Option(help="One experiment alone.")]
OtherProfile = Annotated[str | None, typer.Option(help="Another than the selected one.")]
Set = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="A setting for this run alone, such as hand.training.epochs=5. It may be repeated.",
    ),
]
StoreOption = Annotated[
    str | None,
    typer.Option(
        envvar="DISCO_STORE", help="A folder that all nodes mount, or s3://bucket/prefix."
    ),
]
