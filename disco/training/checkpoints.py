"""Tensors on disk: final weights, and the checkpoints of a run."""

import logging
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from disco.errors import InputError
from disco.files import atomic, check_format

FORMAT = 1


def save_state(path: Path, state: dict[str, Any]) -> None:
    # Given a path, torch would write the scratch file's random name into the archive.
    with atomic(path) as scratch, scratch.open("wb") as file:
        torch.save({"format": FORMAT, **state}, file)


def load_state(path: Path) -> dict[str, Any]:
    if not _is_whole(path):
        raise InputError(f"{path} is missing or damaged")
    state = torch.load(path, map_location="cpu", weights_only=True)
    check_format(path, state.get("format"), FORMAT)
    return state


def _is_whole(path: Path) -> bool:
    """torch writes a zip with checksums, but does not check them when it loads."""
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except (OSError, zipfile.BadZipFile):
        return False


@dataclass(frozen=True)
class Checkpoints:
    """The last two checkpoints of one run, written at most once in `interval` seconds."""

    folder: Path
    interval: float = 60.0

    def save(self, step: int, state: dict[str, Any]) -> None:
        save_state(self.folder / f"step-{step:010d}.pt", state)
        for old in self._newest_first()[2:]:
            old.unlink(missing_ok=True)

    def latest(self) -> dict[str, Any] | None:
        for path in self._newest_first():
            if _is_whole(path):
                return load_state(path)
            logging.getLogger(__name__).warning("Passing over the damaged checkpoint %s", path)
        return None

    def _newest_first(self) -> list[Path]:
        return sorted(self.folder.glob("step-*.pt"), reverse=True)
