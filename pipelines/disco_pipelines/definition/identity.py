"""Hashes what code computes, so that a trial is trained again only if its result could change.

The hash covers the functions, classes and constants that the roots can reach by name. It does not
depend on which module holds them or what they are called, nor on docstrings, the annotations of
functions, or the text of errors, warnings and prints. Where it cannot tell, it covers more.
"""

import ast
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache

from disco_pipelines.definition.imports import OWN_PACKAGES, find_source, is_local, reach
from disco_pipelines.definition.syntax import GAP, Module, outline, parse_module
from disco_pipelines.records.hashes import digest

_DYNAMIC = {"eval", "exec", "globals"}
"""Built-ins with which code can use any name of its module."""

_KNOWS_SUBCLASSES = re.compile("__init_subclass__|__subclasses__")

_Name = tuple[str, str]
"""A module, and a name at its top level."""


@dataclass(frozen=True)
class Computation:
    """`parts` has a hash of each definition alone, from which a run can say what has changed."""

    sha256: str
    parts: dict[str, str]


def hash_computation(*roots: Callable[..., object]) -> Computation:
    names = tuple((root.__module__, root.__qualname__) for root in roots)
    return _hash(names, tuple(reach(*roots).modules.items()))


@lru_cache(maxsize=64)
def _hash(roots: Sequence[_Name], modules: Sequence[tuple[str, str]]) -> Computation:
    """The modules come with their hashes, so that an edit empties this cache."""
    own = OWN_PACKAGES | {module.partition(".")[0] for module, _ in roots}
    walk, read = _Walk(own), []
    for module, name in roots:
        # A lambda or a nested function may have been given anything in its module.
        named = name in walk.read(module).definitions
        read.append(walk.token(module, [name]) if named else walk.whole(module))
    parts, effects = walk.finish(), []
    # Statements that run on import. The pipeline's own only tune the garbage collector.
    for module in (module for module, _ in modules if module != "disco_pipelines"):
        for statement in _effects(module, own):
            aside = _Walk(own)
            found = {f"{module} on import": aside.text(module, statement)} | aside.finish()
            effects.append(digest(list(found.values())))
            parts = found | parts
    return Computation(
        digest(read, [parts[".".join(name)] for name in walk.reached], sorted(effects)),
        {name: digest(re.sub(r"<\d+>", "", text))[:8] for name, text in parts.items()},
    )


def _effects(module: str, own: set[str]) -> Iterator[ast.stmt]:
    """What acts on import. A decorator or base class of the user's may, by filling a registry."""
    is_users = module.partition(".")[0] not in OWN_PACKAGES
    found = parse_module(module, definitions=is_users)
    yield from found.loose
    if is_users:
        for statement in (each for many in found.definitions.values() for each in many):
            walk = _Walk(own)
            for decorator in getattr(statement, "decorator_list", ()):
                walk.text(module, ast.Expr(decorator))
            bases = _Walk(own)
            for base in getattr(statement, "bases", ()):
                bases.text(module, ast.Expr(base))
            if walk.reached or any(map(_KNOWS_SUBCLASSES.search, bases.finish().values())):
                yield statement


class _Walk:
    """Numbers the definitions in the order in which they are reached, in place of their names."""

    def __init__(self, own: set[str]) -> None:
        self.reached: list[_Name] = []
        self.read, self._exists = cache(parse_module), cache(find_source)
        self._is_own = cache(lambda package: package in own or is_local(package))
        self._open: set[_Name] = set()

    def finish(self) -> dict[str, str]:
        """The text of each definition. Reading one may add others to the list."""
        texts = {}
        for module, name in self.reached:
            statements = self.read(module).definitions[name]
            texts[f"{module}.{name}"] = "\n".join(self.text(module, each) for each in statements)
        return texts

    def text(self, module: str, statement: ast.stmt) -> str:
        template, paths = outline(statement)
        tokens = [self.token(module, path) for path in paths]
        text = GAP.sub(lambda gap: tokens[int(gap[1])], template)
        return f"{text} {self.whole(module)}" if _KNOWS_SUBCLASSES.search(text) else text

    def token(self, module: str, path: Sequence[str]) -> str:
        """What a dotted name in a module refers to, in words that hold no path of the project."""
        if path[0] in _DYNAMIC or list(path[:2]) == ["sys", "modules"]:
            return self.whole(module)
        return "|".join(self._meanings(module, path)) or ".".join(path)

    def whole(self, module: str) -> str:
        if (module, "") in self._open:
            return "module"
        self._open.add((module, ""))
        found: Module = self.read(module)
        names = (name for name in (*found.definitions, *found.imports) if name not in _DYNAMIC)
        return f"module({', '.join(self.token(module, [name]) for name in names)})"

    def _meanings(self, module: str, path: Sequence[str]) -> list[str]:
        (name, *rest), found = path, self.read(module)
        if (module, name) in self._open:  # Imports that lead back to themselves.
            return []
        self._open.add((module, name))
        meanings = []
        if name in found.definitions:
            if (module, name) not in self.reached:
                self.reached.append((module, name))
            meanings.append(".".join([f"<{self.reached.index((module, name))}>", *rest]))
        for source, inside in found.imports.get(name, ()):
            meanings += self._imported(source, [*inside, *rest])
        for source in (each for each in found.stars if self._is_own(each.partition(".")[0])):
            meanings += self._meanings(source, path)
        self._open.remove((module, name))
        return list(dict.fromkeys(meanings))

    def _imported(self, module: str, path: Sequence[str]) -> Iterator[str]:
        if not self._is_own(module.partition(".")[0]):
            yield ".".join([module, *path])
        elif not path:
            yield self.whole(module)
        elif meanings := self._meanings(module, path):
            yield from meanings
        elif self._exists(f"{module}.{path[0]}"):
            yield from self._imported(f"{module}.{path[0]}", path[1:])
        elif (module, path[0]) not in self._open:
            yield ".".join([self.whole(module), *path])
