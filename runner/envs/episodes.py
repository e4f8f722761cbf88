"""Finished episodes, as arrays or as objects, and the count of steps that goes with them."""

import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from runner.core.records import Episode
from runner.envs.episode_metrics import Reduction

_COLUMNS = ("total_reward", "length", "terminated", "step", "copy", "number")
_logged_fields = operator.attrgetter("step", "total_reward", "length", "metrics")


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
    #: NaN where an episode has no value.
    metrics: dict[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def joined(cls, pieces: Sequence[Self]) -> Self:
        if len(pieces) == 1:
            return pieces[0]
        columns = {name: np.concatenate([getattr(it, name) for it in pieces]) for name in _COLUMNS}
        metrics = {
            key: np.concatenate([it.metrics.get(key, np.full(len(it), np.nan)) for it in pieces])
            for key in dict.fromkeys(key for it in pieces for key in it.metrics)
        }
        return cls(pieces[0].behaviour, **columns, metrics=metrics)

    def __len__(self) -> int:
        return len(self.step)

    def __getitem__(self, index: Any) -> Any:
        columns = {name: getattr(self, name)[index] for name in _COLUMNS}
        metrics = {key: column[index] for key, column in self.metrics.items()}
        if isinstance(index, slice | np.ndarray):
            return type(self)(self.behaviour, **columns, metrics=metrics)
        facts = {name: value.item() for name, value in columns.items()}
        given = {key: float(value) for key, value in metrics.items() if not math.isnan(value)}
        return Episode(self.behaviour, **facts, player=self.behaviour, metrics=given)

    def __add__(self, other: Sequence[Episode]) -> list[Episode]:
        return [*self, *other]

    def __radd__(self, other: Sequence[Episode]) -> list[Episode]:
        return [*other, *self]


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
    #: The env's own metrics, which belong to no episode: a key, a value, and how those between two rows become one.
    measured: list[tuple[str, float, Reduction]] = field(default_factory=list)

    def columns(self) -> Iterator[tuple[str, np.ndarray, np.ndarray, np.ndarray, dict[str, np.ndarray]]]:
        """For each run of episodes of one behaviour: its name, and their steps, returns, lengths and metrics."""
        if isinstance(ended := self.episodes, EpisodeArrays):
            yield ended.behaviour, ended.step, ended.total_reward, ended.length, ended.metrics
            return
        for name, group in itertools.groupby(ended, operator.attrgetter("behaviour")):
            steps, returns, lengths, each = zip(*map(_logged_fields, group), strict=True)
            metrics = {key: np.array([it.get(key, np.nan) for it in each]) for key in set().union(*each)}
            yield name, np.array(steps), np.array(returns, float), np.array(lengths), metrics
