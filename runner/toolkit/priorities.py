"""Proportional prioritised replay (Schaul et al. 2016)."""

import math

import numpy as np

_FLOOR = 1e-6


class Priorities:
    """Row i is drawn with chance pᵢ^α / Σ p^α. New rows get the highest priority so far.

    Rows stand in blocks, so a draw searches the blocks' sums and then one block. Sums are made afresh and never drift.
    """

    def __init__(self, capacity: int, alpha: float) -> None:
        self.alpha = alpha
        self.width = max(1, math.isqrt(capacity // 16))
        self.blocks = np.zeros((-(-capacity // self.width), self.width))
        self.sums = np.zeros(len(self.blocks))
        self.lowest = np.full(len(self.blocks), np.inf)
        self.highest = 1.0

    def add(self, rows: np.ndarray) -> None:
        self._store(rows, self.highest**self.alpha)

    def drop(self, rows: np.ndarray) -> None:
        self._store(rows, 0.0)

    def update(self, rows: np.ndarray, errors: np.ndarray) -> None:
        priorities = np.maximum(np.abs(errors, dtype=np.float64), _FLOOR)
        self.highest = max(self.highest, float(priorities.max()))
        self._store(rows, priorities**self.alpha)

    def draw(self, size: int, rng: np.random.Generator) -> np.ndarray:
        totals = self.sums.cumsum()
        blocks = totals.searchsorted((1 - rng.random(size)) * totals[-1])
        within = self.blocks[blocks].cumsum(1)
        return blocks * self.width + (within < (1 - rng.random((size, 1))) * within[:, -1:]).sum(1)

    def weights(self, rows: np.ndarray, beta: float) -> np.ndarray:
        """Importance weights (N P(i))^−β, divided by the largest that any row has."""
        return ((self.lowest.min() / self.blocks.take(rows)) ** beta).astype(np.float32)

    def _store(self, rows: np.ndarray, values: np.ndarray | float) -> None:
        self.blocks.put(rows, values)
        touched = np.unique(rows // self.width)
        blocks = self.blocks[touched]
        self.sums[touched] = blocks.sum(1)
        self.lowest[touched] = blocks.min(1, where=blocks > 0, initial=np.inf)
