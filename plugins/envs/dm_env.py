"""DeepMind's `dm_env` interface, presented as Gymnasium's."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from runner import InputError


def is_dm_env(env: object) -> bool:
    return "dm_env" in sys.modules and isinstance(env, sys.modules["dm_env"].Environment)


class FromDmEnv(gym.Env[Any, Any]):
    """A last step with a discount of 0 is terminal, and any other is truncated."""

    #: Whether the task may keep state from one episode to the next, which a checkpoint must then carry.
    foreign = True

    def __init__(self, task: Any) -> None:
        self.task = task
        self.observation_space, self.action_space = space_of(task.observation_spec()), space_of(task.action_spec())
        if (shape := getattr(task.reward_spec(), "shape", None)) not in ((), (1,)):
            raise InputError(f"{type(task).__name__} must give one number as its reward, and its spec has {shape}.")
        if hasattr(task, "state_dict") and hasattr(task, "load_state_dict"):
            self.state_dict, self.load_state_dict = task.state_dict, task.load_state_dict

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        # The interface has no seed, so the generators that the env holds are given one.
        for generator in () if seed is None else _generators(self.task):
            own = int(self.np_random.integers(1 << 32))
            if isinstance(generator, np.random.RandomState):
                generator.seed(own)
            else:
                generator.bit_generator.state = type(generator.bit_generator)(own).state
        return self._time_step("reset").observation, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        step = self._time_step("step", action)
        last = bool(step.last())
        if not last and step.discount != 1:
            raise InputError(
                f"{type(self.task).__name__} gave a discount of {step.discount} within an episode, which no updater "
                "would heed.\nGive 1 there, and set updater.gamma."
            )
        terminated = last and bool(step.discount == 0)
        return step.observation, step.reward, terminated, last and not terminated, {}

    def close(self) -> None:
        self.task.close()

    def _time_step(self, method: str, *arguments: Any) -> Any:
        if not hasattr(result := getattr(self.task, method)(*arguments), "step_type"):
            raise InputError(
                f"{type(self.task).__name__}.{method} must return a dm_env.TimeStep, not {type(result).__name__}.\n"
                "Make one with dm_env.restart, transition, termination or truncation."
            )
        return result


def space_of(spec: Any) -> gym.Space[Any]:
    if isinstance(spec, Mapping):
        return gym.spaces.Dict([(key, space_of(it)) for key, it in spec.items()])
    if isinstance(spec, tuple | list):
        return gym.spaces.Tuple(map(space_of, spec))
    if hasattr(spec, "num_values"):
        return gym.spaces.Discrete(spec.num_values)
    dtype = np.dtype(spec.dtype)
    if dtype.kind not in "biuf":
        raise InputError(f"The env's spec {spec.name or spec} is not of numbers. Leave it out of the observation.")
    limits = np.iinfo(dtype) if dtype.kind in "iu" else None
    widest = (limits.min, limits.max) if limits else (0, 1) if dtype.kind == "b" else (-np.inf, np.inf)
    bounds = (getattr(spec, name, it) for name, it in zip(("minimum", "maximum"), widest, strict=True))
    low, high = (np.full(spec.shape, it, dtype) for it in bounds)
    return gym.spaces.Box(low, high, spec.shape, dtype.type)


def _generators(holder: Any, within_env: bool = True) -> Iterator[Any]:
    """Those of an env, of the envs that it wraps, and of the objects that they hold, such as a task."""
    for value in getattr(holder, "__dict__", {}).values():
        if isinstance(value, np.random.RandomState | np.random.Generator):
            yield value
        elif within_env and not isinstance(value, type | type(sys)):
            yield from _generators(value, is_dm_env(value))
