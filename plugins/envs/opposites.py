"""The smallest game in which two behaviours cannot share a policy."""

from typing import Any

import gymnasium as gym
import numpy as np
from pettingzoo import ParallelEnv


class Opposites(ParallelEnv):
    """All see the same coin. A matcher gets 1 for naming its side, and a contrarian for naming the other.

    An episode has ten tosses, so random play gets 5 and the best gets 10. A curriculum can set `contrarians`.
    """

    def __init__(self, matchers: int = 2, contrarians: int = 2) -> None:
        self.matchers, self.contrarians = matchers, contrarians
        self.metadata = {"name": "opposites"}
        self.sides: gym.Space[Any] = gym.spaces.Discrete(2)

    def observation_space(self, agent: str) -> gym.Space[Any]:
        return self.sides

    def action_space(self, agent: str) -> gym.Space[Any]:
        return self.sides

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[dict[str, int], dict[str, Any]]:
        self.rng, self.tosses = np.random.default_rng(seed), 0
        self.agents = [f"matcher_{index}" for index in range(self.matchers)]
        self.agents += [f"contrarian_{index}" for index in range(self.contrarians)]
        return self._toss(), {agent: {} for agent in self.agents}

    def step(self, actions: dict[str, int]) -> tuple[dict[str, Any], ...]:
        rewards = {agent: float((actions[agent] == self.coin) == agent.startswith("matcher")) for agent in self.agents}
        agents, done, observations = self.agents, self.tosses == 10, self._toss()
        self.agents = [] if done else agents
        ends = (dict.fromkeys(agents, done), dict.fromkeys(agents, False))
        return observations, rewards, *ends, {agent: {} for agent in agents}

    def _toss(self) -> dict[str, int]:
        self.coin, self.tosses = int(self.rng.integers(2)), self.tosses + 1
        return dict.fromkeys(self.agents, self.coin)
