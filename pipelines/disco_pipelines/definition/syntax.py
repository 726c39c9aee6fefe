"""Parses a module into its definitions, without the parts that cannot change a result."""

import ast
import importlib.util
import pickle
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from disco_pipelines.definition.imports import DropDocstrings, find_source

GAP = re.compile(r"\u27e6gap(\d+)\u27e7")

_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_Named = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
_Scope = _Function | ast.ClassDef | ast.comprehension
_SPEAKING = {"print", "warn", "debug", "info", "warning", "error", "exception", "critical"}
_CHANGING = {"add", "append", "extend", "insert", "pop", "register", "setdefault", "update"}


@dataclass
class Module:
    """The top level of a module.

    Attributes:
        definitions: The statements that bind each name.
        imports: For each imported name, its module and any name within that.
        stars: The modules from which it imports `*`.
        loose: The statements that neither define nor import anything.
    """

    definitions: dict[str, list[ast.stmt]] = field(default_factory=dict)
    imports: dict[str, list[tuple[str, list[str]]]] = field(default_factory=dict)
    stars: list[str] = field(default_factory=list)
    loose: list[ast.stmt] = field(default_factory=list)


def parse_module(name: str, *, definitions: bool = True) -> Module:
    """Without the `definitions` of functions and classes, it takes a fraction of the time."""
    if not (path := find_source(name)):
        return Module()
    return _parse(name, path.stem == "__init__", path.read_bytes(), definitions)


@lru_cache(maxsize=8192)
def outline(statement: ast.stmt) -> tuple[str, list[Sequence[str]]]:
    """Its text, with a numbered `GAP` for each dotted name that is not local; and those names."""
    paths: list[Sequence[str]] = []

    def gap(path: Sequence[str]) -> str:
        paths.append(path)
        return f"\u27e6gap{len(paths) - 1}\u27e7"

    copied = pickle.loads(pickle.dumps(statement))  # Faster than `deepcopy`.
    if isinstance(copied, _Named):
        copied.name = "_"
    return ast.unparse(_Globals(gap).visit(copied)), paths


@lru_cache(maxsize=8192)
def acts_on(statement: ast.stmt) -> dict[str, list[Sequence[str]]]:
    """The dotted names that it `writes` to, and those that it `calls`. Some may be local."""
    written, called = list[ast.expr](), list[ast.expr]()
    for node in ast.walk(statement):
        if isinstance(node, ast.Global):
            written += map(ast.Name, node.names)
        elif isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store):
            written.append(node)
        elif isinstance(node, ast.Call):
            called.append(node.func)
            if getattr(node.func, "attr", None) in _CHANGING:
                written.append(node.func)
            elif ast.unparse(node.func) == "setattr":
                written += node.args[:1]
    return {
        how: [re.split(r"[^\w.]", ast.unparse(node))[0].split(".") for node in nodes]
        for how, nodes in (("writes", written), ("calls", called))
    }


@lru_cache(maxsize=1024)
def _parse(name: str, is_package: bool, source: bytes, definitions: bool) -> Module:
    tree, module = DropDocstrings().visit(ast.parse(source)), Module()
    if not definitions:  # One that is called `_` counts as a loose statement.
        tree.body = [each for each in tree.body if getattr(each, "name", "_") == "_"]
    # In an `__init__`, the imports for type checkers list what it exports lazily.
    tree = _DropUnrun(keep_type_checking=is_package).visit(tree)
    for node in ast.walk(tree):
        _note_import(module, node, name if is_package else name.rpartition(".")[0])
    for statement in _DropText().visit(tree).body:
        names = [statement.name] if isinstance(statement, _Named) else list(_stored(statement))
        for each in dict.fromkeys(names):
            module.definitions.setdefault(each, []).append(statement)
        defines = set(names) - {"_"} and isinstance(statement, _Named | ast.Assign | ast.AnnAssign)
        if not defines:
            module.loose.append(statement)
    return module


def _note_import(module: Module, node: ast.AST, package: str) -> None:
    if isinstance(node, ast.Import):
        for alias in node.names:
            source = alias.name if alias.asname else alias.name.partition(".")[0]
            module.imports.setdefault(alias.asname or source, []).append((source, []))
    elif isinstance(node, ast.ImportFrom):
        source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
        for alias in node.names:
            if alias.name == "*":
                module.stars.append(source)
            else:
                bound = module.imports.setdefault(alias.asname or alias.name, [])
                bound.append((source, [alias.name]))


def _stored(node: ast.AST) -> Iterator[str]:
    """The names that are assigned to in a node's own scope."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Name) and isinstance(child.ctx, ast.Store):
            yield child.id
        elif not isinstance(child, _Scope):
            yield from _stored(child)


def _is_text(node: ast.AST) -> bool:
    if isinstance(node, ast.BinOp):
        return _is_text(node.left)
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        return node.func.attr == "format" and _is_text(node.func.value)
    return isinstance(node, ast.JoinedStr) or (
        isinstance(node, ast.Constant) and isinstance(node.value, str)
    )


def _calls_in(text: ast.AST) -> list[ast.expr]:
    """They count, since one may draw a random number or take a step."""
    calls = (each for each in ast.walk(text) if isinstance(each, ast.Call))
    return [each for each in calls if not _is_text(each)]


@dataclass
class _DropUnrun(ast.NodeTransformer):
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
        if isinstance(call, ast.Call) and ast.unparse(call.func).split(".")[-1] in _SPEAKING:
            kept = (_calls_in(each) if _is_text(each) else [each] for each in call.args)
            call.args = [each for many in kept for each in many]
        return self.generic_visit(node)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        """Text in a local variable is a message too, if only messages have used that variable."""
        node.returns = None
        before = _used(node)
        self.generic_visit(node)
        unused = before - _used(node)
        for each in ast.walk(node):
            if isinstance(each, ast.Assign) and _is_text(each.value) and unused & {*_stored(each)}:
                each.value = ast.Tuple(_calls_in(each.value))
        return node


def _used(function: ast.FunctionDef) -> set[str]:
    names = (each for each in ast.walk(function) if isinstance(each, ast.Name))
    return {each.id for each in names if isinstance(each.ctx, ast.Load)}


@dataclass
class _Globals(ast.NodeTransformer):
    token: Callable[[Sequence[str]], str]
    local: frozenset[str] = frozenset()

    def visit_Attribute(self, node: ast.Attribute | ast.Name) -> ast.AST:
        path, inner = list[str](), node
        while isinstance(inner, ast.Attribute):
            path, inner = [inner.attr, *path], inner.value  # type: ignore[assignment]
        if not isinstance(inner, ast.Name) or inner.id in self.local:
            return self.generic_visit(node)
        return ast.Name(self.token([inner.id, *path]))

    visit_Name = visit_Attribute

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        """A field's type may be the only way to its class, also when it is written in quotes."""
        quoted = getattr(node.annotation, "value", None)
        if isinstance(quoted, str):
            node.annotation = ast.parse(quoted, mode="eval").body
        return self.generic_visit(node)

    def visit_FunctionDef(self, node: _Function) -> ast.AST:
        """Its defaults and decorators lie outside its scope."""
        declared = (each for each in ast.walk(node) if isinstance(each, ast.Global))
        arguments = (each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg))
        local = {*arguments, *_stored(node)} - {name for each in declared for name in each.names}
        inside, body = _Globals(self.token, self.local | local), node.body
        node.body = []
        self.generic_visit(node)
        node.body = list(map(inside.visit, body)) if isinstance(body, list) else inside.visit(body)
        return node

    visit_Lambda = visit_AsyncFunctionDef = visit_FunctionDef
