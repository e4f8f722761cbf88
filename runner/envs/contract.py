"""The one contract between envs and agents: arrays with a row for each slot.

A slot holds one player for an episode. An actor chooses the actions: a behaviour, or a stand-in for one.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from runner.core.arrays import Array
from runner.core.game import Turn
from runner.core.spaces import Spaces
from runner.envs.episodes import Tally

#: Gives a behaviour's spaces. It is first called when the behaviour first appears.
Meet = Callable[[str], Spaces]
#: Names the stand-in that plays the episode which begins with this turn, or None if its behaviour does.
StandIn = Callable[[Turn], str | None]


@dataclass(slots=True)
class Observations:
    """What one actor must act on. `first` is true where an episode begins."""

    observation: Array
    first: Array
    mask: Array | None = None
    #: The slot of each row. None if these are all of the actor's slots, in order.
    slots: np.ndarray | None = None
    stand_in: bool = False


@dataclass(slots=True)
class Transitions:
    """The rows that one behaviour has completed: the env's columns of `Steps`."""

    columns: dict[str, Array]
    #: How many slots the behaviour has, and that of each row, as in `Observations`.
    width: int
    slots: np.ndarray | None = None
    #: False for a row that is none, because its copy was reset and not stepped. None if all are rows.
    valid: Array | None = None
    #: Slots whose episode was left unfinished. Their last row counts as truncated.
    abandoned: Sequence[int] = ()


class Simulator(Protocol):
    """An env, as an adapter presents it. A copy begins its next episode as soon as one is over."""

    #: Whether each copy has one player, of the one behaviour, who acts on every step.
    steps_together: bool

    @property
    def episodes(self) -> list[int]:
        """The number of the episode that each copy is in."""

    def widths(self) -> Mapping[str, int]:
        """The number of slots of each behaviour that has had a player."""

    def observe(self, copies: Collection[int] | None = None) -> Mapping[str, Observations]:
        """By actor, the players that must act, in all copies or in these. `step` follows."""

    def step(self, actions: Mapping[str, Array]) -> Mapping[str, Transitions]: ...

    def running(self, copy: int) -> Tally:
        """A copy's episodes as they would be if they ended now."""

    def cut(self, copy: int) -> Mapping[str, Transitions]:
        """End a copy's episode as a time limit would."""

    def drain(self) -> Tally:
        """What has happened since the last call. Anything wrong in it, such as a NaN, has been raised by now."""

    def save(self) -> dict[str, Any]: ...

    def load(self, saved: Mapping[str, Any]) -> Mapping[str, Transitions]:
        """Go back to a saved state. Copies that cannot are abandoned."""
