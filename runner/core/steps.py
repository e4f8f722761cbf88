"""Steps: the one record of experience. Rollouts, whole episodes, demonstrations and replay all use it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from runner.core.arrays import library

#: A key of `info`. If a part asks for it, a row in which it is true counts as terminated, while the episode goes on.
LIFE_LOST = "life_lost"

COLUMNS = ("observation", "action", "reward", "next_observation", "terminated", "truncated", "first")


@dataclass
class Steps:
    """Arrays shaped `[time, slot, ...]`. A slot is one player's rows in order, and goes on in the next Steps.

    Slots may differ in length: the `valid` rows of each come first. `reward` is the env's own. `next_observation` is
    the true one, also where an episode ended. `first` marks the first row of an episode. `extras` holds the agent's
    (`log_prob`, `memory`, `next_memory`) and the env's (`mask`, `next_mask`, `info/KEY`, `next_info/KEY`).
    For a part that `takes_tensors`, those of a simulator on a GPU are tensors on that device.
    """

    observation: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    next_observation: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    first: np.ndarray
    valid: np.ndarray
    extras: dict[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def from_rows(cls, rows: Mapping[str, np.ndarray], lengths: Sequence[int]) -> Self:
        """Arrange flat columns, which hold one slot after another, given the number of rows in each slot."""
        slots, longest = len(lengths), max(lengths)
        valid = np.arange(longest) < np.array(lengths)[:, None]
        full = min(lengths) == longest
        arranged = {}
        for name, column in rows.items():
            if full:
                grid = column.reshape(slots, longest, *column.shape[1:])
            else:
                grid = np.zeros((slots, longest, *column.shape[1:]), column.dtype)
                grid[valid] = column
            arranged[name] = grid.swapaxes(0, 1)
        return cls(**{name: arranged.pop(name) for name in COLUMNS}, valid=valid.T, extras=arranged)

    def __len__(self) -> int:
        """The number of valid rows."""
        return int(library(self.valid).count_nonzero(self.valid))

    @property
    def lengths(self) -> np.ndarray:
        """The number of valid rows in each slot."""
        return self.valid.sum(0)

    def rows(self) -> dict[str, np.ndarray]:
        """The valid rows as flat columns, one slot after another: the inverse of `from_rows`."""
        columns = {name: getattr(self, name) for name in COLUMNS} | self.extras
        times, slots = self.valid.shape
        flat = {name: grid.swapaxes(0, 1).reshape(times * slots, *grid.shape[2:]) for name, grid in columns.items()}
        if len(self) == times * slots:
            return flat
        (kept,) = library(self.valid).where(self.valid.T.reshape(-1))
        return {name: it.take(kept, 0) if isinstance(it, np.ndarray) else it[kept] for name, it in flat.items()}
