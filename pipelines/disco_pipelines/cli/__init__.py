"""The `disco` command. Its sub-commands import what they need, so that help comes at once."""

import sys

import typer

from disco.errors import InputError
from disco_pipelines.cli import audit, cluster, project, score, stages
from disco_pipelines.engine.messages import explain

app = typer.Typer(
    help="DISCO Nets, and the pipeline that reproduces their results.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    score.score,
    project.profile,
    project.plan,
    project.show,
    project.track,
    project.ui,
    audit.audit,
    audit.retrain,
    audit.pack,
    cluster.job,
    cluster.revision,
    cluster.pull,
    cluster.preempt,
):
    app.command()(command)
app.add_typer(stages.app, name="stage")


def main() -> None:
    try:
        app()
    except (InputError, OSError) as error:
        print(f"Error: {explain(error)}", file=sys.stderr)
        sys.exit(2)
