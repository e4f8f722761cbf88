"""Keys that are searched only under some choices of others."""

import graphlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import runner
from runner import InputError, provisional
from runner.provisional import Axis

MOST_CHECKED_CHOICES = 20


class Conditions:
    """A key waits for `tune.when`, and for the choices that it exists under, as `updater.clip` for `agent=ppo`."""

    def __init__(self, axes: Sequence[Axis], when: Mapping[str, Any], exists: Callable[[str, str], bool]) -> None:
        """`exists(key, word)` says whether the config has that key after that override."""
        #: By key, the choices that each other key must have one of.
        self.needs: dict[str, dict[str, Sequence[str]]] = {axis.key: {} for axis in axes}
        for parent in (it for it in axes if not is_numeric(it) and len(it.choices) <= MOST_CHECKED_CHOICES):
            # An env's arguments need not be in its config.
            for key in (it.key for it in axes if it is not parent and ".kwargs." not in it.key):
                under = [it for it in parent.choices if exists(key, f"{parent.key}={it}")]
                if 0 < len(under) < len(parent.choices):
                    self.needs[key][parent.key] = under
        by_key = {axis.key: axis for axis in axes}
        for key, text in provisional.flatten(when).items():
            parent_key, choices = _condition(key, str(text), by_key)
            self.needs[key][parent_key] = choices
        try:
            order = graphlib.TopologicalSorter(self.needs).static_order() if any(self.needs.values()) else by_key
            #: Each after those that it waits for.
            self.axes = [by_key[key] for key in order]
        except graphlib.CycleError as error:
            raise InputError(f"tune.when goes in a circle: {' needs '.join(error.args[1][::-1])}.") from None

    def holds(self, key: str, values: Mapping[str, Any]) -> bool:
        return all(values.get(parent) in choices for parent, choices in self.needs[key].items())

    def active(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Those of the values whose conditions hold."""
        found: dict[str, Any] = {}
        for axis in self.axes:
            if axis.key in values and self.holds(axis.key, found):
                found[axis.key] = values[axis.key]
        return {key: it for key, it in values.items() if key in found}

    def meeting(self, key: str) -> dict[str, str]:
        """Choices under which a key is searched."""
        found: dict[str, str] = {}
        for parent, choices in self.needs[key].items():
            found |= self.meeting(parent) | {parent: choices[0]}
        return found


def is_numeric(axis: Axis) -> bool:
    return all(type(provisional.parse_value(axis.key, it)) in (int, float) for it in axis.choices)


def _condition(key: str, text: str, axes: Mapping[str, Axis]) -> tuple[str, list[str]]:
    parent, _, listed = (it.strip() for it in text.partition("="))
    if key not in axes:
        raise InputError(f"tune.when names {key}, which is not searched.{runner.suggest(key, axes)}")
    if parent not in axes or not axes[parent].choices:
        raise InputError(
            f"tune.when.{key} is {text}. It must be KEY=VALUE,... for a key that is searched over choices."
            f"{runner.suggest(parent, [name for name, it in axes.items() if it.choices])}"
        )
    choices = axes[parent].choices
    values = [provisional.parse_value(parent, it) for it in choices]
    wanted = provisional.parse_value(parent, f"[{listed}]")
    if not wanted or any(it not in values for it in wanted):
        raise InputError(f"tune.when.{key} is {text}, but the choices of {parent} are {', '.join(choices)}.")
    return parent, [choice for choice, value in zip(choices, values, strict=True) if value in wanted]
