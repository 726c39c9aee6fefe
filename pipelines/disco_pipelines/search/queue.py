"""Hands out trials in order, including those that become known only as others end."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from threading import Event
from typing import Protocol

import torch

from disco_pipelines.records.resources import Resources


class Work(Protocol):
    """What a worker is given: a trial, or a part of an evaluation. It reports to the store."""

    @property
    def id(self) -> str: ...

    @property
    def resources(self) -> Resources: ...

    def is_done(self) -> bool: ...

    def last_checkpoint(self) -> str: ...

    def run(self, device: torch.device, preempted: Event | None = None) -> None: ...


Stream = Iterator[Sequence[Work]]
"""Yields waves of trials, each once the last is done. An empty wave waits for earlier streams."""


@dataclass
class _Lane:
    stream: Stream
    wave: Sequence[Work] = ()
    left: list[Work] = field(default_factory=list)


class Queue:
    """Hands out the trials that the store lacks: earlier streams first, no trial twice at once."""

    def __init__(self, streams: Iterable[Stream]) -> None:
        self._lanes = [_Lane(stream) for stream in streams]
        self.running: set[str] = set()
        self._advance()

    @property
    def finished(self) -> bool:
        return not self._lanes

    def take(self) -> Work | None:
        runner = next(filter(None, map(self._next_in, self._lanes)), None)
        if runner:
            self.running.add(runner.id)
        return runner

    def end(self, trial_id: str) -> None:
        self.running.remove(trial_id)
        self._advance()

    def _advance(self) -> None:
        for lane in list(self._lanes):
            while not self._next_in(lane) and self.running.isdisjoint(j.id for j in lane.wave):
                if (wave := next(lane.stream, None)) is None:
                    self._lanes.remove(lane)
                lane.wave, lane.left = wave or (), list(wave or ())
                if not wave:
                    break

    def _next_in(self, lane: _Lane) -> Work | None:
        while runner := next(
            (runner for runner in lane.left if runner.id not in self.running), None
        ):
            if not runner.is_done():
                return runner
            lane.left.remove(runner)
        return None
