"""A recorded game, in the env's own observations and actions, and its way into Steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import runner

MASK = "action_mask"


@dataclass(frozen=True)
class Summary:
    """What is listed about a game. Its `number` is never reused, so a ranking outlives deletions."""

    number: int
    by: str
    seed: int | None
    length: int
    total_reward: float
    terminated: bool
    recorded: str = ""

    def __str__(self) -> str:
        return f"{self.length} steps, return {self.total_reward:.4g}, by {self.by}"


@dataclass
class Play:
    """The moves of one game. `observations`, and `masks` if there are any, have one entry more than `actions`."""

    observations: list[Any]
    actions: list[Any]
    rewards: list[float]
    masks: list[np.ndarray]
    terminated: bool = False

    def rows(self, spaces: runner.Spaces, masked: bool) -> dict[str, np.ndarray]:
        """The columns of Steps, encoded as an agent with these spaces sees them."""
        encoded: list[np.ndarray] = []
        for observation in self.observations:
            encoded.append(spaces.observation.encode(observation, encoded[-1] if encoded else None))
        seen, time = np.array(encoded), np.arange(len(self.actions))
        last = time == time[-1]
        rows = {
            "observation": seen[:-1],
            "action": np.array([spaces.action.encode(action) for action in self.actions]),
            "reward": np.array(self.rewards, np.float32),
            "next_observation": seen[1:],
            "terminated": last & self.terminated,
            "truncated": last & (not self.terminated),
            "first": time == 0,
        }
        if not masked:
            return rows
        infos = [{MASK: mask} for mask in self.masks] or [{}] * len(seen)
        masks = [spaces.mask(*pair) for pair in zip(self.observations, infos, strict=True)]
        if masks[0] is not None:
            rows |= {"mask": np.array(masks[:-1]), "next_mask": np.array(masks[1:])}
        return rows


def joined(games: Sequence[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """The rows of several games, one game after another, in the columns that all of them have."""
    shared = [name for name in games[0] if all(name in game for game in games)]
    return {name: np.concatenate([game[name] for game in games]) for name in shared}
