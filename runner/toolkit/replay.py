"""Replay memory: a ring of rows, each linked to the one that continues it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from runner.core.arrays import absent, beside, library, to_host
from runner.core.observations import ObservationCodec
from runner.core.steps import Steps
from runner.toolkit.arrays import fill, zeros_beside
from runner.toolkit.batches import Batch
from runner.toolkit.frames import Frames
from runner.toolkit.priorities import Priorities


@dataclass
class Sample:
    """Drawn rows, with what their targets need: `reward + discount * value(end.next_observation)`.

    `end` is the last row of each n-step run, `weight` corrects for prioritised drawing, and `bootstrap` is what the
    updater's method of that name gave for these rows.
    """

    batch: Batch
    end: Batch
    reward: np.ndarray
    discount: np.ndarray
    weight: np.ndarray | None = None
    bootstrap: Any = None

    def split(self, size: int) -> Iterator["Sample"]:
        """Its rows, `size` at a time."""
        for start in range(0, len(self.reward), size):
            rows = slice(start, start + size)
            batch = self.batch.part(rows)
            end = batch if self.end is self.batch else self.end.part(rows)
            weight = None if self.weight is None else self.weight[rows]
            bootstrap = None if self.bootstrap is None else self.bootstrap[rows]
            yield Sample(batch, end, self.reward[rows], self.discount[rows], weight, bootstrap)


class Replay:
    """Keeps the newest `capacity` rows. Memory is taken as it fills, and each frame of an image is stored once."""

    takes_stored_arrays = True
    #: Whether one large draw can be split into several batches, which is faster than drawing each.
    splits = True
    #: Columns of the steps that it does not keep.
    unkept: tuple[str, ...] = ()
    #: For each row, the last that was linked to it. It is made from `following` when first needed.
    preceding: np.ndarray | None = None

    def __init__(self, capacity: int, codec: ObservationCodec, priorities: Priorities | None = None) -> None:
        self.capacity, self.priorities = capacity, priorities
        self.frames = Frames(capacity, codec) if codec.images else None
        self.columns: dict[str, Any] = {}
        #: For each row, the row that continues it, or -1.
        self.following = np.zeros(capacity, np.int64)
        self.added = 0
        #: For each slot, the number of its last row if the episode goes on, or -1.
        self.open = np.zeros(0, np.int64)

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    @property
    def prioritised(self) -> bool:
        """Whether the errors of one batch bear on the next."""
        return self.priorities is not None

    @staticmethod
    def row_bytes(codec: ObservationCodec) -> int:
        """About how much memory one row takes."""
        observation = codec.dtype.itemsize * int(np.prod(codec.shape))
        return 64 + (int(Frames.SLACK * observation / codec.frames) if codec.images else 2 * observation)

    def add(self, steps: Steps) -> None:
        columns, lengths = steps.rows(), to_host(steps.lengths)
        count, first = len(columns["reward"]), to_host(columns["first"])
        rows = np.arange(self.added, self.added + count) % self.capacity
        if self.frames is not None:
            pair = columns.pop("observation"), columns.pop("next_observation")
            self.frames.add(rows, *pair, first, lengths)
        for name in columns.keys() - self.columns.keys():
            if name not in self.unkept:
                self._allocate(name, columns[name])
        if type(steps.reward) is not type(self.columns["reward"]):
            # A checkpoint gives arrays back, wherever the steps come from.
            self.columns = {name: beside(column, steps.reward) for name, column in self.columns.items()}
        places = beside(rows, steps.reward)
        for name, column in self.columns.items():
            column[places] = columns[name] if name in columns else absent(column)
        self._link(rows, to_host(columns["terminated"] | columns["truncated"]), first, lengths)
        self.added += count
        if self.priorities is not None:
            self.priorities.add(rows)

    def draw(self, size: int, rng: np.random.Generator) -> Batch:
        """Rows drawn with replacement: evenly, or by priority."""
        rows = self._draw_rows(size, rng)
        while self.frames is not None and (lost := self.frames.lost(rows)).any():
            if self.priorities is not None:
                self.priorities.drop(rows[lost])
            rows[lost] = self._draw_rows(int(lost.sum()), rng)
        return self.batch(rows)

    def batch(self, rows: np.ndarray) -> Batch:
        return Batch(self.columns if self.frames is None else self.columns | self.frames.columns(), rows)

    def look_ahead(self, batch: Batch, reward: Callable[[Batch], np.ndarray], gamma: float, steps: int = 1) -> Sample:
        """Sum `reward` over up to `steps` rows from each of the batch's, never past the end of an episode."""
        total, discount, end = reward(batch), batch.discount(gamma), batch
        for _ in range(steps - 1):
            end, goes_on = self.after(end)
            goes_on = beside(goes_on, total)
            total = total + discount * goes_on * reward(end)
            discount = library(total).where(goes_on, discount * end.discount(gamma), discount)
        return Sample(batch, end, total, discount)

    def after(self, batch: Batch) -> tuple[Batch, np.ndarray]:
        """The row that continues each of the batch's, and whether there is one. If not, it is the same row again."""
        following = self.following[batch.rows]
        goes_on = following >= 0
        return self.batch(np.where(goes_on, following, batch.rows)), goes_on  # type: ignore[arg-type]

    def before(self, rows: np.ndarray) -> np.ndarray:
        """The row that each of these continues. If there is none, or it is no longer kept, it is the same row again."""
        if self.preceding is None:
            self.preceding = np.zeros(self.capacity, np.int64)
            self._link_back(np.arange(len(self)))
        earlier = self.preceding[rows]
        kept = self.following[earlier] == rows
        return np.where(kept if self.frames is None else kept & ~self.frames.lost(earlier), earlier, rows)

    def reprioritise(self, rows: np.ndarray, errors: np.ndarray) -> None:
        """Take the latest errors of drawn rows, each a prediction less its target."""
        if self.priorities is not None:
            self.priorities.update(rows, errors)

    def state_dict(self) -> dict[str, Any]:
        size = len(self)
        filled = {name: to_host(column[:size]) for name, column in self.columns.items()}
        own = {"added": self.added, "open": self.open.tolist(), "following": self.following[:size]}
        return {"columns": filled, **own, "frames": self.frames, "priorities": self.priorities}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.added, self.open = state["added"], np.array(state["open"], np.int64)
        fill(self.following, state["following"])
        self.preceding = None
        for name, filled in state["columns"].items():
            fill(self._allocate(name, filled), filled)

    def _allocate(self, name: str, like: Any) -> Any:
        shape = (self.capacity, *like.shape[1:])
        column = self.columns[name] = zeros_beside(shape, like)
        column[: len(self)] = absent(column)
        return column

    def _draw_rows(self, size: int, rng: np.random.Generator) -> np.ndarray:
        if self.priorities is not None:
            return self.priorities.draw(size, rng)
        # A third of the cost of `rng.integers`.
        return (rng.random(size) * len(self)).astype(np.int64)

    def _link(self, rows: np.ndarray, ended: np.ndarray, first: np.ndarray, lengths: np.ndarray) -> None:
        if len(lengths) > len(self.open):
            self.open = np.concatenate([self.open, np.full(len(lengths) - len(self.open), -1)])
        (slots,) = lengths.nonzero()
        ends = lengths.cumsum()[slots] - 1
        starts, earlier = ends + 1 - lengths[slots], self.open[slots]
        continued = (earlier >= max(0, self.added + len(rows) - self.capacity)) & ~first[starts]
        self.following[earlier[continued] % self.capacity] = rows[starts[continued]]
        following = np.empty_like(rows)
        following[:-1] = np.where(ended[:-1] | first[1:], -1, rows[1:])
        following[ends] = -1
        self.following[rows] = following
        self.open[slots] = np.where(ended[ends], -1, self.added + ends)
        if self.preceding is not None:
            self._link_back(np.concatenate([earlier[continued] % self.capacity, rows]))

    def _link_back(self, rows: np.ndarray) -> None:
        assert self.preceding is not None
        linked = rows[self.following[rows] >= 0]
        self.preceding[self.following[linked]] = linked
