"""Batched simulators for the workloads, with the dynamics of Gymnasium's CartPole-v1 and Pendulum-v1.

Both reset a copy in the step that ends its episode, and give all copies' last observations in `info["final_obs"]`.
"""

import math
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector.utils import batch_space
from torch import Tensor


class SameStep(gym.vector.VectorEnv):
    def __init__(self, num_envs: int, observations: gym.Space[Any], actions: gym.Space[Any]) -> None:
        self.num_envs, self.metadata = num_envs, {"autoreset_mode": gym.vector.AutoresetMode.SAME_STEP}
        self.single_observation_space, self.observation_space = observations, batch_space(observations, num_envs)
        self.single_action_space, self.action_space = actions, batch_space(actions, num_envs)


class TensorCartPoles(SameStep):
    """In torch, on any `device`. A step reads nothing back from it."""

    max_episode_steps = 500

    def __init__(self, num_envs: int, device: str = "cpu") -> None:
        super().__init__(num_envs, gym.spaces.Box(-np.inf, np.inf, (4,)), gym.spaces.Discrete(2))
        self.device, self.generator = device, torch.Generator(device)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Tensor, dict[str, Any]]:
        if seed is not None:
            self.generator.manual_seed(seed)
        self.state, self.age = self._starts(), torch.zeros(self.num_envs, dtype=torch.int64, device=self.device)
        return self.state, {}

    def step(self, actions: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, dict[str, Any]]:
        _, speed, angle, spin = self.state.unbind(1)
        cos, sin = angle.cos(), angle.sin()
        push = (20 * actions - 10 + 0.05 * spin * spin * sin) / 1.1
        turn = (9.8 * sin - cos * push) / (0.5 * (4 / 3 - cos * cos / 11))
        final = self.state + 0.02 * torch.stack([speed, push - turn * cos / 22, spin, turn], 1)
        terminated = (final[:, 0].abs() > 2.4) | (final[:, 2].abs() > math.radians(12))
        truncated = (age := self.age + 1) >= self.max_episode_steps
        ended = terminated | truncated
        self.state, self.age = torch.where(ended[:, None], self._starts(), final), age * ~ended
        return self.state, torch.ones_like(speed), terminated, truncated, {"final_obs": final}

    def state_dict(self) -> dict[str, Tensor]:
        return {"state": self.state, "age": self.age, "generator": self.generator.get_state()}

    def load_state_dict(self, saved: dict[str, Tensor]) -> None:
        self.state, self.age = saved["state"].to(self.device), saved["age"].to(self.device)
        self.generator.set_state(saved["generator"].cpu())

    def _starts(self) -> Tensor:
        return torch.empty(self.num_envs, 4, device=self.device).uniform_(-0.05, 0.05, generator=self.generator)


class Pendulums(SameStep):
    """In NumPy. All episodes last equally long, so they end together."""

    max_episode_steps = 200

    def __init__(self, num_envs: int) -> None:
        high = np.array([1, 1, 8], np.float32)
        super().__init__(num_envs, gym.spaces.Box(-high, high), gym.spaces.Box(-2, 2, (1,)))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.angle, self.spin = self.np_random.uniform(-1, 1, (2, self.num_envs)) * [[math.pi], [1]]
        self.age = 0
        return self._observation(), {}

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        torque, from_top = actions[:, 0].clip(-2, 2), (self.angle + math.pi) % math.tau - math.pi
        reward = -(from_top**2 + 0.1 * self.spin**2 + 0.001 * torque**2)
        self.spin = (self.spin + 0.05 * (15 * np.sin(self.angle) + 3 * torque)).clip(-8, 8)
        self.angle, self.age = self.angle + 0.05 * self.spin, self.age + 1
        final, over = self._observation(), self.age == self.max_episode_steps
        observation, info = (self.reset()[0], {"final_obs": final}) if over else (final, {})
        return observation, reward, np.zeros(self.num_envs, bool), np.full(self.num_envs, over), info

    def _observation(self) -> np.ndarray:
        return np.stack([np.cos(self.angle), np.sin(self.angle), self.spin], 1, dtype=np.float32)
