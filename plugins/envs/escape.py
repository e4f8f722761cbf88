"""The smallest game in which a group does well only if one of its members leaves early."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

import runner
from runner import Sighting, provisional, setting

_LEVER, _DOOR, _STEPS = 0, 8, 10


class Escape(runner.Env):
    """A group in a corridor. Whoever walks to its left end opens the door at the right end, and is out of the game.

    When a member reaches the open door, those who are left get 1. The best mean return is (members − 1) / members.
    """

    @dataclass
    class Settings(runner.Env.Settings):
        members: int = setting(3, "Players in the group.", low=2, high=_DOOR - 3)

    many_players = True

    @classmethod
    def make_game(cls, settings: Settings, render_mode: str | None = None) -> runner.Game:
        return Corridor(settings.members)


class Corridor(runner.Game):
    """A member steps left or right. It sees its place, that of the leftmost other, and whether the door is open."""

    uses_globals = remembers = False
    time_limit = _STEPS

    def __init__(self, members: int) -> None:
        self.members = members

    def spaces(self, player: str) -> tuple[gym.Space[Any], gym.Space[Any]]:
        return gym.spaces.Box(0, 1, (3,), np.float32), gym.spaces.Discrete(2)

    def reset(self, seed: int) -> list[Sighting]:
        places = np.random.default_rng(seed).permutation(np.arange(2, _DOOR - 1))[: self.members]
        self.places = {f"member_{index}": int(place) for index, place in enumerate(places)}
        self.steps, self.open, self.over = 0, False, False
        return [(player, self._view(player), 0.0, False, False, {}) for player in self.places]

    def step(self, actions: Mapping[str, Any]) -> list[Sighting]:
        self.places = {player: min(at + (1 if actions[player] else -1), _DOOR) for player, at in self.places.items()}
        self.steps, self.open = self.steps + 1, self.open or _LEVER in self.places.values()
        won, late = self.open and _DOOR in self.places.values(), self.steps == _STEPS
        sightings: list[Sighting] = []
        for player, place in self.places.items():
            reward, ends = float(won and place != _LEVER), won or place == _LEVER
            sightings.append((player, self._view(player), reward, ends, late, {provisional.GROUP_REWARD: reward}))
        self.places = {player: place for player, place in self.places.items() if place != _LEVER}
        self.over = won or late or not self.places
        return sightings

    def _view(self, player: str) -> np.ndarray:
        leftmost = min((place for other, place in self.places.items() if other != player), default=_DOOR)
        return np.array([self.places[player] / _DOOR, leftmost / _DOOR, self.open], np.float32)
