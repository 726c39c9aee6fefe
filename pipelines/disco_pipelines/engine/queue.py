"""Jobs that become known as others end."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from disco_pipelines.engine.job import Job

Stream = Iterator[Sequence[Job]]
"""Yields waves, and goes on once a wave's jobs are done. An empty one waits for earlier streams."""


@dataclass
class _Lane:
    stream: Stream
    wave: Sequence[Job] = ()
    left: list[Job] = field(default_factory=list)


class Queue:
    """Hands out the jobs that the store lacks: earlier streams first, no trial twice at once."""

    def __init__(self, streams: Iterable[Stream]) -> None:
        self._lanes = [_Lane(stream) for stream in streams]
        self.running: set[str] = set()
        self._advance()

    @property
    def finished(self) -> bool:
        return not self._lanes

    def take(self) -> Job | None:
        job = next(filter(None, map(self._next_in, self._lanes)), None)
        if job:
            self.running.add(job.id)
        return job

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

    def _next_in(self, lane: _Lane) -> Job | None:
        while job := next((job for job in lane.left if job.id not in self.running), None):
            if not job.is_done():
                return job
            lane.left.remove(job)
        return None
