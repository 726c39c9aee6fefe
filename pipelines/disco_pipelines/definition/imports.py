"""Finds the project modules that code imports, so that DVC reruns a stage when one changes."""

import ast
import importlib.util
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from disco_pipelines.definition import libraries
from disco_pipelines.records.hashes import digest

OWN_PACKAGES = {"disco", "disco_pipelines"}
_API = "disco_pipelines.api"

Root = str | Callable[..., object]
"""A function or class, or an import path."""


class Libraries(dict[str, bool]):
    """The libraries that code imports, and for each whether the user's own code does."""

    def note(self, library: str, importer: str) -> None:
        if library not in sys.stdlib_module_names:
            self[library] = self.get(library, False) or is_users(importer)

    def distributions(self) -> set[str]:
        """A user's libraries come with all that they require."""
        users = libraries.distributions(name for name, by_user in self.items() if by_user)
        return libraries.distributions(self) | libraries.with_requirements(users)


@dataclass(frozen=True)
class Code:
    """The hash of each project module that is reached, and the libraries that these import."""

    modules: dict[str, str]
    libraries: Libraries

    def versions(self) -> dict[str, str | None]:
        """The installed version of each library, by the name of its distribution."""
        return {name: libraries.version(name) for name in sorted(self.libraries.distributions())}


def reach(*roots: Root) -> Code:
    """Follow the imports of modules, given by import path or by a function or class in them.

    The roots' packages count as project code, so a user's experiment is covered. An `__init__` of
    ours is hashed along with its modules, but followed only if something is taken from it.
    A name that is imported from `api` leads to its own module, and not to the rest of `api`.
    """
    pending = [(r.partition(":")[0] if isinstance(r, str) else r.__module__, "") for r in roots]
    own = OWN_PACKAGES | {name.partition(".")[0] for name, _ in pending}
    followed: set[str] = set()
    modules, imported = {}, Libraries()
    read, local = cache(_read), cache(is_local)
    while pending:
        name, importer = pending.pop()
        parts = [name] if _is_path(name) else name.split(".")
        if parts[0] not in own and not local(parts[0]):
            imported.note(parts[0], importer)
        elif name not in followed:
            followed.add(name)
            for module in (".".join(parts[: end + 1]) for end in range(len(parts))):
                if found := read(module):
                    modules[module], imports = found
                    if module == name or is_users(module):
                        pending += [(each, module) for each in imports]
    return Code(dict(sorted(modules.items())), imported)


def hash_modules(*roots: Root) -> str:
    """Changes with any edit of the reached modules, other than to comments and docstrings."""
    names = [root if isinstance(root, str) else root.__qualname__ for root in roots]
    return digest(names, reach(*roots).modules)


def hash_module(module: str) -> str | None:
    """As `hash_modules`, for this one alone."""
    found = _read(module)
    return found[0] if found else None


def is_users(module: str) -> bool:
    return module.partition(".")[0] not in OWN_PACKAGES


def is_local(package: str) -> bool:
    """Whether it is a user's own module, such as a helper beside an experiment, or a library."""
    if _is_path(package):
        return True
    if package in sys.stdlib_module_names or not (spec := _find_spec(package)):
        return False
    places = list(spec.submodule_search_locations or [str(spec.origin)])
    return not any(map(libraries.is_installed, places))


def find_source(module: str) -> Path | None:
    """A module's source file, without importing anything."""
    paths = (stem + end for stem in stems(module) for end in ("/__init__.py", ".py"))
    # As text: a run asks thousands of times, and `Path` would take most of that time.
    return next(map(Path, filter(os.path.isfile, paths)), None)


def is_module(name: str) -> bool:
    """A folder without `__init__.py` is one too."""
    return bool(find_source(name)) or any(map(os.path.isdir, stems(name)))


def name_of(source: str) -> str:
    """The module that a file holds. One that cannot be imported by name is known by its path."""
    parts = Path(source).with_suffix("").parts
    parts = parts[:-1] if parts[-1] == "__init__" else parts
    names = (".".join(parts[first:]) for first in reversed(range(1, len(parts))))
    found = (name for name in names if name[0] != "." and find_source(name) == Path(source))
    return next(found, source)


def _is_path(module: str) -> bool:
    return module.startswith(os.sep)


def stems(module: str) -> list[str]:
    """Where it may lie, without a suffix."""
    if _is_path(module):
        return [module.removesuffix(".py")]
    package, *inside = module.split(".")
    if not (spec := _find_spec(package)):
        return []
    if spec.submodule_search_locations:
        return ["/".join([folder, *inside]) for folder in spec.submodule_search_locations]
    return [] if inside else [str(spec.origin).removesuffix(".py")]


def _find_spec(package: str) -> ModuleSpec | None:
    """The current folder is searched too, where a command does not import from it."""
    with suppress(ValueError):  # A module that was made by hand.
        return importlib.util.find_spec(package) or PathFinder.find_spec(package, [os.getcwd()])  # noqa: PTH109
    return None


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
