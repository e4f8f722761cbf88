"""A small replay memory of the latest steps, from which auxiliary losses draw sequences."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from runner.toolkit import Batch, Replay, array, discounted_sums


class Sequences(Batch):
    """`count` sequences, time first. `last` marks the rows that the next of their sequence does not continue."""

    def __init__(self, batch: Batch, restart: np.ndarray) -> None:
        super().__init__(batch.columns, batch.rows, restart)
        self.count = restart.shape[1]
        self.last = np.roll(restart, -1, 0).reshape(-1)

    def following(self, values: np.ndarray, function: Callable[[Batch, bool], Tensor]) -> np.ndarray:
        """From `function(batch, False)` for each row, `function(batch, True)`: its values for the next observations."""
        assert self.rows is not None
        after = np.roll(values, -self.count, 0)
        with torch.no_grad():
            after[self.last] = array(function(Batch(self.columns, self.rows[self.last]), True))
        return after

    def returns(self, reward: np.ndarray, gamma: float, next_value: np.ndarray) -> np.ndarray:
        """Discounted sums to the end of each sequence, where they bootstrap. The arrays are `[row, ...]`."""
        discount, last = (it.reshape(-1, self.count, 1) for it in (self.discount(gamma), self.last))
        shape = (len(last), self.count, -1)
        gains = reward.reshape(shape) + discount * last * next_value.reshape(shape)
        return discounted_sums(gains, discount * ~last).reshape(reward.shape)


class Recent(Replay):
    def sequences(self, count: int, length: int, rng: np.random.Generator) -> Sequences:
        """One that meets the end of its episode, or the newest row, starts again elsewhere, so none is padded."""
        rows = np.array(self.draw(length * count, rng).rows).reshape(length, count)
        restart = np.ones((length, count), bool)
        for time in range(1, length):
            following = self.following[rows[time - 1]]
            restart[time] = following < 0
            rows[time] = np.where(restart[time], rows[time], following)
        return Sequences(self.batch(rows.reshape(-1)), restart)

    def kept_rows(self) -> np.ndarray:
        """The rows whose observations are still whole."""
        rows = np.arange(len(self))
        return rows if self.frames is None else rows[~self.frames.lost(rows)]
