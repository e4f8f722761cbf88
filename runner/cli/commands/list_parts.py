"""List the parts and their packages, or one part's settings."""

import dataclasses
import inspect
from collections.abc import Sequence
from typing import Any

from rich.console import Console
from rich.table import Table

from runner.cli.parsing import Parser
from runner.config.arguments import NO_PRIMARY
from runner.config.catalogue import Catalogue
from runner.config.compose import Composition
from runner.core.documents import read_text
from runner.core.errors import InputError, suggest, tell
from runner.core.settings import declaration, defaults, to_plain, written
from runner.parts.registry import Registry
from runner.parts.shipped import BUNDLES


def main(words: Sequence[str]) -> None:
    parser = Parser("list", __doc__)
    parser.add_argument("words", nargs="*", metavar="[KIND [NAME]] [plugins=[FILE]]")
    given = parser.read(words).words
    overrides, names = [it for it in given if "=" in it], [it for it in given if "=" not in it]
    if len(names) > 2:
        parser.error(f"{names[2]} is one word too many.")
    catalogue = Composition(overrides).catalogue
    registry = catalogue.registry
    keys = [_key(registry, names[0])] if names else [*registry.keys, *registry.inner, *BUNDLES]
    console = Console(markup=False, highlight=False, emoji=False)
    if len(names) > 1:
        _print_one(console, catalogue, keys[0], catalogue.option(keys[0], names[1]), overrides)
        return
    table = _table("", "package", "")
    for key in keys:
        for name in catalogue.options(key):
            if f"{key}/{name}" not in catalogue.given:
                table.add_row(_selecting(registry, key, name), *about(catalogue, key, name))
        table.add_row()
    console.print(table)
    console.print("For a part's settings: runner list KIND NAME")
    for package, error in catalogue.registry.broken.items():
        tell(f"{package} failed to load: {type(error).__name__}: {error}", "warning")


def settings_table(cls: type, prefix: str = "", values: dict[str, Any] | None = None) -> Table:
    table, shown = _table("setting", "default", "meaning"), defaults(cls) | (values or {})
    for field in dataclasses.fields(cls):
        text = written(shown.get(field.name, "(required)"))
        table.add_row(prefix + field.name, text, declaration(cls, field.name)["meaning"])
    return table


def _selecting(registry: Registry, key: str, name: str) -> str:
    if key in registry.inner:
        return f"{key}: {name}"
    return f"{key}=[{name}]" if key in registry.several else f"{key}={name}"


def _table(*headers: str) -> Table:
    table = Table(box=None, pad_edge=False)
    for index, header in enumerate(headers):
        table.add_column(header, no_wrap=index == 0, overflow="fold")
    return table


def _key(registry: Registry, word: str) -> str:
    every = (*registry.keys, *registry.inner, *BUNDLES)
    known = {kind: key for key, kind in reversed(registry.keys.items())} | {key: key for key in every}
    key = known.get(word.lower()) or known.get(word.lower().removesuffix("s"))
    if key is None:
        raise InputError(f"There is no kind {word}.{suggest(word, known)}\nChoose from: {', '.join(every)}")
    return key


def about(catalogue: Catalogue, key: str, name: str) -> tuple[str, str]:
    """Where an option comes from, and a line on what it is."""
    registry, kind, file = catalogue.registry, catalogue.registry.keys.get(key, key), catalogue.file(f"{key}/{name}")
    if file is not None:
        comments = [line[1:].strip() for line in read_text(file).splitlines() if line[:1] == "#"]
        fallback = str(catalogue.part(f"{key}/{name}", key).get("id", ""))
        package = catalogue.shipped_by(file) or str(file)
        return package, next((line for line in comments if not line.startswith("@")), fallback)
    if (kind, name) not in registry.entries:
        return registry.packages[kind, name], ", ".join(
            f"{it}={value}" for it, value in registry.pairings[name].items()
        )
    try:
        return registry.packages[kind, name], (inspect.getdoc(registry.get(kind, name).cls) or "").partition("\n")[0]
    except Exception as error:
        return registry.packages[kind, name], f"fails to load: {error}"


def _print_one(console: Console, catalogue: Catalogue, key: str, name: str, overrides: list[str]) -> None:
    package, line = about(catalogue, key, name)
    console.print(f"{key}={name}, from {package}. {line}\n")
    if key in BUNDLES:
        file = catalogue.file(f"{key}/{name}")
        console.print(read_text(file) if file else "")
        return
    if key in catalogue.registry.inner:
        console.print(settings_table(catalogue.registry.get(key, name).settings_class, f"{key}."))
        return
    words = [NO_PRIMARY, *overrides, _selecting(catalogue.registry, key, name), "preset=none"]
    config = Composition(words, catalogue.own, registry=catalogue.registry).unchecked()
    chosen = next(it for it in config.parts(key) if it.name == name)
    for selection in (chosen, config.part("updater")) if key == "agent" and config.learns else (chosen,):
        values = to_plain(selection.values)
        console.print(settings_table(selection.entry.settings_class, f"{selection.where}.", values))
