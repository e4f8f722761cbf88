"""Python as the Zoo writes it in strings, such as `dict(activation_fn=nn.ReLU)`. It is parsed, never evaluated."""

import ast
from typing import Any

from runner import InputError


def parse(text: str, key: str) -> Any:
    """Literals, `dict(...)` and dotted names, which are given as text. `key` is what errors call it."""
    try:
        return _value(ast.parse(text.strip(), mode="eval").body, key)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        raise InputError(f"{key} is not a Python expression: {text[:200]}") from None


def _value(node: ast.expr | None, key: str) -> Any:
    match node:
        case ast.Call(func=ast.Name(id="dict"), args=[]) if all(it.arg for it in node.keywords):
            return {it.arg: _value(it.value, key) for it in node.keywords}
        case ast.Dict() if None not in node.keys:
            return {_value(name, key): _value(it, key) for name, it in zip(node.keys, node.values, strict=True)}
        case ast.List() | ast.Tuple():
            return [_value(it, key) for it in node.elts]
        case ast.Constant() | ast.UnaryOp(op=ast.USub(), operand=ast.Constant()):
            return ast.literal_eval(node)
        case ast.Name():
            return node.id
        case ast.Attribute(value=ast.Name() | ast.Attribute()):
            return f"{_value(node.value, key)}.{node.attr}"
    code = ast.unparse(node) if node else ""
    raise InputError(f"{key} holds the code {code[:200]}, which is never run. Write its value in its place.")
