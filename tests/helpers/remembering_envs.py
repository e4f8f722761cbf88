"""Envs in which something outlives an episode. It shows only in an episode's last reward."""

import collections
import dataclasses
import enum
import itertools
import logging
import os
import random
import threading
import time
from pathlib import Path

import gymnasium as gym
import numpy as np


class Sparse(gym.Env):
    """Seven steps. The last pays the actions' sum, less the `toll`."""

    observation_space = gym.spaces.Box(0, 7, (2,))
    action_space = gym.spaces.Discrete(2)

    def toll(self):
        return 0

    def begin(self):
        pass

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = self.sum = 0
        self.begin()
        return np.zeros(2, np.float32), {}

    def step(self, action):
        self.time, self.sum = self.time + 1, self.sum + int(action)
        reward = float(self.sum - self.toll()) if self.time == 7 else 0.0
        return np.array([self.time, self.sum], np.float32), reward, self.time == 7, False, {}


class Number(Sparse):
    level = 0

    def begin(self):
        self.level += 1

    def toll(self):
        return self.level / 3


class Forgetful(Number):
    """Its own state leaves the level out."""

    def state_dict(self):
        return {"time": self.time, "sum": self.sum}

    def load_state_dict(self, state):
        self.time, self.sum = state["time"], state["sum"]


class Mood(enum.Enum):
    CALM = 1
    CROSS = 2


@dataclasses.dataclass(slots=True)
class Rival:
    wins: np.ndarray
    mood: Mood = Mood.CALM
    former: "Rival | None" = None


class Containers(Sparse):
    def __init__(self):
        self.recent, self.visits = collections.deque(maxlen=3), collections.defaultdict(int)
        self.table, self.seen, self.rival = np.zeros((2, 8)), set(), Rival(np.zeros(1))
        self.log, self.lock = logging.getLogger("containers"), threading.Lock()

    def toll(self):
        self.recent.append(np.float32(self.sum))
        self.visits[self.sum, "end"] += 1
        self.seen.add(f"sum {self.sum}")
        self.row = self.table[len(self.seen) % 2]
        self.row[self.sum] += 1
        self.rival = Rival(self.rival.wins + 1, Mood(1 + self.sum % 2), self.rival)
        past = sum(self.recent) + self.visits[self.sum, "end"] + len(self.seen) + self.table.max()
        return (past + self.rival.former.wins[0] * self.rival.former.mood.value) / 9


class Generators(Sparse):
    """Each is seeded once, or never."""

    def __init__(self):
        self.numpy, self.legacy, self.python = np.random.default_rng(), np.random.RandomState(3), random.Random()

    def toll(self):
        self.former = np.random.RandomState(self.sum)
        return self.former.rand() + self.numpy.random() + self.legacy.randn() + self.python.gauss(0, 1)


class Tensors(Sparse):
    def __init__(self):
        import torch

        self.total, self.generator = torch.zeros(2), torch.Generator().manual_seed(1)

    def toll(self):
        import torch

        self.total = self.total + torch.rand(2, generator=self.generator)
        return self.total.sum().item() / 9


class OnClass(Sparse):
    ended = 0

    def toll(self):
        OnClass.ended += 1
        return OnClass.ended / 9


ENDED = 0


class InModule(Sparse):
    def toll(self):
        global ENDED
        ENDED += 1
        return ENDED / 9


def in_closure():
    paid = 0.0

    def less_the_past(reward):
        nonlocal paid
        paid += reward
        return reward and reward - paid / 20

    return gym.wrappers.TransformReward(Sparse(), less_the_past)


class Timed(Number):
    def begin(self):
        super().begin()
        self.began = time.time()


class Chancy(Sparse):
    """Draws on all that an env can without a generator of its own."""

    def toll(self):
        import torch

        return random.random() + np.random.randn() + torch.rand(1).item() + self.action_space.sample() + self.luck

    def begin(self):
        self.luck = np.random.default_rng().random() + self.observation_space.sample()[0] / 7


class Counting(Sparse):
    def __init__(self):
        self.levels = (level for level in itertools.count())

    def toll(self):
        return next(self.levels) / 3


class OnDisk(Sparse):
    def begin(self):
        with open("episodes", "a") as file:
            self.level = file.tell()
            file.write(".")

    def toll(self):
        return self.level / 9


class Unrepeatable(Sparse):
    def begin(self):
        self.level = int.from_bytes(os.urandom(4))

    def toll(self):
        return self.level / 2**32


class Private(Number):
    """Holds a password, and much that never changes."""

    def __init__(self, password):
        self.password, self.prices = password, np.random.default_rng(0).random(100_000)

    def begin(self):
        super().begin()
        self.header, self.window = f"Bearer {self.password}", self.prices[self.level : self.level + 50_000]


class Fragile(Number):
    """Its process dies at the end of its third episode, if the file `fragile` is there to be taken."""

    def toll(self):
        if self.level == 3 and Path("fragile").exists():
            Path("fragile").unlink()
            os._exit(3)
        return super().toll()


class Brittle(Number):
    """Its process dies whenever it comes to the end of its third episode."""

    def toll(self):
        return os._exit(3) if self.level == 3 else 0


class Dated(Sparse):
    def __init__(self):
        import pandas as pd

        self.day, self.lag, self.month = pd.Timestamp(0, tz="Europe/Oslo"), pd.Timedelta(0), pd.Period("2020-01")

    def begin(self):
        self.lag += type(self.lag)(hours=5)
        self.day, self.month = self.day + self.lag, self.month + 1

    def toll(self):
        return self.day.day + self.month.month


class Replaced(Sparse):
    """Each step makes a new table from the last, which shows in no reward for long."""

    def __init__(self):
        import pandas as pd

        self.table = pd.Series([0])

    def step(self, action):
        self.table = self.table + 1
        return super().step(action)

    def toll(self):
        return self.table[0] // 10_000
