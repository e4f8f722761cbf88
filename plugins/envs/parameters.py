"""How a lesson's parameters reach an env: as attributes where it has them, and as the `options` of its `reset`."""

import functools
import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import runner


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

    def get(self, key: str, default: Any = None) -> Any:
        self.read.add(key)
        return super().get(key, default)

    def pop(self, key: str, *default: Any) -> Any:
        self.read.add(key)
        return super().pop(key, *default)

    def items(self) -> Any:
        return {key: self[key] for key in self}.items()


def reset(layers: Sequence[Any], seed: int, parameters: Mapping[str, Any]) -> Any:
    """Reset the first of `layers`, which are the wrappers and then the env itself."""
    if not parameters:
        return layers[0].reset(seed=seed)
    options, task = Options(parameters), layers[-1]
    for name, value in parameters.items():
        owner = next((it for it in reversed(layers) if hasattr(it, name) and not callable(getattr(it, name))), None)
        if owner is not None and _settable(owner, name):
            setattr(owner, name, value)
            options.read.add(name)
    result = layers[0].reset(seed=seed, **({"options": options} if _takes_options(layers[0].__class__) else {}))
    # An env that keeps its options may read them later.
    if not any(value is options for layer in layers for value in vars(layer).values()):
        for name in parameters.keys() - options.read:
            _warn_once(
                f"{type(task).__name__} has no attribute {name}, and its reset did not read options[{name!r}], so "
                f"that parameter of the lesson does nothing.{runner.suggest(name, dir(task))}"
            )
    return result


@functools.cache
def _warn_once(message: str) -> None:
    runner.tell(message, "warning")


def _settable(owner: Any, name: str) -> bool:
    declared = getattr(type(owner), name, None)
    return not isinstance(declared, property) or declared.fset is not None


@functools.cache
def _takes_options(cls: Any) -> bool:
    found = inspect.signature(cls.reset).parameters
    return "options" in found or any(it.kind is it.VAR_KEYWORD for it in found.values())
