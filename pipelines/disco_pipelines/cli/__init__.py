"""The `disco` command. Its sub-commands import what they need, so that help comes at once."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from disco.errors import InputError
from disco_pipelines.cli import (
    audit,
    cluster,
    compare,
    evaluate,
    fit,
    predict,
    project,
    reproduce,
    score,
    stages,
    status,
    train,
)
from disco_pipelines.records.messages import explain

app = typer.Typer(
    help="DISCO Nets, and the pipeline that reproduces their results.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    fit.fit,
    predict.predict,
    evaluate.evaluate,
    score.score,
    project.init,
    project.upgrade,
    project.profile,
    project.plan,
    reproduce.reproduce,
    train.train,
    status.status,
    project.show,
    project.track,
    project.ui,
    audit.audit,
    compare.compare,
    audit.retrain,
    audit.pack,
    cluster.job,
    cluster.revision,
    cluster.pull,
    cluster.preempt,
):
    app.command()(command)
app.add_typer(stages.app, name="stage")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"disco-nets {version('disco-nets')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_print_version)
    ] = False,
) -> None:
    pass


def main() -> None:
    if Path("params.yaml").exists():  # It may name an experiment whose module lies beside it.
        sys.path.append(str(Path.cwd()))
    try:
        app()
    except (InputError, OSError) as error:
        print(f"Error: {explain(error)}", file=sys.stderr)
        sys.exit(2)
