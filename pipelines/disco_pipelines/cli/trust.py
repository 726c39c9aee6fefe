"""What a command may take from the current folder, which a stranger may have sent."""

import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import chdir, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any, TextIO

from disco.errors import InputError

RUN_THE_PROJECT = {"reproduce", "stage", "plan", "train", "retrain", "job", "pull", "pack"}
"""The commands that import the project's modules. No other does, unless it is given `--trust`."""
READ_RECORDS = {"audit", "compare", "show", "status"}
"""The commands that print what is stored."""

_NUMBA_SETTINGS = Path(".numba_config.yaml")
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def trust(folder: Path) -> None:
    """Lets Python import the modules beside a project's `params.yaml`, after all installed ones."""
    if (folder / "params.yaml").exists():
        sys.path.append(str(folder.absolute()))


def distrust() -> None:
    """Keeps libraries from loading files of the current folder by themselves. Call it first.

    On import, torch's CUDA libraries look there for `libcuda.so.1`, and Matplotlib for settings,
    which older versions evaluate. Numba reads its own again whenever it compiles.
    """
    if _NUMBA_SETTINGS.exists():
        raise InputError(
            f"{_NUMBA_SETTINGS} in this folder could make Numba run code. If it is not yours, "
            "delete it. If it is, move its settings into Numba's environment variables."
        )
    with tempfile.TemporaryDirectory() as empty, chdir(empty):
        import matplotlib  # noqa: F401
        import torch  # noqa: F401


def plain(text: str) -> str:
    """Escapes control characters, with which stored text could hide or rewrite other lines."""
    return _UNPRINTABLE.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


@contextmanager
def plain_output() -> Iterator[None]:
    """Applies `plain` to all that is printed within the block."""
    output: Any = _EscapingStream(sys.stdout)
    with redirect_stdout(output):
        yield


class _EscapingStream:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        return self._stream.write(plain(text))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
