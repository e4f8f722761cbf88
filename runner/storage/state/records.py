"""Dataclasses, named tuples and enums in stored state. They are made anew, so a restore must find their class.

No import path is stored. The class is the best match, by name and by fields, among those that are already loaded. So
it may move, be renamed, or gain or lose fields, and nothing is imported because a file names it.
"""

import dataclasses
import enum
import functools
import sys
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from runner.core.errors import RunError
from runner.system.user_code import OWN_PACKAGES, is_installed


def is_record(cls: Any) -> bool:
    if not isinstance(cls, type) or hasattr(cls, "state_dict"):
        return False
    return dataclasses.is_dataclass(cls) or (issubclass(cls, tuple) and hasattr(cls, "_fields"))


def field_names(cls: Any) -> Sequence[str]:
    if isinstance(cls, enum.EnumType):
        return list(cls.__members__)
    return [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else cls._fields


@functools.lru_cache(256)
def describe(cls: type) -> Mapping[str, Any]:
    """`origin` is a digest of the module's name. It only decides between classes that are alike in all else."""
    return {
        "type": cls.__qualname__,
        "package": _package(cls.__module__),
        "origin": zlib.crc32(cls.__module__.encode()),
    }


class RecordClasses:
    """Finds the classes of one restore."""

    def __init__(self) -> None:
        self._found: dict[tuple[Any, ...], Any] = {}

    def find(self, node: Mapping[str, Any], names: Collection[str], live: type, path: str) -> Any:
        """The class that `node` describes. `names` are its fields, and `live` is that of the value in its place."""
        key = (node["type"], node["package"], node["origin"], live, "fields" in node, node.get("name"), *names)
        if key not in self._found:
            self._found[key] = _best_match(node, set(names), live, path)
        return self._found[key]


def make_record(cls: Any, stored: Mapping[str, Any], live: Any, path: str) -> Any:
    names = field_names(cls)
    refuse_renaming(cls, stored, names, path)
    fields = {name: stored[name] if name in stored else _new_field(cls, live, name, path) for name in names}
    if issubclass(cls, tuple):
        return tuple.__new__(cls, fields.values())
    record = live if type(live) is cls and not cls.__dataclass_params__.frozen else object.__new__(cls)
    for name, value in fields.items():
        object.__setattr__(record, name, value)
    return record


def refuse_renaming(cls: type, stored: Collection[str], present: Collection[str], path: str) -> None:
    """A class may gain or lose names. Both at once may be a renaming, whose value would silently start anew."""
    if (gone := set(stored) - set(present)) and (new := set(present) - set(stored)):
        raise RunError(
            f"{path} was saved with {', '.join(sorted(gone))}, and {cls.__name__} now has {', '.join(sorted(new))} "
            "instead. Nothing was changed.\n"
            "Go back to the code that saved it, or raise its part's state_version and convert it in migrate_state."
        )


def _best_match(node: Mapping[str, Any], names: set[str], live: type, path: str) -> Any:
    is_kind = is_record if "fields" in node else lambda cls: isinstance(cls, enum.EnumType)

    # A namesake from elsewhere must have the stored member of an enum, or some field of a record.
    needed = names if "fields" in node else {node["name"]}

    def likeness(cls: Any) -> tuple[bool, ...]:
        own, described = set(field_names(cls)), describe(cls)
        same_origin = described["origin"] == node["origin"]
        named = described["type"] == node["type"] and (same_origin or not own.isdisjoint(needed))
        return named, named and same_origin, own == names, described["package"] == node["package"], cls is live

    scores = {cls: likeness(cls) for cls in {live, *_loaded_classes(node["package"])} if is_kind(cls)}
    best = max((score for score in scores.values() if any(score[:3])), default=None)
    found = [cls for cls, score in scores.items() if score == best]
    if len(found) == 1:
        return found[0]
    what = f"{path} was a {node['type']} with {', '.join(sorted(names)) or 'no fields'}"
    if found:
        rivals = ", ".join(sorted(f"{cls.__module__}.{cls.__qualname__}" for cls in found))
        raise RunError(f"{what}, and any of these could be it: {rivals}. Give the right one its old name.")
    raise RunError(f"{what}, which is not defined. Define that class at the top level of its module.")


def _loaded_classes(package: str) -> Iterator[type]:
    """Those of `package`. A user's class may have moved to any other of their files."""
    for name, module in list(sys.modules.items()):
        namespace = getattr(module, "__dict__", {})
        if _package(name) == package or (package != "runner" and _is_users(name, namespace.get("__file__"))):
            yield from _defined_in(namespace, name, "")


def _defined_in(namespace: Mapping[str, Any], module: str, outer: str) -> Iterator[type]:
    for value in list(namespace.values()):
        # `isinstance` would wake a lazy proxy.
        if issubclass(type(value), type) and value.__module__ == module and value.__qualname__.startswith(outer):
            yield value
            yield from _defined_in(vars(value), module, f"{value.__qualname__}.")


def _is_users(module: str, file: Any) -> bool:
    return module == "__main__" or (
        isinstance(file, str) and _package(module) != "runner" and not is_installed(Path(file))
    )


def _package(module: str) -> str:
    package = module.partition(".")[0]
    return "runner" if package in OWN_PACKAGES else package


def _new_field(cls: Any, live: Any, name: str, path: str) -> Any:
    """As in any object, one that the checkpoint lacks stays as it was made. In a new record it has its default."""
    if type(live) is cls:
        return getattr(live, name)
    if issubclass(cls, tuple):
        default = cls._field_defaults.get(name, dataclasses.MISSING)
    else:
        field = cls.__dataclass_fields__[name]
        default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
    if default is dataclasses.MISSING:
        raise RunError(f"{path} was saved before {cls.__name__} had the field {name}. Give that field a default.")
    return default
