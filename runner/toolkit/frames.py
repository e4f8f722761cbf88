"""Image observations for replay. Consecutive observations share all but one frame, which is stored once."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from runner.envs.observations import ObservationCodec
from runner.toolkit.arrays import fill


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
        #: For each slot, the frames of its latest observation.
        self.latest: dict[int, list[int]] = {}

    def add(
        self, rows: np.ndarray, before: np.ndarray, after: np.ndarray, first: np.ndarray, lengths: list[int]
    ) -> None:
        slots = itertools.chain.from_iterable(itertools.repeat(slot, length) for slot, length in enumerate(lengths))
        for index, slot in enumerate(slots):
            stack = self.latest.get(slot)
            if first[index]:
                stack = [self._write(before[index], 0)] * self.depth
            elif stack is None or stack[0] < self.written - self.size // 2:
                stack = [self._write(before[index], position) for position in range(self.depth)]
            numbers = self.numbers[rows[index]] = [*stack, self._write(after[index], self.depth - 1)]
            self.latest[slot] = numbers[1:]
        self.rows = min(self.rows + len(rows), len(self.numbers))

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
        rings = {name: ring[: self.written] for name, ring in self.rings.items()}
        return {"rings": rings, "numbers": self.numbers[: self.rows], "written": self.written, "latest": self.latest}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.written, self.latest, self.rows = state["written"], state["latest"], len(state["numbers"])
        fill(self.numbers, state["numbers"])
        for name, filled in state["rings"].items():
            fill(self.rings[name], filled)

    def _write(self, observation: np.ndarray, position: int) -> int:
        for name, field in self.codec.split(observation).items():
            ring = self.rings[name]
            ring[self.written % self.size] = field[position * ring.shape[1] :][: ring.shape[1]]
        self.written += 1
        return self.written - 1


@dataclass
class _Column:
    """Stands for an array of observations in a Batch."""

    frames: Frames
    shift: int

    def take(self, rows: np.ndarray, axis: int) -> np.ndarray:
        return self.frames.gather(rows, self.shift)
