"""`disco stage`: the commands in `dvc.yaml`."""

import pkgutil
from typing import Annotated

import typer

app = typer.Typer(help="The stages that `dvc repro` runs.", no_args_is_help=True)

_STAGES = {
    "fetch": ("engine.prepare:fetch_sources", "Find or download the raw data, and verify it."),
    "prepare": ("engine.prepare:prepare", "Write the splits as HDF5."),
    "search": ("engine.search:search", "Train the grid, select on validation, and refit."),
    "evaluate": ("engine.evaluate:evaluate", "Score the selected trials on each test example."),
    "tables": ("evidence.publish:publish", "Write the tables and figures."),
    "track": ("engine.tracking:track_task", "Log the test metrics and the tables to MLflow."),
}


@app.command()
def fingerprint() -> None:
    """Check params.yaml, and hash each stage's settings, code, libraries and sources."""
    from disco_pipelines.engine.fingerprint import write_fingerprints
    from disco_pipelines.engine.project import load_tasks

    write_fingerprints(load_tasks().values())


@app.command()
def report() -> None:
    """Audit the results, and write the HTML report."""
    from disco_pipelines.engine.conclude import conclude

    conclude()


def _add(name: str, function: str, summary: str) -> None:
    @app.command(name, help=summary)
    def stage(experiment: Annotated[str, typer.Argument(help="Its name in params.yaml.")]) -> None:
        from disco_pipelines.engine.project import find_folders, load_task

        task = (find_folders if name == "track" else load_task)(experiment)
        pkgutil.resolve_name(f"disco_pipelines.{function}")(task)


for _name, (_function, _summary) in _STAGES.items():
    _add(_name, _function, _summary)
