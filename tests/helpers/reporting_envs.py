"""Envs whose `info` is known in advance."""

import gymnasium as gym
import numpy as np
from pettingzoo import ParallelEnv

LOG = "env.log={cost:sum,speed:mean,level:last}"


def expected(length):
    """The metrics of an episode of this length, by hand."""
    return {
        "success": float(length % 2 == 0),
        "cost": 0.5 * (length // 2),
        "speed": (length + 1) / 2,
        "level": 1.0 * length,
    }


def info_at(time, length):
    """The cost comes only on even steps, and only a success is reported."""
    info = {"speed": float(time), "level": np.int64(time)} | ({} if time % 2 else {"cost": 0.5})
    return info | ({"is_success": np.True_} if time == length and length % 2 == 0 else {})


class Reporting(gym.Env):
    """An episode takes 2 to 7 steps. What its reset reports belongs to no step."""

    observation_space, action_space = gym.spaces.Box(0, 9, (1,)), gym.spaces.Discrete(2)

    def __init__(self, extra=None):
        self.extra = extra or {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.length = 0, int(self.np_random.integers(2, 8))
        return np.zeros(1, np.float32), {"cost": 100.0, "speed": 100.0, "level": np.int64(100), "is_success": np.True_}

    def step(self, action):
        self.time += 1
        info = info_at(self.time, self.length) | self.extra
        return np.full(1, self.time, np.float32), float(action), self.time == self.length, False, info


def batch(num_envs, mode="NEXT_STEP", extra=None):
    make = [lambda: Reporting(extra)] * num_envs
    return gym.vector.SyncVectorEnv(make, autoreset_mode=gym.vector.AutoresetMode[mode])


class Pair(ParallelEnv):
    """Two players, each in a `Reporting` of its own."""

    metadata = {}  # noqa: RUF012
    possible_agents = ("player_0", "player_1")

    def observation_space(self, agent):
        return Reporting.observation_space

    def action_space(self, agent):
        return Reporting.action_space

    def reset(self, seed=None, options=None):
        self.agents, self.envs = list(self.possible_agents), {name: Reporting() for name in self.possible_agents}
        results = {name: env.reset(seed=seed + index) for index, (name, env) in enumerate(self.envs.items())}
        return tuple({name: it[part] for name, it in results.items()} for part in range(2))

    def step(self, actions):
        results = {name: self.envs[name].step(action) for name, action in actions.items()}
        self.agents = [name for name, it in results.items() if not it[2]]
        return tuple({name: it[part] for name, it in results.items()} for part in range(5))
