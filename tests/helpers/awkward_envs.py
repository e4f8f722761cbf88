"""Envs that misbehave, or that are hard to resume or to score."""

import os
import signal
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from toy_envs import Clock, Constant


class Faulty(Clock):
    """Commits its `fault` on its 40th step. With `once`, a file remembers that it has."""

    def __init__(self, fault, once=False):
        super().__init__(length=7)
        self.fault, self.once, self.count = fault, once, 0

    def step(self, action):
        observation, reward, *ends, info = super().step(action)
        self.count += 1
        if self.count != 40 or (self.once and Path("happened").exists()):
            return observation, reward, *ends, info
        Path("happened").write_text(str(os.getpid()))
        if self.fault == "segfault":
            os.kill(os.getpid(), signal.SIGSEGV)
        if self.fault == "hang":
            time.sleep(3600)
        if self.fault == "raise":
            raise ValueError("the simulator is upset")
        observation = {"observation": [np.nan], "shape": [1, 2]}.get(self.fault, observation)
        reward = {"reward": np.inf, "huge": 1e38, "none": None}.get(self.fault, reward)
        return observation, reward, *ends, {"action_mask": [0, 0]} if self.fault == "mask" else info


class Talkative(Clock):
    """Prints, from Python and from below it."""

    def step(self, action):
        print("a step" * 100, flush=True)
        return super().step(action)


class Unseeded(Constant):
    """Draws from the operating system, so its episodes cannot be replayed."""

    def step(self, action):
        return np.random.default_rng().random(1, np.float32), *super().step(action)[1:]


class Tiring(Constant):
    """Each episode is longer than the last, so that state outlives an episode."""

    def __init__(self):
        super().__init__(length=2)

    def reset(self, *, seed=None, options=None):
        self.length += 1
        return super().reset(seed=seed)


class TiringUnseen(Constant):
    def __init__(self):
        super().__init__(length=2)
        self.lengths = (length for length in range(3, 1000))

    def reset(self, *, seed=None, options=None):
        self.length = next(self.lengths)
        return super().reset(seed=seed)


class TiringAndSaved(Tiring):
    def state_dict(self):
        return {"length": self.length, "time": self.time}

    def load_state_dict(self, state):
        self.length, self.time = state["length"], state["time"]


class Uneven(Constant):
    """Every other copy has episodes of 100 steps, and the rest of 1."""

    made = 0

    def __init__(self):
        Uneven.made += 1
        super().__init__(length=100 if Uneven.made % 2 else 1)


class Masked(gym.Env):
    """Allows two actions of five, which it gives in one of three places, and fails on any other."""

    action_space = gym.spaces.Discrete(5)

    def __init__(self, place):
        self.place = place
        self.observation_space = gym.spaces.Dict(
            {"action_mask" if place == "observation" else "blank": gym.spaces.MultiBinary(5)}
        )
        if place == "method":
            self.action_masks = lambda: self.mask

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.mask = self.np_random.permutation(np.array([1, 1, 0, 0, 0], np.int8))
        observation = {"action_mask": self.mask} if self.place == "observation" else {"blank": self.mask * 0}
        return observation, {"action_mask": self.mask} if self.place == "info" else {}

    def step(self, action):
        assert self.mask[action], "a forbidden action"
        observation, info = self.reset()
        return observation, float(action), self.np_random.random() < 0.3, False, info


class Sharing(Clock):
    """All its copies show the same clock."""

    shared = np.zeros(1, np.float32)

    def __init__(self):
        self.length, self.time = 6, self.shared

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0].copy(), {}

    def step(self, action):
        observation, *rest = super().step(action)
        return observation.copy(), *rest
