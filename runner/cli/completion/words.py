"""The words that can end a command line. No part, env or plugin file is imported to find them."""

import glob
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from runner.cli.completion.index import load_index
from runner.core.errors import InputError
from runner.parts.registry import Registry
from runner.parts.shipped import BUNDLES


def complete(line: str) -> list[str]:
    """Whole words that begin as the last word of `line` does. Where there are none, the shell offers files."""
    *before, word = re.split(r"[\s'\"]+", line.lstrip())
    return sorted({it for it in _Line(load_index(), before[1:]).offers(word) if it.startswith(word)})


class _Line:
    def __init__(self, index: Mapping[str, Any], words: Sequence[str]) -> None:
        self.index, self.first, self.registry = index, not words, _names_only(index)
        self.selecting = (*self.registry.keys, *BUNDLES)
        self.command = words[0] if words and words[0] in index["commands"] else ""
        self.words, self.grammar = words[bool(self.command) :], index["commands"][self.command]

    def offers(self, word: str) -> Sequence[str]:
        flags, places = self.grammar["flags"], self.grammar["places"]
        if word.startswith("-"):
            return list(flags)
        if self.words and (values := flags.get(self.words[-1])) is not None:
            return values
        given = [it for it in self.words if not it.startswith("-")]
        if self.command == "list":
            return (
                self._options(given[0]) if len(given) == 1 else () if given else (*self.selecting, *self.registry.inner)
            )
        name, values = places[min(len(given), len(places) - 1)] if places else ("", ())
        if "KEY=VALUE" not in name:
            return values
        if "=" in word:
            return self._values(word)
        files = glob.glob(f"{glob.escape(word)}*.y*ml") if "FILE" in name else []
        return [*self._keys(word), *files, *filter(None, self.index["commands"] if self.first else ())]

    def _keys(self, word: str) -> list[str]:
        """Each is cut after the next dot, so that `updater.` stands for all its settings."""
        if word[:1] in ("+", "~"):
            return [f"{word[0]}{key}=" for key in self.registry.several]
        keys = [f"{key}=" for key in (*self.selecting, *self._settings(word))]
        keys += [] if "." in word else [f"{key}." for key in self.registry.keys]
        return [key[: key.find(".", len(word)) + 1] or key for key in keys]

    def _values(self, word: str) -> list[str]:
        """In a sweep or a list, the last one is completed."""
        key = word.partition("=")[0].lstrip("+~")
        values = self._options(key) if key in self.selecting else self._settings(key).get(key, ())
        start = max(map(word.rfind, "=,[")) + 1
        return [word[:start] + it for it in values]

    def _settings(self, word: str) -> dict[str, list[str]]:
        """The choices for each key. Those of parts are looked up only if `word` has come to them."""
        found: dict[str, list[str]] = self.index["run"] | self.grammar["settings"]
        if "." not in word or word.partition(".")[0] not in self.registry.keys:
            return found
        from runner.config.compose import Composition

        # A sweep stands for its first job.
        selecting = [
            it if "[" in it else it.partition(",")[0]
            for it in self.words
            if it.partition("=")[0].lstrip("+~") in self.selecting or ("=" not in it and Path(it).is_file())
        ]
        try:
            composition = Composition(selecting, registry=self.registry)
            # Tab runs none of the user's code.
            if "_target_" in composition.chosen.written or re.search(r"'part': '[^']*:", composition.chosen.written):
                return found
            config = composition.unchecked()
        except InputError:
            return found
        parts = {(kind, name): settings for kind, name, settings in self.index["parts"]}
        for part in config.parts(word.partition(".")[0]):
            found |= {f"{part.where}.{name}": values for name, values in parts[part.kind, part.part].items()}
        return found

    def _options(self, key: str) -> list[str]:
        from runner.config.catalogue import Catalogue

        return Catalogue([Path("conf")], self.registry).options(key)


def _names_only(index: Mapping[str, Any]) -> Registry:
    """Every name, with no class behind it."""
    registry = Registry()
    for name, keys in index["kinds"].items():
        registry.add_kind(name, **keys)
    for kind, name, _ in index["parts"]:
        registry.add(kind, name, object)
    for name, pairing in index["pairings"].items():
        registry.pair(name, **pairing)
    for folder in filter(os.path.isdir, index["configs"]):
        registry.add_configs(folder)
    return registry
