"""Hydra's `--cfg` and `--info`."""

from collections.abc import Iterator, Sequence
from typing import Any

from hydra.core.default_element import ResultDefault
from hydra.core.plugins import Plugins

from runner.config.catalogue import ROOT
from runner.config.compose import Composition
from runner.core.credentials import conceal, redact
from runner.core.documents import as_yaml
from runner.core.errors import InputError, suggest
from runner.core.references import hide_secrets


def show(words: Sequence[str], cfg: str | None, package: str | None, info: str | None) -> None:
    composition = Composition(words)
    files = [
        f"{it.config_path}  {composition.catalogue.file(it.config_path) or ''}" for it in composition.chosen.defaults
    ]
    sections = {
        "plugins": ("Hydra's plugins", [it.__name__ for it in Plugins.instance().discover()]),
        "searchpath": ("Config search path", list(map(str, composition.catalogue.folders))),
        "defaults-tree": ("Defaults tree", list(_tree(composition.chosen.defaults, ROOT))),
        "defaults": ("Defaults list, in which later beats earlier", files),
    }
    for title, lines in (section for name, section in sections.items() if info in (name, "all")):
        print(redact("\n  ".join([title, *map(str.rstrip, lines)])), end="\n\n")
    node: Any = {"hydra": hide_secrets(composition.hydra)} if cfg in ("hydra", "all") else {}
    if cfg in ("job", "all") or info in ("config", "all"):
        node |= composition.config().plain() | hide_secrets(composition.unused)
    for key in package.split(".") if package else ():
        if not isinstance(node, dict) or key not in node:
            raise InputError(f"The config has no {package}.{suggest(key, node if isinstance(node, dict) else ())}")
        node = node[key]
    if cfg or node:
        print(as_yaml(conceal(node)), end="")


def _tree(defaults: Sequence[ResultDefault], path: str) -> Iterator[str]:
    yield path
    for child in (str(it.config_path) for it in defaults if it.parent == path):
        yield from (f"  {line}" for line in _tree(defaults, child))
