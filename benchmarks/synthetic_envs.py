"""Envs that stand for a cost, and nothing else."""

import os
import time
from typing import Any

import gymnasium as gym
import numpy as np


class Plain(gym.Env[np.ndarray, int]):
    """Episodes of 200 steps in which nothing happens."""

    observation_space: gym.Space[Any] = gym.spaces.Box(0, 1, (4,))
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        self.time = 0
        return self.observe(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self.time += 1
        return self.observe(), 0.0, self.time == 200, False, {}

    def observe(self) -> np.ndarray:
        return np.ones(self.observation_space.shape or (), self.observation_space.dtype)


class Slow(Plain):
    def observe(self) -> np.ndarray:
        end = time.thread_time() + 0.001
        while time.thread_time() < end:
            pass
        return super().observe()


class Screens(Plain):
    observation_space = gym.spaces.Box(0, 255, (84, 84), np.uint8)


class ExitsAtOnce(Plain):
    def step(self, action: int) -> Any:
        # A spare copy takes one step before the run has a folder.
        if self.time:
            os._exit(0)
        return super().step(action)
