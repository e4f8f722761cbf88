"""Tiny envs, and a user's network, for the self-test. There is nothing in them to learn."""

from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector.utils import batch_space
from torch import Tensor, nn

_LENGTH = 9


class Screen(gym.Env[Any, Any]):
    """Noise as an image, with `numbers` beside it. It keeps a tensor, which must stay on the CPU."""

    def __init__(self, numbers: bool = False) -> None:
        image = gym.spaces.Box(0, 255, (36, 36, 1), np.uint8)
        parts: Any = {"image": image, "numbers": gym.spaces.Box(0, 1, (2,)), "action_mask": gym.spaces.MultiBinary(3)}
        self.observation_space = gym.spaces.Dict(parts) if numbers else image
        self.action_space, self.numbers, self.scale = gym.spaces.Discrete(3), numbers, torch.ones(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.time = 0
        return self._show(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.time += 1
        return self._show(), float(action == 1), self.time == _LENGTH, False, {}

    def _show(self) -> Any:
        image = self.np_random.integers(256, size=(36, 36, 1), dtype=np.uint8)
        numbers, mask = self.scale.numpy() * self.np_random.random(), np.array([1, 1, self.time % 2], np.int8)
        return {"image": image, "numbers": numbers, "action_mask": mask} if self.numbers else image


class Simulator(gym.vector.VectorEnv[Tensor, Tensor, Tensor]):
    """A batch of random walks in torch, on `device`. Its episodes end at different times, and some time out."""

    def __init__(self, num_envs: int, device: str, mode: str, continuous: bool = False, pixels: bool = False) -> None:
        self.num_envs, self.mode, self.pixels = num_envs, mode, pixels
        self.metadata = {"autoreset_mode": gym.vector.AutoresetMode[mode.upper()]}
        image, vector = gym.spaces.Box(0, 255, (12, 12, 3), np.uint8), gym.spaces.Box(-np.inf, np.inf, (3,))
        self.single_observation_space = image if pixels else vector
        self.single_action_space = gym.spaces.Box(-1, 1, (1,)) if continuous else gym.spaces.Discrete(2)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.limit = 3 + torch.arange(num_envs, device=device) % 4
        self.place, self.generator = torch.zeros(num_envs, 3, device=device), torch.Generator(device)
        self.time, self.over = self.limit * 0, self.limit < 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Tensor, dict[str, Any]]:
        if seed is not None:
            self.generator.manual_seed(seed)
        self._restart(options["reset_mask"] if options else self.limit > 0)
        return self._show(), {}

    def step(self, actions: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, dict[str, Any]]:
        resetting, self.time = self.over, self.time + 1
        noise = torch.randn(self.place.shape, generator=self.generator, device=self.place.device)
        self.place = self.place + actions.reshape(-1, 1) + noise
        ended = self.over = ~resetting & (self.time == self.limit)
        reward, info = self.place[:, 0].tanh(), {"final_obs": self._show()} if self.mode == "same_step" else {}
        if self.mode != "disabled":
            self._restart(ended if self.mode == "same_step" else resetting)
        return self._show(), reward, ended & (self.limit < 5), ended & (self.limit >= 5), info

    def _restart(self, which: Tensor) -> None:
        self.place, self.time, self.over = self.place * ~which[:, None], self.time * ~which, self.over & ~which

    def _show(self) -> Tensor:
        if not self.pixels:
            return self.place
        return (255 * self.place.sigmoid()).byte()[:, None, None].repeat(1, 12, 12, 1)


def network(in_features: int) -> nn.Module:
    """An encoder with buffers, which draws on torch's own generator."""
    return nn.Sequential(nn.Linear(in_features, 8), nn.BatchNorm1d(8), nn.Dropout(0.2), nn.Tanh())
