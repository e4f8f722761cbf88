"""A vector env's `info` as Runner reads it: a batch under each key, with any action masks among them."""

import functools
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from runner import InputError

from .probing import layers


def with_info_by_key(env: Any) -> Any:
    """A list of dicts would cost Python work for each copy."""
    env = env.env if type(env) is gym.wrappers.vector.DictInfoToList else env
    if any(isinstance(layer, gym.wrappers.vector.DictInfoToList) for layer in layers(env)):
        raise InputError("Runner reads a vector env's info by key. Leave out DictInfoToList, or put it outermost.")
    return env


def with_masks_in_info(env: Any) -> Any:
    """sb3-contrib's convention is a method `action_masks`, of the batch or of each copy."""
    masks = next((it.action_masks for it in layers(env) if hasattr(type(it), "action_masks")), None)
    task = layers(env)[-1]
    if masks is None and isinstance(task, gym.vector.SyncVectorEnv) and task.envs[0].has_wrapper_attr("action_masks"):
        masks = lambda: np.array(task.call("action_masks"))  # noqa: E731
    for name in ("reset", "step") if masks else ():
        setattr(env, name, functools.partial(_with_mask, getattr(env, name), masks))
    return env


def _with_mask(method: Callable[..., Any], masks: Any, /, *arguments: Any, **keywords: Any) -> Any:
    *result, info = method(*arguments, **keywords)
    return *result, {**info, "action_mask": masks()}
