"""`disco reproduce`: `dvc repro` with its progress on the screen, and its details in a log."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from disco_pipelines.cli.progress import Progress

_WORTH_SEEING = re.compile(
    r"Warning: |^(Note: |Waiting up to|Left out|Rows: .*without)|: FAILED, |will be trained again"
    r"|kept from other"
)
_MOST_SEEN = 20
_QUIET_SECONDS = 300


def reproduce(
    profile: Annotated[str | None, typer.Option(help="Select this one first.")] = None,
    only: Annotated[str | None, typer.Option(help="One experiment alone.")] = None,
) -> None:
    """Run the pipeline, with its progress and time left, and then print the main results."""
    from disco_pipelines.cli import project
    from disco_pipelines.cli.progress import Progress
    from disco_pipelines.records.estimates import duration
    from disco_pipelines.records.folders import PARAMS, Folders, results_folder, state_folder
    from disco_pipelines.records.params import choose_profile, read_outline

    outline = read_outline(PARAMS)
    chosen = choose_profile(outline, PARAMS, profile, only)
    if profile:
        project.profile(profile)
    names, began = [only] if only else list(outline.experiments), time.monotonic()
    log = state_folder() / "logs" / f"{time.strftime('%Y%m%d-%H%M%S')}-{chosen}.log"
    print(f"Running {', '.join(names)} under the profile {chosen}.\nThe log is {log}", flush=True)
    status, failures = _run(Progress([Folders(name, chosen) for name in names]), only, log)
    if status:
        advice = "Run it again to go on: no finished trial is repeated."
        print(*failures, f"{advice} The log is {log}", sep="\n", file=sys.stderr)
        raise typer.Exit(status)
    print(f"Done in {duration(time.monotonic() - began)}.\n")

    from disco_pipelines.evidence.overview import describe_run

    print(*describe_run(results_folder(chosen), names), sep="\n\n")


def _run(progress: "Progress", only: str | None, log: Path) -> tuple[int, list[str]]:
    from disco_pipelines.records.repro import DVC_REPRO, follow

    # The stages call `disco`, also where its environment has not been activated.
    folder = Path(sys.argv[0]).absolute().parent
    env = os.environ | {
        "PATH": f"{folder}{os.pathsep}{os.environ['PATH']}",
        "PYTHONUNBUFFERED": "1",
    }
    estimate = ["disco", "stage", "estimate", *(["--only", only] if only else [])]
    seen: set[str] = set()
    log.parent.mkdir(parents=True, exist_ok=True)
    with (
        log.open("a", encoding="utf-8", buffering=1) as file,
        (_bar if sys.stdout.isatty() else _lines)(progress) as show,
        subprocess.Popen(estimate, env=env, stdout=subprocess.DEVNULL, stderr=file) as timing,
    ):

        def on_line(line: str) -> None:
            print(line, file=file)
            began = progress.read(line, time.monotonic())
            if progress.trials or line.startswith("A trial has "):
                timing.terminate()  # The trials need the machine.
            if _WORTH_SEEING.search(line) and line not in seen and len(seen) <= _MOST_SEEN:
                seen.add(line)
                print(line if len(seen) <= _MOST_SEEN else "The log has more.", flush=True)
            show(line, began)

        try:
            if not only:
                return follow(DVC_REPRO, Path(), env, on_line)
            status, failures = follow([*DVC_REPRO, f"track@{only}"], Path(), env, on_line)
            report = ["disco", "stage", "report"]
            return (status, failures) if status else follow(report, Path(), env, on_line)
        except KeyboardInterrupt:
            return 130, ["Interrupted."]
        finally:
            timing.terminate()


@contextmanager
def _lines(progress: "Progress") -> Iterator[Callable[[str, bool], None]]:
    """For a file: a line as each search begins, and ever fewer in between."""
    from disco_pipelines.records.estimates import duration

    start = last = time.monotonic()

    def show(_: str, began: bool) -> None:
        nonlocal last
        now = time.monotonic()
        overdue = now - last > max(_QUIET_SECONDS, (now - start) / 10)
        if progress.stage and (overdue or (began and progress.stage.startswith("search"))):
            print(f"After {duration(now - start, 0)}: {progress.describe(now)}", flush=True)
            last = now

    yield show


@contextmanager
def _bar(progress: "Progress") -> Iterator[Callable[[str, bool], None]]:
    """For a terminal: two lines that change, with the stage's last words in the second."""
    from rich.console import Group
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    words = Text(style="dim", no_wrap=True, overflow="ellipsis")

    def draw() -> Group:
        row = Table.grid(padding=(0, 1))
        bar = ProgressBar(progress.stages, progress.done, width=20)
        row.add_row(bar, Text(progress.describe(time.monotonic())))
        return Group(row, words)

    def show(line: str, _: bool) -> None:
        words.plain = line or words.plain

    with Live(get_renderable=draw, refresh_per_second=1, transient=True):
        yield show
