"""How a lesson's parameters reach an env: as attributes where it has them, and as the `options` of its `reset`."""

import functools
import inspect
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import runner
from runner import InputError

from . import derived

#: By the id of an env or a wrapper, its formulas and whether they held while it was new.
_checked_formulas: dict[int, list[tuple[derived.Formula, bool | None]]] = {}


class Options(dict[str, Any]):
    """Notes which keys are read, so that a misspelt parameter does not pass unseen."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.read: set[str] = set()

    def __getitem__(self, key: str) -> Any:
        self.read.add(key)
        return super().__getitem__(key)

    def __iter__(self) -> Iterator[str]:
        self.read.update(super().keys())
        return super().__iter__()

    def __contains__(self, key: Any) -> bool:
        self.read.add(key)
        return super().__contains__(key)

    def get(self, key: str, default: Any = None) -> Any:
        self.read.add(key)
        return super().get(key, default)

    def pop(self, key: str, *default: Any) -> Any:
        self.read.add(key)
        return super().pop(key, *default)

    def copy(self) -> dict[str, Any]:
        return dict(self.items())

    def values(self) -> Any:
        return self.copy().values()

    def items(self) -> Any:
        return {key: self[key] for key in self}.items()


def reset(layers: Sequence[Any], seed: int, parameters: Mapping[str, Any]) -> Any:
    """Reset the first of `layers`, which are the wrappers and then the env itself."""
    if not parameters:
        return layers[0].reset(seed=seed)
    options, waiting, stale = Options(parameters), dict(parameters), []
    for layer in reversed(layers):
        if own := {name: waiting.pop(name) for name in list(waiting) if _settable(layer, name)}:
            stale += [(layer, it) for it in _set(layer, own)]
    result = layers[0].reset(seed=seed, **({"options": options} if _takes_options(layers[0].__class__) else {}))
    # An env that keeps its options may read them later.
    if any(value is options for layer in layers for value in vars(layer).values()):
        return result
    for name in waiting.keys() - options.read:
        # It may read an option in some episodes only.
        if not any(derived.mentions(layer.__class__, name) for layer in layers):
            raise InputError(
                f"{type(layers[-1]).__name__} has no attribute {name} to set, and its reset does not read "
                f"options[{name!r}], so that parameter of the lesson would do nothing."
                f"{runner.suggest(name, dir(layers[-1]))}"
            )
    for layer, formula in stale:
        if unread := sorted(formula.sources - options.read):
            raise InputError(
                f"{type(layer).__name__} works out {formula.name} from {unread[0]} only when it is made, in a way that "
                f"cannot be repeated, so it would not follow the lessons.\nWork it out in reset, or read "
                f"options[{unread[0]!r}] there."
            )
    return result


def _set(layer: Any, values: Mapping[str, Any]) -> list[derived.Formula]:
    """Set attributes, and those that follow from them. Returns the formulas that cannot be followed."""
    # A property's setter sees to this itself.
    plain = frozenset(name for name in values if not isinstance(getattr(type(layer), name, None), property))
    if id(layer) not in _checked_formulas:
        _checked_formulas[id(layer)] = [(it, it.holds(layer)) for it in derived.formulas(layer.__class__, plain)]
        weakref.finalize(layer, _checked_formulas.pop, id(layer))
    changed = {name for name, value in values.items() if repr(getattr(layer, name)) != repr(value)}
    for name, value in values.items():
        setattr(layer, name, value)
    for formula, holds in _checked_formulas[id(layer)]:
        if holds and formula.sources & changed:
            formula.apply(layer)
    return [formula for formula, holds in _checked_formulas[id(layer)] if holds is None]


def _settable(layer: Any, name: str) -> bool:
    declared = getattr(type(layer), name, None)
    if isinstance(declared, property) and declared.fset is None:
        return False
    return hasattr(layer, name) and not callable(getattr(layer, name))


@functools.cache
def _takes_options(cls: Any) -> bool:
    found = inspect.signature(cls.reset).parameters
    return "options" in found or any(it.kind is it.VAR_KEYWORD for it in found.values())
