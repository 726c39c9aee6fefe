"""What a piece of work ran on."""

import platform
import re
import resource
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import torch

from disco_pipelines.engine.code import reach
from disco_pipelines.engine.records import Machine


def describe_machine(device: torch.device, *code: Callable[..., object]) -> Machine:
    """With the versions of the libraries that `code` can reach, as far as they are loaded."""
    found = {name: getattr(sys.modules.get(name), "__version__", "") for name in _libraries(code)}
    return Machine(
        device=torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
        processor=_processor(),
        system=platform.platform(),
        libraries={"python": platform.python_version()}
        | {name: str(version) for name, version in found.items() if version},
    )


def forget_peaks(device: torch.device) -> None:
    """A worker's process outlives its trials. Only Linux can reset the peak of its own memory."""
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)


def peak_bytes(device: torch.device) -> dict[str, int]:
    unit = 1 if sys.platform == "darwin" else 1024
    peaks = {"host": unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss}
    if device.type == "cuda":
        peaks["device"] = torch.cuda.max_memory_allocated(device)
    return peaks


@cache
def _libraries(code: tuple[Callable[..., object], ...]) -> list[str]:
    return sorted(reach(*code).libraries)


@cache
def _processor() -> str:
    with suppress(OSError):
        if found := re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.M):
            return found[1]
    return platform.processor() or platform.machine()
