"""What a piece of work has read besides its settings and data, and whether that has changed.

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
from disco_pipelines.definition import libraries, watch
from disco_pipelines.definition.identity import Computation, hash_computation
from disco_pipelines.definition.imports import find_source, hash_module, is_users, name_of
from disco_pipelines.records.hashes import digest, hash_file
from disco_pipelines.records.messages import some
from disco_pipelines.records.trials import Reads, States

_CHANGED_SINCE = "changed since it was read"


def files_read(code: Computation) -> States:
    """All that this code has read in this process, but for the libraries that it imports."""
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
                        pending.append(loaded := hash_computation(name_of(read.name)))
                        found |= libraries_used(loaded)
                    if not unchanged:
                        found[key] = _CHANGED_SINCE
                    elif key not in found:
                        found[key] = "read" if read.kind == "unknown" else state(key)
    return found


def libraries_used(code: Computation) -> States:
    """Without torch, which is part of a trial's id."""
    names = code.libraries.distributions() - {"torch"}
    return {f"library {name}": libraries.version(name) for name in sorted(names)}


def states_of(code: Computation) -> States:
    return libraries_used(code) | files_read(code)


def state(key: str) -> str | None:
    """The present hash or version of something that was read, or None if it is missing."""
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
                return hash_computation(name_of(str(path))).sha256
            case "module":
                return hash_module(name)
            case "library":
                return libraries.version(name)
            case "variable" if (value := watch.variable(name)) is not None:
                return _slow_hash(name, value)
    return None


def changes(states: States) -> States:
    """The present state of each that differs. What is `unknown` always does."""
    present = {key: state(key) for key in states}
    return {key: now for key, now in present.items() if now != states[key]}


def holds(reads: Reads, run: str) -> bool:
    """Whether a stored result may be used. One of this very run may, if it saw the project's files.

    Raises:
        InputError: If it saw other files, since to repeat it might never end.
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
    """The `reads` of a JSON file, if it is there."""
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
        else:
            phrases.append(f"{'' if kind == 'exists' else f'the {kind} '}{name} has changed")
    return some(phrases)


def _is_known(read: watch.Read, module: str, code: Computation) -> bool:
    """Whether the code's own hash covers it. Our experiments read nothing but their sources."""
    if not is_users(module):
        return read.kind in ("import", "unknown", "variable")
    return read.kind == "import" and read.name in code.sources


def _keys(read: watch.Read, module: str) -> list[str]:
    if read.kind == "library":
        names = libraries.with_requirements(libraries.distributions([read.name]))
        return [f"library {name}" for name in sorted(names - {"torch"})]
    if read.kind == "unknown":
        return [f"unknown {read.name} has read for {module}"]
    if read.kind == "variable":
        return [f"variable {read.name}"]
    kind = "code" if read.kind == "import" else read.kind
    return [f"{kind} {name}" for name in _portable(read, module.partition(".")[0])]


def _portable(read: watch.Read, package: str) -> list[str]:
    """Names that hold in a copy of the project, and on other machines."""
    path, project = Path(read.name), Path.cwd()
    relative = Path(os.path.relpath(path)).as_posix()
    if read.is_relative or path.is_relative_to(project):
        return [relative]
    folder = Path(getattr(sys.modules.get(package), "__file__", None) or "missing/.").parent
    if folder.anchor and path.is_relative_to(folder):
        return [f"<{package}>/{path.relative_to(folder).as_posix()}"]
    # The code may have found it from its own place, or may name it in full.
    around = next((each for each in project.parents if (each / ".git").exists()), project.parent)
    is_near = around.name and path.is_relative_to(around)
    is_cache = is_near and path.relative_to(around).as_posix().startswith(".")
    return [str(path), relative] if is_near and not is_cache else [str(path)]


def _locate(name: str) -> Path:
    package, found, inside = name.removeprefix("<").partition(">/")
    source = find_source(package) if found else None
    return source.parent / inside if source else Path(name)


@lru_cache(maxsize=2**16)
def _hash_once(path: Path, _stamp: watch.Stamp) -> str:
    return hash_file(path)


@lru_cache(maxsize=256)
def _slow_hash(name: str, value: str) -> str:
    """Records get shared, and a variable may hold a password."""
    return hashlib.pbkdf2_hmac("sha256", os.fsencode(value), os.fsencode(name), 200_000).hex()
