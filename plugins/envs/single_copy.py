"""A vector env of one copy as a game, for whatever plays one episode at a time: videos, recordings and workers."""

from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode

import runner
from runner import InputError, provisional

from .gym_game import PLAYER

_KEYS = ("action_mask", provisional.TASK_REWARD)


def autoreset_mode(env: Any) -> AutoresetMode:
    if "autoreset_mode" not in env.metadata:
        if type(getattr(env, "unwrapped", env)).__module__.startswith("gymnasium."):
            # Some of its JAX envs leave out their base class's.
            return AutoresetMode.NEXT_STEP
        raise InputError(
            f"{type(env).__name__} does not say when it resets its copies.\n"
            "Set its metadata['autoreset_mode'] to one of gymnasium.vector.AutoresetMode."
        )
    return AutoresetMode(env.metadata["autoreset_mode"])


class SingleCopy(runner.Game):
    def __init__(self, env: Any) -> None:
        self.env, self.same_step = env, autoreset_mode(env) is AutoresetMode.SAME_STEP

    def reset(self, seed: int) -> list[runner.Sighting]:
        # ALE takes only 31 bits.
        observations, info = self.env.reset(seed=seed % 2**31)
        arrays: list[Any] = []
        _each(arrays.append, observations)
        self.converter, self.over = provisional.ArrayConverter(arrays[0], None), False
        return [(PLAYER, _each(self._own, observations), 0.0, False, False, self._info(info))]

    def step(self, actions: Mapping[str, Any]) -> list[runner.Sighting]:
        observations, *outcome, info = self.env.step(
            _each(lambda it: self.converter.write(np.array([it])), actions[PLAYER])
        )
        reward, terminated, truncated = (self.converter.read(it).item() for it in outcome)
        self.over = bool(terminated or truncated)
        if self.over and self.same_step:
            own = {key: info[key] for it in self.logged for key in (it, f"_{it}") if key in info}
            observations, info = info["final_obs"], info.get("final_info", own)
        return [(PLAYER, _each(self._own, observations), reward, terminated, truncated, self._info(info))]

    def spaces(self, player: str) -> tuple[gym.Space[Any], gym.Space[Any]]:
        return self.env.single_observation_space, self.env.single_action_space

    def render(self) -> Any:
        frames = self.env.render()
        return None if frames is None else self.converter.read(frames[0])

    def close(self) -> None:
        self.env.close()

    def _own(self, values: Any) -> Any:
        return self.converter.read(values)[0]

    def _info(self, info: Mapping[str, Any]) -> dict[str, Any]:
        given = (key for key in (*_KEYS, *self.logged) if key in info and info.get(f"_{key}", [True])[0])
        return {key: self._own(info[key]) if key in _KEYS or _is_batch(info[key]) else info[key] for key in given}


def _is_batch(values: Any) -> bool:
    return isinstance(values, list | tuple) or getattr(values, "ndim", 0) > 0


def _each(function: Callable[[Any], Any], value: Any) -> Any:
    """Applied to each array of an observation or an action."""
    if isinstance(value, Mapping):
        return {key: _each(function, it) for key, it in value.items()}
    return tuple(_each(function, it) for it in value) if isinstance(value, tuple) else function(value)
