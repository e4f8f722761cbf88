"""Which settings the user gave for this very run. Only those are refused when they can have no effect.

A preset, or a file whose agent the command line replaces, is meant for other runs too.
"""

from collections.abc import Iterable
from typing import Any

from runner.core.documents import Document
from runner.parts.config import BEHAVIOUR_KINDS, flatten

_DECIDING = (*BEHAVIOUR_KINDS, "trainer", "env", "frozen", "init_from", "behaviours")
#: Added to the end of a command, these make a baseline of it.
_BASELINES = (("frozen", True), ("agent", "random"))


def given_settings(layers: Iterable[Document]) -> dict[str, Any]:
    """By dotted key, from the user's layers in their order."""
    given: dict[str, Any] = {}
    for layer in layers:
        values = {key.removesuffix(".name"): value for key, value in flatten(layer.values).items()}
        if any(switches(key, value) for key, value in values.items()):
            given.clear()
        if is_complete(layer):
            continue
        given |= values
        order = list(layer.places)
        for key in (key for key, value in _BASELINES if values.get(key) == value and key in order):
            earlier = tuple(f"{it}." for it in order[: order.index(key)])
            given = {name: value for name, value in given.items() if not f"{name}.".startswith(earlier)}
    return given


def switches(key: str, value: Any) -> bool:
    """Whether this setting may decide which others are used."""
    numbers = all(type(it) in (int, float) for it in (value if isinstance(value, list) and value else [value]))
    return key.lstrip("+~").partition(".")[0] in _DECIDING and not numbers


def is_complete(layer: Document) -> bool:
    """A stored config has every key, and a search's winner may have kept one that only other trials used."""
    return "selection_seeds" in layer.values or {"fresh", "log_every"} <= layer.values.keys()
