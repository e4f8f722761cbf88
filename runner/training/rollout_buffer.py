"""One behaviour's rows between two hand-overs, written in place as the env completes them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from runner.core.arrays import Array, absent, beside, filled, library, to_host
from runner.core.steps import COLUMNS, LIFE_LOST, Steps
from runner.toolkit import kernels

_LOST = f"next_info/{LIFE_LOST}"


class RolloutBuffer:
    """Columns are `[slot, capacity, ...]`, the order in which updaters read rows, and of the simulator's own kind."""

    def __init__(self) -> None:
        self.columns: dict[str, Array] = {}
        #: The last rollout's length is the next one's capacity.
        self.width, self.capacity = 0, 1
        #: The rows that were offered, valid or not, and a length that no slot's exceeds.
        self.count = self.time = 0
        #: The length of each slot. None while all are `time` long.
        self.lengths: Array | None = None

    def write(self, row: Mapping[str, Array], width: int, slots: np.ndarray | None, valid: Array | None) -> None:
        """One more row in each of `slots`, or in all. One that is not `valid` is overwritten by the next."""
        reward, columns = row["reward"], self.columns
        if self.time == self.capacity or width != self.width or row.keys() != columns.keys():
            row, columns = self._make_room(row, width), self.columns
        self.count += len(reward)
        if slots is None and valid is None and self.lengths is None:
            for name in kernels.fastest.write_row(columns, row, self.time):
                columns[name][:, self.time] = row[name]
            self.time += 1
            return
        lengths, xp = self._ragged(), library(reward)
        if left := kernels.fastest.write_row(columns, row, lengths) if slots is None else columns:
            index = xp.arange(width, device=reward.device) if slots is None else slots
            places = index * self.capacity + lengths[index]
            for name in left:
                columns[name].reshape(width * self.capacity, *columns[name].shape[2:])[places] = row[name]
        lengths[... if slots is None else slots] += 1 if valid is None else valid
        # Where some are not valid, the true length is on the simulator's device.
        self.time = self.time + 1 if slots is None else int(lengths.max())

    def truncate(self, slots: Sequence[int]) -> None:
        """The last rows of these slots end their episodes."""
        lengths = to_host(self._ragged()) if self.count else np.zeros(0)
        if slots := [slot for slot in slots if slot < len(lengths) and lengths[slot]]:
            last = (slots, (lengths[slots] - 1).tolist())
            self.columns["truncated"][last] = ~self.columns["terminated"][last]

    def take(self) -> Steps:
        longest = self.time if self.lengths is None else int(self.lengths.max())
        grids = {name: column[:, :longest].swapaxes(0, 1) for name, column in self.columns.items()}
        first = grids["first"]
        if self.lengths is None:
            valid = filled(first.shape, True, first)
        else:
            valid = library(first).arange(longest, device=first.device)[:, None] < self.lengths
        if longest > 1:
            # A batched simulator may have been reset in the middle of its episodes.
            grids["truncated"][:-1] |= first[1:] & valid[1:] & ~grids["terminated"][:-1]
        if _LOST in grids:
            grids["terminated"] |= grids[_LOST] == 1
            grids["truncated"] &= grids[_LOST] != 1
        self.columns, self.capacity, self.lengths, self.count, self.time = {}, self.time, None, 0, 0
        return Steps(*map(grids.pop, COLUMNS), valid=valid, extras=grids)  # type: ignore[misc]

    def state_dict(self) -> dict[str, Any]:
        columns = {name: to_host(column[:, : self.time]) for name, column in self.columns.items()}
        return {"columns": columns, "count": self.count, "lengths": to_host(self._ragged()) if columns else None}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.columns, self.count, self.lengths = state["columns"], state["count"], state["lengths"]
        self.width, self.time = self.columns["reward"].shape if self.columns else (0, 0)
        self.capacity = max(self.time, 1)

    def _ragged(self) -> Array:
        if self.lengths is None:
            reward = self.columns["reward"]
            self.lengths = library(reward).full((self.width,), self.time, device=reward.device)
        return self.lengths

    def _make_room(self, row: Mapping[str, Array], width: int) -> Mapping[str, Array]:
        """Returns `row` with a value for each column: an env or an agent may give an extra only now and then."""
        if not self.columns:
            self.width, xp = width, library(row["reward"])
            shape = (width, self.capacity)
            self.columns = {
                name: xp.zeros(shape + it.shape[1:], dtype=it.dtype, device=it.device) for name, it in row.items()
            }
            return row
        if self.time == self.capacity or width != self.width:
            self._grow(width, row["reward"])
        for name in [it for it in row if it not in self.columns]:
            self.columns[name] = filled((width, self.capacity, *row[name].shape[1:]), absent(row[name]), row[name])
        return {name: row[name] if name in row else absent(column) for name, column in self.columns.items()}

    def _grow(self, width: int, like: Array) -> None:
        if width != self.width or self.lengths is not None:
            lengths = np.pad(to_host(self._ragged()), (0, width - self.width))
            self.lengths = beside(lengths, like)
        self.capacity *= 2 if self.time == self.capacity else 1
        for name, column in self.columns.items():
            old = beside(column, like)
            new = library(old).zeros((width, self.capacity, *old.shape[2:]), dtype=old.dtype, device=old.device)
            new[: self.width, : old.shape[1]] = old
            self.columns[name] = new
        self.width = width
