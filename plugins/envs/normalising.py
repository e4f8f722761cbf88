"""Wrappers that scale observations by running statistics hand that job to the agent.

In a wrapper the statistics would be blank in evaluation, and missing from the policy file and from ONNX.
"""

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.wrappers import vector

from runner import InputError

from .probing import Outcome, Script, is_users, keeps_state, layers, mentions_statistics, overrides, play, same

_GYMNASIUMS = (gym.wrappers.NormalizeObservation, vector.NormalizeObservation)
_OF_OBSERVATIONS = (gym.ObservationWrapper, gym.vector.VectorObservationWrapper)
_METHODS = ("observation", "observations", "step", "reset")
_LOW, _HIGH = Script(0.3, 0.1, within=True), Script(0.8, 0.1, within=True)
_STANDARD, _RAW = Script(0, 0.75), Script(4096, 384)
_BOTH = ("vector", "images")


def hand_to_agent(env: Any, already: Sequence[str] = ()) -> tuple[str, ...]:
    """Let raw observations through. Returns what the agent must standardise: "vector", "images" or both.

    `already` is what the copies inside a vector env have handed over.
    """
    *wrappers, task = layers(env)
    _refuse_hidden(task)
    kinds, rearranged = set(already), False
    first = task
    for layer in reversed(wrappers):
        if normalises := _normalises(layer):
            first = first if kinds else layer
            kinds |= set(_BOTH if _has_images(_space_of(layer.env)) else ["vector"])
        if not kinds:
            continue
        effect = "scales" if normalises else _effect(layer, first)
        rearranged |= effect == "rearranges"
        if effect == "scales":
            _pass_through(layer)
        for name in ("observation_space", "single_observation_space"):
            if effect != "rearranges" and hasattr(layer.env, name):
                setattr(layer, name, getattr(layer.env, name))
    return tuple(kind for kind in _BOTH if kind in kinds or rearranged)


def _normalises(layer: Any) -> bool:
    """Whether what it shows depends on the observations of earlier episodes, as with a running mean."""
    if isinstance(layer, _GYMNASIUMS) and not overrides(layer, *_METHODS):
        # Frozen statistics are the user's own constants.
        return bool(layer.update_running_mean)
    named = (is_users(layer) or is_users(getattr(layer, "func", layer))) and mentions_statistics(layer)
    if not (named or keeps_state(layer, "observation", "observations")):
        return False
    low, high = play(layer, _LOW, _LOW, _LOW), play(layer, _HIGH, _HIGH, _LOW)
    if low is None or high is None:
        if hasattr(layer, "obs_rms") and getattr(layer, "update_running_mean", True):
            raise _refusal(layer)
        return False
    if same(low.seen, high.seen):
        return False
    again = play(layer, _LOW, _LOW, _LOW)
    if again is None or not same(again.seen, low.seen):
        # It draws noise, or else its statistics lie outside it, and follow the probes from one copy to the next.
        if named and all(_falls(play(layer, *[_LOW] * 9), play(layer, *[_HIGH] * 9, _LOW)) for _ in range(20)):
            raise _refusal(layer)
        return False
    if _falls(low, high):
        return True
    if named:
        raise _refusal(layer)
    return False


def _effect(layer: Any, normaliser: Any) -> str:
    """What a wrapper outside a normaliser does to observations: "nothing", "scales" if it clips, or "rearranges"."""
    if not (isinstance(layer, _OF_OBSERVATIONS) or overrides(layer, "step", "reset")):
        return "nothing" if _space_of(layer) == _space_of(layer.env) else "rearranges"
    standard, raw = play(layer, _STANDARD), play(layer, _RAW)
    if not ((standard and raw) or isinstance(layer, _OF_OBSERVATIONS)) and _space_of(layer) == _space_of(layer.env):
        # It needs the real env, as one that reads `info` does. So its real steps must show that it changes nothing.
        latest: list[Any] = []
        layer.env.step = functools.partial(_noting, layer.env.step, latest)
        layer.step = functools.partial(_unchanging, layer.step, latest, _outside(layer, normaliser))
        return "nothing"
    if standard and raw and same([standard.reward], [raw.reward]):
        if same(standard.given, standard.seen):
            return "nothing" if same(raw.given, raw.seen) else "scales"
        # Each number that it shows is one that it was given, or has nothing to do with them.
        stretch = _RAW.spread / _STANDARD.spread
        pairs = zip(standard.seen, raw.seen, strict=False)
        if all(a.shape == b.shape and ((b == a) | np.isclose(b, _RAW.level + stretch * a)).all() for a, b in pairs):
            return "rearranges"
    raise _outside(layer, normaliser)


def _unchanging(step: Callable[[Any], Any], latest: list[Any], refusal: InputError, action: Any) -> Any:
    result = step(action)
    if not data_equivalence(result[0], latest[0], exact=True):
        raise refusal
    return result


def _outside(layer: Any, normaliser: Any) -> InputError:
    name = type(normaliser).__name__ if isinstance(normaliser, gym.Wrapper | gym.vector.VectorWrapper) else "normaliser"
    return InputError(
        f"{type(layer).__name__} works on what {name} gives. Runner keeps those running statistics in the agent, so "
        f"that they are saved with the policy, and no wrapper can follow them.\nPut {type(layer).__name__} inside "
        f"{name}, or leave it out. Clipping, stacking and flattening may stay outside."
    )


def _pass_through(layer: Any) -> None:
    if isinstance(layer, _OF_OBSERVATIONS) and not overrides(layer, "step", "reset"):
        setattr(layer, "observation" if isinstance(layer, gym.Wrapper) else "observations", _unchanged)
        return
    # It may do more than this, such as to rewards, so it still runs.
    latest: list[Any] = []
    for name in ("reset", "step"):
        setattr(layer.env, name, functools.partial(_noting, getattr(layer.env, name), latest))
        setattr(layer, name, functools.partial(_showing, getattr(layer, name), latest))


def _unchanged(observation: Any) -> Any:
    return observation


def _noting(method: Callable[..., Any], latest: list[Any], /, *arguments: Any, **keywords: Any) -> Any:
    result = method(*arguments, **keywords)
    latest[:] = [copy.deepcopy(result[0])]
    return result


def _showing(method: Callable[..., Any], latest: list[Any], /, *arguments: Any, **keywords: Any) -> Any:
    _, *rest = method(*arguments, **keywords)
    return latest[0], *rest


def _falls(one: Outcome | None, other: Outcome | None) -> bool:
    """Whether the same observation, in its own shape, is shown as lower the second time: so it is after high ones."""
    if not (one and other) or [it.shape for it in one.given] != [it.shape for it in one.seen]:
        return False
    return not same(one.seen, other.seen) and all((b <= a).all() for a, b in zip(one.seen, other.seen, strict=True))


def _space_of(env: Any) -> Any:
    return env.single_observation_space if isinstance(env, gym.vector.VectorEnv) else env.observation_space


def _has_images(space: Any) -> bool:
    if isinstance(space, gym.spaces.Dict | gym.spaces.Tuple):
        return any(map(_has_images, space.values() if isinstance(space, gym.spaces.Dict) else space))
    return len(space.shape or ()) > 1


def _refuse_hidden(task: Any) -> None:
    """An env that holds another does unknown things with its observations."""
    if not is_users(task):
        return
    held = [it for value in vars(task).values() for it in (value[:1] if isinstance(value, list | tuple) else [value])]
    for layer in (layer for it in held for layer in layers(it)):
        if isinstance(layer, _GYMNASIUMS) and layer.update_running_mean and "observation" not in vars(layer):
            raise InputError(
                f"{type(task).__name__} holds an env in NormalizeObservation, whose statistics would be missing from "
                "evaluation and from the saved policy.\nLeave that wrapper out, and add agent.normalise=true"
            )


def _refusal(layer: Any) -> InputError:
    return InputError(
        f"{type(layer).__name__} keeps running statistics of the observations, which would be missing from "
        "evaluation and from the saved policy.\nLeave them out of it, and add agent.normalise=true or Gymnasium's "
        "NormalizeObservation."
    )
