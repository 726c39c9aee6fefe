"""Runs `dvc repro`, and notes from its output which stages failed and why."""

import re
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from subprocess import PIPE, STDOUT

DVC_REPRO = (sys.executable, "-m", "dvc", "repro")

_FAILED = re.compile(r"(?:WARNING|ERROR): .*failed to run: disco stage (.*), (exited with .*)")
_LAST_LINES = 8


def follow(
    command: Sequence[str], folder: Path, env: Mapping[str, str], on_line: Callable[[str], object]
) -> tuple[int, list[str]]:
    """Returns the command's exit status, and for each failure a text with its last words."""
    failures = []
    said: deque[str] = deque(maxlen=_LAST_LINES)

    def note(what: str) -> None:
        failures.append("\n  ".join([f"FAILED: {what}", *said]))

    with subprocess.Popen(
        command, cwd=folder, env=env, stdout=PIPE, stderr=STDOUT, text=True, errors="replace"
    ) as process:
        for line in map(str.rstrip, process.stdout or ()):
            on_line(line)
            if failed := _FAILED.match(line):
                note(f"{failed[1].replace(' ', '@')}, which {failed[2]}")
            if failed or line.startswith(("> ", "Error: ")):
                said.clear()
            if line and not (failed or line.startswith("> ")):
                said.append(line)
    if process.returncode and not failures:
        note("DVC itself" if "dvc" in command else " ".join(command))
    return process.returncode, failures
