"""Hydra's `_target_`, translated into the `module:Name` by which Runner's settings name code."""

import re
from collections.abc import Container, Iterable, Mapping
from typing import Any

from runner.config.arguments import set_dotted
from runner.core.constructors import code_path
from runner.core.errors import InputError
from runner.core.settings import constructor_fields, field_types
from runner.parts.config import flatten
from runner.parts.registry import Registry
from runner.system.user_code import import_object

#: Runner itself calls a target, and gives it plain lists and dicts, so these change nothing.
_IMPLIED = ("_partial_", "_convert_", "_recursive_")


def target_of(node: Any, where: str) -> str | None:
    """The code that a mapping names: by `_target_`, or by `part` in a stored config."""
    if not isinstance(node, Mapping) or not ("_target_" in node or ":" in str(node.get("part"))):
        return None
    target = node.get("_target_", node.get("part"))
    if not (found := code_path(target)):
        raise InputError(f"{where}._target_ must be package.module.Name or file.py:Name, not {target!r}.")
    return found


def name_of(target: str) -> str:
    """What a part is called that has only a `_target_`."""
    return re.split("[:.]", target)[-1]


def part_node(key: str, where: str, node: dict[str, Any], registry: Registry) -> dict[str, Any]:
    """A part's composed settings without `_target_`: its own gives `part`, and one within a setting gives `name`."""
    kind = registry.keys[key]
    if target := target_of(node, where):
        node = _arguments(node, where)
        code = import_object(target)
        if kind == "env" and registry.kinds[kind].base not in getattr(code, "__mro__", ()):
            # The target makes the env itself, so it is the `id` of a family such as gym.
            family = node.pop("part", "gym")
            known = field_types(registry.get(kind, family).settings_class).keys() - {"id"}
            kwargs = _arguments({name: node.pop(name) for name in list(node) if name not in known}, where, flat=True)
            node |= {"part": family, "id": target, "kwargs": kwargs | node.get("kwargs", {})}
        else:
            registry.named.add(target)
            node = _arguments(node, where, flat=not hasattr(code, "Settings")) | {"part": target}
    if not isinstance(node.get("part"), str):
        parts = ", ".join(registry.names(kind))
        raise InputError(f"{where} must be a mapping whose `name` is one of: {parts}. Or give it a _target_.")
    cls = registry.get(kind, node["part"]).settings_class
    # An env's own arguments are data, which it may hand to Hydra itself.
    for name in (it for it in node if it not in ("kwargs", *constructor_fields(cls)) and _has_target(node[it])):
        if "Any" not in str(field_types(cls).get(name)):
            raise InputError(f"{where}.{name} takes no _target_. A part, a wrapper, a network and an optimiser do.")
        node[name] = _with_names(node[name], f"{where}.{name}", set() if kind == "env" else registry.named)
    return node


def constructor_node(where: str, layers: Iterable[Mapping[str, Any]], deleted: Container[str]) -> Any:
    """What the configs, by dotted key and the weakest first, say of a setting that names a class.

    Hydra's merge would lose a class that one config names when another gives an argument, and would keep the arguments
    of a class that is replaced.
    """
    name, arguments = None, dict[str, Any]()
    for layer in layers:
        given = {key.removeprefix(f"{where}."): it for key, it in layer.items() if key.startswith(f"{where}.")}
        if {"name", "_target_"} <= given.keys():
            raise InputError(f"{where} has both a _target_ and a name. Remove one.")
        if (new := given.pop("_target_", given.pop("name", layer.get(where, {})))) != {}:
            new = code_path(new) or new
            name, arguments = new, arguments if new is not None and name in (None, new) else {}
        arguments |= {key: it for key, it in given.items() if f"{where}.{key}" not in deleted}
    nested: dict[str, Any] = {}
    for key, value in arguments.items():
        set_dotted(nested, key, value)
    nested = _arguments(nested, where, flat=True)
    return {"name": name, **nested} if nested else name


def resolved_constructor(where: str, node: Any) -> Any:
    """With `optimiser: ${optim}`, the class and its arguments are known only once that is resolved."""
    if not isinstance(node, dict):
        return node
    if isinstance(node.get("name"), dict):
        node = node["name"] | {key: it for key, it in node.items() if key != "name"}
    return constructor_node(where, [flatten(node, f"{where}.")], ()) if "_target_" in node else node


def _with_names(value: Any, where: str, named: set[str]) -> Any:
    if isinstance(value, list):
        return [_with_names(item, f"{where}.{index}", named) for index, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    if "_target_" not in value:
        return {key: _with_names(item, f"{where}.{key}", named) for key, item in value.items()}
    if "name" in value:
        raise InputError(f"{where} has both a _target_ and a name. Remove one.")
    named.add(target := str(target_of(value, where)))
    return {"name": target, **_arguments(value, where, flat=True)}


def _arguments(node: dict[str, Any], where: str, flat: bool = False) -> dict[str, Any]:
    arguments = {key: value for key, value in node.items() if key not in ("_target_", *_IMPLIED)}
    if "_args_" in arguments:
        raise InputError(f"{where}._args_ is not supported. Give each argument by its name.")
    if flat and (nested := [key for key, value in arguments.items() if _has_target(value)]):
        raise InputError(f"{where}.{nested[0]} is an argument, which takes no _target_. Make the object in your code.")
    return arguments


def _has_target(value: Any) -> bool:
    if isinstance(value, dict):
        return "_target_" in value or any(map(_has_target, value.values()))
    return isinstance(value, list) and any(map(_has_target, value))
