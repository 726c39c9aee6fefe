"""Records the hardware, the library versions and the peak memory of a training run."""

import platform
import re
import resource
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import torch

from disco_pipelines.definition.imports import reach
from disco_pipelines.records.trials import Machine


def describe_machine(device: torch.device, *code: Callable[..., object]) -> Machine:
    """Describes this machine, and the versions of the loaded libraries that `code` imports."""
    found = {name: getattr(sys.modules.get(name), "__version__", "") for name in _libraries(code)}
    return Machine(
        device=torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
        processor=_processor(),
        system=platform.platform(),
        libraries={"python": platform.python_version()}
        | {name: str(version) for name, version in found.items() if version},
    )


def forget_peaks(device: torch.device) -> None:
    """Resets the peak memory, since one worker process trains many trials."""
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
