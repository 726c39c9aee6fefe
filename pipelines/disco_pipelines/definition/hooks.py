"""Reports to `watch` what the process reads.

Python's audit events show most of it. The calls that raise none are wrapped.
"""

import importlib.abc
import importlib.util
import os
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, reduce, wraps
from pathlib import Path
from types import ModuleType
from typing import Any
from urllib.parse import unquote, urlsplit

from disco_pipelines.definition import watch

_PLACEMENT = re.compile(
    r"(LOCAL_|NODE_)?(RANK|WORLD_SIZE)|(MASTER|RAY|SLURM|DVC)_\w+|DISCO_(CACHE|DATA|STORE)"
    r"|CUDA_VISIBLE_DEVICES|OMP_NUM_THREADS|HOME|HOSTNAME|PWD|TMPDIR|USER"
)

_ACCESSORS = {
    "getenv",
    "Mapping.get",
    "Mapping.__contains__",
    "_Environ.setdefault",
    "_wrapped.<locals>.call",
}


@cache
def start() -> None:
    """Call it before a project's code is imported."""
    sys.addaudithook(_on_event)
    sys.meta_path.insert(0, _WrapOnImport())
    for name in _WRAPPED.keys() & sys.modules.keys():
        _wrap_in(sys.modules[name])


def _is_called_by_the_project() -> bool:
    """Whether it has called the wrapped function itself, and not through some other."""
    frame = sys._getframe(3)
    while frame.f_back and frame.f_code.co_qualname in _ACCESSORS:
        frame = frame.f_back
    return watch.owner(frame.f_code.co_filename) == "project"


def _on_open(path: object, _mode: object, flags: int) -> None:
    if flags & (os.O_WRONLY | os.O_CREAT):
        watch.note_output(path)
    else:
        watch.note_path("file", path)


def _on_listing(path: object) -> None:
    if not sys._getframe(2).f_code.co_filename.startswith(("<frozen importlib", watch.__file__)):
        watch.note_path("folder", path or ".")


def _on_exec(code: Any) -> None:
    if code.co_name == "<module>" and code.co_filename.endswith(".py"):
        watch.note_module(code.co_filename)


def _on_module(name: str) -> None:
    if source := getattr(sys.modules.get(name), "__file__", None):
        if watch.owner(source) == "library":
            watch.note("library", name.partition(".")[0], direct=True)
        else:
            watch.note_path("file", source)


def _on_database(address: Any) -> None:
    name = os.fsdecode(address)
    watch.note_path("file", unquote(urlsplit(name).path) if name.startswith("file:") else name)


def _on_setting(name: bytes, value: bytes) -> None:
    if watch.reader(direct=True):
        watch.own_settings[os.fsdecode(name)] = os.fsdecode(value)


def _sets_default(_: object, name: str, value: str) -> None:
    """A worker has inherited the value that this call gave the variable in the run's process."""
    if _is_called_by_the_project():
        watch.own_settings[name] = value


def _on_process(*_: object) -> None:
    watch.note("unknown", "another process", direct=True)


_EVENTS: dict[str, Callable[..., None]] = {
    "open": _on_open,
    "exec": _on_exec,
    "os.listdir": _on_listing,
    "os.scandir": _on_listing,
    "os.mkdir": lambda path, *_: watch.note_output(path, is_folder=True),
    "os.putenv": _on_setting,
    "os.rename": lambda _, target, *__: watch.note_output(target),
    "import": lambda _, extension, *__: watch.note_path("file", extension),
    "ctypes.dlopen": lambda path: watch.note_path("file", path, direct=True),
    "sqlite3.connect": _on_database,
    "pickle.find_class": lambda module, _: _on_module(module),
    "socket.connect": lambda *_: watch.note("unknown", "a server", direct=True),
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
            if isinstance(path, str | os.PathLike) and watch.stamp_of(os.fspath(path)):
                watch.note_path("tree" if Path(path).is_dir() else "file", path)


def _opens_hdf5(_: object, name: object = None, mode: str = "r", *__: Any, **___: Any) -> None:
    if mode in ("w", "w-", "x"):
        watch.note_output(name)
    else:
        watch.note_path("file", name)


def _looks_for(path: object = None, *_: Any, **__: Any) -> None:
    if _is_called_by_the_project():
        watch.note_path("exists", path)


def _reads_variable(_: object, name: str) -> None:
    """Not one that Python reads for itself, nor one that says where the job happens to run."""
    if _is_called_by_the_project() and not _PLACEMENT.fullmatch(str(name)):
        watch.note("variable", name)


def _starts_thread(thread: Any) -> None:
    thread._disco_reader = watch.reader(direct=False)


_WRAPPED: dict[str, dict[str, Callable[..., None]]] = {
    os.path.__name__: dict.fromkeys(("exists", "isfile", "isdir"), _looks_for),
    "pathlib": dict.fromkeys(("Path.exists", "Path.is_file", "Path.is_dir"), _looks_for),
    "os": {"_Environ.__getitem__": _reads_variable, "_Environ.setdefault": _sets_default},
    "importlib": {"import_module": lambda name, package=None: _on_import_by_name(name, package)},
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


def _on_import_by_name(name: str, package: str | None) -> None:
    """A module that is not loaded yet has its own event, unless it is a library's."""
    name = importlib.util.resolve_name(name, package)
    if name in sys.modules:
        _on_module(name)
    else:
        watch.note("library", name.partition(".")[0], direct=True)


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
