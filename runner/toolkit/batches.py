"""Rows to learn from."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from runner.core.arrays import library
from runner.core.steps import Steps
from runner.toolkit import kernels
from runner.toolkit.arrays import tensor
from runner.toolkit.devices import alike
from runner.toolkit.modes import eval_mode
from runner.toolkit.ranks import Sharing, cuts
from runner.toolkit.returns import gae

_OPTIONAL = ("mask", "next_mask")
# Bounds the memory of a pass over a whole rollout of images.
_BYTES_AT_ONCE = 1 << 23


class _Column:
    """A column that updates often read. `__getattr__` is reached only by way of an exception, which is slow."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, batch: Any, owner: Any = None) -> Any:
        return self if batch is None else batch.__getattr__(self.name)


class Batch:
    """Flat columns, read as attributes or by name: `batch.action`, `batch["info/lives"]`. Each is gathered on use.

    `mask` and `next_mask` are None if the env has none. If the rows are sequences, they are ordered time first, and
    `restart` `[time, sequence]` is true where a row does not continue the one before it.
    """

    observation, next_observation, action, reward = _Column(), _Column(), _Column(), _Column()
    mask, next_mask, log_prob, advantage, target = _Column(), _Column(), _Column(), _Column(), _Column()

    def __init__(self, columns: Mapping[str, np.ndarray], rows: np.ndarray | None = None, restart: Any = None) -> None:
        self.columns, self.rows, self.restart = columns, rows, restart

    def __len__(self) -> int:
        return len(self.columns["reward"] if self.rows is None else self.rows)

    def __getitem__(self, name: str) -> np.ndarray:
        column, rows = self.columns[name], self.rows
        if rows is None:
            return column
        if type(column) is not np.ndarray and isinstance(column, Tensor):
            own = self.__dict__
            own["_moved_rows"] = tensor(own.get("_moved_rows", rows), column.device)
            return column[own["_moved_rows"]]
        return kernels.fastest.take_rows(column, rows)

    def __getattr__(self, name: str) -> Any:
        own = self.__dict__
        if name not in (columns := own.get("columns", ())):
            if name in _OPTIONAL:
                return None
            raise AttributeError(f"The batch has no column {name}. It has: {', '.join(columns)}")
        found = own[name] = self[name]
        return found

    def part(self, rows: slice) -> "Batch":
        return Batch(self.columns, (np.arange(len(self)) if self.rows is None else self.rows)[rows])

    def discount(self, gamma: float) -> np.ndarray:
        """γ for each row, and 0 where the episode terminated."""
        return ~self.terminated * np.float32(gamma)


class Rollout(Batch):
    """All the valid rows of a Steps, one slot after another. `last` marks those that the next row does not continue."""

    columns: dict[str, np.ndarray]

    def __init__(self, steps: Steps | None) -> None:
        if steps is None:
            raise ValueError("There are no steps to learn from: update() was called before observe().")
        super().__init__(steps.rows())
        lengths = steps.lengths
        last = self.terminated | self.truncated
        last[lengths.cumsum(0)[lengths > 0] - 1] = True
        self.add(last=last)

    def add(self, **columns: np.ndarray) -> None:
        """Add columns, which minibatches then have too."""
        self.columns.update(columns)
        self.__dict__.update(columns)

    def predict(self, function: Callable[[Batch], Tensor], rows: np.ndarray | None = None) -> np.ndarray:
        """`function` of all rows, or of these, as the networks act, without gradients and some at a time."""
        size = max(1, _BYTES_AT_ONCE // self.observation[:1].nbytes)
        with torch.no_grad(), eval_mode():
            if rows is None and len(self) <= size:
                return alike(function(self), self.reward)
            rows = np.arange(len(self)) if rows is None else rows
            pieces = (Batch(self.columns, rows[start : start + size]) for start in range(0, len(rows), size))
            return library(self.reward).concatenate([alike(function(piece), self.reward) for piece in pieces])

    def values(self, critic: Callable[[Batch, bool], Tensor]) -> tuple[np.ndarray, np.ndarray]:
        """`critic(batch, following)` for each row's observation and for the one that follows it."""
        value = self.predict(lambda batch: critic(batch, False))
        xp = library(value)
        next_value, (ends,) = xp.empty_like(value), xp.where(self.last)
        next_value[:-1] = value[1:]
        next_value[ends] = self.predict(lambda batch: critic(batch, True), ends)
        return value, next_value

    def add_advantages(
        self, reward: np.ndarray, critic: Callable[[Batch, bool], Tensor], gamma: float, lam: float
    ) -> None:
        """Add the columns `value`, `advantage` (by GAE) and `target`, their sum."""
        value, next_value = (it.reshape(-1) for it in self.values(critic))
        advantage = gae(reward, self.discount(gamma), value, next_value, self.last, lam)
        self.add(value=value, advantage=advantage, target=value + advantage)

    def minibatches(self, size: int, rng: np.random.Generator, sequence: int = 1) -> Iterator[Batch]:
        """One shuffled pass. With `sequence` above 1, rows stay in runs of that length, for a recurrent encoder.

        The ranks of a distributed run get as many minibatches each, however many rows they have.
        """
        count = len(self)
        if sequence > 1:
            # The last run wraps round to the first rows, so that none needs padding.
            runs = (np.arange(min(sequence, count))[:, None] + np.arange(0, count, sequence)) % count
            order = rng.permutation(runs.shape[1])
            for start, end in itertools.pairwise(cuts(len(order), max(1, size // sequence))):
                rows = runs[:, order[start:end]]
                restart = self.last[rows - 1]
                restart[0] = True
                Sharing.rows = rows.size
                yield Batch(self.columns, rows.reshape(-1), restart)
        elif len(bounds := cuts(count, size)) <= 2:
            yield self
        else:
            order = rng.permutation(count)
            for start, end in itertools.pairwise(bounds):
                Sharing.rows = end - start
                yield Batch(self.columns, order[start:end])
        Sharing.rows = count
