"""What can be typed, kept in a cache: to learn a part's settings is to import it, and torch with it."""

import contextlib
import hashlib
import importlib.util
import io
import json
import os
import sys
from collections.abc import Iterable
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from runner.cli.entry_points import commands
from runner.cli.parsing import Parser, parser_of
from runner.core.settings import choices, field_types
from runner.parts.registry import load_registry

_GROUPS = ("runner", "runner.commands")


def load_index() -> dict[str, Any]:
    """It is made again when a package comes or goes, or when a file that it was read from changes."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "runner")
    file = folder / f"completion-{hashlib.sha256(sys.prefix.encode()).hexdigest()[:12]}.json"
    installed = entry_points()
    points = sorted(f"{it.name}={it.value}" for group in _GROUPS for it in installed.select(group=group))
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        index: dict[str, Any] = json.loads(file.read_bytes())
        if index["points"] == points and index["files"] == _times(index["files"]):
            return index
    # Whatever a package prints as it loads would be taken for a word.
    with contextlib.redirect_stdout(io.StringIO()):
        index = {"points": points, **_gather()}
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(index, default=str))
    return index


def _gather() -> dict[str, Any]:
    from runner.cli.commands.train import main as train
    from runner.parts.run_settings import RunSettings

    registry, parts = load_registry(), []
    modules = {__name__, RunSettings.__module__, train.__module__, *(it.module for it in entry_points(group="runner"))}
    for (kind, name), entry in registry.entries.items():
        settings = {}
        modules.add(entry.target.partition(":")[0] if isinstance(entry.target, str) else entry.target.__module__)
        # A part that cannot be loaded is reported by the run that selects it.
        with contextlib.suppress(Exception):
            settings = _settings(entry.settings_class)
            modules |= {cls.__module__ for cls in entry.settings_class.__mro__}
        parts.append([kind, name, settings])
    grammars = {"": _grammar(parser_of(train))}
    for name, point in commands().items():
        # Another package's command might act, whatever its arguments, so it is never called.
        own = point.dist is not None and point.dist.name == "rl-runner"
        grammars[name] = _grammar(parser_of(point.load()) if own else Parser(name, None))
        modules.add(point.module)
    files = _times(filter(None, map(_file, modules)))
    found = {"run": _settings(RunSettings), "parts": parts, "pairings": registry.pairings, "commands": grammars}
    added: dict[str, dict[str, str]] = {name: {} for name in registry.inner}
    for key in registry.optional:
        added.setdefault(registry.keys[key], {})["list_key" if key in registry.several else "key"] = key
    return {"files": files, "kinds": added, "configs": list(registry.config_folders), **found}


def _settings(cls: type, prefix: str = "") -> dict[str, list[str]]:
    return {prefix + name: [str(it).lower() for it in choices(hint)] for name, hint in field_types(cls).items()}


def _grammar(parser: Parser) -> dict[str, Any]:
    """A flag's entry is None if it takes no value, and a place's holds its name. Both give their choices."""
    flags = {
        flag: None if it.nargs == 0 else list(it.choices or ())
        for it in parser.arguments
        for flag in it.option_strings
        if flag.startswith("--")
    }
    places = [[it.metavar or it.dest, list(it.choices or ())] for it in parser.arguments if not it.option_strings]
    return {"flags": flags, "places": places, "settings": _settings(*parser.settings) if parser.settings else {}}


def _file(module: str) -> str | None:
    """Also of one that failed to load, so that its repair is noticed."""
    with contextlib.suppress(Exception):
        return getattr(importlib.util.find_spec(module), "origin", None)
    return None


def _times(files: Iterable[str]) -> dict[str, int | None]:
    return {file: os.stat(file).st_mtime_ns if os.path.exists(file) else None for file in files}
