"""Notes what a project's code reads as it runs, and which line of that code read it.

Python's audit events show most reads (`_EVENTS`), and the calls that raise none are wrapped
(`_WRAPPED`). The notes last as long as the process, as do the modules and caches that hold what
was read.
"""

import dis
import importlib.abc
import importlib.util
import os
import re
import sys
import sysconfig
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, lru_cache, reduce, wraps
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any, Literal, NamedTuple
from urllib.parse import unquote, urlsplit

from disco import errors
from disco_pipelines.reuse.imports import is_installed

Kind = Literal[
    "file", "folder", "tree", "exists", "import", "code", "library", "variable", "unknown"
]
"""Of a `folder` the names were read, and of a `tree` the files. `import` is a module that an import
statement has loaded, and `code` one that anything else has. `unknown` is another process or a
server, which may read anything.
"""
Stamp = tuple[int, int, int] | None
"""A file's inode, size and time of change, or None if it is missing."""


class Read(NamedTuple):
    """One thing that a line has read. `is_relative` if it gave a path from the current folder."""

    kind: Kind
    name: str
    line: int
    is_relative: bool = False


_PIPELINE, _LIBRARY = Path(__file__).parents[1], Path(errors.__file__).parent
_EXPERIMENTS = "DISCO_EXPERIMENT_CODE"
"""The variable that tells workers which installed packages hold experiments."""
_READ_FOR_THEMSELVES = re.compile(
    r"(linecache|inspect|traceback|warnings|logging|tempfile|platform|importlib\.metadata"
    r"|torch\._dynamo|torch\._inductor|triton|numba|matplotlib\.(font_|tex)manager)(\.|$)"
)
"""Modules that read their own caches, or source code for messages."""
_ON_BEHALF = re.compile(r"(requests|urllib3|httpx|httpcore|joblib|torch\.utils\.data)(\.|$)")
"""Libraries that connect or start processes only because their caller asks them to."""
_NO_INPUT = re.compile(
    r"^/(proc|sys|dev)/|/(__pycache__|\.aws)/|/\.netrc$|/(huggingface|hf[^/]*)/(stored_)?tokens?$"
)
"""The system's files, compiled modules, and credentials."""
_PLACEMENT = re.compile(
    r"(LOCAL_|NODE_)?(RANK|WORLD_SIZE)|(MASTER|RAY|SLURM|DVC)_\w+|DISCO_(CACHE|DATA|STORE)"
    r"|CUDA_VISIBLE_DEVICES|OMP_NUM_THREADS|HOME|HOSTNAME|PWD|TMPDIR|USER"
)
"""Variables that only say where a job runs."""
_ACCESSORS = re.compile(
    r"getenv|Mapping\.(get|__contains__)|_Environ\.setdefault|_wrapped\.<locals>\.call"
)
"""Functions that only pass a project's call on to a wrapped one."""

_reads: dict[str, dict[Read, object]] = {}
_loaded: dict[str, Stamp] = {}
_ignored: list[set[str]] = []
own_variables: dict[str, str] = {}
"""The environment variables that the project's code has set itself."""


@cache
def start() -> None:
    """Starts to watch this process. Call it before a project's code is imported."""
    sys.addaudithook(_on_event)
    sys.meta_path.insert(0, _WrapOnImport())
    for name in _WRAPPED.keys() & sys.modules.keys():
        _wrap_in(sys.modules[name])


def reads_of(source: str) -> dict[Read, bool]:
    """Returns what the code in this file has read, and whether each is still as it was then."""
    reads = {read: was == _snapshot(read) for read, was in _reads.get(source, {}).copy().items()}
    if reads and source in _loaded and _loaded[source] != stamp_of(source):  # Lines have moved.
        reads = {read._replace(line=0): unchanged for read, unchanged in reads.items()}
    return reads


def variable(name: str) -> str | None:
    """Returns an environment variable, or None if the project's code has set it to that itself."""
    value = os.environ.get(name)
    return None if value == own_variables.get(name) else value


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
    """Within the block, ignores these paths, which the caller hashes, and what the block writes."""
    names = {name for path in paths for name in (_absolute(str(path)), os.path.realpath(str(path)))}
    _ignored.append(names)
    try:
        yield
    finally:
        _ignored.remove(names)


def count_as_project(paths: Iterable[str]) -> None:
    """Watches the code in these paths too, for an experiment that is installed like a library."""
    if installed := list(filter(is_installed, paths)):
        known = os.getenv(_EXPERIMENTS, "").split(os.pathsep)
        os.environ[_EXPERIMENTS] = os.pathsep.join(dict.fromkeys([*known, *installed]))
        _owner.cache_clear()


@lru_cache(maxsize=2**14)
def _owner(source: str) -> Literal["python", "library", "pipeline", "project"]:
    """Says whose code a file is. Our experiments count as a project, and `disco` as a library."""
    path = Path(source)
    if path.is_relative_to(_PIPELINE):
        return "project" if path.is_relative_to(_PIPELINE / "experiments") else "pipeline"
    if any(map(path.is_relative_to, filter(None, os.getenv(_EXPERIMENTS, "").split(os.pathsep)))):
        return "project"
    if is_installed(source) or path.is_relative_to(_LIBRARY):
        return "library"
    is_pythons = source.startswith("<") or path.is_relative_to(sysconfig.get_path("stdlib"))
    return "python" if is_pythons else "project"


def _reader(*, direct: bool) -> tuple[str, int, bool] | None:
    """Returns the file and line of the project's innermost call, and whether that is an import.

    With `direct`, no library may lie in between. It returns None for what the pipeline reads for
    itself, and for what a library reads as it loads.
    """
    frame: FrameType | None = sys._getframe(1)
    while frame:
        code, module = frame.f_code, str(frame.f_globals.get("__name__"))
        whose = "python" if module == __name__ else _owner(code.co_filename)
        if whose == "project" and not module.startswith("torch._inductor"):  # It writes modules.
            imports = code.co_code[frame.f_lasti] == dis.opmap["IMPORT_NAME"]
            return _absolute(code.co_filename), frame.f_lineno, imports
        is_loading = code.co_name == "<module>" and code.co_filename != "<string>"
        if whose == "pipeline" or is_loading or _READ_FOR_THEMSELVES.match(module):
            return None
        if direct and whose == "library" and not _ON_BEHALF.match(module):
            return None
        frame = frame.f_back
    return getattr(threading.current_thread(), "_disco_reader", None)


def _snapshot(read: Read) -> object:
    """Returns enough of its state to tell whether it changes while this process runs."""
    match read.kind:
        case "file" | "code" | "import":
            return stamp_of(read.name)
        case "exists":
            return stamp_of(read.name) is not None
        case "folder":
            with suppress(OSError):
                return names_in(read.name)
    return None


def _note(kind: Kind, name: str, *, direct: bool = False, is_relative: bool = False) -> None:
    if found := _reader(direct=direct):
        source, line, imports = found
        if imports and kind == "code":
            kind = "import"
        elif imports and not name.endswith((".so", ".pyd")):  # Python looks for the module.
            return
        reads = _reads.setdefault(source, {})
        if (read := Read(kind, name, line, is_relative)) not in reads:
            reads[read] = _snapshot(read)


def _note_path(kind: Kind, path: object, *, direct: bool = False) -> None:
    if not isinstance(path, str | bytes | os.PathLike):
        return
    name = _absolute(path)
    if kind == "file" and name.endswith(".py"):
        kind = "code"
    if _NO_INPUT.search(name) or _owner(name) == "library":
        return
    if kind == "code" and _owner(name) != "project":
        return
    within = {name, *map(str, Path(name).parents)} if _ignored else set()
    if not any(within & names for names in _ignored):
        _note(kind, name, direct=direct, is_relative=not os.path.isabs(path))  # noqa: PTH117


def _note_output(path: object, *, is_folder: bool = False) -> None:
    """Forgets that the code has read a path which it now writes, since that is no input."""
    if isinstance(path, str | bytes | os.PathLike) and (found := _reader(direct=False)):
        name, reads = _absolute(path), _reads.get(found[0], {})
        for read in [read for read in list(reads) if read.name == name]:
            reads.pop(read, None)
        if _ignored and not is_folder:
            _ignored[-1].add(name)


def _note_module(path: str) -> None:
    """Notes that a module's code is about to run."""
    source = _absolute(path)
    if _loaded.get(source) != (stamp := stamp_of(source)) or not _reader(direct=False):
        _reads.pop(source, None)  # It starts anew, and keeps nothing that it had read.
    _loaded[source] = stamp
    _note_path("code", source)


def _absolute(path: Any) -> str:
    return os.path.abspath(os.fsdecode(path))  # noqa: PTH100


def _is_called_by_the_project() -> bool:
    """Whether the project's code has called the wrapped function itself, and not a library."""
    frame = sys._getframe(3)
    while frame.f_back and _ACCESSORS.fullmatch(frame.f_code.co_qualname):
        frame = frame.f_back
    return _owner(frame.f_code.co_filename) == "project"


def _on_open(path: object, _mode: object, flags: int) -> None:
    if flags & (os.O_WRONLY | os.O_CREAT):
        _note_output(path)
    else:
        _note_path("file", path)


def _on_listing(path: object) -> None:
    if not sys._getframe(2).f_code.co_filename.startswith(("<frozen importlib", __file__)):
        _note_path("folder", path or ".")


def _on_exec(code: Any) -> None:
    if code.co_name == "<module>" and code.co_filename.endswith(".py"):
        _note_module(code.co_filename)


def _on_module(name: str) -> None:
    if source := getattr(sys.modules.get(name), "__file__", None):
        if _owner(source) == "library":
            _note("library", name.partition(".")[0], direct=True)
        else:
            _note_path("file", source)


def _on_database(address: Any) -> None:
    name = os.fsdecode(address)
    _note_path("file", unquote(urlsplit(name).path) if name.startswith("file:") else name)


def _on_putenv(name: bytes, value: bytes) -> None:
    if _reader(direct=True):
        own_variables[os.fsdecode(name)] = os.fsdecode(value)


def _sets_default(_: object, name: str, value: str) -> None:
    """Notes a `setdefault`, which sets nothing on a worker that has inherited the value."""
    if _is_called_by_the_project():
        own_variables[name] = value


def _on_process(*_: object) -> None:
    _note("unknown", "another process", direct=True)


_EVENTS: dict[str, Callable[..., None]] = {
    "open": _on_open,
    "exec": _on_exec,
    "os.listdir": _on_listing,
    "os.scandir": _on_listing,
    "os.mkdir": lambda path, *_: _note_output(path, is_folder=True),
    "os.putenv": _on_putenv,
    "os.rename": lambda _, target, *__: _note_output(target),
    "import": lambda _, extension, *__: _note_path("file", extension),
    "ctypes.dlopen": lambda path: _note_path("file", path, direct=True),
    "sqlite3.connect": _on_database,
    "pickle.find_class": lambda module, _: _on_module(module),
    "socket.connect": lambda *_: _note("unknown", "a server", direct=True),
    "subprocess.Popen": _on_process,
    "os.system": _on_process,
}


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if _EVENTS and (handle := _EVENTS.get(event)):  # At exit, Python sets the globals to None.
        with suppress(OSError):  # The current folder has been deleted.
            handle(*arguments)


def _reads_path(*arguments: Any, **named: Any) -> None:
    for given in [*arguments, *named.values()][:2]:
        for path in given if isinstance(given, list) else [given]:
            if isinstance(path, str | os.PathLike) and stamp_of(os.fspath(path)):
                _note_path("tree" if Path(path).is_dir() else "file", path)


def _opens_hdf5(_: object, name: object = None, mode: str = "r", *__: Any, **___: Any) -> None:
    if mode in ("w", "w-", "x"):
        _note_output(name)
    else:
        _note_path("file", name)


def _looks_for(path: object = None, *_: Any, **__: Any) -> None:
    if _is_called_by_the_project():
        _note_path("exists", path)


def _reads_variable(_: object, name: str) -> None:
    if _is_called_by_the_project() and not _PLACEMENT.fullmatch(str(name)):
        _note("variable", name)


def _starts_thread(thread: Any) -> None:
    """Credits what a thread reads to the line that started it."""
    thread._disco_reader = _reader(direct=False)


def _on_import_by_name(name: str, package: str | None = None) -> None:
    """Notes an `import_module`. A project's module that is not loaded yet raises its own event."""
    name = importlib.util.resolve_name(name, package)
    if name in sys.modules:
        _on_module(name)
    else:
        _note("library", name.partition(".")[0], direct=True)


_WRAPPED: dict[str, dict[str, Callable[..., None]]] = {
    os.path.__name__: dict.fromkeys(("exists", "isfile", "isdir"), _looks_for),
    "pathlib": dict.fromkeys(("Path.exists", "Path.is_file", "Path.is_dir"), _looks_for),
    "os": {"_Environ.__getitem__": _reads_variable, "_Environ.setdefault": _sets_default},
    "importlib": {"import_module": _on_import_by_name},
    "threading": {"Thread.start": _starts_thread},
    "multiprocessing.process": {"BaseProcess.start": _on_process},
    "h5py": {"File.__init__": _opens_hdf5},
    "safetensors": {"safe_open": _reads_path},
    "safetensors.torch": {"safe_open": _reads_path},
    "safetensors.numpy": {"safe_open": _reads_path},
    "cv2": dict.fromkeys(("imread", "imreadmulti"), _reads_path),
    "torch.jit": {"load": _reads_path},
    "pyarrow.parquet": dict.fromkeys(("read_table", "ParquetFile.__init__"), _reads_path),
    "pyarrow.dataset": {"dataset": _reads_path},
    "pyarrow.csv": {"read_csv": _reads_path},
    "pyarrow.feather": dict.fromkeys(("read_table", "read_feather"), _reads_path),
}
"""For each module, the functions that no audit event shows, and what to note before each call."""


def _wrap_in(module: ModuleType) -> None:
    for dotted, before in _WRAPPED[module.__name__].items():
        *parents, name = dotted.split(".")
        holder = reduce(getattr, parents, module)
        setattr(holder, name, _wrapped(getattr(holder, name), before))


def _wrapped(function: Callable[..., Any], before: Callable[..., None]) -> Callable[..., Any]:
    @wraps(function, updated=())
    def call(*arguments: Any, **named: Any) -> Any:
        with suppress(OSError, ValueError):  # The function itself says what is wrong.
            before(*arguments, **named)
        return function(*arguments, **named)

    return call


class _WrapOnImport(importlib.abc.MetaPathFinder):
    """Wraps the functions of a module in `_WRAPPED` as soon as it is imported."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> Any:
        spec: Any = name in _WRAPPED and importlib.machinery.PathFinder.find_spec(name, path)
        if not spec:
            return None
        load = spec.loader.exec_module

        def load_and_wrap(module: ModuleType) -> None:
            load(module)
            _wrap_in(module)

        spec.loader.exec_module = load_and_wrap
        return spec
