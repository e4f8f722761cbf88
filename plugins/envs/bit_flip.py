"""Flipping bits (Andrychowicz et al. 2017), whose reward is too rare to find by chance."""

from typing import Any

import gymnasium as gym
import numpy as np

Observation = dict[str, np.ndarray]


class BitFlip(gym.Env[Any, int]):
    """An action flips one bit. Each step costs 1 unless it reaches the goal, and there are as many steps as bits."""

    def __init__(self, bits: int = 15) -> None:
        self.bits = bits
        keys = ("observation", "achieved_goal", "desired_goal")
        self.observation_space = gym.spaces.Dict({key: gym.spaces.MultiBinary(bits) for key in keys})
        self.action_space = gym.spaces.Discrete(bits)  # type: ignore[assignment]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = self.goal = self.np_random.integers(2, size=self.bits, dtype=np.int8)
        while (self.state == self.goal).all():
            self.goal = self.np_random.integers(2, size=self.bits, dtype=np.int8)
        self.steps = 0
        return self._observation(), {}

    def step(self, action: int) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        self.state[action] ^= 1
        self.steps += 1
        reached = bool(self.compute_terminated(self.state, self.goal, {}))
        return self._observation(), reached - 1.0, reached, self.steps >= self.bits, {"is_success": reached}

    def compute_reward(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any) -> np.ndarray:
        return self.compute_terminated(achieved_goal, desired_goal, info) - 1.0

    def compute_terminated(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any) -> np.ndarray:
        return (achieved_goal == desired_goal).all(-1)

    def _observation(self) -> Observation:
        return {"observation": self.state.copy(), "achieved_goal": self.state.copy(), "desired_goal": self.goal.copy()}
