"""A job: a piece of an experiment's work, and how a process carries it out."""

import ctypes
import io
import re
import secrets
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, redirect_stderr, redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Event
from typing import IO, Any, Literal, Protocol

import torch

from disco_pipelines.definition import hooks
from disco_pipelines.definition.tasks import Task
from disco_pipelines.records.storage import Place
from disco_pipelines.search.failures import SweepError, reporting_errors
from disco_pipelines.search.placement import Workers

Kind = Literal["trial", "refit", "scoring", "tables"]
"""The tables are made by the run's own process. The others go to workers."""

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3

hooks.start()  # A worker imports this module and then the user's, as it unpickles its first job.


class Work(Protocol):
    """Something to do. Its result is stored, so that any process can tell whether it is done."""

    @property
    def id(self) -> str: ...

    @property
    def name(self) -> str: ...

    @property
    def kind(self) -> Kind: ...

    def is_done(self) -> bool: ...

    def run(self, device: torch.device, preempted: Event | None = None) -> None: ...


Stream = Iterator[Sequence[Work]]
"""Yields waves of work, each once the last is done. An empty wave waits for earlier streams."""


@dataclass(frozen=True, eq=False)
class Job:
    """Work in the queue. It gets its `workers` as it starts."""

    task: Task
    work: Work
    workers: Workers | None = None

    def __str__(self) -> str:
        return f"{self.task.name}: {self.work.name}"


@dataclass(frozen=True, repr=False)
class Assignment:
    """What is sent to a worker. `logs` is the folder for what it prints."""

    work: Any
    workers: Workers
    logs: Place
    title: str

    def run(self, device: torch.device, preempted: Event) -> None:
        work, workers = self.work, self.workers
        if workers.gpus and workers.per_node:
            work = replace(work, resources=work.resources.shared_by(workers.per_node))
        _keep_freed_memory()
        stem = re.sub(r"[^\w.=-]+", "_", self.title)[:100]
        log = _Log(self.logs / f"{stem}-{secrets.token_hex(3)}.log")
        hook, sys.breakpointhook = sys.breakpointhook, _refuse_breakpoint
        try:
            with closing(log), redirect_stdout(log), redirect_stderr(log), reporting_errors():
                work.run(device, preempted)
        finally:
            sys.breakpointhook = hook


class _Log(io.TextIOBase):
    """A file that is made only if something is written to it."""

    def __init__(self, path: Place) -> None:
        self._path = path
        self._file: IO[bytes] | None = None

    def write(self, text: str) -> int:
        if self.closed:  # A logging handler that an earlier job has made.
            return sys.stderr.write(text)
        if not self._file:
            if isinstance(self._path, Path):
                self._path.parent.mkdir(parents=True, exist_ok=True)
            self._file = self._path.open("wb")
        self._file.write(text.encode(errors="replace"))
        self._file.flush()
        return len(text)

    def flush(self) -> None:
        pass

    def close(self) -> None:
        super().close()
        if self._file:
            self._file.close()


def _refuse_breakpoint(*_: object, **__: object) -> None:
    """The debugger would wait for ever, with its prompt in a log."""
    raise SweepError("breakpoint() works in `disco train`. Take it out for a run.")


def _keep_freed_memory() -> None:
    """Otherwise glibc hands memory back after each step, and steps take half as long again."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_TRIM_THRESHOLD, 2**30)
        mallopt(_M_MMAP_THRESHOLD, 2**30)
