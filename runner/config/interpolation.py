"""Resolving `${...}`, within a config's limits. Text from the environment stays a reference to it."""

import contextlib
import os
import re
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from runner.core.credentials import FINGERPRINT, is_secret_variable, map_text, reference_to, variables, withhold
from runner.core.documents import MOST_BYTES, MOST_VALUES, beyond_limits
from runner.core.errors import InputError
from runner.core.references import Reference, evaluate, is_harmless, refer, refer_to_typed, reveal, unset

_KEY = re.compile(r"\$\{\s*(?:oc\.select:\s*)?(\.*)([\w.\[\]-]+)\s*[,}]")
_ENV = re.compile(r"(?<!\\)(\$\{\s*)oc\.env(?=\s*:)")
_STAND_IN = re.compile(r"RUNNERVARIABLE([\w.-]+?)RUNNERVARIABLE", re.IGNORECASE)


def resolved(tree: dict[str, Any]) -> Any:
    """It is resolved twice: with the environment, and with stand-ins that show where each variable ends up."""
    if "${" not in (text := str(tree)) and "???" not in text:
        return tree
    _Sizes(tree).of(())
    for name in filter(is_secret_variable, variables(text)):
        withhold(name)
    bare = map_text(tree, lambda text: FINGERPRINT.sub("", text))
    try:
        values = OmegaConf.to_container(OmegaConf.create(bare), resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        if missing := re.search(r"Environment variable '(.+?)' not found", str(error)):
            raise unset(missing[1]) from None
        raise
    if "oc.env" not in text:
        return values
    OmegaConf.register_new_resolver("runner.stand_in", _stand_in, replace=True)
    marked = OmegaConf.create(map_text(bare, lambda text: _ENV.sub(r"\1runner.stand_in", text)))

    def walk(written: Any, value: Any, keys: tuple[Any, ...], parent: Any) -> Any:
        if isinstance(written, dict | list):
            node = parent[keys[-1]] if keys else parent
            if isinstance(written, list):
                return [walk(item, value[index], (*keys, index), node) for index, item in enumerate(written)]
            return {key: walk(item, value[key], (*keys, key), node) for key, item in written.items()}
        if not isinstance(written, str) or "${" not in written:
            return value
        if FINGERPRINT.search(written):
            return Reference(written, reveal(written))
        try:
            traced = parent[keys[-1]]
            traced = OmegaConf.to_container(traced, resolve=True) if OmegaConf.is_config(traced) else traced
        except OmegaConfBaseException:
            # A variable names a key or another variable. If it only chose among the config's own values, they stay.
            if repr(value) in text:
                return value
            traced = written
        return _traced(value, traced, written, keys)

    return walk(tree, values, (), marked)


def escaped(text: str) -> str:
    """What resolves to this very text."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def _stand_in(name: str, *default: Any) -> str | None:
    if name in os.environ:
        return f"RUNNERVARIABLE{name}RUNNERVARIABLE"
    return None if default[0] is None else str(default[0])


def _traced(value: Any, traced: Any, written: str, keys: tuple[Any, ...]) -> Any:
    """What the config holds for `value`, which is `traced` where stand-ins take the variables' places."""
    if traced == value or not (_STAND_IN.search(str(traced)) or "oc.env" in written):
        return value
    if isinstance(value, dict) and isinstance(traced, dict) and value.keys() == traced.keys():
        return {key: _traced(item, traced[key], "", (*keys, key)) for key, item in value.items()}
    if isinstance(value, list) and isinstance(traced, list) and len(value) == len(traced):
        return [_traced(item, traced[index], "", (*keys, index)) for index, item in enumerate(value)]
    expression = _STAND_IN.sub(lambda found: reference_to(found[1]), str(traced))
    if is_harmless(value, expression):
        return value
    for candidate in (expression, f"${{oc.decode:{expression}}}", written):
        with contextlib.suppress(OmegaConfBaseException, InputError):
            if evaluate(candidate) == value:
                return refer(candidate, value)
    return refer_to_typed(keys, value)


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
