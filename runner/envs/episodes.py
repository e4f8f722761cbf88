"""Finished episodes, as arrays or as objects, and the count of steps that goes with them."""

import itertools
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from runner.core.records import Episode


@dataclass(eq=False)
class EpisodeArrays(Sequence[Episode]):
    """The fields of many Episodes of one behaviour's only player. An object is made only when it is asked for."""

    behaviour: str
    total_reward: np.ndarray
    length: np.ndarray
    terminated: np.ndarray
    step: np.ndarray
    copy: np.ndarray
    number: np.ndarray

    @classmethod
    def joined(cls, pieces: Sequence[Self]) -> Self:
        columns = zip(*(it._columns() for it in pieces), strict=True)
        return pieces[0] if len(pieces) == 1 else cls(pieces[0].behaviour, *map(np.concatenate, columns))

    def __len__(self) -> int:
        return len(self.step)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return type(self)(self.behaviour, *(column[index] for column in self._columns()))
        *facts, number = (column[index].item() for column in self._columns())
        return Episode(self.behaviour, *facts, player=self.behaviour, number=number)  # type: ignore[misc]

    def __add__(self, other: Sequence[Episode]) -> list[Episode]:
        return [*self, *other]

    def __radd__(self, other: Sequence[Episode]) -> list[Episode]:
        return [*other, *self]

    def _columns(self) -> tuple[np.ndarray, ...]:
        return self.total_reward, self.length, self.terminated, self.step, self.copy, self.number


@dataclass
class Tally:
    """What has been collected since the last `drain`: steps by behaviour, and finished episodes.

    An episode's `step` counts from that `drain`.
    """

    total: int = 0
    steps: dict[str, int] = field(default_factory=dict)
    episodes: Sequence[Episode] = field(default_factory=list)
    #: The episodes of stand-ins, which count towards nothing.
    stood_in: Sequence[Episode] = field(default_factory=list)

    def columns(self) -> Iterator[tuple[str, np.ndarray, np.ndarray, np.ndarray]]:
        """For each run of episodes of one behaviour: its name, and their steps, returns and lengths."""
        if isinstance(ended := self.episodes, EpisodeArrays):
            yield ended.behaviour, ended.step, ended.total_reward, ended.length
            return
        for name, group in itertools.groupby(ended, operator.attrgetter("behaviour")):
            steps, returns, lengths = zip(*((it.step, it.total_reward, it.length) for it in group), strict=True)
            yield name, np.array(steps), np.array(returns, float), np.array(lengths)
