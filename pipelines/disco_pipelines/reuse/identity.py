"""Hashes what code computes, so that a trial is trained again only if its result could change.

The hash covers the functions, classes and constants that the roots can reach by name. It does not
depend on which module holds them or what they are called, nor on docstrings, the annotations of
functions, or the text of errors, warnings and prints. Where it cannot tell, it covers more.

`_parse` splits a module into statements, `_template` leaves a placeholder for each global name in
one, and a `_Walk` follows those names and fills in the placeholders.
"""

import ast
import pickle
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from itertools import chain
from typing import Any

from disco_pipelines.records.documents import digest
from disco_pipelines.reuse import imports, watch
from disco_pipelines.reuse.imports import Libraries, Root, find_source, is_users

_PLACEHOLDER = re.compile(r"\u27e6gap(\d+)\u27e7")
_KNOWS_SUBCLASSES = re.compile("__init_subclass__|__subclasses__")
_DYNAMIC = {"eval", "exec", "globals"}
"""Built-ins with which code can use any name of its module."""
_PRINTING = {"print", "warn", "debug", "info", "warning", "error", "exception", "critical"}
_MUTATING = {"add", "append", "extend", "insert", "pop", "register", "setdefault", "update"}

_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_Named = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
_Name = tuple[str, str]
"""A module, and a name at its top level."""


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
        statements = chain(*_parse_module(module).definitions.values())
        around = [node for node in statements if node.lineno <= line <= (node.end_lineno or 0)]
        return not around or any(_key(module, node) in self.statements for node in around)


_known: dict[tuple[object, ...], tuple[list[watch.Stamp], Computation]] = {}


def hash_computation(*roots: Root) -> Computation:
    """Hashes the code that the roots can run. One given as text is `module:name`, or a module.

    The result is kept until a file changes, since running the code may change where imports lead.
    """
    names = tuple(map(imports.split_root, roots))
    key = *roots, *(find_source(module) for module, _ in names)
    stamps, known = _known.get(key, ([], None))
    if not known or stamps != list(map(watch.stamp_of, known.sources)):
        modules = imports.reach(*roots).modules
        sources = {str(find_source(module)): module for module in modules}
        known = replace(_hash(names, tuple(modules.items())), sources=sources)
        _known[key] = list(map(watch.stamp_of, sources)), known
    return known


@lru_cache(maxsize=128)
def _hash(roots: Sequence[_Name], hashes: Sequence[tuple[str, str]]) -> Computation:
    """Takes the modules with their hashes, so that after an edit the cache misses."""
    modules = [module for module, _ in hashes]
    own = imports.OWN_PACKAGES | {module.partition(".")[0] for module, _ in roots}
    walk, starts = _Walk(own, modules), []
    for module, name in roots:
        # A lambda or a nested function may have been given anything in its module.
        named = name in walk.read(module).definitions
        starts.append(walk.resolve(module, [name]) if named else walk.whole(module))
    parts, effects = walk.finish(), []
    texts = list(parts.values())
    for module, statement in _side_effects(modules, walk):
        branch = walk.branch()
        found = {f"{module} on import": branch.text(module, statement)} | branch.finish()
        effects.append(digest(list(found.values())))
        parts = found | parts
    for module in filter(is_users, modules):
        for library in _imported_for_effect(walk.read(module)):
            if not walk.is_own(library):
                walk.libraries.note(library, module)
    return Computation(
        digest(starts, texts, sorted(effects)),
        {name: digest(re.sub(r"<\d+>", "", text))[:8] for name, text in parts.items()},
        walk.libraries,
        walk.statements,
    )


def _side_effects(modules: Sequence[str], walk: "_Walk") -> Iterator[tuple[str, ast.stmt]]:
    """Yields the statements that the roots do not name, but that may change what they do."""
    for module in modules:
        for statement in _parse_module(module, definitions=is_users(module)).actions:
            yield module, statement
    unreached = {
        (module, statement): name
        for module in filter(is_users, modules)
        for name, statements in walk.read(module).definitions.items()
        for statement in statements
        if _key(module, statement) not in walk.statements
    }
    yield from (key for key in unreached if _registers(*key, walk))

    # The definitions that assign to a global which counts, and then those that call them.
    targets, how = set(walk.reached), "writes"
    while acting := [key for key in unreached if targets & walk.acted_on(*key, how)]:
        yield from acting
        targets, how = {(key[0], unreached.pop(key)) for key in acting}, "calls"


def _registers(module: str, statement: ast.stmt, walk: "_Walk") -> bool:
    """Whether a decorator or base class may put this definition into a registry."""
    decorators, bases = _Walk(walk.own, ()), _Walk(walk.own, ())
    texts = [decorators.text(module, ast.Expr(e)) for e in getattr(statement, "decorator_list", ())]
    for base in getattr(statement, "bases", ()):
        bases.text(module, ast.Expr(base))
    return (
        any(is_users(owner) for owner, _ in decorators.reached)
        or any("regist" in text for text in texts)
        or any(map(_KNOWS_SUBCLASSES.search, bases.finish().values()))
    )


def _imported_for_effect(found: "_Module") -> set[str]:
    """Returns the packages that a module imports, but never names."""
    statements = chain(found.actions, *found.definitions.values())
    named = {path[0] for statement in statements for path in _template(statement)[1]}
    unnamed = chain(*(found.imports[name] for name in found.imports.keys() - named))
    sources = [source for source, inside in unnamed if not inside]
    return {source.partition(".")[0] for source in sources + found.stars}


def _key(module: str, statement: ast.stmt) -> tuple[str, str]:
    return module, f"{getattr(statement, 'name', '')} {_template(statement)}"


class _Walk:
    """Follows names to their definitions, and numbers those in the order in which it finds them.

    The hashed text has these numbers in place of the names, so renaming changes nothing.
    """

    def __init__(self, own: set[str], modules: Sequence[str]) -> None:
        self.own, self._modules = own, modules
        self.reached: list[_Name] = []
        self.libraries, self.statements = Libraries(), set[tuple[str, str]]()
        self.read, self._exists = cache(_parse_module), cache(imports.is_module)
        self.is_own = cache(lambda package: package in own or imports.is_local(package))
        self._visiting: set[_Name] = set()

    def branch(self) -> "_Walk":
        """Returns a walk with its own numbers, which adds to these libraries and statements."""
        other = _Walk(self.own, self._modules)
        other.libraries, other.statements = self.libraries, self.statements
        return other

    def acted_on(self, module: str, statement: ast.stmt, how: str) -> set[_Name]:
        """Returns the definitions that a statement `writes` to, or that it `calls`."""
        other = _Walk(self.own, ())
        for path in _writes_and_calls(statement)[how]:
            other.resolve(module, path)
        return set(other.reached)

    def finish(self) -> dict[str, str]:
        """Returns the text of each definition. Reading one may add others to `reached`."""
        texts = {}
        for module, name in self.reached:
            statements = self.read(module).definitions[name]
            texts[f"{module}.{name}"] = "\n".join(self.text(module, node) for node in statements)
        return texts

    def text(self, module: str, statement: ast.stmt) -> str:
        """Returns a statement's text with its global names resolved, and notes that it counts."""
        self.statements.add(_key(module, statement))
        template, paths = _template(statement)
        resolved = [self.resolve(module, path) for path in paths]
        text = _PLACEHOLDER.sub(lambda match: resolved[int(match[1])], template)
        return f"{text} {self.whole(module)}" if _KNOWS_SUBCLASSES.search(text) else text

    def resolve(self, module: str, path: Sequence[str]) -> str:
        """Returns what a dotted name refers to: a definition's number, or a library's name."""
        if path[0] == "__import__" or list(path[:2]) == ["sys", "modules"]:
            return " ".join(map(self.whole, [module, *filter(is_users, self._modules)]))
        if path[0] in _DYNAMIC:
            return self.whole(module)
        return "|".join(self._meanings(module, path)) or ".".join(path)

    def whole(self, module: str) -> str:
        """Resolves every name of a module, for code that might use any of them."""
        if (module, "") in self._visiting:
            return "module"
        self._visiting.add((module, ""))
        found = self.read(module)
        names = (name for name in (*found.definitions, *found.imports) if name not in _DYNAMIC)
        return f"module({', '.join(self.resolve(module, [name]) for name in names)})"

    def _meanings(self, module: str, path: Sequence[str]) -> list[str]:
        """Returns all that the name may be bound to, since both branches of an `if` may bind it."""
        name, *rest = path
        if (module, name) in self._visiting:  # Imports that lead back to themselves.
            return []
        self._visiting.add((module, name))
        found, meanings = self.read(module), []
        if name in found.definitions:
            if (module, name) not in self.reached:
                self.reached.append((module, name))
            meanings.append(".".join([f"<{self.reached.index((module, name))}>", *rest]))
        for source, inside in found.imports.get(name, ()):
            if not self.is_own(package := source.partition(".")[0]):
                self.libraries.note(package, module)
            meanings += self._imported(source, [*inside, *rest])
        for source in found.stars:
            if self.is_own(source.partition(".")[0]):
                meanings += self._meanings(source, path)
        self._visiting.remove((module, name))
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
        elif (module, path[0]) not in self._visiting:
            yield ".".join([self.whole(module), *path])


@dataclass
class _Module:
    """The top level of a module.

    Attributes:
        definitions: The statements that bind each name.
        imports: For each imported name, its module and any name within that.
        stars: The modules from which it imports `*`.
        actions: The statements that neither define nor import anything.
    """

    definitions: dict[str, list[ast.stmt]] = field(default_factory=dict)
    imports: dict[str, list[tuple[str, list[str]]]] = field(default_factory=dict)
    stars: list[str] = field(default_factory=list)
    actions: list[ast.stmt] = field(default_factory=list)

    def note_import(self, node: ast.AST, package: str) -> None:
        if isinstance(node, ast.Import):
            for alias in node.names:
                source = alias.name if alias.asname else alias.name.partition(".")[0]
                self.imports.setdefault(alias.asname or source, []).append((source, []))
        elif isinstance(node, ast.ImportFrom):
            source = imports.imported_module(node, package)
            for alias in node.names:
                if alias.name == "*":
                    self.stars.append(source)
                else:
                    bound = self.imports.setdefault(alias.asname or alias.name, [])
                    bound.append((source, [alias.name]))


def _parse_module(name: str, *, definitions: bool = True) -> _Module:
    """Parses a module. Without the `definitions` of functions and classes, that is much faster."""
    path = find_source(name)
    if not path:
        return _Module()
    return _parse(name, path.stem == "__init__", path.read_bytes(), definitions)


@lru_cache(maxsize=1024)
def _parse(name: str, is_package: bool, source: bytes, definitions: bool) -> _Module:
    tree, module = imports.DropDocstrings().visit(ast.parse(source)), _Module()
    if not definitions:  # One that is called `_` counts as an action.
        tree.body = [node for node in tree.body if getattr(node, "name", "_") == "_"]
    # In an `__init__`, the imports for type checkers list what it exports lazily.
    tree = _DropUnrun(keep_type_checking=is_package).visit(tree)
    for node in ast.walk(tree):
        module.note_import(node, name if is_package else name.rpartition(".")[0])
    for statement in _DropText().visit(tree).body:
        names = [statement.name] if isinstance(statement, _Named) else list(_assigned(statement))
        for bound in dict.fromkeys(names):
            module.definitions.setdefault(bound, []).append(statement)
        defines = set(names) - {"_"} and isinstance(statement, _Named | ast.Assign | ast.AnnAssign)
        if not defines:
            module.actions.append(statement)
    return module


@lru_cache(maxsize=8192)
def _template(statement: ast.stmt) -> tuple[str, list[Sequence[str]]]:
    """Returns its text with a numbered placeholder for each global dotted name, and those names."""
    paths: list[Sequence[str]] = []

    def placeholder(path: Sequence[str]) -> str:
        paths.append(path)
        return f"\u27e6gap{len(paths) - 1}\u27e7"

    copied = pickle.loads(pickle.dumps(statement))  # Faster than `deepcopy`.
    if isinstance(copied, _Named):
        copied.name = "_"
    return ast.unparse(_ReplaceGlobals(placeholder).visit(copied)), paths


@lru_cache(maxsize=8192)
def _writes_and_calls(statement: ast.stmt) -> dict[str, list[Sequence[str]]]:
    """Returns the dotted names that it `writes` to, and those it `calls`. Some may be local."""
    written, called = list[ast.expr](), list[ast.expr]()
    for node in ast.walk(statement):
        if isinstance(node, ast.Global):
            written += map(ast.Name, node.names)
        elif isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store):
            written.append(node)
        elif isinstance(node, ast.Call):
            called.append(node.func)
            if getattr(node.func, "attr", None) in _MUTATING:
                written.append(node.func)
            elif ast.unparse(node.func) == "setattr":
                written += node.args[:1]
    return {
        how: [re.split(r"[^\w.]", ast.unparse(node))[0].split(".") for node in nodes]
        for how, nodes in (("writes", written), ("calls", called))
    }


def _assigned(node: ast.AST) -> Iterator[str]:
    """Yields the names that are assigned to in a node's own scope."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Name) and isinstance(child.ctx, ast.Store):
            yield child.id
        elif not isinstance(child, _Function | ast.ClassDef | ast.comprehension):
            yield from _assigned(child)


def _is_text(node: ast.AST) -> bool:
    if isinstance(node, ast.BinOp):
        return _is_text(node.left)
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        return node.func.attr == "format" and _is_text(node.func.value)
    is_string = isinstance(node, ast.Constant) and isinstance(node.value, str)
    return is_string or isinstance(node, ast.JoinedStr)


def _calls_in(text: ast.AST) -> list[ast.expr]:
    """Returns the calls within a message. They count, since one may draw a random number."""
    return [node for node in ast.walk(text) if isinstance(node, ast.Call) and not _is_text(node)]


@dataclass
class _DropUnrun(ast.NodeTransformer):
    """Removes the blocks that an import does not run."""

    keep_type_checking: bool

    def visit_If(self, node: ast.If) -> Any:
        test = ast.unparse(node.test)
        if test == "TYPE_CHECKING" and self.keep_type_checking:
            return node.body
        if test in ("TYPE_CHECKING", "__name__ == '__main__'"):
            return node.orelse
        return self.generic_visit(node)


class _DropText(ast.NodeTransformer):
    """Removes imports, the annotations of functions, and messages."""

    def visit_Import(self, node: ast.AST) -> None:
        return None

    visit_ImportFrom = visit_Import

    def visit_arg(self, node: ast.arg) -> ast.arg:
        return ast.arg(node.arg)

    def visit_Raise(self, node: ast.Raise) -> ast.Raise:
        return ast.Raise(node.exc.func) if isinstance(node.exc, ast.Call) else node

    def visit_Assert(self, node: ast.Assert) -> ast.Assert:
        return ast.Assert(node.test)

    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        call = node.value
        if isinstance(call, ast.Call) and ast.unparse(call.func).split(".")[-1] in _PRINTING:
            kept = (_calls_in(given) if _is_text(given) else [given] for given in call.args)
            call.args = list(chain(*kept))
        return self.generic_visit(node)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        return self.generic_visit(node)


@dataclass
class _ReplaceGlobals(ast.NodeTransformer):
    """Replaces each dotted name that is not `local` with the text that `replacement` gives."""

    replacement: Callable[[Sequence[str]], str]
    local: frozenset[str] = frozenset()

    def visit_Attribute(self, node: ast.Attribute | ast.Name) -> ast.AST:
        path, inner = list[str](), node
        while isinstance(inner, ast.Attribute):
            path, inner = [inner.attr, *path], inner.value  # type: ignore[assignment]
        if not isinstance(inner, ast.Name) or inner.id in self.local:
            return self.generic_visit(node)
        return ast.Name(self.replacement([inner.id, *path]))

    visit_Name = visit_Attribute

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        """Reads a type in quotes too, since a field's type may be the only way to its class."""
        quoted = getattr(node.annotation, "value", None)
        if isinstance(quoted, str):
            node.annotation = ast.parse(quoted, mode="eval").body
        return self.generic_visit(node)

    def visit_FunctionDef(self, node: _Function) -> ast.AST:
        """Visits its body with its locals, and its defaults and decorators without them."""
        declared = (inner.names for inner in ast.walk(node) if isinstance(inner, ast.Global))
        arguments = (inner.arg for inner in ast.walk(node.args) if isinstance(inner, ast.arg))
        local = {*arguments, *_assigned(node)} - set(chain(*declared))
        inside, body = _ReplaceGlobals(self.replacement, self.local | local), node.body
        node.body = []
        self.generic_visit(node)
        node.body = list(map(inside.visit, body)) if isinstance(body, list) else inside.visit(body)
        return node

    visit_Lambda = visit_AsyncFunctionDef = visit_FunctionDef
