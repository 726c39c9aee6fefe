"""`disco stage`: the commands in `dvc.yaml`."""

from importlib import import_module
from typing import Annotated

import typer

app = typer.Typer(help="The stages that `dvc repro` runs.", no_args_is_help=True)

STAGES = {
    "fetch": "Find or download the raw data, and verify it.",
    "prepare": "Write the splits as HDF5.",
    "search": "Train the grid, select on validation, and refit.",
    "evaluate": "Score the selected trials on each test example.",
    "tables": "Write the tables and figures.",
    "track": "Log the test metrics and the tables to MLflow.",
}
"""Those that run once for each experiment."""


@app.command()
def fingerprint() -> None:
    """Check params.yaml, and hash each stage's settings, code, libraries and sources."""
    from disco_pipelines.definition.tasks import load_tasks
    from disco_pipelines.stages import fingerprint

    fingerprint.run(load_tasks().values())


@app.command()
def report() -> None:
    """Audit the results, and write the HTML report."""
    from disco_pipelines.stages import report

    report.run()


@app.command(hidden=True)
def estimate(only: str | None = None) -> None:
    """Time a few steps of each model, from which `disco reproduce` tells the time left."""
    from disco_pipelines.cluster.requests import find_nodes
    from disco_pipelines.definition.tasks import load_tasks
    from disco_pipelines.search.estimate import save_estimate

    nodes = find_nodes()
    for task in load_tasks(only=only).values():
        save_estimate(task, nodes)


def _add(name: str, summary: str) -> None:
    @app.command(name, help=summary)
    def stage(experiment: Annotated[str, typer.Argument(help="Its name in params.yaml.")]) -> None:
        from disco_pipelines.records.folders import find_folders

        task = find_folders(experiment)
        if name != "track":  # Which saves the seconds that it takes to import an experiment.
            from disco_pipelines.definition.tasks import load_task

            task = load_task(experiment)
            if name == "fetch":
                from disco_pipelines.cluster.requests import check_requests, due_before_fetching

                check_requests(due_before_fetching([task]))
        import_module(f"disco_pipelines.stages.{name}").run(task)


for _name, _summary in STAGES.items():
    _add(_name, _summary)
