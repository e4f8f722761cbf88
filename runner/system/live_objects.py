"""Classes and functions that no import leads to, such as a notebook's class or a lambda, under names that configs hold.

Each is the one attribute of a module `python-DIGEST` in `sys.modules`, so that `python-DIGEST:Name` is imported as any
`module:Name` is. Other processes of a run get them pickled. They are never written into a run's folder.
"""

import pickle
import re
import sys
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from runner.core.errors import InputError

_NAME = re.compile(r"python-\w+:\w+")


@dataclass(frozen=True)
class LiveObject:
    """With its fingerprint as it was given. That of an unpickled copy would differ."""

    value: Any
    digest: str
    #: The modules that it refers to, and the texts in it, some of which may name files.
    modules: set[str]
    texts: set[str]


_held: dict[str, LiveObject] = {}
#: The name of all code that was given to this process as an object, importable or not. The user trusts it.
given: set[str] = set()


def is_live(name: str) -> bool:
    return bool(_NAME.fullmatch(name))


def hold(name: str, live: LiveObject) -> None:
    where, _, attribute = name.partition(":")
    setattr(sys.modules.setdefault(where, ModuleType(where)), attribute, live.value)
    _held[name] = live


def names_in(tree: object) -> list[str]:
    """The names of live objects in a plain config or a command line."""
    return sorted(set(_NAME.findall(str(tree))))


def held_in(tree: object) -> dict[str, LiveObject]:
    return {name: _held[name] for name in names_in(tree) if name in _held}


def missing(name: str) -> InputError:
    shown = name.partition(":")[2]
    return InputError(
        f"{shown} was given as a Python object ({name}), and this process does not have it.\n"
        f"Run the Python call that gave it, or give it again, as in runner.evaluate(RUN, env={shown}).\n"
        f"On the command line, name a file that defines it, as in env=file.py:{shown}"
    )


def pack(tree: object) -> bytes:
    """The live objects that `tree` names, for `unpack` in another process."""
    if not (objects := held_in(tree)):
        return b""
    import cloudpickle

    try:
        return bytes(cloudpickle.dumps(objects))
    except Exception as error:
        shown = " and ".join(name.partition(":")[2] for name in objects)
        raise InputError(
            f"{shown} cannot be sent to another process: {error}.\n"
            "Define it in a file and import it, or use runner.train without workers."
        ) from None


def unpack(packed: bytes) -> None:
    for name, live in pickle.loads(packed).items() if packed else ():
        if name not in _held:
            hold(name, live)
