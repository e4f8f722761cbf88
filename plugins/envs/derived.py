"""Attributes that an env's `__init__` works out from others, such as CartPole's `total_mass`.

Their formulas are read from the env's source. Making the env again for each episode would be slow, would open a second
simulator, and could not change a value that is no argument.
"""

import ast
import builtins
import contextlib
import copy
import functools
import inspect
import math
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeGuard

import numpy as np

_PURE_BUILTINS = "abs all any bool dict divmod float int len list max min pow range round set sorted str sum tuple zip"


@dataclass(frozen=True)
class Formula:
    """`target = value`, where `value` refers to the env as `self` and to no local of its method."""

    target: ast.expr
    value: ast.expr
    namespace: dict[str, Any]
    #: The parameters that it follows from.
    sources: frozenset[str]
    #: Whether it is inside an `if`, so that it may not have been used.
    conditional: bool

    @functools.cached_property
    def name(self) -> str:
        return ast.unparse(self.target).removeprefix("self.")

    def holds(self, env: Any) -> bool | None:
        """Whether a new env has its value from it. None if it cannot be repeated, or not without side effects."""
        if not self._harmless:
            return None
        try:
            now, again = eval(self._both, self.namespace | {"self": env})
            same = bool(np.array_equal(now, again) if isinstance(now, np.ndarray) else now == again)
        except Exception:
            return None
        return same if same or self.conditional else None

    def apply(self, env: Any) -> None:
        exec(self._code, self.namespace | {"self": env})

    @functools.cached_property
    def _harmless(self) -> bool:
        return all(self._is_pure(it.func) for it in ast.walk(self.value) if isinstance(it, ast.Call))

    @functools.cached_property
    def _both(self) -> Any:
        return compile(f"({ast.unparse(self.target)}), ({ast.unparse(self.value)})", f"<{self.name}>", "eval")

    @functools.cached_property
    def _code(self) -> Any:
        return compile(f"{ast.unparse(self.target)} = {ast.unparse(self.value)}", f"<{self.name}>", "exec")

    def _is_pure(self, function: ast.expr) -> bool:
        path = ast.unparse(function).split(".")
        if isinstance(function, ast.Attribute) and not path[0].isidentifier():
            # A method of a result, such as `astype`. The call that gives the result is judged on its own.
            return "self" not in ast.unparse(function).lstrip("(").split(".")[:1]
        root = self.namespace.get(path[0], getattr(builtins, path[0], None))
        if root is math or root is np:
            return "random" not in path
        of_builtins = any(root is getattr(builtins, it) for it in _PURE_BUILTINS.split())
        return of_builtins or isinstance(root, np.ufunc) or getattr(root, "__module__", None) in ("math", "numpy")


@functools.cache
def formulas(cls: type, parameters: frozenset[str]) -> list[Formula]:
    """In order, what `__init__` works out from these attributes, and neither `reset` nor `step` sets again."""
    renewed = {
        node.attr
        for tree in _reached(cls, ("reset", "step"))
        for node in ast.walk(tree)
        if _is_own(node) and isinstance(node.ctx, ast.Store)
    }
    sources, found = {name: frozenset([name]) for name in parameters}, list[Formula]()
    for tree, namespace in _methods(cls, "__init__"):
        for target, value, tests in _assignments(cls, tree, parameters):
            own = next((it.attr for it in ast.walk(target) if _is_own(it)), None)
            if own is None or own in renewed or own in parameters or own.endswith("_space"):
                continue
            # A subclass may set it anew.
            if not tests and own not in _reads(cls, value) and _is_own(target):
                found = [it for it in found if it.name != own]
            for test in tests:
                value = ast.IfExp(test, value, target) if _reads(cls, test) & sources.keys() else value
            if origin := frozenset().union(*(sources.get(it, ()) for it in _reads(cls, value))):
                sources[own] = sources.get(own, frozenset()) | origin
                found.append(Formula(target, value, namespace, origin, bool(tests)))
    return found


@functools.cache
def mentions(cls: type, text: str) -> bool:
    """Whether `reset`, or a method that it calls, has this text in it."""
    nodes = (node for tree in _reached(cls, ("reset",)) for node in ast.walk(tree))
    return any(isinstance(node, ast.Constant) and node.value == text for node in nodes)


def _assignments(
    cls: type, tree: ast.FunctionDef, parameters: frozenset[str]
) -> Iterator[tuple[ast.expr, ast.expr, list[ast.expr]]]:
    """Each assignment with the conditions that it stands under, and with locals replaced by what they stand for."""
    statements = list(_statements(cls, tree.body, [], {"__init__"}))
    known = {ast.dump(_load(it.arg)): _load(f"self.{it.arg}") for it in (*tree.args.args[1:], *tree.args.kwonlyargs)}
    #: What a parameter's attribute was set from stands for that attribute wherever it is used.
    fixed = {}
    for target, value, _ in statements:
        if isinstance(value, ast.Call) and ast.unparse(value.func) in ("int", "float") and value.args:
            value = value.args[0]
        if _is_own(target) and any(isinstance(it, ast.Name) for it in ast.walk(value)) and not _is_own(value):
            if target.attr in parameters:
                fixed[ast.dump(value)] = _load(f"self.{target.attr}")
            elif ast.dump(value) in known:
                known[ast.dump(value)] = _load(f"self.{target.attr}")

    class Replacer(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> Any:
            key = ast.dump(node)
            return fixed.get(key) or known.get(key) or self.generic_visit(node)

    conditional: dict[str, list[ast.expr]] = {}
    for target, value, tests in statements:
        names = [it.id for it in ast.walk(value) if isinstance(it, ast.Name)]
        value, *conditions = (Replacer().visit(copy.deepcopy(it)) for it in (value, *tests))
        conditions += [test for name in names for test in conditional.get(name, ())]
        if isinstance(target, ast.Name):
            known[ast.dump(_load(target.id))], conditional[target.id] = value, conditions
        else:
            yield Replacer().generic_visit(copy.deepcopy(target)), value, conditions  # type: ignore[misc]


def _statements(
    cls: type, body: Sequence[ast.stmt], tests: list[ast.expr], entered: set[str]
) -> Iterator[tuple[ast.expr, ast.expr, list[ast.expr]]]:
    for node in body:
        if isinstance(node, ast.If):
            yield from _statements(cls, node.body, [*tests, node.test], entered)
            yield from _statements(cls, node.orelse, [*tests, ast.UnaryOp(ast.Not(), node.test)], entered)
        elif isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                if not isinstance(target, ast.Tuple):
                    yield target, node.value, tests
                    continue
                for index, item in enumerate(target.elts):
                    whole = isinstance(node.value, ast.Tuple) and len(node.value.elts) == len(target.elts)
                    part = node.value.elts[index] if whole else _load(f"({ast.unparse(node.value)})[{index}]")  # type: ignore[attr-defined]
                    yield item, part, tests
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call) and _is_own(called := node.value.func):
            for tree, _ in _methods(cls, called.attr) if called.attr not in entered else ():
                yield from _statements(cls, tree.body, tests, entered | {called.attr})
        elif isinstance(node, ast.Expr | ast.For | ast.While | ast.With | ast.Try | ast.AugAssign):
            # Whatever it changes may follow from whatever it reads, by no formula.
            inner = list(ast.walk(node))
            changed = [it for it in inner if isinstance(getattr(it, "ctx", None), ast.Store)]
            changed += [
                it.func.value for it in inner if isinstance(it, ast.Call) and isinstance(it.func, ast.Attribute)
            ]
            read = ", ".join(ast.unparse(it) for it in inner if isinstance(it, ast.Name) or _is_own(it))
            for own in sorted({it.attr for place in changed for it in ast.walk(place) if _is_own(it)}):
                yield _load(f"self.{own}"), _load(f"unknown({read})"), tests


def _reads(cls: type, value: ast.expr) -> set[str]:
    """The env's attributes that an expression reads, also through the env's methods."""
    direct = {it.attr for it in ast.walk(value) if _is_own(it)}
    return direct | {it.attr for tree in _reached(cls, sorted(direct)) for it in ast.walk(tree) if _is_own(it)}


def _reached(cls: type, names: Sequence[str]) -> Iterator[ast.FunctionDef]:
    """These methods, and those that they use."""
    queue = list(names)
    for name in queue:
        for tree, _ in _methods(cls, name):
            yield tree
            queue += sorted({it.attr for it in ast.walk(tree) if _is_own(it)} - set(queue))


@functools.cache
def _methods(cls: type, name: str) -> list[tuple[Any, dict[str, Any]]]:
    """The source and the globals of each class's method or property of this name, the base's first."""
    found = []
    for base in reversed(cls.__mro__):
        function = vars(base).get(name)
        if inspect.isfunction(function := getattr(function, "fget", function)):
            with contextlib.suppress(OSError, SyntaxError):
                tree = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
                found += [(tree, inspect.unwrap(function).__globals__)] if isinstance(tree, ast.FunctionDef) else []
    return found


def _is_own(node: ast.AST) -> TypeGuard[ast.Attribute]:
    return isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id == "self"


def _load(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body
