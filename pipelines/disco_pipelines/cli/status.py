"""`disco status`."""

import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from pydantic_core import to_json
from typer import Option

from disco.errors import InputError
from disco_pipelines.cli.options import StoreOption

if TYPE_CHECKING:
    from disco_pipelines.records.status import Status

_MOST_RUNS = 20
_COUNTS = ("done", "running", "waiting", "failed")


def status(
    as_json: Annotated[bool, Option("--json", help="Print JSON, with each row's best.")] = False,
    store: StoreOption = None,
) -> None:
    """Say how far each live run has got, or else the last one. It reads only the store."""
    from disco_pipelines.records.folders import store_root
    from disco_pipelines.records.store import Store

    root = store_root(store)
    if not (recent := Store(root).statuses(_MOST_RUNS)):
        raise InputError(f"{root} knows of no run. One shows here once its data are prepared.")
    runs = [run for run in recent if run.state == "running"] or recent[:1]
    if runs[0].state != "running":
        for standing in runs[0].experiments.values():
            standing.running, standing.waiting = 0, standing.running + standing.waiting
    if as_json:
        listed = [{"state": run.state, **run.model_dump(exclude={"format"})} for run in runs]
        print(to_json({"format": 1, "runs": listed}, indent=1).decode())
    else:
        print(*("\n".join(_describe(run)) for run in runs), sep="\n\n")


def _describe(run: "Status") -> Iterator[str]:
    from disco_pipelines.records.messages import list_failures
    from disco_pipelines.records.params import describe_overrides
    from disco_pipelines.records.status import duration

    ago, took = duration(time.time() - run.started, 0), duration(run.updated - run.started, 0)
    state = "running" if run.state == "running" else f"{run.state} after {took}"
    yield f"{run.profile}, begun {ago} ago on {run.host}: {state}, with {run.describe()}"
    if run.overrides:
        yield describe_overrides(run.overrides)
    width = max(map(len, run.experiments), default=0) + 2
    yield " " * width + "".join(f"{name:>9}" for name in _COUNTS)
    for name, standing in run.experiments.items():
        counts = "".join(f"{getattr(standing, count):>9}" for count in _COUNTS)
        yield f"{name:<{width}}{counts}" + ("  tables written" if standing.published else "")
    for name, standing in run.experiments.items():
        unnamed = {k: why for k, why in standing.failures.items() if k not in standing.error}
        if unnamed:
            yield f"\nFailed trials of {name}:\n{list_failures(unnamed)}"
        if standing.error:
            yield f"\n{name} has failed: {standing.error}"
        elif standing.best and (standing.state == "running" or len(run.experiments) == 1):
            yield f"\nThe best of each row of {name} so far, on validation:"
            for best in standing.best.values():
                yield f"  {best.criterion} {best.value:<10.4g}{best.trial}"
