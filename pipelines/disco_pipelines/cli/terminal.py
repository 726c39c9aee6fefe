"""Shows a run's events: the gist on the screen, and all of them in a log."""

import sys
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from disco_pipelines.evidence.console import describe_table
from disco_pipelines.execution.events import (
    Ended,
    Event,
    Failed,
    Note,
    Progress,
    Published,
    Started,
)
from disco_pipelines.records.messages import duration
from disco_pipelines.records.results import Results

_MOST_NOTES = 20
_QUIET_SECONDS = 120


class Terminal:
    """Listens to the events. On a terminal it draws a bar, and to a file it prints progress."""

    def __init__(self, progress: Progress, log: Path) -> None:
        self._progress, self._path = progress, log
        # Held here, since a job in this process has its prints sent to a log.
        self._console = Console(file=sys.stdout, soft_wrap=True, markup=False, highlight=False)
        self._began = self._last_shown = time.monotonic()
        self._notes, self._stack = 0, ExitStack()
        self._unchanged: list[str] = []

    def __enter__(self) -> Self:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._log = self._stack.enter_context(self._path.open("a", buffering=1, encoding="utf-8"))
        if self._console.is_terminal:
            bar = Live(
                console=self._console,
                get_renderable=self._draw,
                refresh_per_second=1,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._stack.enter_context(bar)
        return self

    def __exit__(self, *_: object) -> None:
        if self._unchanged:
            self._show(f"Unchanged, as `disco show` prints them: {', '.join(self._unchanged)}.")
        self._stack.close()

    def __call__(self, event: Event) -> None:
        match event:
            case Started(job):
                self._write(f"{job} starts")
            case Ended(job, reused=False):
                self._ended(event)
            case Published(task, changed):
                table = describe_table(Results(task.results))
                if table and changed:
                    self._show(f"\n{table}\n")
                    self._show_progress()
                elif table:
                    self._unchanged.append(task.name)
            case Failed(task, reason):
                self._write(f"{task.name} has failed: {reason}")
                if len(self._progress.status().experiments) > 1:
                    self._show(
                        f"{task.name} has failed, and the others go on. `disco status` says why."
                    )
            case Note(text):
                self._note(text)
        now = time.monotonic()
        if now - self._last_shown > max(_QUIET_SECONDS, (now - self._began) / 10):
            self._show_progress()

    def _ended(self, event: Ended) -> None:
        job, trial = event.job, event.trial
        if not trial:
            self._write(f"{job} is done")
        elif event.error:
            self._note(f"{job}: FAILED, {event.error}")
        elif trial.status == "stopped":
            self._write(f"{job}: stopped early after epoch {len(trial.epochs)}")
        else:
            score = "" if event.loss is None else f", {event.loss:.4g} on validation"
            self._write(f"{job}: {trial.training_seconds:.1f} s{score}")

    def _note(self, text: str) -> None:
        self._notes += 1
        if self._notes <= _MOST_NOTES:
            self._show(text)
            return
        self._write(text)
        if self._notes == _MOST_NOTES + 1:
            self._show(f"There are more such notes in {self._path}")

    def _show_progress(self) -> None:
        self._last_shown, status = time.monotonic(), self._progress.status()
        if not self._console.is_terminal and status.count("running", "waiting"):
            self._show(f"After {duration(self._last_shown - self._began, 0)}: {status.describe()}")

    def _show(self, text: str) -> None:
        self._write(text.strip())
        self._console.print(Text(text))

    def _write(self, text: str) -> None:
        print(f"{time.monotonic() - self._began:8.1f} s  {text}", file=self._log)

    def _draw(self) -> Table:
        status = self._progress.status()
        ended, left = status.count("done", "failed"), status.count("running", "waiting")
        active = [name for name, own in status.experiments.items() if own.state == "running"]
        row = Table.grid(padding=(0, 1))
        text = Text(f"{status.describe()}  {', '.join(active)}", no_wrap=True, overflow="ellipsis")
        row.add_row(ProgressBar(ended + left or 1, ended, width=20), text)
        return row
