"""Image observations for replay. Consecutive observations share all but one frame, which is stored once."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from runner.core.arrays import Array, beside, to_host
from runner.core.observations import ObservationCodec
from runner.toolkit.arrays import fill, zeros_beside


class Frames:
    """A ring of frames, and for each row the numbers of its observation's frames and of the one that follows."""

    #: An episode has one frame more than it has rows. Under ten steps an episode, the oldest rows go a little early.
    SLACK = 1.1
    takes_stored_arrays = True

    def __init__(self, capacity: int, codec: ObservationCodec) -> None:
        self.codec, self.depth = codec, codec.frames
        self.size = int(self.SLACK * capacity) + 2 * self.depth + 2
        dtypes = {name: field.dtype for name, field in codec.split(np.empty(1, codec.dtype)).items()}
        shapes = {name: (self.size, shape[0] // self.depth, *shape[1:]) for name, shape in codec.fields.items()}
        self.rings = {name: np.zeros(shapes[name], dtypes[name]) for name in codec.fields}
        self.numbers = np.zeros((capacity, self.depth + 1), np.int64)
        self.written = self.rows = 0
        #: For each slot, the frames of its latest observation, or -1.
        self.latest = np.zeros((0, self.depth), np.int64)

    def add(self, rows: np.ndarray, before: Array, after: Array, first: np.ndarray, lengths: np.ndarray) -> None:
        """The rows are those of one slot after another. Each writes its new frame, after any others that it needs."""
        depth, (slots,) = self.depth, lengths.nonzero()
        self.latest = np.concatenate([self.latest, np.full((max(0, len(lengths) - len(self.latest)), depth), -1)])
        ends = lengths.cumsum()[slots] - 1
        starts = ends + 1 - lengths[slots]
        # A slot's earlier frames may soon be overwritten, if it has not acted for long.
        stale = starts[(self.latest[slots, 0] < max(0, self.written - self.size // 2)) & ~first[starts]]
        counts = 1 + first.astype(np.int64)
        counts[stale] += depth
        new = self.written + counts.cumsum() - 1
        self.written = int(new[-1]) + 1

        # A row's frames are the last `depth` of: those that its run of rows began with, and the run's new ones.
        index, begins, began_with = np.arange(len(rows)), first.copy(), np.empty((len(rows), depth), np.int64)
        begins[starts] = True
        began_with[starts] = self.latest[slots]
        began_with[stale] = new[stale, None] + np.arange(-depth, 0)
        began_with[first] = new[first, None] - 1
        beginning = np.maximum.accumulate(index * begins)[:, None]
        place = index[:, None] - beginning + np.arange(depth + 1)
        own = new[:, None] + np.arange(-depth, 1)
        numbers = np.where(place < depth, began_with[beginning, place.clip(max=depth - 1)], own)
        self.numbers[rows], self.latest[slots] = numbers, numbers[ends, 1:]
        self.rows = min(self.rows + len(rows), len(self.numbers))

        self._write(new, after, index, depth - 1)
        self._write(new[first] - 1, before, index[first], 0)
        for position in range(depth if len(stale) else 0):
            self._write(new[stale] - depth + position, before, stale, position)

    def lost(self, rows: np.ndarray) -> np.ndarray:
        """Which of these rows have had a frame overwritten."""
        return self.numbers[rows, 0] < self.written - self.size

    def columns(self) -> dict[str, Any]:
        return {"observation": _Column(self, 0), "next_observation": _Column(self, 1)}

    def gather(self, rows: np.ndarray, shift: int) -> np.ndarray:
        places = self.numbers[rows, shift : shift + self.depth] % self.size
        fields = {name: ring[places].reshape(len(rows), *self.codec.fields[name]) for name, ring in self.rings.items()}
        if not self.codec.structured:
            return fields.popitem()[1]
        records = np.empty(len(rows), self.codec.dtype)
        for name, field in fields.items():
            records[name] = field
        return records

    def state_dict(self) -> dict[str, Any]:
        rings = {name: to_host(ring[: self.written]) for name, ring in self.rings.items()}
        return {"rings": rings, "numbers": self.numbers[: self.rows], "written": self.written, "latest": self.latest}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.written, self.latest, self.rows = state["written"], state["latest"], len(state["numbers"])
        fill(self.numbers, state["numbers"])
        for name, filled in state["rings"].items():
            fill(self.rings[name], filled)

    def _write(self, numbers: np.ndarray, observations: Array, rows: np.ndarray, position: int) -> None:
        """Store the frame at `position` of these rows, unless a later one would overwrite it at once."""
        kept, earlier = numbers >= self.written - self.size, min(self.written, self.size)
        for name, field in self.codec.split(observations).items():
            if type(self.rings[name]) is not type(field):
                held, self.rings[name] = self.rings[name][:earlier], zeros_beside(self.rings[name].shape, field)
                self.rings[name][:earlier] = beside(held, field)
            ring = self.rings[name]
            start = position * ring.shape[1]
            ring[numbers[kept] % self.size] = field[rows[kept], start : start + ring.shape[1]]


@dataclass
class _Column:
    """Stands for an array of observations in a Batch."""

    frames: Frames
    shift: int

    def take(self, rows: np.ndarray, axis: int) -> np.ndarray:
        return self.frames.gather(rows, self.shift)
