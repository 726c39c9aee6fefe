"""Notes what a project's code reads as it runs, and which line of that code read it.

The notes last as long as the process, as do the modules and caches that hold what was read.
`hooks` reports the reads to this module.
"""

import dis
import os
import re
import sys
import sysconfig
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from types import FrameType
from typing import Any, Literal, NamedTuple

from disco import errors
from disco_pipelines.definition.libraries import is_installed

Kind = Literal[
    "file", "folder", "tree", "exists", "import", "code", "library", "variable", "unknown"
]
"""Of a `folder` the names were read, and of a `tree` the files. `import` is a module that an import
statement has loaded, and `code` one that anything else has. `unknown` is another process or a
server, which may read anything.
"""
Stamp = tuple[int, int, int] | None


class Read(NamedTuple):
    """`is_relative` says that the code gave a path from the current folder."""

    kind: Kind
    name: str
    line: int
    is_relative: bool = False


_PIPELINE, _LIBRARY = Path(__file__).parents[1], Path(errors.__file__).parent
_OWN_MODULES = __name__, f"{__package__}.hooks"
_EXPERIMENTS = "DISCO_EXPERIMENT_CODE"
"""The variable that tells workers which installed packages hold experiments."""
_HOUSEKEEPING = re.compile(
    r"(linecache|inspect|traceback|warnings|logging|tempfile|platform|importlib\.metadata"
    r"|torch\._dynamo|torch\._inductor|triton|numba|matplotlib\.(font_|tex)manager)(\.|$)"
)
"""Modules that read their own caches, or source code for messages."""
_COURIERS = re.compile(r"(requests|urllib3|httpx|httpcore|joblib|torch\.utils\.data)(\.|$)")
"""Libraries that connect or start processes only because their caller asks them to."""
_NO_INPUT = re.compile(
    r"^/(proc|sys|dev)/|/(__pycache__|\.aws)/|/\.netrc$|/(huggingface|hf[^/]*)/(stored_)?tokens?$"
)
"""The system's files, compiled modules, and credentials."""

_reads: dict[str, dict[Read, object]] = {}
_loaded: dict[str, Stamp] = {}
_ignored: list[set[str]] = []
own_settings: dict[str, str] = {}


def reads_of(source: str) -> dict[Read, bool]:
    """What the code in this file has read, and whether each is still as it was then."""
    reads = {read: was == _glance(read) for read, was in _reads.get(source, {}).copy().items()}
    if reads and source in _loaded and _loaded[source] != stamp_of(source):  # Lines have moved.
        reads = {read._replace(line=0): unchanged for read, unchanged in reads.items()}
    return reads


def variable(name: str) -> str | None:
    """Its value, unless the project's code has set it to that itself."""
    value = os.environ.get(name)
    return None if value == own_settings.get(name) else value


def names_in(folder: str) -> list[str]:
    return sorted(name for name in os.listdir(folder) if not name.startswith((".", "__pycache__")))  # noqa: PTH208


def stamp_of(path: str) -> Stamp:
    try:
        stat = os.stat(path)  # noqa: PTH116
    except (OSError, ValueError):
        return None
    return stat.st_ino, stat.st_size, stat.st_mtime_ns


@contextmanager
def ignoring(*paths: object) -> Iterator[None]:
    """Notes nothing within these paths, which the caller hashes, nor what the block writes."""
    names = {name for path in paths for name in (_absolute(str(path)), os.path.realpath(str(path)))}
    _ignored.append(names)
    try:
        yield
    finally:
        _ignored.remove(names)


def count_as_project(paths: Iterable[str]) -> None:
    """An experiment may be installed like a library."""
    if installed := list(filter(is_installed, paths)):
        known = os.getenv(_EXPERIMENTS, "").split(os.pathsep)
        os.environ[_EXPERIMENTS] = os.pathsep.join(dict.fromkeys([*known, *installed]))
        owner.cache_clear()


@lru_cache(maxsize=2**14)
def owner(source: str) -> Literal["python", "library", "pipeline", "project"]:
    """Our experiments count as a project's code, and `disco` as a library."""
    path = Path(source)
    if path.is_relative_to(_PIPELINE):
        return "project" if path.is_relative_to(_PIPELINE / "experiments") else "pipeline"
    if any(map(path.is_relative_to, filter(None, os.getenv(_EXPERIMENTS, "").split(os.pathsep)))):
        return "project"
    if is_installed(source) or path.is_relative_to(_LIBRARY):
        return "library"
    is_pythons = source.startswith("<") or path.is_relative_to(sysconfig.get_path("stdlib"))
    return "python" if is_pythons else "project"


def reader(*, direct: bool) -> tuple[str, int, bool] | None:
    """The innermost line of the project's code on the stack, and whether it is an import statement.

    With `direct`, no library may lie in between. What the pipeline reads for itself has no reader,
    nor has what a library reads as it loads.
    """
    frame: FrameType | None = sys._getframe(1)
    while frame:
        code, module = frame.f_code, str(frame.f_globals.get("__name__"))
        whose = "python" if module.startswith(_OWN_MODULES) else owner(code.co_filename)
        if whose == "project" and not module.startswith("torch._inductor"):  # It writes modules.
            imports = code.co_code[frame.f_lasti] == dis.opmap["IMPORT_NAME"]
            return _absolute(code.co_filename), frame.f_lineno, imports
        is_loading = code.co_name == "<module>" and code.co_filename != "<string>"
        if whose == "pipeline" or is_loading or _HOUSEKEEPING.match(module):
            return None
        if direct and whose == "library" and not _COURIERS.match(module):
            return None
        frame = frame.f_back
    return getattr(threading.current_thread(), "_disco_reader", None)


def _glance(read: Read) -> object:
    """Enough to tell whether it changes while this process runs."""
    match read.kind:
        case "file" | "code" | "import":
            return stamp_of(read.name)
        case "exists":
            return stamp_of(read.name) is not None
        case "folder":
            with suppress(OSError):
                return names_in(read.name)
    return None


def note(kind: Kind, name: str, *, direct: bool = False, is_relative: bool = False) -> None:
    if found := reader(direct=direct):
        source, line, imports = found
        if imports and kind == "code":
            kind = "import"
        elif imports and not name.endswith((".so", ".pyd")):  # Python looks for the module.
            return
        reads = _reads.setdefault(source, {})
        if (read := Read(kind, name, line, is_relative)) not in reads:
            reads[read] = _glance(read)


def note_path(kind: Kind, path: object, *, direct: bool = False) -> None:
    if not isinstance(path, str | bytes | os.PathLike):
        return
    name = _absolute(path)
    if kind == "file" and name.endswith(".py"):
        kind = "code"
    if _NO_INPUT.search(name) or owner(name) == "library":
        return
    if kind == "code" and owner(name) != "project":
        return
    within = {name, *map(str, Path(name).parents)} if _ignored else set()
    if not any(within & names for names in _ignored):
        note(kind, name, direct=direct, is_relative=not os.path.isabs(path))  # noqa: PTH117


def note_output(path: object, *, is_folder: bool = False) -> None:
    if isinstance(path, str | bytes | os.PathLike) and (found := reader(direct=False)):
        name, reads = _absolute(path), _reads.get(found[0], {})
        for read in [read for read in list(reads) if read.name == name]:
            reads.pop(read, None)
        if _ignored and not is_folder:
            _ignored[-1].add(name)


def note_module(path: str) -> None:
    """A module's code is about to run."""
    source = _absolute(path)
    if _loaded.get(source) != (stamp := stamp_of(source)) or not reader(direct=False):
        _reads.pop(source, None)  # It starts anew, and keeps nothing that it had read.
    _loaded[source] = stamp
    note_path("code", source)


def _absolute(path: Any) -> str:
    return os.path.abspath(os.fsdecode(path))  # noqa: PTH100
