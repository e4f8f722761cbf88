"""Refusing a `Settings` class that the code which its part inherits could not read."""

import dataclasses
import inspect
import re
import typing
from typing import Any

from runner.core.errors import InputError
from runner.core.intervals import Interval
from runner.core.schedules import Schedule
from runner.core.settings import defaults, field_types
from runner.parts.registry import Entry
from runner.system.user_code import OWN_PACKAGES

#: Inherited settings that a part may go without.
_OPTIONAL = {"agent": ("normalise", "observes"), "updater": ("optimiser", "scheduler"), "evaluator": ("every", "env")}


def check_settings_class(entry: Entry) -> None:
    cls, whose = entry.settings_class, f"The settings of the {entry.kind} {entry.name}"
    own = field_types(cls)
    for base in getattr(entry.cls, "__mro__", ()):
        inherited: Any = vars(base).get("Settings")
        built_in = base.__module__.partition(".")[0] in OWN_PACKAGES
        if inherited is cls or not (built_in and dataclasses.is_dataclass(inherited)):
            continue
        wanted = field_types(typing.cast(Any, inherited))
        if missing := [name for name in wanted if name not in own and name not in _OPTIONAL.get(entry.kind, ())]:
            owner = base.__name__
            owner = f"runner.{owner}" if base.__module__.startswith("runner.") else owner
            raise InputError(
                f"{whose} lack {', '.join(missing)}, which it has as a {owner}.\n"
                f"Under @dataclass, write: class Settings({owner}.Settings):"
            )
        for name, hint in wanted.items():
            if name in own and _options(hint) in ({Schedule}, {Interval}) and _options(own[name]) != _options(hint):
                raise InputError(
                    f"{whose} change the type of {name} from {_shown(hint)} to {_shown(own[name])}.\n"
                    f"Write: {_line(name, hint, defaults(cls).get(name, ...))}"
                )
    for name, hint in own.items():
        holder = next(it for it in cls.__mro__ if name in vars(it) or name in inspect.get_annotations(it))
        if name not in inspect.get_annotations(holder) and not inspect.ismemberdescriptor(value := vars(holder)[name]):
            value = make() if callable(make := getattr(value, "default_factory", None)) else value
            raise InputError(
                f"{whose} give {name} no type, so its value would be ignored.\n"
                f"Under @dataclass, write: {_line(name, hint, value)}"
            )


def _options(hint: Any) -> set[Any]:
    """The types that a value may have, beside None."""
    parts = typing.get_args(hint)
    return set(parts) - {type(None)} if type(None) in parts else {hint}


def _shown(hint: Any) -> str:
    return re.sub(r"\b(?:[a-z_]+\.)+(?=[A-Z])", "", inspect.formatannotation(hint))


def _line(name: str, hint: Any, default: Any) -> str:
    return f"{name}: {_shown(hint)} = setting({'...' if default is ... else repr(default)})"
