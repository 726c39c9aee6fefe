"""Stored tensors: final weights, and the checkpoints of a run."""

import io
import logging
import threading
import zipfile
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field
from pickle import UnpicklingError
from typing import Any

import torch

from disco.errors import InputError
from disco.files import AnyPath, check_format, write_whole

FORMAT = 1


def encode_state(state: dict[str, Any]) -> bytes:
    buffer = io.BytesIO()
    torch.save({"format": FORMAT, **_on_the_cpu(state)}, buffer)
    return buffer.getvalue()


def _on_the_cpu(value: Any) -> Any:
    """Moves nested tensors to the CPU, so that a plain `torch.load` opens them on any machine."""
    if isinstance(value, dict):
        moved = copy(value)  # A state dict has attributes too.
        moved.update({key: _on_the_cpu(item) for key, item in value.items()})
        return moved
    return value.cpu() if isinstance(value, torch.Tensor) else value


def save_state(path: AnyPath, state: dict[str, Any]) -> None:
    write_whole(path, encode_state(state))


def load_state(path: AnyPath) -> dict[str, Any]:
    if (state := _load_if_whole(path)) is None:
        raise InputError(f"{path} is missing or damaged")
    return state


def _load_if_whole(path: AnyPath) -> dict[str, Any] | None:
    try:
        content = path.read_bytes()
    except FileNotFoundError:  # Storage that is out of reach must not pass for a damaged file.
        return None
    try:
        # torch writes a zip with checksums, but does not check them when it loads.
        zipped = zipfile.ZipFile(io.BytesIO(content))
        # Nor does it compress, so a file that unpacks to more than its size is not its own.
        if sum(member.file_size for member in zipped.infolist()) > len(content) or zipped.testzip():
            return None
    except (zipfile.BadZipFile, ValueError, EOFError, NotImplementedError):
        return None
    try:
        state = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except UnpicklingError as error:
        raise InputError(f"{path} holds Python objects, and only tensors are loaded") from error
    check_format(path, state.get("format") if isinstance(state, dict) else None, FORMAT)
    return state


@dataclass(frozen=True)
class Checkpoints:
    """The last two checkpoints of one run, written at most once in `interval` seconds.

    Attributes:
        preempted: Once this is set on any worker, the run saves its step and ends.
    """

    folder: AnyPath
    interval: float = 60.0
    preempted: threading.Event = field(default_factory=threading.Event)

    def save(self, step: int, state: dict[str, Any]) -> None:
        with suppress(FileNotFoundError):  # Another run of the same trial has tidied the folder.
            save_state(self.folder / f"step-{step:010d}.pt", state)
        for old in (*self.newest_first()[2:], *self.folder.glob(".*.partial")):
            old.unlink(missing_ok=True)

    def latest(self) -> dict[str, Any] | None:
        for path in self.newest_first():
            if state := _load_if_whole(path):
                return state
            logging.getLogger(__name__).warning("Removing the damaged checkpoint %s", path)
            path.unlink(missing_ok=True)  # It would take a whole one's place among the last two.
        return None

    def newest_first(self) -> list[AnyPath]:
        return sorted(self.folder.glob("step-*.pt"), key=lambda path: path.name, reverse=True)
