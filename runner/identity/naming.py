"""The `module:Name` by which a config refers to a class or a function that was given as an object."""

import contextlib
import dataclasses
import functools
import re
import sys
from collections.abc import Iterator
from typing import Any

from runner.identity.objects import Fingerprint
from runner.system import live_objects
from runner.system.digests import UNKNOWN

#: By the digest and the definitions that a call left an object with, what it was before.
_before: dict[tuple[str, tuple[object, ...]], live_objects.LiveObject] = {}


def name_of_code(value: Any) -> str:
    """Where no import leads to it, the name holds its fingerprint, so that only the same code finds its run."""
    if (name := _import_name(value)) is None:
        live = _live(value)
        name = f"python-{live.digest[:8]}:{_label(value)}"
        live_objects.hold(name, live)
    live_objects.given.add(name)
    return name


def names_for(value: Any, config: object) -> list[str]:
    """The names that `value` is to answer to in a stored config, though its code may have been edited since."""
    stored = [it for it in live_objects.names_in(config) if it.endswith(f":{_label(value)}")]
    for name in set(stored) - live_objects.held_in(stored).keys():
        live_objects.hold(name, _live(value))
    return [name_of_code(value), *stored]


@contextlib.contextmanager
def keeping_names(tree: object) -> Iterator[None]:
    """What the objects in `tree` do to themselves meanwhile, as by drawing on a global generator, is no edit."""
    unedited = [it for it in live_objects.held_in(tree).values() if _live(it.value).digest == it.digest]
    try:
        yield
    finally:
        for live in unedited:
            if (after := Fingerprint(live.value)).digest != UNKNOWN:
                _before[after.digest, after.definitions] = live


def _live(value: Any) -> live_objects.LiveObject:
    found = Fingerprint(value)
    if before := _before.get((found.digest, found.definitions)):
        return dataclasses.replace(before, value=value)
    return live_objects.LiveObject(value, found.digest, found.modules, found.texts)


def _import_name(value: Any) -> str | None:
    """Importing `__main__` elsewhere would run another program."""
    where, name = getattr(value, "__module__", ""), getattr(value, "__qualname__", "")
    module = sys.modules.get(where)
    found = functools.reduce(lambda owner, it: getattr(owner, it, None), name.split("."), module)
    return f"{where}:{name}" if found is value and where != "__main__" and hasattr(module, "__file__") else None


def _label(value: Any) -> str:
    value = value.func if isinstance(value, functools.partial) else value
    return re.sub(r"\W", "", getattr(value, "__name__", type(value).__name__))
