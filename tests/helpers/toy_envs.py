"""Tiny envs whose right answers are known."""

import os
import random
import time

import gymnasium as gym
import numpy as np


class Constant(gym.Env):
    """Reward 1 on every step. It ends after `length` steps, if ever."""

    observation_space = gym.spaces.Box(-1, 1, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, length=None, continuous=False):
        self.length = length
        if continuous:
            self.action_space = gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.ones(1, np.float32), {}

    def step(self, action):
        self.time += 1
        return np.ones(1, np.float32), 1.0, self.time == self.length, False, {}


class Clock(gym.Env):
    """Shows the time, in one array that it changes in place. The reward is the time too."""

    observation_space = gym.spaces.Box(0, np.inf, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, length=3):
        self.length = length
        self.time = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time[:] = 0
        return self.time, {}

    def step(self, action):
        self.time += 1
        return self.time, float(self.time[0]), bool(self.time[0] == self.length), False, {}


class Untidy(gym.Env):
    """Draws from the global generators. Pushing towards 0 keeps the episode going."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.position = np.random.uniform(-0.5, 0.5)
        return np.array([self.position, random.random()], np.float32), {}

    def step(self, action):
        self.position += 0.1 * (2 * action - 1) + 0.2 * np.random.randn() + random.gauss(0, 0.1)
        return np.array([self.position, random.random()], np.float32), 1.0, abs(self.position) > 2, False, {}


class Held(Untidy):
    """Slow while the working folder has a file named hold, and stuck while it has one named hang."""

    def step(self, action):
        if os.path.exists("hold"):
            time.sleep(0.05)
        while os.path.exists("hang"):
            open("hanging", "w").close()
            time.sleep(0.01)
        return super().step(action)
