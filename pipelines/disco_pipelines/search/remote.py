"""Work that reads and writes files, on a node that shares nothing with the head but the store."""

import socket
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from threading import Event

import torch

from disco_pipelines.records.documents import Document
from disco_pipelines.records.resources import Resources
from disco_pipelines.records.results import files_in
from disco_pipelines.records.storage import Place, copy
from disco_pipelines.records.store import Store
from disco_pipelines.records.trials import Machine
from disco_pipelines.search.node_data import fetch_once

Compute = Callable[[Mapping[str, Path], Path, torch.device], Machine]
"""Given its input files by name, a folder to write into and a device, it says what it ran on."""


class Receipt(Document):
    """Written last, and so vouches for the `files`."""

    files: list[str]
    host: str
    machine: Machine


@dataclass(frozen=True, eq=False, repr=False)
class RemoteWork:
    """A `Compute` that a cluster's queue can hand out.

    Attributes:
        id: Unique among all that share the store.
        inputs: For each file's name, what `share_file` returned.
    """

    id: str
    compute: Compute
    inputs: Mapping[str, tuple[str, str]]
    store: Store
    resources: Resources

    def is_done(self) -> bool:
        return Receipt.find(self._place("receipt")) is not None

    def last_checkpoint(self) -> str:
        return ""

    def run(self, device: torch.device, preempted: Event | None = None) -> None:
        torch.set_num_threads(max(1, int(self.resources.cpus_per_worker)))
        with tempfile.TemporaryDirectory(prefix="disco-") as scratch:
            paths, out = (
                {name: Path(scratch, "in", name) for name in self.inputs},
                Path(scratch, "out"),
            )
            for name, path in paths.items():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.symlink_to(fetch_once(self.store, *self.inputs[name]))
            machine, written = self.compute(paths, out, device), files_in(out)
            for number, path in enumerate(written):
                copy(path, self._place(number))
        names = [path.relative_to(out).as_posix() for path in written]
        Receipt(files=names, host=socket.gethostname(), machine=machine).write(
            self._place("receipt")
        )

    def collect(self, folder: Path) -> Receipt:
        """Copies what it wrote from the store into a folder."""
        receipt = Receipt.read(self._place("receipt"))
        for number, name in enumerate(receipt.files):
            copy(self._place(number), folder / name)
        return receipt

    def tidy(self) -> None:
        for path in (self.store.root / "outbox").glob(f"{self.id}.*"):
            path.unlink(missing_ok=True)

    def _place(self, part: int | str) -> Place:
        return self.store.root / "outbox" / f"{self.id}.{part}"
