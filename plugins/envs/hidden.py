"""A wrapper that hides part of a task's state, so that only an agent with memory can do well."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from runner import InputError


class Hide(gym.ObservationWrapper[Any, Any, Any]):
    """Leaves the entries with these indices out of a vector observation."""

    def __init__(self, env: gym.Env[Any, Any], indices: Sequence[int]) -> None:
        super().__init__(env)
        space = env.observation_space
        if not isinstance(space, gym.spaces.Box) or len(space.shape) != 1 or set(indices) - set(range(*space.shape)):
            raise InputError(f"env.wrappers: Hide needs a vector with the entries {indices}, and this env has {space}.")
        self._kept = np.setdiff1d(range(*space.shape), indices)
        self.observation_space = gym.spaces.Box(space.low[self._kept], space.high[self._kept], dtype=space.dtype.type)

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return observation[self._kept]
