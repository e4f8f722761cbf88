"""Resolving `${...}`, within a config's limits and without reading any secret."""

import os
import re
from typing import Any

from omegaconf import OmegaConf

from runner.config.documents import MOST_BYTES, MOST_VALUES, beyond_limits
from runner.credentials import REFERENCE, map_text, reference_to

_KEY = re.compile(r"\$\{\s*(?:oc\.select:\s*)?(\.*)([\w.\[\]-]+)\s*[,}]")
_STAND_IN = re.compile(r"RUNNERSECRET(\w+?)RUNNERSECRET")


def resolved(tree: dict[str, Any]) -> Any:
    if "${" not in (text := str(tree)) and "???" not in text:
        return tree
    _Sizes(tree).of(())
    masked = map_text(tree, lambda text: REFERENCE.sub(_stand_in, text))
    plain = OmegaConf.to_container(OmegaConf.create(masked), resolve=True, throw_on_missing=True)
    return map_text(plain, lambda text: _STAND_IN.sub(lambda found: reference_to(found[1]), text))


def _stand_in(reference: re.Match[str]) -> str:
    """One that is not set is left to OmegaConf, which has its default or else the error."""
    return f"RUNNERSECRET{reference[1]}RUNNERSECRET" if reference[1] in os.environ else reference[0]


class _Sizes:
    """How many values and letters each key resolves to. Keys that each repeat the last grow as YAML's aliases can."""

    def __init__(self, tree: dict[str, Any]) -> None:
        self.tree = tree
        self.known: dict[tuple[str, ...], tuple[int, int]] = {}

    def of(self, keys: tuple[str, ...]) -> tuple[int, int]:
        if keys not in self.known:
            # A circle is OmegaConf's to report.
            self.known[keys] = (0, 0)
            node = self._at(keys)
            sizes = [(1, len(node) if isinstance(node, str) else 0), *map(self.of, self._inside(node, keys))]
            values, letters = self.known[keys] = sum(it for it, _ in sizes), sum(it for _, it in sizes)
            if values > MOST_VALUES or letters > MOST_BYTES:
                raise beyond_limits(".".join(keys) or "The config")
        return self.known[keys]

    def _inside(self, node: Any, keys: tuple[str, ...]) -> list[tuple[str, ...]]:
        if isinstance(node, dict | list):
            return [(*keys, str(name)) for name in (node if isinstance(node, dict) else range(len(node)))]
        found = _KEY.findall(node) if isinstance(node, str) else []
        return [(*(keys[: -len(dots)] if dots else ()), *re.findall(r"[\w-]+", key)) for dots, key in found]

    def _at(self, keys: tuple[str, ...]) -> Any:
        node: Any = self.tree
        for key in keys:
            if isinstance(node, list):
                node = node[int(key)] if key.isdecimal() and int(key) < len(node) else None
            else:
                node = node.get(key) if isinstance(node, dict) else None
        return node
