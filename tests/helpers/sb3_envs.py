"""Envs that show random observations of every kind of space that Stable-Baselines3 takes."""

from collections import OrderedDict

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete

SPACES = {
    "vector": lambda: Box(-3, 3, (5,)),
    "wide": lambda: Box(20, 60, (5,)),
    "matrix": lambda: Box(-3, 3, (2, 3)),
    "discrete": lambda: Discrete(6),
    "multi": lambda: MultiDiscrete([3, 4, 2]),
    "binary": lambda: MultiBinary(4),
    "lopsided": lambda: Box(np.array([-0.2, 0, -5], np.float32), np.array([0.6, 4, 1], np.float32)),
    "shifted": lambda: Box(np.array([-0.2, 0, -5], np.float32), np.array([0.6, 4, 2], np.float32)),
    "last": lambda: Box(0, 255, (36, 40, 3), np.uint8),
    "first": lambda: Box(0, 255, (2, 40, 36), np.uint8),
    "grid": lambda: Box(0, 255, (5, 6, 3), np.uint8),
    "codes": lambda: Box(0, 9, (5, 5, 2), np.uint8),
    # Its keys are not in the order that Runner puts them in.
    "dict": lambda: Dict(OrderedDict(z=Box(-3, 3, (2,)), d=Discrete(3), m=MultiDiscrete([2, 3]), a=Box(20, 60, (3,)))),
    "boxes": lambda: Dict(OrderedDict(z=Box(-3, 3, (2,)), a=Box(20, 60, (3,)))),
    "camera": lambda: Dict(a=Box(0, 255, (36, 36, 1), np.uint8), b=Box(-3, 3, (4,)), c=MultiBinary(2)),
}


class Showing(gym.Env):
    def __init__(self, shows="vector", takes="discrete"):
        self.observation_space, self.action_space, self.time = SPACES[shows](), SPACES[takes](), 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.time = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.time += 1
        return self.observation_space.sample(), float(np.sum(action)), self.time == 8, False, {}
