"""docs/reference.md, made from the settings' dataclasses, the shipped configs and the commands' parsers."""

import dataclasses
import inspect
import types
import typing

from surface import CHECKOUT, RENEW, built_in, parsers

import runner
from runner.cli.commands.list_parts import about
from runner.core.settings import choices, declaration, defaults, field_types, written
from runner.parts.config import flatten
from runner.parts.run_settings import RunSettings
from runner.parts.shipped import default_selections

PAGE = CHECKOUT / "docs/reference.md"

_TYPES = {int: "integer", float: "number", str: "text", bool: "boolean", type(None): "null", typing.Any: "anything"}
_TYPES |= {runner.Schedule: "schedule", runner.Interval: "interval", runner.Constructor: "class"}
_INTRODUCTION = f"""\
<!-- Made by `{RENEW}`. To change a line, change the setting that it comes from. -->
# Reference

Every key, part and command. [Configuration](configuration.md) says how values are written and which one wins. These are
the parts' own defaults, which a task, a pairing or a preset may change: `--cfg job` shows the result.
A key marked † is no part of a run's [identity](runs.md#identity). Nor are those of evaluators, callbacks and launchers.
"""


def page():
    catalogue = built_in()
    keys = [key for key in (*catalogue.registry.keys, *catalogue.registry.inner) if key != "evaluators"]
    contents = " · ".join(
        f"[{it}](#{it.lower().replace(' ', '-')})" for it in ("The run", *keys, "Experiments", "Commands")
    )
    blocks = [_INTRODUCTION, contents, "## The run", _settings(RunSettings, "")]
    for key in keys:
        blocks += [f"## {key}", *_kind(catalogue, key)]
    experiments = [
        (f"`experiment={it}`", about(catalogue, "experiment", it)[1]) for it in catalogue.options("experiment")
    ]
    blocks += ["## Experiments", _table(("Select", "Is"), experiments), "## Commands"]
    for name, parser in parsers().items():
        blocks += _command(name, parser) if name != "runner" else ()
    return "\n\n".join(filter(None, map(str.strip, blocks))) + "\n"


def _kind(catalogue, key):
    registry, kind, default = catalogue.registry, catalogue.registry.keys.get(key, key), default_selections().get(key)
    if default is not None:
        yield f"The default is `{key}={_written(default)}`."
    if key in registry.inner and key != "demos_reader":
        yield "Selected in the declaration of a [demon](demons.md#declaring-demons)."
    if key == "evaluator":
        yield "`evaluators=[NAME]` adds further ones, with their settings at `evaluators.NAME`."
    configs = [
        (it, catalogue.document(f"{key}/{it}").values) for it in catalogue.options(key) if catalogue.file(f"{key}/{it}")
    ]
    yield _table(("Select", "Sets"), [(f"`{key}={name}`", _as_words(values)) for name, values in configs])
    for name in registry.names(kind):
        entry = registry.get(kind, name)
        yield (
            f"### `{key}: {name}`"
            if key in registry.inner
            else f"### `{key}={f'[{name}]' if key in registry.several else name}`"
        )
        yield (inspect.getdoc(entry.cls) or "").partition("\n")[0]
        yield _settings(entry.settings_class, f"{key}.{name}." if key in registry.several else f"{key}.")


def _command(name, parser):
    places = [it.metavar or it.dest for it in parser.arguments if not it.option_strings]
    yield f"### `{name}`"
    yield (parser.description or "").partition("\n")[0]
    rows = [(f"`{_usage(it)}`", it.help or "") for it in parser.arguments if it.dest != "help"]
    yield _table(("Argument", "Is"), rows) if any(meaning for _, meaning in rows) else f"It takes `{' '.join(places)}`."
    yield _settings(*parser.settings) if parser.settings else ""


def _usage(action):
    value = action.metavar or (",".join(action.choices) if action.choices else action.dest.upper())
    return " ".join([*action.option_strings[:1], *([] if action.nargs == 0 else [value])])


def _settings(cls, prefix):
    return _table(("Key", "Default", "Takes", "Meaning"), list(_rows(cls, prefix)))


def _rows(cls, prefix):
    values = defaults(cls)
    for name, hint in field_types(cls).items():
        declared = declaration(cls, name)
        low, high, mark = declared.get("low"), declared.get("high"), "" if declared.get("identity", True) else " †"
        bounds = "" if low is high is None else f", {low} to {high}"
        bounds = f", from {low}" if high is None and bounds else f", up to {high}" if low is None and bounds else bounds
        default = f"`{_written(values[name])}`" if name in values else "required"
        # The entries of `behaviours` count key by key.
        yield (
            f"`{prefix}{name}`{mark * (name != 'behaviours')}",
            default,
            _type(hint) + bounds,
            declared.get("meaning", ""),
        )
        for inner in typing.get_args(hint):
            if dataclasses.is_dataclass(inner) and inner not in _TYPES:
                yield from _rows(inner, f"{prefix}{name}[].")


def _type(hint):
    origin = typing.get_origin(hint) or hint
    if origin is typing.Literal:
        return " ".join(f"`{it}`" for it in choices(hint))
    if origin in (typing.Union, types.UnionType):
        return " or ".join(map(_type, typing.get_args(hint)))
    return _TYPES.get(hint) or ("list" if origin in (list, tuple) else "mapping")


def _as_words(values):
    return " ".join(f"`{key.removesuffix('.name')}={_written(it)}`" for key, it in flatten(values).items())


def _written(value):
    return f"[{','.join(map(_written, value))}]" if isinstance(value, list) else written(value)


def _table(headers, rows):
    lines = ["| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in (headers, *rows)]
    return "\n".join([lines[0], "|" + "---|" * len(headers), *lines[1:]]) if rows else ""
