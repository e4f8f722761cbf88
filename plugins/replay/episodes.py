"""Which rows of a replay belong to one episode. Those of several copies lie between each other."""

import numpy as np

import runner


class EpisodeIndex(runner.Stateful):
    """Each slot's rows are counted from 0, and a row's count is its time. An episode is a range of times."""

    def __init__(self, capacity: int) -> None:
        self.capacity, self.added = capacity, 0
        #: For each row: its slot, its time, and the times at which its episode begins and ends, or -1 if that goes on.
        self.rows = np.zeros((0, 4), np.int64)
        #: For each slot: the times of its oldest row, of its latest episode's first, and of the next row to come.
        self.slots = np.zeros((0, 3), np.int64)
        #: A ring for each slot, from a time to its row.
        self.places = np.zeros((0, 1), np.int64)

    def add(self, first: np.ndarray, lengths: np.ndarray) -> None:
        """Rows of one slot after another, as the replay is given them. `first` marks those that begin an episode."""
        count, kept = len(first), min(self.added, self.capacity)
        self.slots = _at_least(self.slots, len(lengths), len(lengths))
        self.rows = _at_least(self.rows, min(self.added + count, self.capacity), self.capacity)
        oldest, begun, now = self.slots.T
        slot = np.repeat(np.arange(len(lengths)), lengths)
        time = now[slot] + np.arange(count) - (lengths.cumsum() - lengths)[slot]
        now[: len(lengths)] += lengths

        rows, new = np.arange(self.added, self.added + count) % self.capacity, slice(-self.capacity, None)
        replaced = self.rows[rows[rows < kept]]
        np.maximum.at(oldest, replaced[:, 0], replaced[:, 1] + 1)
        np.maximum.at(oldest, slot[: new.start], time[: new.start] + 1)
        self.rows[rows[new]] = np.stack([slot, time, np.full(count, -1), np.full(count, -1)], 1)[new]
        self.added += count

        rows, needed = rows[new], int((now - oldest).max())
        if needed > self.places.shape[1] or len(now) > len(self.places):
            self.places = np.zeros((len(now), min(2 * needed, self.capacity)), np.int64)
            rows = np.arange(min(self.added, self.capacity))
        self.places[self.rows[rows, 0], self.rows[rows, 1] % self.places.shape[1]] = rows
        for own, start in zip(slot[first].tolist(), time[first].tolist(), strict=True):
            self.rows[self._row_at(own, np.arange(max(begun[own], oldest[own]), start)), 2:] = begun[own], start - 1
            begun[own] = start

    def pick(self, rows: np.ndarray, strategy: str, rng: np.random.Generator) -> np.ndarray:
        """For each row, another of its episode, as far as that has been played and is still kept."""
        slot, time, start, end = self.rows[rows].T
        oldest, begun, now = self.slots[slot].T
        start, end = np.maximum(np.where(end < 0, begun, start), oldest), np.where(end < 0, now - 1, end)
        earliest = {"future": time, "final": end, "episode": start}[strategy]
        return self._row_at(slot, rng.integers(earliest, end + 1))

    def _row_at(self, slot: np.ndarray | int, time: np.ndarray) -> np.ndarray:
        return self.places[slot, time % self.places.shape[1]]


def _at_least(array: np.ndarray, rows: int, most: int) -> np.ndarray:
    """It grows by doubling, so that a checkpoint holds little more than what is in use."""
    return array if rows <= len(array) else np.pad(array, ((0, min(2 * rows, most) - len(array)), (0, 0)))
