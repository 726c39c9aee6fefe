"""What a cluster's workers get from this machine: the code, and the project's own files."""

import os
import shutil
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from disco_pipelines.definition.imports import is_users, reach, stems
from disco_pipelines.definition.tasks import Task
from disco_pipelines.records.folders import store_root
from disco_pipelines.records.messages import some
from disco_pipelines.records.trials import PRETRAINED

_MOST_BYTES, _MOST_FILES = 400 * 2**20, 10_000
"""Ray refuses a folder of more than 512 MiB."""


def ship(tasks: Collection[Task], scratch: Path) -> dict[str, Any]:
    """Returns Ray's `runtime_env`, in which workers run in a copy of the project's folder."""
    project, copy = Path.cwd(), scratch / "project"
    modules = reach(f"{__package__}.executor", *(r for t in tasks for r in t.code_roots())).modules
    places = {name: _place(name) for name in {module.partition(".")[0] for module in modules}}
    inside = [p for name, p in places.items() if is_users(name) and p.is_relative_to(project)]
    apart = sorted(set(places.values()) - set(inside))
    skipped = {*apart, project / "results", project / "mlruns", project / "mlflow.db"}
    skipped |= {Path(str(store_root()))} - {project}
    for source in (each for task in tasks for each in task.experiment.sources(task.settings.data)):
        skipped |= {path for path in (source.file, source.folder) if path and path != project}
    for folder in (path.parent for path in project.glob("data/*/*/dataset.json")):
        is_used = any(task.data == folder.resolve() for task in tasks)
        skipped |= {*folder.glob("*.h5"), folder / PRETRAINED} if is_used else {folder}
    copy.mkdir()
    for path in _files_to_send(project, skipped, inside):
        (target := copy / path.relative_to(project)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, target)
    import_roots = sorted({str(path.parent.relative_to(project)) for path in inside} | {"."})
    return {
        "working_dir": str(copy),
        "py_modules": list(map(str, apart)),
        "env_vars": {"PYTHONPATH": os.pathsep.join(import_roots)},
    }


def _place(package: str) -> Path:
    stem = Path(stems(package)[0]).absolute()
    return stem if stem.is_dir() else stem.with_suffix(".py")


def _files_to_send(project: Path, skipped: set[Path], code: list[Path]) -> Iterator[Path]:
    """Each file or folder at the top goes whole, the smallest first. All the code goes."""
    entries = {top: list(islice(_walk(top, skipped), _MOST_FILES + 1)) for top in project.iterdir()}
    sizes = {top: sum(path.stat().st_size for path in paths) for top, paths in entries.items()}
    room, left_out = _MOST_BYTES, []
    for top in sorted(entries, key=sizes.__getitem__):
        if sizes[top] <= room and len(entries[top]) <= _MOST_FILES:
            room -= sizes[top]
            yield from entries[top]
        else:
            left_out.append(top.name)
            within = (path for place in code if place.is_relative_to(top) for path in _walk(place))
            yield from (path for path in within if path.suffix == ".py")
    if left_out:
        print(f"Too large to send to the workers, whose trials cannot read it: {some(left_out)}")


def _walk(path: Path, skipped: Collection[Path] = ()) -> Iterator[Path]:
    """Its files, without hidden ones and environments."""
    if path in skipped or path.name.startswith((".", "__pycache__")):
        return
    if path.is_file():
        yield path
    elif path.is_dir() and not (path / "pyvenv.cfg").exists():
        for inner in path.iterdir():
            yield from _walk(inner, skipped)
