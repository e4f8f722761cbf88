"""Envs of a user's that depend on more than their own file and their seed."""

from pathlib import Path

from my_envs import Corridor


class Tolled(Corridor):
    """Each step costs the length of `town`, and the toll of its action. The credentials change nothing."""

    def __init__(self, town="", tolls=None, password=None, token=None):
        super().__init__()
        self.cost, self.tolls = len(town) / 10, {int(key): it for key, it in (tolls or {}).items()}

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward - self.cost - self.tolls.get(int(action), 0), *rest


class Surveyed(Corridor):
    """Reads its stride from a file."""

    def __init__(self):
        super().__init__()
        self.stride = float(Path("stride.txt").read_text())


class Inflating(Corridor):
    """Pays more with each episode after the fourth, and has no `state_dict`."""

    episodes = 0

    def reset(self, *, seed=None, options=None):
        self.episodes += 1
        return super().reset(seed=seed)

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward * (1 + max(self.episodes - 4, 0)), *rest


class Sparse(Corridor):
    """Pays only at the end of an episode."""

    def step(self, action):
        observation, reward, terminated, truncated, info = super().step(action)
        return observation, reward * (terminated or truncated), terminated, truncated, info
