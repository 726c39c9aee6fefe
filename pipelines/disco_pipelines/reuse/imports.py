"""Finds the modules and libraries that code imports, by reading it and without running it."""

import ast
import importlib.util
import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib import metadata
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path, PurePath

from disco_pipelines.records.documents import digest

OWN_PACKAGES = {"disco", "disco_pipelines"}
_DISTRIBUTION_NAMES = {"PIL": "pillow", "ruamel": "ruamel.yaml", "sklearn": "scikit-learn"}
_all_distributions = cache(metadata.packages_distributions)

Root = str | Callable[..., object]
"""Where some code starts: a function or class, or an import path."""


class Libraries(dict[str, bool]):
    """The libraries that code imports, and for each whether the user's own code does."""

    def note(self, library: str, importer: str) -> None:
        if library not in sys.stdlib_module_names:
            self[library] = self.get(library, False) or is_users(importer)

    def distributions(self) -> set[str]:
        """Returns their distributions, and all that the user's libraries require."""
        users = distributions(name for name, by_user in self.items() if by_user)
        return distributions(self) | with_requirements(users)


@dataclass(frozen=True)
class Code:
    """The hash of each project module that some code imports, and the libraries of these."""

    modules: dict[str, str]
    libraries: Libraries

    def versions(self) -> dict[str, str | None]:
        """Returns the installed version of each library, by the name of its distribution."""
        return {name: library_version(name) for name in sorted(self.libraries.distributions())}


def reach(*roots: Root) -> Code:
    """Follows the imports of the roots' modules, to any depth.

    The roots' packages count as project code, so a user's experiment is covered. An `__init__` of
    ours is hashed along with its modules, but followed only if something is taken from it.
    A name that is imported from `api` leads to its own module, and not to the rest of `api`.
    """
    pending = [(split_root(root)[0], "") for root in roots]
    own = OWN_PACKAGES | {name.partition(".")[0] for name, _ in pending}
    followed: set[str] = set()
    modules, libraries = {}, Libraries()
    read, local = cache(_read), cache(is_local)
    while pending:
        name, importer = pending.pop()
        parts = [name] if _is_path(name) else name.split(".")
        if parts[0] not in own and not local(parts[0]):
            libraries.note(parts[0], importer)
        elif name not in followed:
            followed.add(name)
            for module in (".".join(parts[: end + 1]) for end in range(len(parts))):
                if found := read(module):
                    modules[module], imports = found
                    if module == name or is_users(module):
                        pending += [(imported, module) for imported in imports]
    return Code(dict(sorted(modules.items())), libraries)


def split_root(root: Root) -> tuple[str, str]:
    """Returns a root's module, and its name in that, which is empty for a whole module."""
    if not isinstance(root, str):
        return root.__module__, root.__qualname__
    module, _, name = root.partition(":")
    return module, name


def hash_modules(*roots: Root) -> str:
    """Hashes all modules that the roots import, without their comments and docstrings."""
    names = [root if isinstance(root, str) else root.__qualname__ for root in roots]
    return digest(names, reach(*roots).modules)


def hash_module(module: str) -> str | None:
    """Hashes one module in the same way. Returns None if it is missing."""
    found = _read(module)
    return found[0] if found else None


def is_users(module: str) -> bool:
    return module.partition(".")[0] not in OWN_PACKAGES


def is_installed(path: str) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(PurePath(path).parts)


def is_local(package: str) -> bool:
    """Whether it is a user's own, such as a helper beside an experiment, and not a library."""
    if _is_path(package):
        return True
    if package in sys.stdlib_module_names or not (spec := _find_spec(package)):
        return False
    return not any(map(is_installed, spec.submodule_search_locations or [str(spec.origin)]))


def is_module(name: str) -> bool:
    """Whether it can be imported, be it as a folder without `__init__.py`."""
    return bool(find_source(name)) or any(map(os.path.isdir, stems(name)))


def find_source(module: str) -> Path | None:
    """Returns a module's source file, without importing anything."""
    paths = (stem + end for stem in stems(module) for end in ("/__init__.py", ".py"))
    # As text: a run asks thousands of times, and `Path` would take most of that time.
    return next(map(Path, filter(os.path.isfile, paths)), None)


def name_of(source: str) -> str:
    """Returns the name of the module in a file, or its path if no import leads to it."""
    parts = Path(source).with_suffix("").parts
    parts = parts[:-1] if parts[-1] == "__init__" else parts
    names = (".".join(parts[first:]) for first in reversed(range(1, len(parts))))
    found = (name for name in names if name[0] != "." and find_source(name) == Path(source))
    return next(found, source)


def stems(module: str) -> list[str]:
    """Returns the paths at which a module may lie, without a suffix."""
    if _is_path(module):
        return [module.removesuffix(".py")]
    package, *inside = module.split(".")
    if not (spec := _find_spec(package)):
        return []
    if spec.submodule_search_locations:
        return ["/".join([folder, *inside]) for folder in spec.submodule_search_locations]
    return [] if inside else [str(spec.origin).removesuffix(".py")]


@cache
def library_version(distribution: str) -> str | None:
    """Returns its version, with the commit if it was installed from a repository."""
    try:
        found = metadata.distribution(distribution)
    except (metadata.PackageNotFoundError, ValueError):
        return None
    origin = json.loads(found.read_text("direct_url.json") or "{}")
    return f"{found.version} {origin.get('vcs_info', {}).get('commit_id', '')}".strip()


def distributions(libraries: Iterable[str]) -> set[str]:
    """Returns the distributions that provide these libraries.

    It tries the library's own name first, since a search reads every distribution's file list.
    """
    found = set()
    for library in libraries:
        name = _DISTRIBUTION_NAMES.get(library, library)
        found.update([name] if library_version(name) else _all_distributions().get(library, []))
    return found


def with_requirements(names: Iterable[str]) -> set[str]:
    """Returns these distributions, and the installed ones that they require."""
    found, pending = set(), list(names)
    while pending:
        name = pending.pop()
        if name not in found and library_version(name):
            found.add(name)
            pending += _requirements(name)
    return found


@cache
def _requirements(distribution: str) -> list[str]:
    if distribution == "torch":  # Its version fixes those of its numerical libraries.
        return []
    lines = (line for line in metadata.requires(distribution) or () if "extra ==" not in line)
    return [re.split(r"[^\w.-]", line)[0].lower() for line in lines]


def _is_path(module: str) -> bool:
    return module.startswith(os.sep)


def _find_spec(package: str) -> ModuleSpec | None:
    """Also searches the current folder, from which some commands do not import."""
    with suppress(ValueError):  # A module that was made by hand.
        return importlib.util.find_spec(package) or PathFinder.find_spec(package, [os.getcwd()])  # noqa: PTH109
    return None


def _read(module: str) -> tuple[str, tuple[str, ...]] | None:
    """Returns a module's hash and its imports."""
    path = find_source(module)
    return _parse(module, path.stem == "__init__", path.read_bytes()) if path else None


@lru_cache(maxsize=1024)
def _parse(module: str, is_package: bool, source: bytes) -> tuple[str, tuple[str, ...]]:
    tree = DropDocstrings().visit(ast.parse(source))
    package = module if is_package else module.rpartition(".")[0]
    # In an `__init__`, the imports for type checkers list what it exports lazily.
    return digest(ast.unparse(tree)), tuple(_imports(tree, package, typing_too=is_package))


class DropDocstrings(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.Expr | None:
        return None if isinstance(node.value, ast.Constant) else node

    def generic_visit(self, node: ast.AST) -> ast.AST:
        return node if isinstance(node, ast.expr) else super().generic_visit(node)


def imported_module(node: ast.ImportFrom, package: str) -> str:
    """Returns the absolute name of the module in a `from … import` within this package."""
    return importlib.util.resolve_name("." * node.level + (node.module or ""), package)


def _imports(node: ast.AST, package: str, typing_too: bool) -> Iterator[str]:
    children = [child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.expr)]
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        base = imported_module(node, package)
        for alias in node.names:
            if base == "disco_pipelines.api":
                yield _modules_behind_api().get(alias.name, base)
            else:
                yield f"{base}.{alias.name}" if find_source(f"{base}.{alias.name}") else base
    elif isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING" and not typing_too:
        children = list(node.orelse)
    for child in children:
        yield from _imports(child, package, typing_too)


@cache
def _modules_behind_api() -> dict[str, str]:
    tree = ast.parse((Path(__file__).parents[1] / "api.py").read_bytes())
    imports = (node for node in tree.body if isinstance(node, ast.ImportFrom))
    return {alias.name: str(node.module) for node in imports for alias in node.names}
