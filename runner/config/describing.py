"""What can be chosen and set for a run, as plain values that a form can be made from."""

import dataclasses
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from runner.config.compose import Composition
from runner.core.settings import choices, declaration, field_types, to_plain
from runner.parts.run_settings import RunSettings


def describe(words: Sequence[str] = ()) -> dict[str, Any]:
    """The run's own `settings`, and for each key that selects parts its `options` and the `parts` that it selects.

    Values are those that `runner WORDS...` would use, presets included. They are not checked.
    """
    composition = Composition(words)
    config = composition.unchecked()
    keys = {}
    for key in config.registry.keys:
        parts = [
            {
                "name": it.name,
                "about": (inspect.getdoc(it.cls) or "").partition("\n")[0],
                "settings": _settings(it.entry.settings_class, it.values, f"{it.where}."),
            }
            for it in config.parts(key)
        ]
        several = key in config.registry.several
        keys[key] = {"options": composition.catalogue.options(key), "several": several, "parts": parts}
    return {"settings": _settings(RunSettings, vars(config), ""), "keys": keys}


def _settings(cls: type, values: Mapping[str, Any], prefix: str) -> list[dict[str, Any]]:
    found = []
    for field in dataclasses.fields(cls):
        facts = {"value": to_plain(values.get(field.name)), "meaning": declaration(cls, field.name)["meaning"]}
        found.append({"key": prefix + field.name, **facts, "choices": list(choices(field_types(cls)[field.name]))})
    return found
