"""Ordinary torch modules, as a user would bring them, and a task with a key that only a critic should see."""

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete
from torch import nn


class Moody(nn.Module):
    """Has all that makes a resume hard: a lazy layer, BatchNorm, dropout, and a parameter that it never uses."""

    def __init__(self, out_features=5, width=6):
        super().__init__()
        self.spare = nn.Parameter(torch.zeros(2))
        hidden = (nn.LazyLinear(width), nn.BatchNorm1d(width), nn.Dropout(0.2), nn.Tanh())
        self.layers = nn.Sequential(*hidden, nn.Linear(width, out_features))

    def forward(self, inputs):
        return self.layers(inputs)


class Apart(nn.Module):
    def __init__(self, in_features, action_size):
        super().__init__()
        self.product = nn.Bilinear(in_features, action_size, 1)

    def forward(self, features, action):
        return self.product(features, action)[:, 0]


class ByKey(nn.Module):
    def __init__(self, observation_space, in_channels):
        super().__init__()
        self.maps, self.dense = nn.Conv2d(in_channels, 2, 3), nn.Linear(*observation_space["state"].shape, 3)

    def forward(self, inputs):
        return torch.cat([self.maps(inputs["camera"]).flatten(1), self.dense(inputs["state"])], 1)


class Foreign(nn.Linear):
    def __init__(self, obs_dim, n_actions=3):
        super().__init__(obs_dim, n_actions)


class Fixed(nn.Linear):
    def __init__(self, inputs=4, outputs=7):
        super().__init__(inputs, outputs)


class Secret(gym.Env):
    """One step. It pays 1 or −1 as `secret` says, and 1 more for an action on its side."""

    def __init__(self, continuous=False, camera=False):
        spaces = {"aside": Discrete(3, start=1), "secret": Box(-1, 1, (1,)), "state": Box(-1, 1, (2,))}
        self.observation_space = Dict(spaces | ({"camera": Box(0, 255, (9, 9, 3), np.uint8)} if camera else {}), seed=0)
        self.action_space = Box(-1, 1, (1,)) if continuous else Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = self.observation_space.sample() | {"secret": self.np_random.choice(np.float32([-1, 1]), 1)}
        return self.shown, {}

    def step(self, action):
        secret = float(self.shown["secret"][0])
        return self.shown, secret + float((np.ravel(action)[0] > 0) == (secret > 0)), True, False, {}
