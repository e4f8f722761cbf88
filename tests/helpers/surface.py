"""The interface that every later version keeps: as the product has it now, and as promises/interface.yaml holds it."""

import ast
import dataclasses
import functools
import importlib.metadata
import inspect
import re
import textwrap
from pathlib import Path

import gymnasium as gym
import yaml

import runner
from runner.cli.commands.train import main as train
from runner.cli.entry_points import commands
from runner.cli.parsing import parser_of
from runner.config.catalogue import Catalogue
from runner.core.settings import choices, field_types
from runner.core.streams import Streams
from runner.parts.registry import Registration, Registry
from runner.parts.run_settings import RunSettings
from runner.parts.shipped import BUNDLES
from runner.training.events import Events

CHECKOUT = Path(__file__).parents[2]
HELD = CHECKOUT / "tests/promises/interface.yaml"
RENEW = "python tests/helpers/renew.py"
KEPT_MODULES = ("runner", "runner.toolkit")

_HEADER = f"# What every later version keeps. `{RENEW}` adds to it. Nothing in it may be removed or changed.\n"
_SPACES = runner.Spaces(gym.spaces.Box(0, 1), gym.spaces.Discrete(2))
#: Where the list names a member of a member, an object to look into.
INSIDE = {"streams": Streams(0), "observation": _SPACES.observation, "action": _SPACES.action}


@functools.cache
def public():
    """By module, topic and name, what promises/api.yaml says of it."""
    return yaml.safe_load(HELD.with_name("api.yaml").read_text())


def listed():
    """By module, each public name with its promised members."""
    return {
        module: {name: (it or {}).get("members", "").split() for names in topics.values() for name, it in names.items()}
        for module, topics in public().items()
    }


def built_in():
    """The catalogue of Runner's own parts and configs, whatever else is installed."""
    registry = Registry()
    for point in importlib.metadata.distribution("rl-runner").entry_points.select(group="runner"):
        registry._register(point.load(), "rl-runner")
    return Catalogue([], registry)


@functools.cache
def parsers():
    own = {f"runner {name}": it.load() for name, it in sorted(commands().items()) if it.dist.name == "rl-runner"}
    return {name: parser_of(main) for name, main in ({"runner": train} | own).items()}


def present():
    """By section and name: a signature's parameters in order, or else a set of facts."""
    catalogue, specs = built_in(), vars(Registration) | vars(Events)
    settings = {f"{kind} {name}": (it.settings_class, "") for (kind, name), it in catalogue.registry.entries.items()}
    settings |= {"run": (RunSettings, "")} | {name: it.settings for name, it in parsers().items() if it.settings}
    return {
        "python": dict(_python()),
        "hooks": {name: _parameters(it) for name, it in specs.items() if not name.startswith("_")},
        "commands": {name: list(_arguments(it)) for name, it in parsers().items()},
        "options": {
            key: catalogue.options(key) for key in (*catalogue.registry.keys, *catalogue.registry.inner, *BUNDLES)
        },
        "keys": {name: list(_keys(*it)) for name, it in settings.items()},
    }


def held():
    return yaml.safe_load(HELD.read_text())


def hold(interface):
    HELD.write_text(_HEADER + yaml.safe_dump(interface, default_flow_style=None, width=120, allow_unicode=True))


def breaks(before, now):
    """A line for each thing that a program written against `before` could miss."""
    for section, entries in before.items():
        for name, old in entries.items():
            if (new := now[section].get(name)) is None:
                yield f"{name} is gone"
            elif section == "python":
                yield from () if _still_callable(old, new) else [f"{name}({', '.join(old)}) is now ({', '.join(new)})"]
            else:
                yield from (f"{name} has lost {it}" for it in old if it not in new)


def _still_callable(old, new):
    """Every parameter is as it was and in its place, but for a default that it gains. Any new one is optional."""
    new = [name if (name := it.partition("=")[0]) in old else it for it in new]

    def placed(parameters):
        return parameters[: next((at for at, it in enumerate(parameters) if it.startswith("*")), None)]

    added = [it for it in new if it not in old]
    in_place = placed(new)[: len(placed(old))] == placed(old)
    # A new parameter before `*arguments` would take the first of them.
    in_place &= placed(new) == placed(old) or not any(re.match(r"\*\w", it) for it in old)
    return in_place and set(old) <= {*new, "*"} and all("=" in it or it.startswith("*") for it in added)


def _python():
    for module in KEPT_MODULES:
        for name, members in listed()[module].items():
            if (found := getattr(importlib.import_module(module), name, None)) is None:
                continue
            yield f"{module}.{name}", _parameters(found)
            for member in members:
                outer, _, inner = member.rpartition(".")
                owner = INSIDE[outer] if outer else found
                if _has(found, outer or inner) and _has(owner, inner):
                    yield f"{module}.{name}.{member}", _parameters(getattr(owner, inner, None))


def _has(owner, name):
    return hasattr(owner, name) or (inspect.isclass(owner) and any(name in _attributes(it) for it in owner.__mro__))


@functools.cache
def _attributes(cls):
    """Those that it declares, or that its methods set."""
    if not cls.__module__.startswith("runner"):
        return set()
    nodes = ast.walk(ast.parse(textwrap.dedent(inspect.getsource(cls))))
    stored = (it for it in nodes if isinstance(it, ast.Attribute) and isinstance(it.ctx, ast.Store))
    return {it.attr for it in stored if ast.unparse(it.value) == "self"} | set(inspect.get_annotations(cls))


def _parameters(function):
    """As they are written, without types. Anything but a function has the one entry `value`."""
    if not (inspect.isfunction(function) or inspect.ismethod(function)):
        return ["value"]
    found = []
    for it in inspect.signature(function).parameters.values():
        if it.kind is it.KEYWORD_ONLY and not any(known.startswith("*") for known in found):
            found.append("*")
        found.append(str(it.replace(annotation=it.empty)))
    return [it for it in found if it != "self"]


def _arguments(parser):
    for place, it in enumerate(it for it in parser.arguments if not it.option_strings):
        yield f"argument {place + 1}"
        yield from [f"argument {place + 1} left out"] if it.nargs in ("?", "*") else ()
        yield from [f"argument {place + 1} repeated"] if it.nargs in ("+", "*") else ()
        yield from (f"argument {place + 1} {value}" for value in it.choices or ())
    for it in parser.arguments:
        values = [] if it.nargs == 0 else [f" {value}" for value in it.choices or ["VALUE"]]
        yield from (flag + value for flag in it.option_strings for value in [""] * (it.nargs in (0, "?")) + values)


def _keys(cls, prefix):
    for name, hint in field_types(cls).items():
        yield prefix + name
        yield from (f"{prefix}{name}={it}" for it in choices(hint) if hint is not bool)
        for inner in filter(dataclasses.is_dataclass, getattr(hint, "__args__", ())):
            yield from _keys(inner, f"{prefix}{name}.") if inner not in (runner.Interval, runner.Schedule) else ()
