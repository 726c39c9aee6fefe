"""Timing our way and a peer's in turn. Memory is Linux's count of the peak, or a GPU's."""

import ctypes
import re
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch


@dataclass(frozen=True)
class Pair:
    """Two ways to do the same work.

    Attributes:
        target: How many times as fast as the peer ours should be.
        check: Given both results, it raises unless they agree.
        repeats: With none, the calls that check are timed, and memory is not measured.
        items: How many frames one call handles, if a rate is of interest.
    """

    peer_name: str
    target: float
    ours: Callable[[], Any]
    peer: Callable[[], Any]
    check: Callable[[Any, Any], None]
    repeats: int = 7
    items: int = 0


HEADING = f"{'Work':<22}{'Ours':>18}{'Peer':>18}{'Speed-up':>10}{'Target':>8}  Peer"


def compare(title: str, pair: Pair) -> float:
    """Prints a line, and returns our median seconds. The first calls, which check, also warm up."""
    results: list[Any] = []
    first = [seconds(lambda work=work: results.append(work())) for work in (pair.ours, pair.peer)]
    pair.check(*results)
    turns = [[seconds(pair.ours), seconds(pair.peer)] for _ in range(pair.repeats)] or [first]
    ratio = statistics.median(theirs / ours for ours, theirs in turns)
    times = [statistics.median(side) for side in zip(*turns, strict=True)]
    sides = (
        _duration(each) + (f" {megabytes(work):5.0f} MB" if pair.repeats else "")
        for each, work in zip(times, (pair.ours, pair.peer), strict=True)
    )
    rate = f"; ours does {pair.items / times[0]:,.0f} frames/s" if pair.items else ""
    missed = " " if ratio >= pair.target else "!"
    print(
        f"{title:<22}{next(sides):>18}{next(sides):>18}{ratio:9.2f}{missed}{pair.target:8.2f}  "
        f"{pair.peer_name}{rate}",
        flush=True,
    )
    return times[0]


def grow(usual: Callable[[], Any], larger: Callable[[], Any]) -> None:
    """Prints how much more the second takes. Each is timed on its own, after a first call."""
    times = [statistics.median([seconds(work) for _ in range(8)][1:]) for work in (usual, larger)]
    small, large = megabytes(usual), megabytes(larger)
    print(
        f"  ten times the size: {times[1] / times[0]:.1f} times the time; "
        f"{large:.0f} MB, against {small:.1f}",
        flush=True,
    )


def seconds(work: Callable[[], Any]) -> float:
    _wait()
    began = time.perf_counter()
    work()
    _wait()
    return time.perf_counter() - began


def megabytes(work: Callable[[], Any]) -> float:
    """Beyond what this process held before."""
    if torch.cuda.is_initialized():
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return (torch.cuda.max_memory_allocated() - before) / 2**20
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = _status("VmRSS")
    work()
    return (_status("VmHWM") - before) / 1024


def _wait() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def _status(name: str) -> int:
    return int(re.findall(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def _duration(value: float) -> str:
    return f"{value:.3g} s" if value >= 1 else f"{1000 * value:.3g} ms"
