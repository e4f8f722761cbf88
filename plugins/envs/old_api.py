"""Wrappers that were written for Gym's old `reset` and `step` get the message that such an env gets."""

import functools
import inspect
import traceback
from collections.abc import Callable
from typing import Any

import gymnasium as gym

from runner import InputError

from .probing import layers, overrides

_DECLARATION = "reset must be declared as: def reset(self, *, seed=None, options=None)"
_RESET = "reset must return (observation, info), as Gymnasium's do."
_STEP = "step must return (observation, reward, terminated, truncated, info)."


def refuse_old_wrappers(env: Any) -> None:
    """Check the user's own layers now. Where there are wrappers, also check what each returns from now on."""
    chain = layers(env)
    for index, layer in enumerate(chain):
        who = "The env's" if layer is chain[-1] else f"The wrapper {type(layer).__name__}'s"
        if overrides(layer, "reset"):
            try:
                inspect.signature(layer.reset).bind(seed=0, **({"options": None} if index else {}))
            except TypeError:
                raise InputError(f"{who} {_DECLARATION}") from None
        for name, size, rule in (("reset", 2, _RESET), ("step", 5, _STEP)):
            if len(chain) > 1 and overrides(layer, name):
                method = getattr(layer, name)
                checked = functools.partial(_checked, method, size, f"{who} {rule}")
                setattr(layer, name, functools.update_wrapper(checked, method, updated=()))


def _checked(method: Callable[..., Any], size: int, message: str, /, *arguments: Any, **keywords: Any) -> Any:
    try:
        result = method(*arguments, **keywords)
    except (TypeError, ValueError, AttributeError) as error:
        if "too many values to unpack (expected 4" in str(error) if size == 5 else _took_pair_for_observation(error):
            raise InputError(f"{message}\nIt gets the same from the env that it wraps ({error}).") from None
        raise
    if not (isinstance(result, tuple | list) and len(result) == size and (size == 5 or _is_pair(result))):
        raise InputError(message)
    return result


def _took_pair_for_observation(error: Exception) -> bool:
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)][1:]
    owners = [it.f_locals.get("self") for it in frames]
    if not owners or not isinstance(owners[0], gym.Wrapper) or any(it is owners[0].env for it in owners):
        return False
    return "'tuple'" in str(error) or any(_is_pair(value) for it in frames for value in it.f_locals.values())


def _is_pair(value: Any) -> bool:
    return isinstance(value, tuple | list) and len(value) == 2 and hasattr(value[1], "keys")
