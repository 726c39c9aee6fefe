"""Finds the project modules that code imports, so that DVC reruns a stage when one changes."""

import ast
import importlib.util
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib import metadata
from pathlib import Path

from disco_pipelines.records.hashes import digest

OWN_PACKAGES = {"disco", "disco_pipelines"}
_OTHER_NAMES = {"PIL": "pillow", "ruamel": "ruamel.yaml", "sklearn": "scikit-learn"}
_API = "disco_pipelines.api"

Root = str | Callable[..., object]
"""A function or class, or an import path."""


@dataclass(frozen=True)
class Code:
    """The hash of each project module that is reached, and the libraries that these import."""

    modules: dict[str, str]
    libraries: set[str]

    def versions(self) -> dict[str, str]:
        """The installed version of each library, by the name of its distribution."""
        names = {name for library in self.libraries for name in _distributions(library)}
        return {name: _version(name) for name in sorted(names)}


_scan, _version = cache(metadata.packages_distributions), cache(metadata.version)


def _distributions(library: str) -> list[str]:
    """Most have the library's name. Finding another reads the file lists of all that there are."""
    try:
        _version(name := _OTHER_NAMES.get(library, library))
    except metadata.PackageNotFoundError:
        return _scan().get(library, []) if importlib.util.find_spec(library) else []
    return [name]


def reach(*roots: Root) -> Code:
    """Follow the imports of modules, given by import path or by a function or class in them.

    The roots' packages count as project code, so a user's experiment is covered. A package's
    `__init__` is hashed along with its modules, but followed only if something is taken from it.
    A name that is imported from `api` leads to its own module, and not to the rest of `api`.
    """
    pending = [r.partition(":")[0] if isinstance(r, str) else r.__module__ for r in roots]
    own = OWN_PACKAGES | {name.partition(".")[0] for name in pending}
    followed: set[str] = set()
    modules, libraries = {}, set()
    read, local = cache(_read), cache(is_local)
    while pending:
        name = pending.pop()
        parts = name.split(".")
        if parts[0] not in own and not local(parts[0]):
            libraries.add(parts[0])
        elif name not in followed:
            followed.add(name)
            for module in (".".join(parts[: end + 1]) for end in range(len(parts))):
                if found := read(module):
                    modules[module], imports = found
                    pending += imports if module == name else ()
    return Code(dict(sorted(modules.items())), libraries - set(sys.stdlib_module_names))


def hash_modules(*roots: Root) -> str:
    """Changes with any edit of the reached modules, other than to comments and docstrings."""
    names = [root if isinstance(root, str) else root.__qualname__ for root in roots]
    return digest(names, reach(*roots).modules)


def is_local(package: str) -> bool:
    """Whether it is a user's own module, such as a helper beside an experiment, or a library."""
    if package in sys.stdlib_module_names or not (path := find_source(package)):
        return False
    return not {"site-packages", "dist-packages"} & set(path.parts)


def find_source(module: str) -> Path | None:
    """A module's source file, without importing anything."""
    package, *inside = module.split(".")
    spec = importlib.util.find_spec(package)
    if spec and spec.submodule_search_locations:
        # As text: a run asks thousands of times, and `Path` would take most of that time.
        stems = ["/".join([folder, *inside]) for folder in spec.submodule_search_locations]
        paths = [stem + end for stem in stems for end in ("/__init__.py", ".py")]
    else:
        paths = [spec.origin] if spec and spec.origin and not inside else []
    found = (path for path in paths if path.endswith(".py") and os.path.isfile(path))  # noqa: PTH113
    return next(map(Path, found), None)


def _read(module: str) -> tuple[str, tuple[str, ...]] | None:
    """A module's hash and its imports."""
    path = find_source(module)
    return _parse(module, path.stem, path.read_bytes()) if path else None


@lru_cache(maxsize=1024)
def _parse(module: str, stem: str, source: bytes) -> tuple[str, tuple[str, ...]]:
    tree = DropDocstrings().visit(ast.parse(source))
    package = module if stem == "__init__" else module.rpartition(".")[0]
    # In an `__init__`, the imports for type checkers list what it exports lazily.
    return digest(ast.unparse(tree)), tuple(_imports(tree, package, typing_too=stem == "__init__"))


class DropDocstrings(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.Expr | None:
        return None if isinstance(node.value, ast.Constant) else node

    def generic_visit(self, node: ast.AST) -> ast.AST:
        return node if isinstance(node, ast.expr) else super().generic_visit(node)


@cache
def _homes_in_api() -> dict[str, str]:
    tree = ast.parse((Path(__file__).parents[1] / "api.py").read_bytes())
    imports = (node for node in tree.body if isinstance(node, ast.ImportFrom))
    return {alias.name: str(node.module) for node in imports for alias in node.names}


def _imports(node: ast.AST, package: str, typing_too: bool) -> Iterator[str]:
    children = [child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.expr)]
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
        for alias in node.names:
            if base == _API:
                yield _homes_in_api().get(alias.name, base)
            else:
                yield f"{base}.{alias.name}" if find_source(f"{base}.{alias.name}") else base
    elif isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING" and not typing_too:
        children = list(node.orelse)
    for child in children:
        yield from _imports(child, package, typing_too)
