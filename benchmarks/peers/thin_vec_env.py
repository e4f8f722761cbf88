"""A Gymnasium vector env as SB3's VecEnv, with as little work as that interface allows."""

import functools
import runpy
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.vec_env import VecEnv


def simulator(name: str, copies: int, kwargs: dict[str, Any]) -> Any:
    """`name` is a Gymnasium id, or file.py:Class."""
    file, _, cls = name.rpartition(":")
    return runpy.run_path(file)[cls](copies, **kwargs) if file else gym.make_vec(name, copies, "vector_entry_point")


class ThinVecEnv(VecEnv):
    """SB3 knows no next-step reset. It learns from such a step as from any other, which costs it no time."""

    def __init__(self, name: str, copies: int, seed: int, kwargs: dict[str, Any]) -> None:
        self.env, self.first_seed = simulator(name, copies, kwargs), seed
        self.running, self.returns = np.zeros(copies), list[float]()
        super().__init__(copies, self.env.single_observation_space, self.env.single_action_space)

    def reset(self) -> np.ndarray:
        observation, _ = self.env.reset(seed=self.first_seed)
        is_tensor = isinstance(observation, torch.Tensor)
        self.convert = functools.partial(torch.as_tensor, device=observation.device) if is_tensor else np.asarray
        self.read = functools.partial(torch.Tensor.numpy, force=True) if is_tensor else np.asarray
        return self.read(observation)

    def step_async(self, actions: np.ndarray) -> None:
        self.actions = actions

    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        *outcome, info = self.env.step(self.convert(self.actions))
        observation, reward, terminated, truncated = map(self.read, outcome)
        ended, final = terminated | truncated, self.read(info["final_obs"]) if "final_obs" in info else observation
        infos: list[dict[str, Any]] = [{}] * self.num_envs
        for copy in ended.nonzero()[0].tolist():
            infos[copy] = {"terminal_observation": final[copy], "TimeLimit.truncated": not terminated[copy]}
        self.running += reward
        self.returns += self.running[ended].tolist()
        self.running[ended] = 0
        return observation, reward.astype(np.float32), ended, infos

    def env_method(self, method_name: str, *arguments: Any, **keywords: Any) -> list[Any]:
        assert method_name == "get_episode_rewards"
        return [self.returns]

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self.env, attr_name)] * self.num_envs

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        setattr(self.env, attr_name, value)

    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        return [False] * self.num_envs

    def close(self) -> None:
        self.env.close()
