"""Hashes what a job has read besides its settings and data, and says whether that has changed.

The result is `States`: a hash or version for each key, such as `file net.json` or `library numpy`.
A file counts for all code that names the function or statement which opened it, whenever it did.
So it makes no difference whether an earlier job had already imported or cached it.
"""

import hashlib
import json
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from disco.errors import InputError
from disco_pipelines.records.documents import digest, hash_file
from disco_pipelines.records.messages import some
from disco_pipelines.records.trials import Reads, States
from disco_pipelines.reuse import imports, watch
from disco_pipelines.reuse.identity import Computation, hash_computation


def files_read(code: Computation) -> States:
    """Returns all that this code has read in this process, but for the libraries it imports."""
    found: States = {}
    pending = [code]
    while pending:
        code = pending.pop()
        for source, module in code.sources.items():
            for read, unchanged in watch.reads_of(source).items():
                if not code.covers(module, read.line) or _is_known(read, module, code):
                    continue
                for key in _keys(read, module):
                    if key not in found and key.startswith("code "):
                        pending.append(loaded := hash_computation(imports.name_of(read.name)))
                        found |= _libraries_used(loaded)
                    if not unchanged:
                        found[key] = "changed since it was read"
                    elif key not in found:
                        found[key] = "read" if read.kind == "unknown" else state(key)
    return found


def _libraries_used(code: Computation) -> States:
    """Returns the versions of its libraries, but for torch's, which is part of a trial's id."""
    names = code.libraries.distributions() - {"torch"}
    return {f"library {name}": imports.library_version(name) for name in sorted(names)}


def states_of(code: Computation) -> States:
    """Returns all that this code has read in this process, and the versions of its libraries."""
    return _libraries_used(code) | files_read(code)


def state(key: str) -> str | None:
    """Returns the present hash or version of something that was read, or None if it is missing."""
    kind, _, name = key.partition(" ")
    with suppress(OSError, SyntaxError, ValueError, ImportError):
        match kind:
            case "file" if (path := _locate(name)).is_file():
                return _hash_once(path.absolute(), watch.stamp_of(str(path)))
            case "folder":
                return digest(watch.names_in(str(_locate(name))))
            case "tree":
                paths = sorted((root := _locate(name)).rglob("*"))
                return digest([(str(p.relative_to(root)), state(f"file {p}")) for p in paths])
            case "exists" if _locate(name).exists():
                return "yes"
            case "code" if (path := _locate(name).absolute()).is_file():
                return hash_computation(imports.name_of(str(path))).sha256
            case "module":
                return imports.hash_module(name)
            case "library":
                return imports.library_version(name)
            case "variable" if (value := watch.variable(name)) is not None:
                return _slow_hash(name, value)
    return None


def changes(states: States) -> States:
    """Returns the present state of each that has changed. What is `unknown` always has."""
    present = {key: state(key) for key in states}
    return {key: now for key, now in present.items() if now != states[key]}


def holds(reads: Reads, run: str) -> bool:
    """Whether a stored result may be used: all that it read is unchanged, or this run made it.

    Raises:
        InputError: If this run made it from other project files. To repeat it might never end.
    """
    changed = changes(reads.states)
    if changed and reads.run == run:
        for key, now in changed.items():
            kind, _, name = key.partition(" ")
            if now and kind in ("file", "code", "exists", "variable") and not Path(name).anchor:
                raise InputError(
                    f"{name} changed during the run, or is not the same on a worker. "
                    "Start the run again."
                )
    return not changed or reads.run == run


def recorded(path: Path) -> States:
    """Returns the `reads` of a JSON file, if it is there."""
    with suppress(OSError, ValueError):
        return json.loads(path.read_bytes()).get("reads", {})
    return {}


def describe(changed: Iterable[str], before: States) -> str:
    """Says what has changed, given the keys and their earlier states."""
    phrases = []
    for key in changed:
        kind, _, name = key.partition(" ")
        if kind == "library":
            phrases.append(f"{name} was {before[key]} and is {state(key) or 'missing'}")
        elif kind == "unknown":
            phrases.append(f"there is no telling what {name}")
        elif kind == "exists":
            phrases.append(f"{name} has changed")
        else:
            phrases.append(f"the {kind} {name} has changed")
    return some(phrases)


def _is_known(read: watch.Read, module: str, code: Computation) -> bool:
    """Whether the code's own hash covers it. Our experiments read nothing but their sources."""
    if not imports.is_users(module):
        return read.kind in ("import", "unknown", "variable")
    return read.kind == "import" and read.name in code.sources


def _keys(read: watch.Read, module: str) -> list[str]:
    if read.kind == "library":
        names = imports.with_requirements(imports.distributions([read.name]))
        return [f"library {name}" for name in sorted(names - {"torch"})]
    if read.kind == "unknown":
        return [f"unknown {read.name} has read for {module}"]
    if read.kind == "variable":
        return [f"variable {read.name}"]
    kind = "code" if read.kind == "import" else read.kind
    return [f"{kind} {name}" for name in _portable(read, module.partition(".")[0])]


def _portable(read: watch.Read, package: str) -> list[str]:
    """Returns names for a path that are also valid in a copy of the project, or on a worker."""
    path, project = Path(read.name), Path.cwd()
    relative = Path(os.path.relpath(path)).as_posix()
    if read.is_relative or path.is_relative_to(project):
        return [relative]
    folder = Path(getattr(sys.modules.get(package), "__file__", None) or "missing/.").parent
    if folder.anchor and path.is_relative_to(folder):
        return [f"<{package}>/{path.relative_to(folder).as_posix()}"]
    # The code may have found it from its own place, or may name it in full.
    around = next((up for up in project.parents if (up / ".git").exists()), project.parent)
    is_near = around.name and path.is_relative_to(around)
    is_cache = is_near and path.relative_to(around).as_posix().startswith(".")
    return [str(path), relative] if is_near and not is_cache else [str(path)]


def _locate(name: str) -> Path:
    package, found, inside = name.removeprefix("<").partition(">/")
    source = imports.find_source(package) if found else None
    return source.parent / inside if source else Path(name)


@lru_cache(maxsize=2**16)
def _hash_once(path: Path, _stamp: watch.Stamp) -> str:
    return hash_file(path)


@lru_cache(maxsize=256)
def _slow_hash(name: str, value: str) -> str:
    """Hashes a variable like a password, since it may hold one and records get shared."""
    return hashlib.pbkdf2_hmac("sha256", os.fsencode(value), os.fsencode(name), 200_000).hex()
