"""Hashes what code computes, so that a trial is trained again only if its result could change.

The hash covers the functions, classes and constants that the roots can reach by name. It does not
depend on which module holds them or what they are called, nor on docstrings, the annotations of
functions, or the text of errors, warnings and prints. Where it cannot tell, it covers more.
"""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache

from disco_pipelines.definition import watch
from disco_pipelines.definition.imports import (
    OWN_PACKAGES,
    Libraries,
    Root,
    find_source,
    is_local,
    is_module,
    is_users,
    reach,
)
from disco_pipelines.definition.syntax import GAP, Module, acts_on, outline, parse_module
from disco_pipelines.records.hashes import digest

_DYNAMIC = {"eval", "exec", "globals"}
"""Built-ins with which code can use any name of its module."""

_KNOWS_SUBCLASSES = re.compile("__init_subclass__|__subclasses__")

_Name = tuple[str, str]
"""A module, and a name at its top level."""


_Statement = tuple[str, ast.stmt]
"""A module, and a statement at its top level."""


@dataclass(frozen=True)
class Computation:
    """The code that some functions or classes can run.

    Attributes:
        parts: A hash of each definition alone, from which a run can say what has changed.
        statements: The module and text of each statement that counts.
        sources: The module in each file that they import.
    """

    sha256: str
    parts: dict[str, str]
    libraries: Libraries
    statements: set[tuple[str, str]]
    sources: dict[str, str] = field(default_factory=dict)

    def covers(self, module: str, line: int) -> bool:
        """Whether that line counts. All do, but those of the definitions that are not reached."""
        statements = (each for many in parse_module(module).definitions.values() for each in many)
        around = [each for each in statements if each.lineno <= line <= (each.end_lineno or 0)]
        return not around or any(_key(module, each) in self.statements for each in around)


_known: dict[tuple[object, ...], tuple[list[watch.Stamp], Computation]] = {}


def hash_computation(*roots: Root) -> Computation:
    """A root that is given as text is `module:name`, or a whole module.

    The result is kept until a file changes, since running the code may change where imports lead.
    """
    names = tuple(map(_name_of, roots))
    key = *roots, *(find_source(module) for module, _ in names)
    stamps, known = _known.get(key, ([], None))
    if not known or stamps != list(map(watch.stamp_of, known.sources)):
        modules = reach(*roots).modules
        sources = {str(find_source(module)): module for module in modules}
        known = replace(_hash(names, tuple(modules.items())), sources=sources)
        _known[key] = list(map(watch.stamp_of, sources)), known
    return known


def _name_of(root: Root) -> _Name:
    if not isinstance(root, str):
        return root.__module__, root.__qualname__
    module, _, name = root.partition(":")
    return module, name


def _key(module: str, statement: ast.stmt) -> tuple[str, str]:
    return module, f"{getattr(statement, 'name', '')} {outline(statement)}"


@lru_cache(maxsize=128)
def _hash(roots: Sequence[_Name], hashes: Sequence[tuple[str, str]]) -> Computation:
    """The modules come with their hashes, so that an edit empties this cache."""
    modules = [module for module, _ in hashes]
    own = OWN_PACKAGES | {module.partition(".")[0] for module, _ in roots}
    walk, read = _Walk(own, modules), []
    for module, name in roots:
        # A lambda or a nested function may have been given anything in its module.
        named = name in walk.read(module).definitions
        read.append(walk.token(module, [name]) if named else walk.whole(module))
    parts, effects = walk.finish(), []
    texts = list(parts.values())
    for module, statement in _effects(modules, walk):
        aside = walk.aside()
        found = {f"{module} on import": aside.text(module, statement)} | aside.finish()
        effects.append(digest(list(found.values())))
        parts = found | parts
    for module in filter(is_users, modules):
        for library in _imported_for_effect(walk.read(module)):
            if not walk.is_own(library):
                walk.libraries.note(library, module)
    return Computation(
        digest(read, texts, sorted(effects)),
        {name: digest(re.sub(r"<\d+>", "", text))[:8] for name, text in parts.items()},
        walk.libraries,
        walk.statements,
    )


def _effects(modules: Sequence[str], walk: "_Walk") -> Iterator[_Statement]:
    """The statements that the roots do not name, but that may change what they do."""
    for module in modules:
        if module != "disco_pipelines":  # It only tunes the garbage collector.
            found = parse_module(module, definitions=is_users(module))
            yield from ((module, statement) for statement in found.loose)
    users = {
        (module, statement): name
        for module in filter(is_users, modules)
        for name, statements in walk.read(module).definitions.items()
        for statement in statements
        if _key(module, statement) not in walk.statements
    }
    yield from (each for each in users if _registers(*each, walk))

    # The definitions that assign to a global which counts, and then those that call them.
    targets, how = set(walk.reached), "writes"
    while acting := [each for each in users if targets & walk.acted_on(*each, how)]:
        yield from acting
        targets, how = {(each[0], users.pop(each)) for each in acting}, "calls"


def _registers(module: str, statement: ast.stmt, walk: "_Walk") -> bool:
    """Whether a decorator or base class may put this definition into a registry."""
    decorators, bases = _Walk(walk.own, ()), _Walk(walk.own, ())
    texts = [decorators.text(module, ast.Expr(e)) for e in getattr(statement, "decorator_list", ())]
    for base in getattr(statement, "bases", ()):
        bases.text(module, ast.Expr(base))
    return bool(
        any(is_users(owner) for owner, _ in decorators.reached)
        or any("regist" in text for text in texts)
        or any(map(_KNOWS_SUBCLASSES.search, bases.finish().values()))
    )


def _imported_for_effect(found: Module) -> set[str]:
    """The packages that a module imports, but never names."""
    statements = [*found.loose, *(each for many in found.definitions.values() for each in many)]
    named = {path[0] for statement in statements for path in outline(statement)[1]}
    unnamed = (found.imports[name] for name in found.imports.keys() - named)
    plain = (source for many in unnamed for source, inside in many if not inside)
    return {source.partition(".")[0] for source in (*plain, *found.stars)}


class _Walk:
    """Numbers the definitions in the order in which they are reached, in place of their names."""

    def __init__(self, own: set[str], modules: Sequence[str]) -> None:
        self.own, self._modules = own, modules
        self.reached: list[_Name] = []
        self.libraries, self.statements = Libraries(), set[tuple[str, str]]()
        self.read, self._exists = cache(parse_module), cache(is_module)
        self.is_own = cache(lambda package: package in own or is_local(package))
        self._open: set[_Name] = set()

    def aside(self) -> "_Walk":
        """A walk with its own numbers, which adds to this one's libraries and statements."""
        other = _Walk(self.own, self._modules)
        other.libraries, other.statements = self.libraries, self.statements
        return other

    def acted_on(self, module: str, statement: ast.stmt, how: str) -> set[_Name]:
        """The definitions that a statement `writes` to, or that it `calls`."""
        other = _Walk(self.own, ())
        for path in acts_on(statement)[how]:
            other.token(module, path)
        return set(other.reached)

    def finish(self) -> dict[str, str]:
        """The text of each definition. Reading one may add others to the list."""
        texts = {}
        for module, name in self.reached:
            statements = self.read(module).definitions[name]
            texts[f"{module}.{name}"] = "\n".join(self.text(module, each) for each in statements)
        return texts

    def text(self, module: str, statement: ast.stmt) -> str:
        self.statements.add(_key(module, statement))
        template, paths = outline(statement)
        tokens = [self.token(module, path) for path in paths]
        text = GAP.sub(lambda gap: tokens[int(gap[1])], template)
        return f"{text} {self.whole(module)}" if _KNOWS_SUBCLASSES.search(text) else text

    def token(self, module: str, path: Sequence[str]) -> str:
        """What a dotted name in a module refers to, in words that hold no path of the project."""
        if path[0] == "__import__" or list(path[:2]) == ["sys", "modules"]:
            return " ".join(map(self.whole, [module, *filter(is_users, self._modules)]))
        if path[0] in _DYNAMIC:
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
            if not self.is_own(package := source.partition(".")[0]):
                self.libraries.note(package, module)
            meanings += self._imported(source, [*inside, *rest])
        for source in (each for each in found.stars if self.is_own(each.partition(".")[0])):
            meanings += self._meanings(source, path)
        self._open.remove((module, name))
        return list(dict.fromkeys(meanings))

    def _imported(self, module: str, path: Sequence[str]) -> Iterator[str]:
        if not self.is_own(module.partition(".")[0]):
            yield ".".join([module, *path])
        elif not path:
            yield self.whole(module)
        elif meanings := self._meanings(module, path):
            yield from meanings
        elif self._exists(f"{module}.{path[0]}"):
            yield from self._imported(f"{module}.{path[0]}", path[1:])
        elif (module, path[0]) not in self._open:
            yield ".".join([self.whole(module), *path])
