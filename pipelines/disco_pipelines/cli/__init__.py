"""The `disco` command. Its sub-commands import what they need, so that help comes at once."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from disco.errors import InputError
from disco_pipelines import collect_garbage_rarely
from disco_pipelines.cli import (
    audit,
    cluster,
    predict,
    project,
    run,
    score,
    tables,
    trust,
)
from disco_pipelines.records.messages import explain

app = typer.Typer(
    help="DISCO Nets, and the pipeline that reproduces their results.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    tables.fit,
    predict.predict,
    tables.evaluate,
    score.score,
    project.init,
    project.upgrade,
    project.profile,
    project.plan,
    run.reproduce,
    run.train,
    project.status,
    project.show,
    project.track,
    project.ui,
    audit.audit,
    audit.compare,
    audit.retrain,
    audit.pack,
    cluster.job,
    cluster.revision,
    cluster.pull,
    cluster.preempt,
):
    app.command()(command)
app.add_typer(run.stages, name="stage")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"disco-nets {version('disco-nets')}")
        raise typer.Exit


@app.callback()
def _options(
    context: typer.Context,
    _: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_print_version)
    ] = False,
) -> None:
    if context.invoked_subcommand in trust.RUN_THE_PROJECT:
        trust.trust(Path.cwd())
    elif context.invoked_subcommand in trust.READ_RECORDS:
        context.with_resource(trust.plain_output())


def main() -> None:
    collect_garbage_rarely()
    try:
        app()
    except (InputError, OSError) as error:
        print(f"Error: {trust.plain(explain(error))}", file=sys.stderr)
        sys.exit(2)
